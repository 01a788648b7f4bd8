"""Translates comparisons of anything: numbers, tuples, enums, types and None, with `is` and `in` too."""

import ast
from functools import reduce

from fa_course.emulator.translate import advice, library
from fa_course.emulator.translate.arithmetic import SYMBOLS
from fa_course.emulator.translate.expressions import Expressions
from fa_course.emulator.translate.kinds import (
    BOOL,
    NONE,
    ArrayKind,
    DType,
    FlatKind,
    MemberKind,
    OptionalKind,
    RangeKind,
    Scalar,
    Static,
    TupleKind,
    Value,
    unsupported,
)  # fmt: skip

EQUALITIES = {ast.Is: "==", ast.Eq: "==", ast.IsNot: "!=", ast.NotEq: "!="}


class Comparisons(Expressions):
    def relate(self, operator: ast.cmpop, a: Value, b: Value) -> Value:
        if isinstance(operator, ast.In | ast.NotIn):
            found = self._contains(b, self.unwrap(a))
            return found if isinstance(operator, ast.In) else self.unary(ast.Not(), found)
        if type(operator) in EQUALITIES and (equal := self._equality(operator, a, b)) is not None:
            return equal
        a, b = self.unwrap(a), self.unwrap(b)
        if type(operator) not in SYMBOLS:
            raise unsupported(f"the emulator cannot compare {a.kind} with {b.kind} by `is`.", advice.SEE_THE_MANUAL)
        if isinstance(a.kind, TupleKind) and isinstance(b.kind, TupleKind):
            return self._tuples(operator, a, b)
        return self.compare(SYMBOLS[type(operator)], a, b)

    def _equality(self, operator: ast.cmpop, a: Value, b: Value) -> Value | None:
        """`==`, `is` and their opposites, unless they are plain comparisons of numbers or tuples."""
        symbol, identity = EQUALITIES[type(operator)], isinstance(operator, ast.Is | ast.IsNot)
        match a.kind, b.kind:
            case (OptionalKind(), Static(None)) | (Static(None), OptionalKind()):
                present = Value(f"{(b if a.kind == NONE else a).code}[0]", BOOL)
                return present if symbol == "!=" else self.unary(ast.Not(), present)
            case (Static(None), _) | (_, Static(None)) | (Static() | DType(), Static() | DType()):
                if not identity and any(isinstance(kind, DType) and kind.is_class for kind in (a.kind, b.kind)):
                    fix = "Compare two arrays' `.dtype`, or choose the kernel by type on the host."
                    self.wont_compile(f"`{symbol}` with a type such as np.float32", fix)
                return self.lift((a.kind == b.kind) == (symbol == "=="), "")
            case MemberKind(), MemberKind() if a.kind.enum is b.kind.enum:
                return self.compare(symbol, self.read(a.code, a.kind.inner), self.read(b.code, b.kind.inner))
            case Scalar(), Scalar() if identity:
                return self.compare(symbol, a, b) if a.kind.dtype == b.kind.dtype else self.lift(symbol == "!=", "")
        return None

    def _both(self, first: Value, second: Value) -> tuple[str, Value, Value]:
        """Code that stores two values, and the values as they can be read after it, any number of times."""
        names = self.temporary(), self.temporary()
        code = f"({names[0]} := {first.code}), ({names[1]} := {second.code})"
        return code, self.read(names[0], first.kind), self.read(names[1], second.kind)

    def _items(self, stored: Value) -> list[Value]:
        return [self.read(f"{stored.code}[{position}]", kind) for position, kind in enumerate(stored.kind.items)]

    def _tuples(self, operator: ast.cmpop, a: Value, b: Value) -> Value:
        """The first items that differ decide, and otherwise the lengths."""
        store, a, b = self._both(a, b)
        result = self.relate(operator, *(self.lift(len(value.kind.items), "") for value in (a, b)))
        for x, y in reversed(list(zip(self._items(a), self._items(b), strict=False))):
            same, decided = self.relate(ast.Eq(), x, y), self.relate(operator, x, y)
            result = self.result(f"select({same.code}, {result.code}, {decided.code})", "bool", same, result, decided)
        return self.read(f"({store}, {result.code})[2]", result.kind)

    def _contains(self, items: Value, wanted: Value) -> Value:
        match items.kind:
            case ArrayKind():
                return self.inline(library.contains, Value(items.code, FlatKind(items.kind)), wanted)
            case RangeKind():
                return self.inline(library.in_range, items, wanted)
            case TupleKind(items=kinds):
                if len({kind.dtype for kind in kinds if isinstance(kind, Scalar)}) > 1:
                    self.wont_compile("`in` with a tuple of mixed types", "Give all its items one type.")
                store, wanted, items = self._both(wanted, items)
                matches = [self.relate(ast.Eq(), wanted, item) for item in self._items(items)]
                found = reduce(lambda x, y: self.binary("|", x, y), matches or [self.lift(False, "")])
                return self.read(f"({store}, {found.code})[2]", found.kind)
        raise unsupported(f"the emulator cannot look for something in {items.kind}.", advice.SEE_THE_MANUAL)
