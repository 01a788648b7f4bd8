"""A softmax whose running maxima move only when they must.

Any number can stand in for a row's maximum, as long as no weight overflows. After the first tile a maximum seldom grows
by much, so most tiles keep the old ones: no shuffles, no rescaling, and one multiply-add before each exponential.
"""

import numpy as np
from numba import cuda

from fa_course.hardware import Array, exp2, unroll
from fa_course.kernels.attention.fragment_softmax import half_of, lane_max
from fa_course.kernels.attention.fragments import ELEMENTS
from fa_course.kernels.constants import MINUS_INFINITY, ZERO
from fa_course.kernels.warp import ALL_LANES

LARGEST_EXPONENT = np.float32(12)  # a weight may reach 2**12; float16 ends at 65504
LARGEST_SHIFT = np.float32(1024)  # up to here, rounding `row_max * scale_log2` changes a weight by under 1e-4


@cuda.jit(device=True, forceinline=True)
def old_maxima_will_do(shifts: Array, s_reg: Array, row_max: Array, scale_log2: float) -> bool:
    """Set what each row's exponents are lowered by, and return whether that suits all of the warp's scores."""
    trouble = False
    for i in unroll(range(s_reg.shape[0])):
        for half in unroll(range(2)):
            shifts[i, half] = row_max[i, half] * scale_log2
            exponent = lane_max(s_reg[i], half, MINUS_INFINITY) * scale_log2 - shifts[i, half]
            trouble |= (exponent > LARGEST_EXPONENT) | (abs(shifts[i, half]) > LARGEST_SHIFT)
    return not cuda.any_sync(ALL_LANES, trouble)


@cuda.jit(device=True, forceinline=True)
def subtract_maxima(shifts: Array, s_reg: Array, row_max: Array) -> None:
    """Lower the scores themselves, which is exact however large they are, and leave nothing to shift."""
    for i in unroll(range(s_reg.shape[0])):
        shifts[i, 0] = shifts[i, 1] = ZERO
        for j in unroll(range(s_reg.shape[1])):
            for e in unroll(range(ELEMENTS)):
                s_reg[i, j, e] -= row_max[i, half_of(e)]


@cuda.jit(device=True, forceinline=True)
def make_shifted_weights(s_reg: Array, shifts: Array, row_sum: Array, scale_log2: float) -> None:
    """`make_weights`, with the subtraction and the scale in one instruction."""
    for j in unroll(range(s_reg.shape[1])):
        for i in unroll(range(s_reg.shape[0])):
            for e in unroll(range(ELEMENTS)):
                s_reg[i, j, e] = exp2(cuda.fma(s_reg[i, j, e], scale_log2, -shifts[i, half_of(e)]))
                row_sum[i, half_of(e)] += s_reg[i, j, e]
