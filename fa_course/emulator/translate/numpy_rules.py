"""NumPy's functions: ufuncs, reductions, and the limits of types."""

from functools import partial

import numpy as np

from fa_course.emulator.translate import library, math_rules
from fa_course.emulator.translate.cuda_rules import array_kind, dtype_of
from fa_course.emulator.translate.expressions import Expressions
from fa_course.emulator.translate.kinds import ArrayKind, DType, Scalar, Static, Value, unsupported
from fa_course.emulator.translate.members import Members
from fa_course.emulator.translate.registry import RULES, rule

# The only ufuncs that Numba has for a GPU.
UFUNCS = """
    sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh hypot log log2 log10
    deg2rad radians rad2deg degrees divide conjugate isnan maximum minimum fmax fmin
    greater greater_equal less less_equal equal not_equal logical_and logical_or logical_xor logical_not
    bitwise_and bitwise_or bitwise_xor invert left_shift right_shift
""".split()
REDUCTIONS = "sum prod mean var std argmin argmax any all count_nonzero".split()
LOOP_TYPES = set("?bBhHiIlLqQfdFD->")


def _loop(ufunc: np.ufunc, kinds: list[Scalar]) -> str:
    """The first loop that fits, as Numba picks it: beside a float, any integer becomes that float."""
    mixed = any(kind.is_float or kind.is_complex for kind in kinds)

    def fits(kind: Scalar, code: str) -> bool:
        return np.can_cast(kind.dtype, code) or (mixed and kind.is_integer and code in "fdFD")

    for loop in ufunc.types:
        if set(loop) <= LOOP_TYPES and all(map(fits, kinds, loop)):
            return loop
    raise unsupported(f"`np.{ufunc.__name__}` does not take {' and '.join(map(str, kinds))}.", "Cast them first.")


def _ufunc(ufunc: np.ufunc, t: Expressions, *args: Value) -> Value:
    name = f"`np.{ufunc.__name__}`"
    if len(args) == ufunc.nin + 1:
        array_kind(args[-1])
        loop_over = library.map_one if ufunc.nin == 1 else library.map_two
        return t.inline(loop_over, t.builtin(f"np.{ufunc.__name__}"), t.builtin("broadcast"), *args)
    if len(args) != ufunc.nin or any(isinstance(arg.kind, ArrayKind) for arg in args):
        message = f"{name} takes {ufunc.nin} number{'s' * (ufunc.nin > 1)} in a kernel, or also an array to write to."
        raise unsupported(message, "A kernel makes no new arrays: work on one element at a time.")
    kinds = [t.any_scalar(arg) for arg in args]
    if any(kind.dtype == "float16" for kind in kinds):
        t.wont_compile(f"{name} of a float16", "Cast it to float32 first.")
    loop = _loop(ufunc, kinds)
    if loop.startswith("d"):
        args = tuple(t.widen("float64", *args))
    t.cost += 2
    code = f"call_ufunc({t.program.constant(ufunc)}, {loop!r}, {', '.join(map(t.numeric, args))})"
    return t.result(code, np.dtype(loop[-1]).name, *args)


@rule("broadcast")
def _broadcast(t: Expressions, operand: Value, index: Value, shape: Value) -> Value:
    """For library.py: what a number or an array holds at an index of the shape that it is broadcast to."""
    if not isinstance(operand.kind, ArrayKind):
        return operand
    if operand.kind.ndim > len(shape.kind.items):
        raise unsupported(f"{operand.kind} has more axes than the array that is written to.")
    return t.element(operand, f"broadcast_index(m, {operand.code}.shape, {index.code}, {shape.code})", 0)


def _reduction(name: str, t: Members, a: Value) -> Value:
    array_kind(a)
    value = t.reduction(a, name)
    assert value is not None
    return value


def _attribute(name: str, t: Expressions, a: Value) -> Value:
    return t.attribute(a, name)


def _limits(function: type, t: Expressions, dtype: Value) -> Value:
    try:
        return Value("None", Static(function(dtype_of(dtype))))
    except ValueError:
        raise unsupported(f"`np.{function.__name__}` does not take {dtype.kind}.") from None


@rule("np.dtype")
def _dtype(t: Expressions, dtype: Value) -> Value:
    return Value("None", DType(dtype_of(dtype).name, is_class=False))


def _define_all() -> None:
    for arity, table in ((1, math_rules.UNARY), (2, math_rules.BINARY)):
        for name, function in table.items():
            if isinstance(function, np.ufunc) and function is not np.abs and function.__name__ not in UFUNCS:
                instead = "cuda.cbrt" if name == "cbrt" else f"math.{name}"
                math_rules.define(f"np.{function.__name__}", function, arity)
                math_rules.only_here(f"np.{function.__name__}", f"Write `{instead}`.")
    RULES.update({f"np.{name}": partial(_ufunc, getattr(np, name)) for name in UFUNCS})
    RULES.update({f"np.{name}": partial(_reduction, name) for name in REDUCTIONS})
    RULES.update({f"np.{name}": partial(_attribute, name) for name in ("shape", "size", "real", "imag")})
    RULES.update({f"np.{function.__name__}": partial(_limits, function) for function in (np.finfo, np.iinfo)})


_define_all()
