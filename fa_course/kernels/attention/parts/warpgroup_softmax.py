"""The online softmax on a warpgroup's accumulators: the ideas of lessons 20 and 22b, in `wgmma`'s layout.

A lane holds two rows, and shares each with the other three lanes of its quad. `rows` is a (2, 2) local array: for each
half, the running maximum and the lane's share of the running sum. `like` is any array of the weights' type.
"""

import math

import numpy as np
from numba import cuda, float32, int32

from fa_course.hardware import Array, exp2, reciprocal, unroll
from fa_course.hardware.hopper import round_pair
from fa_course.kernels.attention.parts.fragment_softmax import quad_max, quad_sum
from fa_course.kernels.common.constants import LOWEST, MINUS_INFINITY, TINY, ZERO
from fa_course.kernels.common.warp import ALL_LANES
from fa_course.kernels.common.warpgroup import clear, column_of, half_of, row_of

MAX, SUM = 0, 1
LARGEST_SUM = np.float32(2**14)  # float16 ends at 65504
LARGEST_SHIFT = np.float32(1024)  # up to here, rounding `maximum * scale_log2` changes a weight by under 1e-4
LN_2 = np.float32(math.log(2))


@cuda.jit(device=True, forceinline=True)
def start_softmax(rows: Array, o_reg: Array) -> None:
    clear(o_reg)
    for half in unroll(range(2)):
        rows[half, MAX], rows[half, SUM] = LOWEST, ZERO


@cuda.jit(device=True, forceinline=True)
def hide_scores(s_reg: Array, first_key: int, diagonal: int, window: int) -> None:
    """Hide what a row does not see of a tile. The warp's first row sees the `window` keys up to `diagonal`.

    A tile never reaches beyond the last key, but it may start before key 0.
    """
    last_column = int32(diagonal - first_key)
    if last_column < 2 * len(s_reg) - 1:  # the diagonal crosses this tile
        for e in unroll(range(len(s_reg))):
            if int32(column_of(e) - column_of(0)) > int32(last_column + row_of(half_of(e)) - column_of(0)):
                s_reg[e] = MINUS_INFINITY
    if first_key < 0 or int32(last_column + 16) > window:  # and so does key 0, or the window's far edge
        for e in unroll(range(len(s_reg))):
            first_column = max(int32(last_column + row_of(half_of(e)) - window + 1), int32(-first_key))
            if int32(column_of(e) - column_of(0)) < int32(first_column - column_of(0)):
                s_reg[e] = MINUS_INFINITY


@cuda.jit(device=True, forceinline=True)
def lane_max(acc: Array, half: int, largest: float) -> float:
    for e in unroll(range(len(acc))):
        if half_of(e) == half:
            largest = max(largest, acc[e])
    return largest


@cuda.jit(device=True, forceinline=True)
def scale_row(acc: Array, half: int, factor: float) -> None:
    for e in unroll(range(len(acc))):
        if half_of(e) == half:
            acc[e] *= factor


@cuda.jit(device=True, forceinline=True)
def weigh_with_new_maxima(
    p_reg: Array, s_reg: Array, rows: Array, o_reg: Array, scale_log2: float, like: Array
) -> None:
    """Take the scores into the maxima, bring the sums so far to those, and make the weights."""
    for half in unroll(range(2)):
        largest = quad_max(lane_max(s_reg, half, rows[half, MAX]))
        correction = exp2((rows[half, MAX] - largest) * scale_log2)
        rows[half, MAX] = largest
        rows[half, SUM] *= correction
        scale_row(o_reg, half, correction)
    for word in unroll(range(len(p_reg))):
        first = exp2((s_reg[2 * word] - rows[word % 2, MAX]) * scale_log2)
        second = exp2((s_reg[2 * word + 1] - rows[word % 2, MAX]) * scale_log2)
        rows[word % 2, SUM] += first + second
        p_reg[word] = round_pair(like, first, second)


@cuda.jit(device=True, forceinline=True)
def weigh_with_old_maxima(p_reg: Array, s_reg: Array, rows: Array, scale_log2: float, like: Array) -> bool:
    """Bet that the maxima need not move. Returns whether the weights fit; if not, nothing else has changed."""
    shifts, sums = cuda.local.array(2, float32), cuda.local.array(2, float32)
    for half in unroll(range(2)):
        shift = rows[half, MAX] * scale_log2
        shifts[half] = shift if abs(shift) < LARGEST_SHIFT else MINUS_INFINITY  # which loses the bet
    for word in unroll(range(len(p_reg))):
        first = exp2(cuda.fma(s_reg[2 * word], scale_log2, -shifts[word % 2]))
        second = exp2(cuda.fma(s_reg[2 * word + 1], scale_log2, -shifts[word % 2]))
        sums[word % 2] = first + second if word < 2 else sums[word % 2] + (first + second)
        p_reg[word] = round_pair(like, first, second)
    fits = cuda.all_sync(ALL_LANES, sums[0] + sums[1] < LARGEST_SUM)
    if fits:
        rows[0, SUM], rows[1, SUM] = rows[0, SUM] + sums[0], rows[1, SUM] + sums[1]
    return fits


@cuda.jit(device=True, forceinline=True)
def make_weights(p_reg: Array, s_reg: Array, rows: Array, o_reg: Array, scale_log2: float, like: Array) -> None:
    if not weigh_with_old_maxima(p_reg, s_reg, rows, scale_log2, like):
        weigh_with_new_maxima(p_reg, s_reg, rows, o_reg, scale_log2, like)


@cuda.jit(device=True, forceinline=True)
def divide_by_sums(o_reg: Array, rows: Array) -> None:
    """Finish the output. `rows` then holds whole sums."""
    for half in unroll(range(2)):
        rows[half, SUM] = quad_sum(rows[half, SUM])
        scale_row(o_reg, half, reciprocal(max(rows[half, SUM], TINY)))


@cuda.jit(device=True, forceinline=True)
def store_lse(lse: Array, first_row: int, rows: Array, scale_log2: float) -> None:
    """The log-sum-exp of the warp's rows, after `divide_by_sums`. It is minus infinity for a row that sees no key."""
    for half in unroll(range(2)):
        if column_of(0) == 0 and first_row + row_of(half) < len(lse):
            lse[first_row + row_of(half)] = rows[half, MAX] * scale_log2 * LN_2 + math.log(rows[half, SUM])
