"""A softmax step that bets on the running maximum being good enough.

Any number can stand in for a row's maximum, as long as no weight overflows. After the first tile the maximum seldom
grows by much, so a tile can keep the old one: no search for a new one, no shuffles, no rescaling. The sum of the
weights, which is needed anyway, shows whether the bet was lost. Then the tile is done again, the careful way.

With no maximum to wait for, a tile's exponentials can run beside the previous tile's product with V: the two use
different units of the multiprocessor.
"""

import numpy as np
from numba import cuda, float32

from fa_course.hardware import Array, as_operand, exp2, unroll
from fa_course.kernels.attention.parts.fragment_softmax import half_of, make_weights, update_maxima
from fa_course.kernels.attention.parts.fragments import ELEMENTS, MOST_DOWN, WORDS, keep, multiply_keys
from fa_course.kernels.common.constants import ZERO
from fa_course.kernels.common.warp import ALL_LANES

LARGEST_SUM = np.float32(2**14)  # float16 ends at 65504
LARGEST_SHIFT = np.float32(1024)  # up to here, rounding `row_max * scale_log2` changes a weight by under 1e-4


@cuda.jit(device=True, forceinline=True)
def maxima_are_usable(row_max: Array, scale_log2: float) -> bool:
    """Whether every row of the warp has a maximum of ordinary size. One that has seen no key yet has not."""
    largest = ZERO
    for i in unroll(range(row_max.shape[0])):
        largest = max(largest, max(abs(row_max[i, 0]), abs(row_max[i, 1])))
    return cuda.all_sync(ALL_LANES, largest * scale_log2 < LARGEST_SHIFT)


@cuda.jit(device=True, forceinline=True)
def guess_weights(p_reg: Array, s_reg: Array, j: int, row_max: Array, sums: Array, scale_log2: float) -> None:
    """Make the weights of the j-th 16 keys with the maxima as they are, and add them to the tile's sums."""
    for i in unroll(range(s_reg.shape[0])):
        for e in unroll(range(ELEMENTS)):
            half = half_of(e)
            weight = exp2(cuda.fma(s_reg[i, j, e], scale_log2, -row_max[i, half] * scale_log2))
            s_reg[i, j, e] = weight
            sums[i, half] = weight if j == 0 and e == 2 * half else sums[i, half] + weight
        keep(p_reg[i, j], as_operand(s_reg[i, j]))


@cuda.jit(device=True, forceinline=True)
def try_beside_values(
    p_reg: Array,
    s_reg: Array,
    row_max: Array,
    row_sum: Array,
    scale_log2: float,
    o_reg: Array,
    v_shared: Array,
    usable: bool = True,
) -> bool:
    """Add the last tile's weighted values to the output while making this tile's weights. Returns whether those fit."""
    sums = cuda.local.array((MOST_DOWN, 2), float32)
    for key in unroll(range(p_reg.shape[1])):
        multiply_keys(o_reg, p_reg, v_shared, key)
        guess_weights(p_reg, s_reg, key, row_max, sums, scale_log2)
    sums[0, 0] = sums[0, 0] if usable else LARGEST_SUM  # without usable maxima the bet is lost, with no branch
    return accept_sums(row_sum, sums)


@cuda.jit(device=True, forceinline=True)
def clear_words(p_reg: Array) -> None:
    """Give the weights a value before the first tile has made any."""
    for i in unroll(range(p_reg.shape[0])):
        for j in unroll(range(p_reg.shape[1])):
            for word in unroll(range(WORDS)):
                p_reg[i, j, word] = 0


@cuda.jit(device=True, forceinline=True)
def accept_sums(row_sum: Array, sums: Array) -> bool:
    """Add a tile's sums to the rows', unless they show that one of the warp's weights may not fit float16."""
    total = ZERO
    for i in unroll(range(row_sum.shape[0])):
        total += sums[i, 0] + sums[i, 1]
    fits = cuda.all_sync(ALL_LANES, total < LARGEST_SUM)
    if fits:
        for i in unroll(range(row_sum.shape[0])):
            row_sum[i, 0] += sums[i, 0]
            row_sum[i, 1] += sums[i, 1]
    return fits


@cuda.jit(device=True, forceinline=True)
def round_weights(p_reg: Array, s_reg: Array) -> None:
    """Turn accumulators that hold weights into left operands."""
    for i in unroll(range(s_reg.shape[0])):
        for j in unroll(range(s_reg.shape[1])):
            keep(p_reg[i, j], as_operand(s_reg[i, j]))


@cuda.jit(device=True, forceinline=True)
def careful_weights(
    p_reg: Array, s_reg: Array, row_max: Array, row_sum: Array, o_reg: Array, scale_log2: float
) -> None:
    """Make a tile's weights with no bet: find its maxima, and rescale."""
    update_maxima(s_reg, row_max, row_sum, o_reg, scale_log2)
    make_weights(s_reg, row_max, row_sum, scale_log2)
    round_weights(p_reg, s_reg)
