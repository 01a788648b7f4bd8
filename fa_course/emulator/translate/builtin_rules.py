"""Python's built-in functions, and `operator`."""

import ast
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from fa_course.emulator.translate import library
from fa_course.emulator.translate.cuda_rules import array_kind
from fa_course.emulator.translate.expressions import Expressions
from fa_course.emulator.translate.kinds import (
    INT64,
    NONE,
    ArrayKind,
    Builtin,
    DType,
    FlatKind,
    GeneratorsKind,
    RangeKind,
    Scalar,
    Static,
    TupleKind,
    Value,
    promote,
    unsupported,
)  # fmt: skip
from fa_course.emulator.translate.math_rules import apply, float_type
from fa_course.emulator.translate.members import POSITIONS
from fa_course.emulator.translate.registry import RULES, rule

BINARY_OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**",
    "lshift": "<<", "rshift": ">>", "and_": "&", "or_": "|", "xor": "^",
}  # fmt: skip
UNARY_OPERATORS = {"neg": ast.USub(), "pos": ast.UAdd(), "invert": ast.Invert(), "not_": ast.Not()}
RELATIONS = {
    "eq": ast.Eq(), "ne": ast.NotEq(), "lt": ast.Lt(), "le": ast.LtE(), "gt": ast.Gt(), "ge": ast.GtE(),
    "is_": ast.Is(), "is_not": ast.IsNot(),
}  # fmt: skip


def _item_kind(items: Value) -> Scalar | None:
    """The type of the numbers in something that takes a loop to go through."""
    match items.kind:
        case (ArrayKind(ndim=1) as array) | FlatKind(array=array):
            return array.element
        case RangeKind(dtype=dtype):
            return Scalar(dtype)
    return None


def _extreme(t: Expressions, args: tuple[Value, ...], on_floats: str, on_integers: str) -> Value:
    """A GPU's minimum and maximum ignore a NaN."""
    if len(args) == 1 and (kind := _item_kind(args[0])) is not None:
        better = t.builtin("operator.lt" if on_integers == "smaller" else "operator.gt")
        return t.inline(library.extreme, args[0], t.number(0, kind), better)
    values = t.unpack(args[0]) if len(args) == 1 else args
    if not values:
        raise unsupported("an empty tuple has no smallest or largest item.")
    dtype = promote(*(t.scalar(value).dtype for value in values))

    def pair(a: Value, b: Value) -> Value:
        if a.kind.is_integer and dtype != "uint64":
            return t.result(f"memo({on_integers}, {a.code}, {b.code})", dtype, a, b)
        code = f"{on_floats if a.kind.is_float else on_integers}({t.numeric(a)}, {t.numeric(b)})"
        return t.result(f"as_int({code})" if dtype == "uint64" else code, dtype, a, b)

    return reduce(pair, t.widen(dtype, *values))


@rule("min")
def _min(t: Expressions, first: Value, *others: Value) -> Value:
    return _extreme(t, (first, *others), "np.fmin", "smaller")


@rule("max")
def _max(t: Expressions, first: Value, *others: Value) -> Value:
    return _extreme(t, (first, *others), "np.fmax", "larger")


@rule("sum")
def _sum(t: Expressions, items: Value, start: Value | None = None) -> Value:
    if _item_kind(items) is not None:
        return t.inline(library.total, items, start or t.lift(0, ""))
    return reduce(lambda a, b: t.binary("+", a, b), t.unpack(items), start or t.lift(0, ""))


@rule("abs")
def _abs(t: Expressions, x: Value) -> Value:
    kind = t.any_scalar(x)
    if kind.is_complex:
        return t.result(f"np.abs({x.code})", f"float{kind.bits // 2}", x)
    if kind.dtype == "bool":
        return t.cast(x, "int8")
    if kind.dtype[0] == "i":
        return t.cast(t.result(f"wrap(abs({x.code}))", "int64", x), kind.dtype)
    return t.result(f"abs({x.code})", kind.dtype, x) if kind.is_float else x


@rule("int")
def _int(t: Expressions, x: Value) -> Value:
    return x if t.scalar(x).is_integer else t.cast(x, "int64")


@rule("float")
def _float(t: Expressions, x: Value) -> Value:
    if isinstance(x.kind, Static) and isinstance(x.kind.value, str):
        with suppress(ValueError):
            return t.lift(float(x.kind.value), "")
    if t.scalar(x).dtype == "bool":
        t.wont_compile("`float` of a bool", "Write `float32(...)`.")
    return x if t.scalar(x).is_float else t.cast(x, "float64")


@rule("bool")
def _bool(t: Expressions, x: Value) -> Value:
    return t.truth(x)


@rule("round")
def _round(t: Expressions, x: Value, ndigits: Value | None = None) -> Value:
    dtype = float_type(t, x)
    if ndigits is None:
        return t.cast(apply(t, np.rint, dtype, x), "int64")
    code = f"round_to_digits({t.cast(x, 'float64').code}, {t.cast(ndigits, 'float64').code})"
    return t.cast(t.result(code, "float64", x, ndigits), dtype)


