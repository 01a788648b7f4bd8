"""Translates expressions: names, tuples, indexing and conditions."""

import ast
import builtins
import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from fa_course.emulator.errors import KernelError
from fa_course.emulator.result import Location, Operation
from fa_course.emulator.translate import advice, registry
from fa_course.emulator.translate.arithmetic import SYMBOLS, Arithmetic
from fa_course.emulator.translate.kinds import (
    DTYPES,
    INT32,
    INT64,
    ArrayKind,
    Builtin,
    FlatKind,
    Kind,
    MemberKind,
    OptionalKind,
    Scalar,
    Static,
    TupleKind,
    Value,
    forget_value,
    unify,
    unsupported,
)  # fmt: skip
from fa_course.emulator.translate.program import Program

USES_MASK = re.compile(r"\bm\b")
OUTER = "{depth}outer_{name}"  # a variable of an enclosing function; no kernel can spell it


class Expressions(Arithmetic):
    """`variables` holds the type of each variable at the statement being translated."""

    def __init__(self, program: Program, function: FunctionType) -> None:
        super().__init__(program, Location(function.__code__.co_filename, function.__code__.co_firstlineno))
        self.function = function
        self.checks_division = function in program.checks_division
        self.nesting = 0  # how many functions enclose this one
        self.own_names: frozenset[str] = frozenset()  # of a nested function's parameters and variables
        self.captured: frozenset[str] = frozenset()  # the names that its nested functions use
        self.variables: dict[str, Kind] = {}
        self.node: ast.expr | None = None  # the call or subscript being translated
        self._serial = itertools.count()

    def temporary(self, prefix: str = "t") -> str:
        return f"{prefix}{next(self._serial)}"

    def new_tally(self) -> str:
        """Start counting threads afresh, since the mask may have changed. Returns the tally's name."""
        self.tally, self.repeats = self.program.tallies, 1
        self.program.tallies += 1
        return f"n[{self.tally}]"

    def site(self, operation: Operation = "element") -> str:
        assert self.node is not None
        key = Location(self.location.file, self.node.lineno), self.node.col_offset, operation
        return f"s{self.program.sites.setdefault(key, len(self.program.sites))}"

    def expression(self, node: ast.expr) -> Value:
        """An expression whose value is needed."""
        return self.unwrap(self.as_it_is(node))

    def unwrap(self, value: Value) -> Value:
        """The value of something that may be None, or the number that a member of an IntEnum stands for."""
        if isinstance(value.kind, OptionalKind):
            return Value(f"exceptions.present(batch, m, {value.code})", value.kind.inner, was_optional=True)
        if isinstance(value.kind, MemberKind) and issubclass(value.kind.enum, int):
            return self.read(value.code, value.kind.inner)
        return value

    def as_it_is(self, node: ast.expr) -> Value:
        """An expression that is only handed on, and so may be None."""
        try:
            return self._expression(node)
        except KernelError as error:
            file = self.location.file
            raise error.locate(file, node.lineno, self.program.source_line(file, node.lineno)) from None

    def _expression(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant() if node.value is ...:
                raise unsupported("a kernel cannot use `...`.", "Replace it with a value.")
            case ast.Constant():
                return self.lift(node.value, repr(node.value))
            case ast.Name():
                return self.name(node.id)
            case ast.Tuple():
                return self.pack(self.unstar(node.elts))
            case ast.Attribute():
                return self.attribute(self.as_it_is(node.value), node.attr)
            case ast.Subscript():
                return self.subscript(node)
            case ast.Call():
                return self.call(node)
            case ast.Lambda():
                return self.nested(node)
            case ast.UnaryOp():
                return self.unary(node.op, self.expression(node.operand))
            case ast.BinOp() if type(node.op) in SYMBOLS:
                return self._binary(node)
            case ast.Compare():
                return self._comparison(self.as_it_is(node.left), node.ops, node.comparators)
            case ast.BoolOp():
                return self._logical(node.op, node.values)
            case ast.IfExp():
                sides = (lambda: self.as_it_is(node.body)), (lambda: self.as_it_is(node.orelse))
                return self._conditional(self.expression(node.test), *sides)
        raise unsupported(f"a kernel cannot use `{ast.unparse(node)}`.", advice.for_syntax(node))

    def call(self, node: ast.Call) -> Value:
        raise NotImplementedError

    def nested(self, node: ast.FunctionDef | ast.Lambda) -> Value:
        raise NotImplementedError

    def inline(self, function: Callable[..., Any], *args: Value) -> Value:
        raise NotImplementedError

    def attribute(self, owner: Value, name: str) -> Value:
        raise NotImplementedError

    def relate(self, operator: ast.cmpop, a: Value, b: Value) -> Value:
        raise NotImplementedError

    def name(self, name: str) -> Value:
        code = self.function.__code__
        if name in self.variables:
            return self.read(f"v_{name}", self.variables[name])
        for depth in reversed(range(0 if name in self.own_names else self.nesting)):
            if (outer := OUTER.format(depth=depth, name=name)) in self.variables:
                return self.read(f"v_{outer}", self.variables[outer])
        if name in self.own_names or name in code.co_varnames + code.co_cellvars:
            raise KernelError("uninitialized", f"`{name}` is used before it is assigned.", "Give it a value first.")
        try:
            if name in code.co_freevars:
                value = (self.function.__closure__ or ())[code.co_freevars.index(name)].cell_contents
            else:
                value = self.function.__globals__[name] if name in self.function.__globals__ else vars(builtins)[name]
        except (KeyError, ValueError):
            raise unsupported(f"`{name}` is not defined.", advice.for_undefined(name, self.variables)) from None
        return self.lift(value, name)

    def read(self, code: str, kind: Kind) -> Value:
        """A value that is stored somewhere, or the constant that it is known to be."""
        if isinstance(kind, Scalar) and kind.value is not None:
            return self.number(kind.value, kind)
        return Value(code, kind)

    def lift(self, value: Any, name: str) -> Value:
        """A Python object from outside the kernel, frozen as it is now."""
        if isinstance(value, Enum) and (scalar := registry.scalar_kind(value.value)) is not None:
            number = self.number(value.value, scalar)
            return Value(number.code, MemberKind(type(value), number.kind))
        if (scalar := registry.scalar_kind(value)) is not None:
            return self.number(value, scalar)
        if isinstance(value, tuple):
            packed = self.pack([self.lift(item, name) for item in value])
            return Value(packed.code, replace(packed.kind, fields=getattr(value, "_fields", ())))
        if isinstance(value, np.ndarray) and value.dtype.name in DTYPES:
            frozen = value.astype(value.dtype.name, order="C")
            kind = ArrayKind(value.dtype.name, value.ndim, frozenset(["<constant>"]))
            return Value(f"batch.constant({name!r}, {self.program.constant(frozen)})", kind)
        if isinstance(live := getattr(value, "emulated_memory", None), np.ndarray) and live.dtype.name in DTYPES:
            kind = ArrayKind(live.dtype.name, live.ndim, frozenset(["<captured>"]))  # Numba keeps only its address
            return Value(f"batch.constant({name!r}, {self.program.constant(live)})", kind)
        if (known := registry.recognise(value)) is not None:
            return self.builtin(known.name) if isinstance(known, Builtin) else Value("None", known)
        if value is None or isinstance(value, str | ModuleType) or callable(value):
            return Value(repr(value) if isinstance(value, str) else "None", Static(value))
        raise unsupported(
            f"a kernel cannot use `{name}`, which is a {type(value).__name__}.",
            "Use a number, a tuple or a NumPy array.",
        )

    def builtin(self, name: str) -> Value:
        if name == "cuda.laneid":
            return Value("threads.lane", INT32)
        return Value("32", INT32) if name == "cuda.warpsize" else Value("None", Builtin(name))

    def pack(self, items: Sequence[Value]) -> Value:
        return Value(f"({''.join(f'{item.code}, ' for item in items)})", TupleKind(tuple(item.kind for item in items)))

    def unpack(self, value: Value) -> list[Value]:
        """The items of a tuple. Their code must run in order, since the first evaluates the tuple."""
        if not isinstance(value.kind, TupleKind):
            is_array = isinstance(value.kind, ArrayKind)
            fix = advice.WRITE_THE_LOOP if is_array else "It is one value, so it cannot be taken apart."
            raise unsupported(f"a tuple is needed here, not {value.kind}.", fix)
        holder, items = self.temporary(), []
        source = f"({holder} := {value.code})"
        for position, kind in enumerate(value.kind.items):
            items.append(self.read(f"{source}[{position}]", kind))
            source = holder if items[-1].code.startswith(source) else source
        return items

    def unstar(self, nodes: Sequence[ast.expr]) -> list[Value]:
        values = []
        for node in nodes:
            values += (
                self.unpack(self.expression(node.value)) if isinstance(node, ast.Starred) else [self.as_it_is(node)]
            )
        return values

    def integer(self, value: Value) -> str:
        value = self.unwrap(value)
        if not isinstance(value.kind, Scalar) or value.kind.is_float:
            fix = "Indices and ranges take integers, and `/` always gives a float: divide with `//`, or use `int()`."
            raise unsupported(f"an integer is needed here, not {value.kind}.", advice.for_number(value.kind, fix))
        return self.cast(value, "int64").code

    def whole(self, value: Value, dtype: str = "int64") -> Value:
        """A bound of a range or a slice, where Numba cuts a float down to an integer."""
        return self.cast(value, dtype) if self.scalar(value).is_float else value

    def integers(self, value: Value) -> tuple[str, int]:
        """Code for an integer or a tuple of integers, as a tuple; and its length."""
        if not isinstance(value.kind, TupleKind):
            return f"({self.integer(value)},)", 1
        if all(isinstance(kind, Scalar) and kind.is_integer for kind in value.kind.items):
            return value.code, len(value.kind.items)
        return f"({', '.join(map(self.integer, self.unpack(value)))},)", len(value.kind.items)

    def from_end(self, array: Value, index: Value) -> tuple[Value, Value]:
        """An array and an index in which negative literals count from the end. Their code must run in that order."""
        kinds = index.kind.items if isinstance(index.kind, TupleKind) else (index.kind,)
        if not any(map(_is_negative_literal, kinds[: array.kind.ndim])):
            return array, index
        holder = self.temporary()
        parts = self.unpack(index) if isinstance(index.kind, TupleKind) else [index]
        for axis, part in enumerate(parts):
            if _is_negative_literal(part.kind):
                parts[axis] = Value(f"from_end({part.code}, {holder}.shape[{axis}])", INT64)
        return Value(f"({holder} := {array.code})", array.kind), self.pack(parts)

    def index(self, array: Value, node: ast.expr) -> tuple[Value, str, int]:
        """The array, code for an index into it, and the number of axes that the result has."""
        parts = list(node.elts) if isinstance(node, ast.Tuple) else [node]
        for position, part in enumerate(parts):
            if isinstance(part, ast.Constant) and part.value is ...:
                parts[position : position + 1] = [ast.Slice()] * (array.kind.ndim - len(parts) + 1)
                break
        slices = [isinstance(part, ast.Slice) for part in parts]
        if not any(slices):
            return self.place(array, self.expression(parts[0]) if len(parts) == 1 else self.pack(self.unstar(parts)))
        values = [self._slice(part) if isinstance(part, ast.Slice) else self.expression(part) for part in parts]
        array, code, ndim = self.place(array, self.pack(values))
        return array, code, ndim + sum(slices)

    def place(self, array: Value, index: Value) -> tuple[Value, str, int]:
        """The same, for an index that has been translated."""
        self._check_index(index)
        array, index = self.from_end(array, index)
        code, length = self.integers(index)
        if length > array.kind.ndim:
            raise unsupported(f"{length} indices are too many for {array.kind}.", "Give one index for each axis.")
        return array, code, array.kind.ndim - length

    def _check_index(self, index: Value) -> None:
        kinds = index.kind.items if isinstance(index.kind, TupleKind) else (index.kind,)
        if index.was_optional or any(isinstance(kind, OptionalKind) or str(kind) == "bool" for kind in kinds):
            self.wont_compile("an index that is a bool, or that may be None", "Convert it with `int(...)`.")
        if Static(None) in kinds:
            raise unsupported("the emulator cannot add an axis with None.", "Index the axes that the array has.")

    def _slice(self, node: ast.Slice) -> Value:
        """A slice, which passes for an integer in the tuple of an index."""
        bounds = [
            self.expression(part) if part else self.lift(None, "") for part in (node.lower, node.upper, node.step)
        ]
        codes = ("None" if bound.kind == Static(None) else self.integer(self.whole(bound)) for bound in bounds)
        return Value(f"slice({', '.join(codes)})", INT64)

    def subscript(self, node: ast.Subscript) -> Value:
        owner = self.expression(node.value)
        if isinstance(owner.kind, TupleKind):
            if isinstance(node.slice, ast.Slice):
                return self._tuple_slice(owner, node.slice)
            return self.item(owner, self.expression(node.slice))
        if isinstance(owner.kind, Static) and isinstance(node.slice, ast.Constant):
            if node.slice.value in getattr(owner.kind.value, "__members__", ()):  # of an enum
                return self.lift(owner.kind.value[node.slice.value], ast.unparse(node))
        array, index, ndim = self.target(owner, node.slice)
        self.node = node
        return self.element(array, index, ndim)

    def target(self, owner: Value, node: ast.expr) -> tuple[Value, str, int]:
        """As `index`, for anything that stands before square brackets."""
        if isinstance(owner.kind, FlatKind):
            holder = self.temporary()
            array = Value(f"({holder} := {owner.code})", owner.kind.array)
            return array, f"unravel({self.integer(self.expression(node))}, {holder}.shape)", 0
        if not isinstance(owner.kind, ArrayKind):
            raise unsupported(
                f"{owner.kind} cannot be indexed.", advice.for_number(owner.kind, "Only arrays and tuples can.")
            )
        return self.index(owner, node)

    def element(self, array: Value, index: str, ndim: int) -> Value:
        """An element of an array, or a sub-array if `ndim` axes remain."""
        self.cost += 3 if ndim else 0
        if ndim:
            return Value(f"{array.code}.sub(m, {index})", replace(array.kind, ndim=ndim))
        return Value(f"{array.code}.load({self.site()}, m, {index})", array.kind.element)

    def item(self, items: Value, index: Value) -> Value:
        self._check_index(index)
        kinds, code = items.kind.items, self.integer(index)
        if index.kind.value is not None:
            if not -len(kinds) <= index.kind.value < len(kinds):
                raise KernelError(
                    "out_of_bounds", f"index {index.kind.value} is outside {items.kind}.", "Check the index."
                )
            return self.read(f"{items.code}[{code}]", kinds[index.kind.value])
        if len({str(kind) for kind in kinds}) != 1:
            raise unsupported(f"{items.kind} takes only a constant index.", "Give all its items one type.")
        common = forget_value(kinds[0])
        for kind in kinds[1:]:
            common = unify(common, kind, "an item")
        return Value(f"pick(m, {items.code}, {code})", common)

    def _tuple_slice(self, items: Value, node: ast.Slice) -> Value:
        bounds = [part and self.expression(part).kind for part in (node.lower, node.upper, node.step)]
        if any(bound and not (isinstance(bound, Scalar) and isinstance(bound.value, int)) for bound in bounds):
            raise unsupported("a tuple can be sliced only by constants.")
        if bounds[2] and bounds[2].value == 0:
            raise unsupported("a slice's step must not be 0.")
        part = slice(*(bound and bound.value for bound in bounds))
        return Value(f"{items.code}[{part}]", TupleKind(items.kind.items[part]))

    def _binary(self, node: ast.BinOp) -> Value:
        a, b = self.expression(node.left), self.expression(node.right)
        if isinstance(node.op, ast.Add) and isinstance(a.kind, TupleKind) and isinstance(b.kind, TupleKind):
            return Value(f"({a.code} + {b.code})", TupleKind(a.kind.items + b.kind.items))
        value = self.binary(SYMBOLS[type(node.op)], a, b)
        if value.kind.value is not None and not any(isinstance(part, ast.Name) for part in ast.walk(node)):
            return Value(value.code, replace(value.kind, computed=False))  # Python has folded it before Numba looks
        return value

    def _comparison(self, left: Value, operators: Sequence[ast.cmpop], rest: Sequence[ast.expr]) -> Value:
        right = self.collection(rest[0]) if isinstance(operators[0], ast.In | ast.NotIn) else self.as_it_is(rest[0])
        if len(operators) == 1:
            return self.relate(operators[0], left, right)
        holder = self.temporary()
        kept = self.read(f"({holder} := {right.code})", right.kind)
        first = self.relate(operators[0], left, kept)
        stored = self.read(holder, right.kind) if first.kind.value is None else right  # a constant has no code to run
        return self._conditional(
            first,
            lambda: self._comparison(stored, operators[1:], rest[1:]),
            lambda: self.lift(False, ""),
        )

    def collection(self, node: ast.expr) -> Value:
        """What follows `in`. Python turns a list that is written there into a tuple."""
        return self.pack(self.unstar(node.elts)) if isinstance(node, ast.List) else self.expression(node)

    def _logical(self, operator: ast.boolop, nodes: Sequence[ast.expr]) -> Value:
        first = self.expression(nodes[0])
        if len(nodes) == 1:
            return first
        if (known := self.truth(first).kind.value) is not None:
            return self._logical(operator, nodes[1:]) if known == isinstance(operator, ast.And) else first
        holder = self.temporary()
        condition = self.read(f"({holder} := {first.code})", first.kind)
        stop = (
            self.lift(isinstance(operator, ast.Or), "")
            if first.kind == Scalar("bool")
            else self.read(holder, first.kind)
        )
        sides = (lambda: self._logical(operator, nodes[1:])), (lambda: stop)
        return self._conditional(condition, *(sides if isinstance(operator, ast.And) else sides[::-1]))

    def _conditional(self, condition: Value, if_true: Callable[[], Value], if_false: Callable[[], Value]) -> Value:
        condition = self.truth(condition)
        if condition.kind.value is not None:
            return if_true() if condition.kind.value else if_false()
        outer, sides = (self.tally, self.repeats), []
        for side in (if_true, if_false):
            self.new_tally()
            tally, counted = self.tally, len(self.work)
            sides.append((side(), tally if len(self.work) > counted else None))
        self.tally, self.repeats = outer
        self.cost += 8
        (first, _), (second, _) = sides
        harmless = not any(tally is not None or USES_MASK.search(value.code) for value, tally in sides)
        if harmless and str(first.kind) == str(second.kind) == "bool":  # `and` and `or` with nothing to skip
            if second.kind.value is False or first.kind.value is True:
                symbol, other = ("&", first) if second.kind.value is False else ("|", second)
                return self.binary(symbol, condition, other)
        what = "This conditional expression"
        kind = forget_value(unify(sides[0][0].kind, sides[1][0].kind, what.lower()))
        codes = [(self.convert(value, kind, what), tally) for value, tally in sides]
        lambdas = [
            f"lambda m: {code}" if tally is None else f"lambda m: m.tally(n, {tally}) or {code}"
            for code, tally in codes
        ]
        return Value(f"choose(m, {condition.code}, {', '.join(lambdas)})", kind)


def _is_negative_literal(kind: Kind) -> bool:
    return isinstance(kind, Scalar) and kind.is_integer and not kind.computed and (kind.value or 0) < 0
