"""Expressions over every mix of types, to pin down Numba's typing: widening, overflow, division and rounding.

`i32[0, t]` and `i32[1, t]` are awkward values of that type, and `i32[2, t]` is a small one.
"""

import itertools

import numpy as np
from kernel_programs import Program

LANES = 8
SMALL = [0, 1, 2, 3, 4, 5, 7, 2]


def _integers(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    rows = [[7, -7, high, low + 1, 100, -1, high // 3, 0], [2, 2, high, 3, -7, -3, 0, 5], SMALL]
    return np.array([[value % 2**64 for value in row] for row in rows], np.uint64).astype(dtype)


def _floats(dtype):
    rows = [[0.1, -7.3, 2.5, 1e4 / 3, -0.5, 3.5, 1 / 3, 100.7], [0.7, 2.1, -2.5, 1e-3, 0.3, -1.7, 3, 9.9], SMALL]
    return np.array(rows).astype(dtype)


ARRAYS = {
    **{
        name: _integers(dtype)
        for name, dtype in dict(u8="u1", i16="i2", i32="i4", u32="u4", i64="i8", u64="u8").items()
    },
    **{name: _floats(dtype) for name, dtype in dict(f16="f2", f32="f4", f64="f8").items()},
    "b1": np.array([[0, 1, 0, 1, 1, 0, 1, 0], [1, 1, 0, 0, 1, 1, 0, 1], [1] * 8], bool),
}
INTEGERS, FLOATS = ("u8", "i32", "u32", "i64", "u64"), ("f32", "f64")


def _operands(names, row, *literals):
    return [f"{name}[{row}, t]" for name in names] + list(literals)


def _whole_numbers():
    left, right = _operands(INTEGERS, 0), _operands(INTEGERS, 1, "3", "-3")
    for a, b in itertools.product(left, right):
        yield from (f"{a} {op} {b}" for op in ("+", "-", "*", "//", "%", "&", "^", "<", "=="))
        yield f"max({a}, {b})"
    for a, b in itertools.product(left, _operands(("i32", "u32", "u64"), 2, "2")):
        yield from (f"{a} {op} {b}" for op in ("<<", ">>"))
    for a in [*left, "i16[0, t]"]:
        yield from (f"{f}({a})" for f in ("-", "~", "not ", "int", "int8", "uint8", "int16", "int32", "uint32", "bool"))
    for a in _operands(("i32", "u32", "i64", "u64"), 0):
        yield from (f"cuda.{f}({a})" for f in ("popc", "clz", "ffs"))
    for a in _operands(("f16", *FLOATS), 0):
        yield from (f"{f}({a})" for f in ("int32", "int64"))
    yield from (f"bool({a})" for a in _operands(FLOATS, 0))
    a, b = "b1[0, t]", "b1[1, t]"
    yield from (f"{a} + {b}", f"{a} & {b}", f"~{a}", f"{a} * i32[0, t]", f"{a} or {b}", "i32[2, t] and i32[0, t]")
    yield from ("abs(i32[0, t])", "abs(i64[1, t])", "i32[0, t] ** 2", "i32[1, t] ** i32[2, t]", "2 ** i32[2, t]")
    yield from ("int(f32[0, t])", "round(f32[0, t])", "round(f64[0, t])", "i16[0, t] * i16[1, t]", "f32[0, t] == 0.1")
    yield from (
        "cuda.brev(u32[0, t])",
        "cuda.threadIdx.x - 3",
        "cuda.threadIdx.x * 2147483647",
        "uint32(t) - uint32(3)",
    )


def _rounded():
    """One rounding each, so the result is the same to the last bit."""
    left = _operands(("u8", "i16", "i32", "u64", "b1", *FLOATS), 0, "3", "0.1")
    for a, b in itertools.product(left, _operands(FLOATS, 1)):
        yield from (f"{a} {op} {b}" for op in ("+", "*", "/"))
        yield f"{a} if t % 2 else {b}"
    for a, b in itertools.product(_operands(("f32",), 0), _operands(("u8", "i32", "i64"), 1, "2", "0.3")):
        yield from (f"{a} - {b}", f"{a} / {b}", f"max({a}, {b}) / f32[1, t]", f"min({b}, {a}) / f32[1, t]")
    yield from (f"{a} / {b}" for a, b in itertools.product(_operands(INTEGERS, 0), ("i32[1, t]", "u8[1, t]", "3")))
    for a in _operands(("f16", *FLOATS, "i32", "u64"), 0):
        yield from (f"{f}({a}) / f32[1, t]" for f in ("float32", "float64"))
        yield f"float16({a})"
    for a in _operands(FLOATS, 0):
        yield from (f"{f}({a}) / f32[1, t]" for f in ("float", "abs", "-", "math.floor", "math.ceil", "math.fabs"))
        yield from (f"{a} ** 2", f"math.trunc({a})", f"math.sqrt({a})", f"cuda.fma({a}, {a}, {a})", f"{a} // 2")
        yield from (f"math.copysign({a}, f32[1, t])", f"math.fmod({a}, f32[1, t])", f"max({a}, float32(math.nan))")
        yield from (f"min(float32(math.nan), {a})", f"math.isnan(math.sqrt({a}))", f"math.isinf({a} / f32[2, t])")
    a, b = "f16[0, t]", "f16[1, t]"
    yield from (f"{a} + {b}", f"{a} - {b}", f"{a} * {b}", f"{a} < {b}", f"-{a}", f"abs({a})")
    yield from (
        f"{a} * f32[1, t]",
        f"{a} + f64[1, t]",
        f"{a} * 0.1",
        f"{a} * u8[1, t]",
        f"cuda.fp16.hfma({a}, {b}, {b})",
    )
    yield from (f"cuda.fp16.{f}({a}, {b})" for f in ("hadd", "hsub", "hmul", "hmax", "hmin", "heq", "hlt", "hge"))
    yield from (f"cuda.fp16.{f}({a})" for f in ("hneg", "habs", "hfloor", "hceil", "hrint", "htrunc"))


def _approximate():
    """Library functions: close, and of the same type."""
    names = "exp exp2 expm1 log log2 log10 log1p sin cos tan tanh sinh atan erf erfc".split()
    yield from (f"math.{f}({a})" for f in names for a in _operands(("f32",), 1))
    yield from (f"math.{f}({a})" for f in ("exp", "sqrt", "log") for a in _operands(("f64", "i32", "u64"), 2))
    for a, b in itertools.product(_operands(FLOATS, 0), _operands(("f32",), 1)):
        yield from (f"math.{f}({a}, {b})" for f in ("pow", "atan2", "hypot"))
        yield from (f"{a} ** {b}", f"{a} ** 0.5", f"{a} ** i32[2, t]", f"{a} ** -1", f"{a} ** 3")
    yield from ("f32[0, t] % f32[1, t]", "f32[0, t] // f32[1, t]", "f64[0, t] % 2", "math.pow(f32[0, t], 2)")
    yield from (f"cuda.fp16.{f}(f16[1, t])" for f in ("hexp", "hexp2", "hlog", "hsqrt", "hrsqrt", "hrcp", "hsin"))
    yield from ("f16[0, t] / f16[1, t]", "cuda.fp16.hdiv(f16[0, t], f16[1, t])", "math.exp(f16[1, t])")


GROUPS = {"whole": list(_whole_numbers()), "rounded": list(_rounded()), "approximate": list(_approximate())}


def evaluate(expressions, launcher=lambda kernel: kernel):
    """Each expression's value in each lane: as a float64, and as an int64 if the expression is a whole number."""
    lines = []
    for row, expression in enumerate(expressions):
        lines += [f"    r{row} = {expression}", f"    fout[{row}, t] = r{row}"]
        lines += [f"    iout[{row}, t] = r{row}"] * (expression in GROUPS["whole"])
    head = ["@cuda.jit", f"def kernel({', '.join(ARRAYS)}, fout, iout):", "    t = cuda.threadIdx.x"]
    kernel = Program(expressions[0], "\n".join([*head, *lines, ""])).kernel()
    fout, iout = np.zeros((len(expressions), LANES)), np.zeros((len(expressions), LANES), np.int64)
    launcher(kernel)[1, LANES](*(array.copy() for array in ARRAYS.values()), fout, iout)
    return fout, iout
