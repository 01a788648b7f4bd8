"""Operators and casts, typed as Numba types them. That differs from NumPy: float32 * 2 is float64."""

import ast
from dataclasses import replace
from typing import Any

import numpy as np

from fa_course.emulator.errors import KernelWarning
from fa_course.emulator.result import Location
from fa_course.emulator.translate.advice import for_number
from fa_course.emulator.translate.kinds import (
    BOOL,
    NONE,
    Kind,
    MemberKind,
    OptionalKind,
    Scalar,
    Static,
    TupleKind,
    Value,
    promote,
    unsupported,
)
from fa_course.emulator.translate.program import Program, Work

SYMBOLS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**",
    ast.LShift: "<<", ast.RShift: ">>", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^",
    ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
}  # fmt: skip
INTEGER_FUNCTIONS = {
    "+": "add", "-": "sub", "*": "mul", "//": "floor_divide", "%": "remainder", "**": "integer_power",
    "<<": "shift_left", ">>": "shift_right", "&": "and_", "|": "or_", "^": "xor",
    "==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge",
}  # fmt: skip
FLOAT64_FIX = (
    "A Python number is 64-bit in a kernel, and so is a variable that starts as one: write float32(0.5), and pass "
    "scalar arguments as np.float32."
)


class Arithmetic:
    """The part of the translator that deals in numbers. It also counts their cost."""

    def __init__(self, program: Program, location: Location) -> None:
        self.program = program
        self.location = location  # of the statement being translated
        self.work: list[Work] = []
        self.tally = 0  # which tally counts the threads that get here
        self.repeats = 1  # how often they get here for each time that they are counted
        self.cost = 0
        self.checks_division = False
        self.in_kernel = False  # whether Numba compiles this as a part of the kernel itself

    def count(self, statements: int = 0, flops: int = 0, fmas: int = 0) -> None:
        self.work.append(Work(self.tally, self.location, *(self.repeats * n for n in (statements, flops, fmas))))

    def number(self, value: Any, kind: Scalar) -> Value:
        """A constant."""
        if kind.is_float or kind.is_complex:
            value = np.dtype(kind.dtype).type(value)
            return Value(self.program.constant(value), replace(kind, value=value))
        value = self.program.namespace["wrap"](int(value)) if kind.is_integer else bool(value)
        return Value(f"({value})", replace(kind, value=value))

    def zero(self, kind: Kind) -> str:
        """Code for a value of this type that nobody has set."""
        match kind:
            case TupleKind():
                return f"({''.join(self.zero(item) + ', ' for item in kind.items)})"
            case OptionalKind():
                return f"(False, {self.zero(kind.inner)})"
            case MemberKind():
                return self.zero(kind.inner)
        return self.number(0, kind).code if isinstance(kind, Scalar) else "None"

    def result(self, code: str, dtype: str, *operands: Value) -> Value:
        """The outcome of a pure operation, worked out now if its operands are constants."""
        chosen = dtype in ("float64", "complex128") and any(operand.kind.chosen for operand in operands)
        if all(operand.kind.value is not None for operand in operands):
            with np.errstate(all="ignore"):
                return self.number(eval(code, self.program.namespace), Scalar(dtype, computed=True, chosen=chosen))
        self.cost += 1
        return Value(code, Scalar(dtype, chosen=chosen))

    def any_scalar(self, value: Value) -> Scalar:
        """The type of a real or complex number."""
        if not isinstance(value.kind, Scalar):
            raise unsupported(f"a number is needed here, not {value.kind}.", for_number(value.kind))
        return value.kind

    def scalar(self, value: Value) -> Scalar:
        """The type of a real number."""
        if self.any_scalar(value).is_complex:
            raise unsupported(f"a real number is needed here, not {value.kind}.", "Use `.real`, `.imag` or `abs`.")
        return value.kind

    def cast(self, value: Value, dtype: str) -> Value:
        target, code = Scalar(dtype), value.code
        source = self.any_scalar(value) if target.is_complex or dtype == "bool" else self.scalar(value)
        if source.dtype == dtype:
            return value
        if dtype == "float64" and source.is_narrow_float and source.value is None:
            self.program.widenings.add(self.location)
        if dtype == "bool":
            code = f"({code} != 0)"
        elif target.is_float or target.is_complex:
            kind = "np.dtype('bfloat16').type" if dtype == "bfloat16" else f"np.{dtype}"
            code = f"as_float({self.numeric(value)}, {kind})"
        elif source.is_float:
            code = f"np.rint({code})" if source.dtype == "float16" else code  # Numba rounds these to the nearest
            code = f"truncate({code}, '{dtype}')"
        elif source.dtype == "bool":
            code = f"as_int({code})"
        elif target.bits < 64 and not np.can_cast(source.dtype, dtype):
            code = (
                f"memo(and_, {code}, {2**target.bits - 1})"
                if target.is_unsigned
                else f"memo(narrow, {code}, {target.bits})"
            )
        elif source.value is None:
            return Value(code, target)
        return self.result(code, dtype, value)

    def numeric(self, value: Value) -> str:
        """Code for the number that a value stands for, which for a uint64 is not the one stored."""
        return f"unsigned({value.code})" if value.kind.dtype == "uint64" else value.code

    def convert(self, value: Value, kind: Kind, what: str) -> str:
        """Code for a value as the type that it was unified to."""
        if isinstance(kind, Scalar):
            if value.kind.is_narrow_float and kind.dtype == "float64" and not kind.chosen:
                self.warn_float64(f"{what} is float64, because it is {value.kind} on only some paths.")
            if value.kind.value is not None and value.kind.dtype != kind.dtype:
                value = self.number(value.kind.value, value.kind)  # the cast is done now, before the variable exists
            return self.cast(value, kind.dtype).code
        if isinstance(kind, OptionalKind) and kind != value.kind:
            if value.kind == NONE:
                return f"({value.code} or {self.zero(kind)})"
            if not isinstance(value.kind, OptionalKind):
                return f"(True, {self.convert(value, kind.inner, what)})"
            pair = value._replace(kind=TupleKind((BOOL, value.kind.inner)))
            return self.convert(pair, TupleKind((BOOL, kind.inner)), what)
        if isinstance(kind, TupleKind) and kind != value.kind:
            pairs = enumerate(zip(value.kind.items, kind.items, strict=True))
            parts = [self.convert(Value(f"items[{i}]", old), new, what) for i, (old, new) in pairs]
            return f"(lambda items: ({', '.join(parts)},))({value.code})"
        return value.code

    def warn_float64(self, message: str) -> None:
        self.program.warnings["float64", self.location] = KernelWarning("float64", message, FLOAT64_FIX, *self.location)

    def wont_compile(self, what: str, fix: str) -> None:
        """Note something that runs here, but that Numba refuses."""
        warning = KernelWarning("wont_compile", f"Numba cannot compile {what} for a GPU.", fix, *self.location)
        self.program.warnings.setdefault(("wont_compile", self.location), warning)

    def widen(self, dtype: str, *operands: Value) -> list[Value]:
        """Cast operands to one type, and warn if that drags float32 up to float64 by accident."""
        kinds = [self.scalar(operand) for operand in operands]
        narrow = [kind for kind in kinds if kind.is_narrow_float]
        if dtype == "float64" and narrow and not any(kind.chosen for kind in kinds):
            wide = next(kind for kind in kinds if not kind.is_narrow_float)
            self.warn_float64(f"This line computes in float64, because a {narrow[0]} value meets {_describe(wide)}.")
        return [self.cast(operand, dtype) for operand in operands]

    def binary(self, symbol: str, a: Value, b: Value) -> Value:
        left, right = self.any_scalar(a), self.any_scalar(b)
        fast = self.program.fast and symbol == "/" and left.dtype == right.dtype == "float32"
        if self.checks_division and symbol in ("/", "//", "%") and not right.value and not fast:
            b = Value(f"exceptions.divisor(batch, m, {b.code}, {self.in_kernel})", replace(right, value=None))
        if left.is_complex or right.is_complex:
            return self._complex_binary(symbol, a, b)
        if not (left.is_float or right.is_float or symbol == "/"):
            return self._integer_binary(symbol, a, b)
        if symbol in ("&", "|", "^", "<<", ">>"):
            fix = (
                "A power is written `**`."
                if symbol == "^"
                else "Join conditions with `and` and `or`." * (symbol in "&|")
            )
            raise unsupported(f"`{symbol}` takes integers, not {left} and {right}.", fix)
        if symbol == "**" and left.is_float and right.is_integer:
            a = self.cast(a, promote(left.dtype, "float32"))
            return self.result(f"float_power({a.code}, {b.code})", a.kind.dtype, a, b)
        dtype = promote(left.dtype, right.dtype) if left.is_float or right.is_float else "float64"
        if symbol in ("//", "%", "**") or "uint8" in (left.dtype, right.dtype):
            dtype = promote(dtype, "float32")
        a, b = self.widen(dtype, a, b)
        value = self.result(f"({a.code} {symbol} {b.code})", dtype, a, b)
        if value.kind.value is None and symbol in ("+", "-", "*"):
            self.count(flops=1, fmas=symbol != "*" and (a.is_product or b.is_product))
            return value._replace(is_product=symbol == "*")
        return value

    def _complex_binary(self, symbol: str, a: Value, b: Value) -> Value:
        if symbol not in ("+", "-", "*", "/", "**", "==", "!="):
            raise unsupported(f"`{symbol}` takes no complex numbers.", "Use `.real`, `.imag` or `abs`.")
        dtype = promote(a.kind.dtype, b.kind.dtype)
        a, b = self.cast(a, dtype), self.cast(b, dtype)
        value = self.result(f"({a.code} {symbol} {b.code})", "bool" if symbol in ("==", "!=") else dtype, a, b)
        if value.kind.value is None and symbol in ("+", "-", "*"):
            self.count(flops=6 if symbol == "*" else 2, fmas=2 * (symbol == "*"))
        return value

    def _integer_binary(self, symbol: str, a: Value, b: Value) -> Value:
        """Integer arithmetic is 64-bit, and unsigned only if both sides are."""
        if a.kind.dtype == b.kind.dtype == "bool" and symbol in ("&", "|", "^"):
            return self.result(f"memo({INTEGER_FUNCTIONS[symbol]}, {a.code}, {b.code})", "bool", a, b)
        is_unsigned = a.kind.is_unsigned and (b.kind.is_unsigned or symbol in ("<<", ">>"))
        may_be_huge = is_unsigned and "uint64" in (a.kind.dtype, b.kind.dtype)
        dtype = "uint64" if is_unsigned else "int64"
        a, b = self.cast(a, dtype), self.cast(b, dtype)
        known = b.kind.value
        self.cost += 1  # remembering costs as much again
        if symbol == "%" and known is not None and known > 0 and known & (known - 1) == 0:  # NumPy's % is slow
            return self.result(f"memo(and_, {a.code}, {known - 1})", dtype, a, b)
        function = INTEGER_FUNCTIONS[symbol] + ("_unsigned" if may_be_huge and symbol in ("//", "%", ">>") else "")
        return self.result(f"memo({function}, {a.code}, {b.code})", dtype, a, b)

    def compare(self, symbol: str, a: Value, b: Value) -> Value:
        dtype = promote(self.any_scalar(a).dtype, self.any_scalar(b).dtype)
        if Scalar(dtype).is_complex:
            return self._complex_binary(symbol, a, b)
        if dtype == "float64":  # against a constant that the narrow type holds exactly, the compiler stays narrow
            a, b = self._shrink(a, b.kind), self._shrink(b, a.kind)
            dtype = promote(a.kind.dtype, b.kind.dtype)
        a, b = self.widen(dtype, a, b)
        if a.kind.is_integer and dtype != "uint64":
            return self.result(f"memo({INTEGER_FUNCTIONS[symbol]}, {a.code}, {b.code})", "bool", a, b)
        return self.result(f"({self.numeric(a)} {symbol} {self.numeric(b)})", "bool", a, b)

    def _shrink(self, value: Value, other: Scalar) -> Value:
        if value.kind.value is None or not other.is_narrow_float:
            return value
        narrow = self.cast(value, other.dtype)
        return narrow if float(narrow.kind.value) == float(value.kind.value) else value

    def unary(self, operator: ast.unaryop, value: Value) -> Value:
        if isinstance(operator, ast.Not) or (isinstance(operator, ast.Invert) and str(value.kind) == "bool"):
            truth = self.truth(value)
            return self.result(f"logical_not({truth.code})", "bool", truth)
        kind, symbol = self.any_scalar(value), {ast.USub: "-", ast.UAdd: "+", ast.Invert: "~"}[type(operator)]
        if kind.is_float or kind.is_complex:
            if symbol == "~":
                raise unsupported(f"`~` takes an integer, not {kind}.")
            return self.result(f"({symbol}{value.code})", kind.dtype, value)
        value = self.cast(value, "uint64" if kind.is_unsigned else "int64")
        result = self.result(f"wrap({symbol}{value.code})", value.kind.dtype, value)
        if symbol == "-" and kind.value is not None and kind.dtype == "int64":  # `-1` is as much a literal as `1`
            return Value(result.code, replace(kind, value=result.kind.value))
        # Unlike a binary operator, this works in the operand's own width, and only then widens.
        return self.cast(self.cast(result, kind.dtype), value.kind.dtype) if kind.is_integer else result

    def truth(self, value: Value) -> Value:
        if value.was_optional:
            raise unsupported("Numba cannot take the truth of a value that may be None.", "Write `is not None`.")
        match value.kind:
            case Static(value=None | str() as constant) if "(" not in value.code:  # a call must still be made
                return self.number(bool(constant), BOOL)
            case TupleKind(items=items):
                return self.number(bool(items), BOOL)
        return self.cast(value, BOOL.dtype)


def _describe(kind: Scalar) -> str:
    article = "an" if kind.dtype[0] == "i" else "a"
    return f"{article} {kind} one" if kind.value is None else f"the {kind} constant {kind.value:g}"
