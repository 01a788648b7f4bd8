"""GELU: x times the chance that a unit normal number is below x.

The textbook forms, `1 + erf` and `1 + tanh`, cancel to nothing for x below about -5. These two do not.
"""

import math

import numpy as np
from numba import cuda

from fa_course.hardware import exp2, reciprocal
from fa_course.kernels.constants import ONE, ZERO

HALF = np.float32(0.5)
MINUS_ROOT_HALF = np.float32(-math.sqrt(0.5))
LINEAR = np.float32(-2 * math.sqrt(2 / math.pi) * math.log2(math.e))
CUBIC = np.float32(0.044715 * float(LINEAR))


@cuda.jit(device=True, forceinline=True)
def gelu(x: float, tanh_form: bool) -> float:
    if tanh_form:  # (1 + tanh(u)) / 2 is 1 / (1 + exp(-2 * u))
        chance = reciprocal(ONE + exp2(x * (LINEAR + CUBIC * x * x)))
    else:
        chance = HALF * math.erfc(x * MINUS_ROOT_HALF)
    return ZERO if chance == ZERO else x * chance  # minus infinity times zero would be NaN
