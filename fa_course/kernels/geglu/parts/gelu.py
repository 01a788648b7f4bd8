"""GELU: x times the chance that a unit normal number is below x.

The textbook forms, `1 + erf` and `1 + tanh`, cancel to nothing for x below about -5. These do not.
"""

import math
from typing import Any

import numpy as np
from numba import cuda

from fa_course.hardware import Kernel, exp2, reciprocal, unroll
from fa_course.kernels.common.constants import ONE, ZERO

HALF = np.float32(0.5)
MINUS_ROOT_HALF = np.float32(-math.sqrt(0.5))
LINEAR = np.float32(-2 * math.sqrt(2 / math.pi) * math.log2(math.e))
CUBIC = np.float32(0.044715 * float(LINEAR))

# A least-squares fit to log2 of the chance of being below -t, for t from 0 to 7.5; highest power first. It gives that
# chance to within 2e-5 of itself, a 25th of float16's rounding, and keeps falling for larger t.
FIT = (-1.4381918e-06, 5.2681942e-05, -0.00085204731, 0.0081669156, -0.053203997, -0.45925665, -1.1509429, -1.0000146)
TAIL = tuple(map(np.float32, FIT))


@cuda.jit(device=True, forceinline=True)
def times(x: float, chance: float) -> Any:
    return ZERO if chance == ZERO else x * chance  # minus infinity times zero would be NaN


@cuda.jit(device=True, forceinline=True)
def gelu_exact(x: float) -> float:
    return times(x, HALF * math.erfc(x * MINUS_ROOT_HALF))


@cuda.jit(device=True, forceinline=True)
def gelu_exact_for_halves(x: float) -> float:
    """With half the bytes an element, memory no longer hides the 50 instructions of `erfc`. This takes a dozen."""
    exponent = TAIL[0]
    for i in unroll(range(1, len(TAIL))):
        exponent = exponent * abs(x) + TAIL[i]
    tail = exp2(exponent)
    return times(x, tail if x < ZERO else ONE - tail)


@cuda.jit(device=True, forceinline=True)
def gelu_tanh(x: float) -> float:
    """(1 + tanh(u)) / 2 is 1 / (1 + exp(-2 * u))."""
    return times(x, reciprocal(ONE + exp2(x * (LINEAR + CUBIC * x * x))))


def choose_gelu(approximate: str, dtype: np.dtype) -> Kernel:
    """The device function for a call."""
    if approximate == "tanh":
        return gelu_tanh
    return gelu_exact_for_halves if dtype.itemsize == 2 else gelu_exact
