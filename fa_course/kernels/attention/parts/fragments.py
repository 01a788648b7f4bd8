"""A warp's work on tensor cores. None of it depends on which lane holds which element.

`s_reg` (scores) and `o_reg` (output) are grids of accumulators: (fragments down, fragments across, 8 elements a lane).
"""

from numba import cuda, uint32

from fa_course.hardware import Array, load_a, load_b, load_b_transposed, mma, unroll
from fa_course.kernels.attention.parts.half_tiles import FRAGMENT, PADDING
from fa_course.kernels.common.constants import ZERO

ELEMENTS = 8  # of a 16 x 16 accumulator, in each of 32 lanes
WORDS = 8  # of a left operand, in each lane
MOST_DOWN = 4  # fragments down that a warp may own; the unused part of a local array costs nothing


@cuda.jit(device=True, forceinline=True)
def keep(words: Array, operand: tuple) -> None:
    """Put a left operand into a local array, so that a loop can pick it by its index."""
    for word in unroll(range(WORDS)):
        words[word] = operand[word]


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
    queries = cuda.local.array((MOST_DOWN, WORDS), uint32)
    for column in unroll(range(0, q_shared.shape[1] - PADDING, FRAGMENT)):
        for i in unroll(range(s_reg.shape[0])):
            keep(queries[i], load_a(q_shared, (warp_row + i * FRAGMENT, column)))
        for j in unroll(range(s_reg.shape[1])):
            keys = load_b_transposed(k_shared, (j * FRAGMENT, column))
            for i in unroll(range(s_reg.shape[0])):
                mma(s_reg[i, j], queries[i], keys)


@cuda.jit(device=True, forceinline=True)
def multiply_keys(o_reg: Array, p_reg: Array, v_shared: Array, key: int) -> None:
    """Add the share of `weights @ v` that comes from one fragment of 16 keys."""
    for j in unroll(range(o_reg.shape[1])):
        values = load_b(v_shared, (key * FRAGMENT, j * FRAGMENT))
        for i in unroll(range(o_reg.shape[0])):
            mma(o_reg[i, j], p_reg[i, key], values)


@cuda.jit(device=True, forceinline=True)
def multiply_values(o_reg: Array, p_reg: Array, v_shared: Array) -> None:
    """o_reg += weights @ v, where `p_reg` is a grid of left operands."""
    for key in unroll(range(p_reg.shape[1])):
        multiply_keys(o_reg, p_reg, v_shared, key)