@rule("pow")
def _pow(t: Expressions, base: Value, exponent: Value) -> Value:
    return t.binary("**", base, exponent)


@rule("divmod")
def _divmod(t: Expressions, a: Value, b: Value) -> Value:
    x, y = t.read("x", a.kind), t.read("y", b.kind)
    both = t.pack([t.binary("//", x, y), t.binary("%", x, y)])
    return Value(f"(lambda x, y: {both.code})({a.code}, {b.code})", both.kind)


@rule("len")
def _len(t: Expressions, x: Value) -> Value:
    match x.kind:
        case ArrayKind(ndim=ndim) if ndim:
            return Value(f"{x.code}.shape[0]", INT64)
        case GeneratorsKind():
            return Value(f"{x.code}.shape[0]", INT64)
        case TupleKind(items=items) | Static(value=str() as items):
            return t.number(len(items), replace(INT64, looked_up=True))
        case RangeKind(dtype=dtype):
            return Value(f"range_length({x.code})", Scalar(dtype))
    raise unsupported(f"{x.kind} has no length.")


@rule("range")
def _range(t: Expressions, first: Value, second: Value | None = None, step: Value | None = None) -> Value:
    given = [bound for bound in (first, second, step) if bound is not None]
    wide = any(str(bound.kind) in ("uint32", "int64", "uint64") for bound in given)
    given = [t.whole(bound, "int64" if wide else "int32") for bound in given]
    codes, kinds = [t.integer(bound) for bound in given], [bound.kind for bound in given]
    if step is not None and given[-1].kind.value == 0:
        raise unsupported("a range's step must not be 0.")
    if all(kind.is_unsigned for kind in kinds):
        dtype = "uint64"
    else:
        dtype = "int32" if all(np.can_cast(kind.dtype, "int32") for kind in kinds) else "int64"
    known = range(*(kind.value for kind in kinds)) if all(kind.value is not None for kind in kinds) else None
    bounds = ["0", *codes, "1"] if second is None else [*codes, "1"][:3]
    return Value(f"({', '.join(bounds)})", RangeKind(dtype, known))


@rule("tuple")
def _tuple(t: Expressions, items: Value) -> Value:
    return t.pack(t.unpack(items))


@rule("type")
def _type(t: Expressions, x: Value) -> Value:
    return Value("None", DType(t.any_scalar(x).dtype))


def _printed(t: Expressions, value: Value) -> str:
    """Code for a text, a number or a tuple of those."""
    if value.was_optional or (isinstance(value.kind, Static) and not isinstance(value.kind.value, str)):
        t.wont_compile("a `print` of anything but numbers, tuples and fixed text", "Print a number or a text.")
    match value.kind:
        case Static(value=constant):
            return repr(constant) if isinstance(constant, str) else value.code
        case Builtin(name=name) if name in POSITIONS:
            return f"threads.{POSITIONS[name]}"
        case TupleKind():
            return f"({''.join(_printed(t, item) + ', ' for item in t.unpack(value))})"
    return t.numeric(Value(value.code, t.scalar(value)))


@rule("print")
def _print(t: Expressions, *values: Value) -> Value:
    if len(values) > 32:
        raise unsupported("a GPU prints at most 32 items in one `print`.", "Use several calls.")
    return Value(f"batch.print(m, {', '.join(_printed(t, value) for value in values)})", NONE)


@rule("operator.contains")
def _contains(t: Expressions, items: Value, wanted: Value) -> Value:
    return t.relate(ast.In(), wanted, items)


@rule("operator.getitem")
def _getitem(t: Expressions, owner: Value, index: Value) -> Value:
    if isinstance(owner.kind, TupleKind):
        return t.item(owner, index)
    array_kind(owner)
    return t.element(*t.place(owner, index))


@rule("operator.setitem")
def _setitem(t: Expressions, array: Value, index: Value, value: Value) -> Value:
    return t.inline(library.store, array, index, value)


def _binary(symbol: str, t: Expressions, a: Value, b: Value) -> Value:
    return t.binary(symbol, a, b)


def _unary(operator: ast.unaryop, t: Expressions, a: Value) -> Value:
    return t.unary(operator, a)


def _relation(operator: ast.cmpop, t: Expressions, a: Value, b: Value) -> Value:
    return t.relate(operator, a, b)


for _name, _symbol in BINARY_OPERATORS.items():
    RULES[f"operator.{_name}"] = RULES[f"operator.i{_name.rstrip('_')}"] = partial(_binary, _symbol)
RULES.update({f"operator.{name}": partial(_unary, operator) for name, operator in UNARY_OPERATORS.items()})
RULES.update({f"operator.{name}": partial(_relation, operator) for name, operator in RELATIONS.items()})
