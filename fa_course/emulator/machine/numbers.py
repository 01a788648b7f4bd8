"""Arithmetic in which a GPU differs from Python or from NumPy. Every function takes scalars or vectors."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
from numpy import ndarray

from fa_course.emulator.errors import KernelError
from fa_course.emulator.machine.masks import Mask, at, select

HALF_RANGE = 1 << 63
ALL_BITS = (1 << 64) - 1
SMALLEST_NORMAL = np.finfo(np.float32).tiny


def wrap(value: Any) -> Any:
    """Overflow as an int64 does. Vectors do so by themselves."""
    if type(value) is int and not -HALF_RANGE <= value < HALF_RANGE:
        return ((value + HALF_RANGE) & ALL_BITS) - HALF_RANGE
    return value


def narrow(value: Any, bits: int) -> Any:
    """The signed integer in the low bits."""
    half = 1 << (bits - 1)
    return ((value + half) & (2 * half - 1)) - half


def unsigned(value: Any) -> Any:
    """The number that a uint64's bits stand for."""
    return value.view(np.uint64) if type(value) is ndarray else value & ALL_BITS


def as_int(value: Any) -> Any:
    """Bools or integers of any NumPy type, in the emulator's one integer form."""
    return value.astype(np.int64, copy=False) if type(value) is ndarray else wrap(int(value))


def from_memory(values: Any) -> Any:
    """Loaded elements as a value."""
    return as_int(values) if values.dtype.kind in "iu" else values


def as_float(value: Any, kind: type) -> Any:
    return value.astype(kind) if type(value) is ndarray else kind(value)


def truncate(value: Any, dtype: str) -> Any:
    """Float to integer. A GPU saturates at the ends of 32 or 64 bits, and gives 0 for NaN."""
    info = np.iinfo(dtype if np.dtype(dtype).itemsize >= 4 else "int32")
    wide = np.nan_to_num(np.asarray(value, np.float64))
    whole = np.where(wide >= info.max, info.dtype.type(info.max), np.maximum(wide, info.min).astype(info.dtype))
    return as_int(whole.astype(dtype)[()])


def logical_not(value: Any) -> Any:
    return ~value if type(value) is ndarray else not value


def floor_divide(a: Any, b: Any) -> Any:
    """Integer division. Dividing by zero raises nothing on a GPU."""
    return a * 0 if type(b) is int and b == 0 else a // b


def remainder(a: Any, b: Any) -> Any:
    return a * 0 if type(b) is int and b == 0 else a % b


def floor_divide_unsigned(a: Any, b: Any) -> Any:
    return as_int(floor_divide(unsigned(a), unsigned(b)))


def remainder_unsigned(a: Any, b: Any) -> Any:
    return as_int(remainder(unsigned(a), unsigned(b)))


def shift_left(value: Any, bits: Any) -> Any:
    return value * 0 if type(bits) is int and not 0 <= bits < 64 else wrap(value << bits)


def shift_right(value: Any, bits: Any) -> Any:
    return value >> (63 if type(bits) is int and not 0 <= bits < 64 else bits)


def shift_right_unsigned(value: Any, bits: Any) -> Any:
    return as_int(unsigned(value) >> unsigned(bits))


def integer_power(base: Any, exponent: Any) -> Any:
    """A negative exponent gives 0, unless the base is 1 or -1."""
    power = np.power(base, np.abs(exponent) & (HALF_RANGE - 1), dtype=np.int64)
    return as_int(np.where((exponent < 0) & (np.abs(base) != 1), 0, power)[()])


def float_power(base: Any, exponent: Any) -> Any:
    """A float to an integer power, in the float's own precision."""
    if type(exponent) is int and exponent == 2:
        return base * base
    return np.power(base, exponent, dtype=np.float64).astype(base.dtype)


def round_to_digits(value: Any, digits: Any) -> Any:
    """`round(value, digits)` in float64. A value too big to scale up has no digits to lose."""
    first, second = 10.0 ** np.where(digits > 22, digits - 22, np.abs(digits)), np.where(digits > 22, 1e22, 1.0)
    scaled = np.where(digits < 0, value / first, value * first * second)
    whole = np.rint(scaled)
    return np.where(np.isfinite(scaled), np.where(digits < 0, whole * first, whole / second / first), value)[()]


def make_complex(real: Any, imag: Any) -> Any:
    """Unlike `real + 1j * imag`, this keeps infinities and signed zeros apart."""
    result = np.empty(np.broadcast(real, imag).shape, np.result_type(real, imag, np.complex64))
    result.real, result.imag = real, imag
    return result[()]


