"""`math`, `cuda.libdevice` and `cuda.fp16`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fa_course.emulator.machine import numbers
from fa_course.emulator.translate.arithmetic import INTEGER_FUNCTIONS
from fa_course.emulator.translate.expressions import Expressions
from fa_course.emulator.translate.kinds import Scalar, TupleKind, Value, promote, unsupported
from fa_course.emulator.translate.registry import RULES, rule

UNARY: dict[str, Callable[..., Any]] = {
    "acos": np.arccos, "acosh": np.arccosh, "asin": np.arcsin, "asinh": np.arcsinh, "atan": np.arctan,
    "atanh": np.arctanh, "cbrt": np.cbrt, "ceil": np.ceil, "cos": np.cos, "cosh": np.cosh, "degrees": np.degrees,
    "exp": np.exp, "exp2": np.exp2, "expm1": np.expm1, "fabs": np.abs, "floor": np.floor, "log": np.log,
    "log10": np.log10, "log1p": np.log1p, "log2": np.log2, "radians": np.radians, "sin": np.sin, "sinh": np.sinh,
    "sqrt": np.sqrt, "tan": np.tan, "tanh": np.tanh, "trunc": np.trunc,
    **{name: numbers.elementwise(getattr(math, name)) for name in ("erf", "erfc", "gamma", "lgamma")},
}  # fmt: skip
BINARY: dict[str, Callable[..., Any]] = {
    "atan2": np.arctan2, "copysign": np.copysign, "fmod": np.fmod, "hypot": np.hypot, "nextafter": np.nextafter,
    "pow": np.power, "remainder": numbers.elementwise(math.remainder),
}  # fmt: skip
KEEP_FLOAT16 = {"sin", "cos", "ceil", "floor", "sqrt", "log", "log2", "log10", "exp", "exp2", "fabs", "trunc", "tanh"}
LIBRARY_UNARY: dict[str, Callable[..., Any]] = UNARY | {
    "exp10": lambda x: np.power(x.dtype.type(10), x),
    "normcdf": numbers.elementwise(lambda x: math.erfc(-x / math.sqrt(2)) / 2),
    "rint": np.rint,
    "nearbyint": np.rint,
    "round": lambda x: np.trunc(x) + np.trunc(2 * (x - np.trunc(x))),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
    "tgamma": UNARY["gamma"],
}
LIBRARY_BINARY: dict[str, Callable[..., Any]] = BINARY | {"fmax": np.fmax, "fmin": np.fmin, "fdivide": np.divide}
HALF_FUNCTIONS: dict[str, np.ufunc] = {
    "abs": np.abs, "neg": np.negative, "rcp": np.reciprocal, "tanh_approx": np.tanh,
    "div": np.divide, "max": np.fmax, "min": np.fmin,
}  # fmt: skip


def apply(t: Expressions, function: Callable[..., Any], dtype: str, *args: Value, gives: str = "") -> Value:
    """A NumPy function of arguments that are all cast to one type."""
    operands = t.widen(dtype, *args)
    t.cost += 2
    code = f"{t.program.constant(function)}({', '.join(operand.code for operand in operands)})"
    return t.result(code, gives or dtype, *operands)


def float_type(t: Expressions, *args: Value, least: str = "float32") -> str:
    """The type in which `math` works on these arguments."""
    kinds = [t.scalar(arg) for arg in args]
    return promote(least, *(kind.dtype for kind in kinds)) if any(kind.is_float for kind in kinds) else "float64"


def define(
    name: str, function: Callable[..., Any], arity: int, dtype: str = "", least: str = "float32", gives: str = ""
) -> None:
    """Add a rule for a function of floats: of one `dtype`, or else of whatever it is given."""

    def translate(t: Expressions, *args: Value) -> Value:
        if len(args) != arity:
            raise unsupported(f"`{name}` takes {arity} argument{'s' * (arity > 1)} in a kernel, not {len(args)}.")
        return apply(
            t,
            function,
            dtype or float_type(t, *args, least=least),
            *(t.cast(a, dtype) if dtype else a for a in args),
            gives=gives,
        )

    RULES[name] = translate


def only_here(name: str, fix: str) -> None:
    """Mark a rule as one for a function that Numba lacks."""
    inner = RULES[name]

    def translate(t: Expressions, *args: Value) -> Value:
        t.wont_compile(f"`{name}`", fix)
        return inner(t, *args)

    RULES[name] = translate


def _define_all() -> None:
    for arity, table in ((1, UNARY), (2, BINARY)):
        for name, function in table.items():
            define(f"math.{name}", function, arity, least="float16" if name in KEEP_FLOAT16 else "float32")
    for arity, table in ((1, LIBRARY_UNARY), (2, LIBRARY_BINARY)):
        for name, function in table.items():
            define(f"cuda.libdevice.{name}", function, arity, "float64")
            define(f"cuda.libdevice.{name}f", function, arity, "float32")
    for name in ("cos", "exp", "exp10", "log", "log10", "log2", "sin", "tan", "tanh", "pow", "fdivide"):
        RULES[f"cuda.libdevice.fast_{name}f"] = RULES[f"cuda.libdevice.{name}f"]
    for name, function in {"fadd": np.add, "fsub": np.subtract, "fmul": np.multiply, "fdiv": np.divide}.items():
        define(f"cuda.libdevice.{name}_rn", function, 2, "float32")
    for name in ("rcp", "sqrt", "rsqrt"):
        define(f"cuda.libdevice.f{name}_rn", LIBRARY_UNARY.get(name, np.reciprocal), 1, "float32")
    for name in ("isnan", "isinf", "isfinite"):
        define(f"math.{name}", getattr(np, name), 1, gives="bool")
    define("cuda.cbrt", np.cbrt, 1)
    only_here("math.cbrt", "Write `cuda.cbrt`.")

    for name in "sin cos log log2 log10 exp exp2 exp10 sqrt rsqrt ceil floor rint trunc tanh".split():
        define(f"cuda.fp16.h{name}", LIBRARY_UNARY[name], 1, "float16")
    for name, ufunc in HALF_FUNCTIONS.items():
        define(f"cuda.fp16.h{name}", ufunc, ufunc.nin, "float16")
    for symbol in ("+", "-", "*", "==", "!=", "<", "<=", ">", ">="):
        RULES[f"cuda.fp16.h{INTEGER_FUNCTIONS[symbol]}"] = _half_operator(symbol)


def _half_operator(symbol: str) -> Callable[..., Value]:
    def translate(t: Expressions, a: Value, b: Value) -> Value:
        a, b = t.cast(a, "float16"), t.cast(b, "float16")
        if symbol == "!=":  # false for NaN, unlike the operator
            return apply(t, lambda x, y: (x < y) | (x > y), "float16", a, b, gives="bool")
        return t.binary(symbol, a, b) if symbol in ("+", "-", "*") else t.compare(symbol, a, b)

    return translate


_define_all()


def _fused(t: Expressions, dtype: str, *args: Value) -> Value:
    t.count(flops=2, fmas=1)
    return apply(t, numbers.fma, dtype, *args)


@rule("cuda.fma")
def _fma(t: Expressions, a: Value, b: Value, c: Value) -> Value:
    return _fused(t, float_type(t, a, b, c), a, b, c)


@rule("cuda.libdevice.fmaf", "cuda.libdevice.fmaf_rn")
def _fmaf(t: Expressions, a: Value, b: Value, c: Value) -> Value:
    return _fused(t, "float32", a, b, c)


@rule("cuda.fp16.hfma")
def _hfma(t: Expressions, a: Value, b: Value, c: Value) -> Value:
    return _fused(t, "float16", a, b, c)


@rule("cuda.libdevice.float_as_int")
def _float_as_int(t: Expressions, x: Value) -> Value:
    return t.result(f"reinterpret({t.cast(x, 'float32').code}, 'float32', 'int32')", "int32", x)


@rule("cuda.libdevice.int_as_float")
def _int_as_float(t: Expressions, x: Value) -> Value:
    return t.result(f"reinterpret({t.integer(x)}, 'int32', 'float32')", "float32", x)


@rule("math.pow")
def _math_pow(t: Expressions, base: Value, exponent: Value) -> Value:
    if t.scalar(base).is_float and t.scalar(exponent).dtype == "int32":
        return t.binary("**", base, exponent)
    return apply(t, np.power, float_type(t, base, exponent), base, exponent)


@rule("math.ldexp")
def _ldexp(t: Expressions, x: Value, exponent: Value) -> Value:
    x = t.cast(x, float_type(t, x))
    return t.result(f"np.ldexp({x.code}, np.int32({t.cast(exponent, 'int32').code}))", x.kind.dtype, x, exponent)


@rule("math.frexp")
def _frexp(t: Expressions, x: Value) -> Value:
    x = t.cast(x, float_type(t, x))
    kind = TupleKind((Scalar(x.kind.dtype), Scalar("int32")))
    return Value(f"tuple(map(from_memory, np.frexp({x.code})))", kind)


def _sincos(t: Expressions, x: Value) -> Value:
    return Value(f"(lambda x: (np.sin(x), np.cos(x)))({x.code})", TupleKind((Scalar(x.kind.dtype),) * 2))


def _on(dtype: str, function: Callable[[Expressions, Value], Value], t: Expressions, x: Value) -> Value:
    return function(t, t.cast(x, dtype))


for _suffix, _dtype in (("", "float64"), ("f", "float32")):
    RULES[f"cuda.libdevice.frexp{_suffix}"] = partial(_on, _dtype, _frexp)
    RULES[f"cuda.libdevice.sincos{_suffix}"] = partial(_on, _dtype, _sincos)


@rule("math.modf")
def _modf(t: Expressions, x: Value) -> Value:
    dtype = float_type(t, x)
    return Value(f"np.modf({t.cast(x, dtype).code})", TupleKind((Scalar(dtype),) * 2))
