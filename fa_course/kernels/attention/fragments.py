"""A warp's work on tensor cores. None of it depends on which lane holds which element.

`s_reg` (scores) and `o_reg` (output) are grids of accumulators: (fragments down, fragments across, 8 elements a lane).
"""

from numba import cuda

from fa_course.hardware import Array, load_a, load_b_transposed, mma, unroll
from fa_course.kernels.attention.half_tiles import FRAGMENT, PADDING
from fa_course.kernels.constants import ZERO

ELEMENTS = 8  # of a 16 x 16 accumulator, in each of 32 lanes


@cuda.jit(device=True, forceinline=True)
def clear(accumulators: Array) -> None:
    for i in unroll(range(accumulators.shape[0])):
        for j in unroll(range(accumulators.shape[1])):
            for e in unroll(range(ELEMENTS)):
                accumulators[i, j, e] = ZERO


@cuda.jit(device=True, forceinline=True)
def score_tile(s_reg: Array, q_shared: Array, k_shared: Array, warp_row: int) -> None:
    """s_reg = the warp's rows of q @ k.T."""
    clear(s_reg)
    for column in unroll(range(0, q_shared.shape[1] - PADDING, FRAGMENT)):
        for i in unroll(range(s_reg.shape[0])):
            queries = load_a(q_shared, (warp_row + i * FRAGMENT, column))
            for j in unroll(range(s_reg.shape[1])):
                mma(s_reg[i, j], queries, load_b_transposed(k_shared, (j * FRAGMENT, column)))