def from_polar(radius: Any, angle: Any) -> Any:
    """`cmath.rect`. On an axis, the other part is zero even at an infinite radius."""
    lost = ~np.isfinite(angle) & (np.isinf(radius) | (radius == 0))
    parts = np.cos(angle), np.sin(angle)
    real, imag = (np.where((part == 0) & np.isinf(radius), part / radius, part * radius) for part in parts)
    return make_complex(np.where(lost, abs(radius), real), np.where(lost, np.where(radius == 0, 0, angle), imag))


def complex_exp(z: Any) -> Any:
    """`cmath.exp`. Where the radius is zero and there is no angle, Numba's zeros have no sign."""
    return np.where(np.isneginf(z.real) & ~np.isfinite(z.imag), 0, np.exp(z))[()]


def call_ufunc(function: np.ufunc, loop: str, *values: Any) -> Any:
    """One of a ufunc's loops, such as "ff->f"."""
    return from_memory(function(*(np.asarray(value).astype(code) for value, code in zip(values, loop, strict=False))))


def smaller(a: Any, b: Any) -> Any:
    return np.minimum(a, b) if type(a) is ndarray or type(b) is ndarray else min(a, b)


def larger(a: Any, b: Any) -> Any:
    return np.maximum(a, b) if type(a) is ndarray or type(b) is ndarray else max(a, b)


def fma(a: Any, b: Any, c: Any) -> Any:
    """The product of two narrow floats is exact in float64; that of two float64 values, as a fraction."""
    if a.dtype == np.float64:
        return elementwise(_exact_fma)(a, b, c)
    return (np.multiply(a, b, dtype=np.float64) + c).astype(a.dtype)


def _exact_fma(a: float, b: float, c: float) -> float:
    return float(Fraction(a) * Fraction(b) + Fraction(c)) if math.isfinite(a * b + c) else a * b + c


def flush(value: Any) -> Any:
    """Denormal float32 values become zero."""
    return value * (abs(value) >= SMALLEST_NORMAL)


def elementwise(function: Callable[..., float]) -> Callable[..., Any]:
    """A function of `math` that NumPy lacks, on vectors."""

    def guarded(*numbers: float) -> float:
        try:
            return function(*numbers)
        except OverflowError:
            return math.inf
        except ValueError:
            return math.nan

    vectorised = np.vectorize(guarded, otypes=[np.float64])
    return lambda *values: vectorised(*values).astype(values[0].dtype)[()]


def count_bits(value: Any, bits: int) -> Any:
    return as_int(np.bitwise_count(np.asarray(unsigned(value), np.uint64) & np.uint64((1 << bits) - 1)))


def leading_zeros(value: Any, bits: int) -> Any:
    value = value & wrap((1 << bits) - 1)
    for step in (1, 2, 4, 8, 16, 32):
        value = value | value >> step
    return bits - count_bits(value, bits)


def first_set_bit(value: Any, bits: int) -> Any:
    return select(value == 0, 0, count_bits(value ^ (value - 1), bits))


def reverse_bits(value: Any, bits: int) -> Any:
    return wrap(sum((value >> bit & 1) << (bits - 1 - bit) for bit in range(bits)))


def reinterpret(value: Any, source: str, target: str) -> Any:
    """The same bits as another type of the same size."""
    return from_memory(np.asarray(value).astype(source).view(target)[()])


def pick(mask: Mask, items: tuple[Any, ...], index: Any) -> Any:
    """An item of a tuple, by an index that is known only at run time."""
    if type(index) is int and 0 <= index < len(items):
        return items[index]
    thread = mask.first((index < -len(items)) | (index >= len(items)))
    if thread is not None:
        message = f"index {at(index, thread)} is outside a tuple of {len(items)} items."
        raise KernelError("out_of_bounds", message, "Check the range of the index.")
    result = items[0]
    for position in range(1, len(items)):
        result = select(index % len(items) == position, items[position], result)
    return result


def spread(value: Any, threads: int, dtype: Any) -> ndarray:
    """A value as a vector of the given type."""
    if type(value) is ndarray:
        return value.astype(dtype, copy=False)
    return np.full(threads, np.asarray(value).astype(dtype))


def stack(values: Any, threads: int, dtype: Any) -> ndarray:
    """Several values as the rows of one array."""
    return np.array([value if type(value) is ndarray else spread(value, threads, dtype) for value in values], dtype)
