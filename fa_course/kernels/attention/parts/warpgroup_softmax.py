"""The online softmax on a warpgroup's accumulators: the ideas of lessons 20 and 22b, in `wgmma`'s layout.

A lane holds two rows, and shares each with the other three lanes of its quad. `stats` is a (2, 2) local array: for each
half, the running maximum and the lane's share of the running sum. `like` is any array of the weights' type.
"""

import math

import numpy as np
from numba import cuda, float32, int32, uint32

from fa_course.hardware import Array, exp2, reciprocal, unroll
from fa_course.hardware.hopper import finish_product, hold_words, round_pair
from fa_course.kernels.attention.parts.fragment_softmax import quad_max, quad_sum
from fa_course.kernels.common.constants import LOWEST, MINUS_INFINITY, TINY, ZERO
from fa_course.kernels.common.warp import ALL_LANES
from fa_course.kernels.common.warpgroup import clear, column_of, half_of, row_of

MAX, SUM = 0, 1
MOST_WORDS = 64  # of a lane's weights; the unused part of a local array costs nothing
LARGEST_SUM = np.float32(65504)  # the end of float16
HEADROOM = np.float32(3)  # a row's maximum gets the weight 2**-3, so later scores may be 2**19 times as heavy
LARGEST_SHIFT = np.float32(1024)  # up to here, rounding `maximum * scale_log2` changes a weight by under 1e-4
LN_2 = np.float32(math.log(2))


@cuda.jit(device=True, forceinline=True)
def start_softmax(stats: Array, o_reg: Array) -> None:
    clear(o_reg)
    for half in unroll(range(2)):
        stats[half, MAX], stats[half, SUM] = LOWEST, ZERO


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
def move_maxima(corrections: Array, s_reg: Array, stats: Array, scale_log2: float) -> None:
    """Take a tile's scores into the maxima, and correct the sums. The output still needs the same `corrections`."""
    for half in unroll(range(2)):
        largest = quad_max(lane_max(s_reg, half, stats[half, MAX]))
        corrections[half] = exp2((stats[half, MAX] - largest) * scale_log2)
        stats[half, MAX] = largest
        stats[half, SUM] *= corrections[half]


@cuda.jit(device=True, forceinline=True)
def correct(o_reg: Array, corrections: Array) -> None:
    for half in unroll(range(2)):
        scale_row(o_reg, half, corrections[half])


@cuda.jit(device=True, forceinline=True)
def weigh(p_reg: Array, s_reg: Array, stats: Array, scale_log2: float, like: Array) -> None:
    """Make the weights, with maxima that are up to date."""
    for word in unroll(range(len(s_reg) // 2)):
        first = exp2(cuda.fma(s_reg[2 * word] - stats[word % 2, MAX], scale_log2, -HEADROOM))
        second = exp2(cuda.fma(s_reg[2 * word + 1] - stats[word % 2, MAX], scale_log2, -HEADROOM))
        stats[word % 2, SUM] += first + second
        p_reg[word] = round_pair(like, first, second)


@cuda.jit(device=True, forceinline=True)
def try_weights(p_reg: Array, s_reg: Array, stats: Array, scale_log2: float, like: Array) -> bool:
    """Bet that the maxima need not move. Returns whether the weights fit; if not, nothing else has changed."""
    shifts, sums = cuda.local.array(2, float32), cuda.local.array(2, float32)
    for half in unroll(range(2)):
        shift = stats[half, MAX] * scale_log2 + HEADROOM
        shifts[half] = shift if abs(shift) < LARGEST_SHIFT else MINUS_INFINITY  # which loses the bet
    for word in unroll(range(len(s_reg) // 2)):
        first = exp2(cuda.fma(s_reg[2 * word], scale_log2, -shifts[word % 2]))
        second = exp2(cuda.fma(s_reg[2 * word + 1], scale_log2, -shifts[word % 2]))
        sums[word % 2] = first + second if word < 2 else sums[word % 2] + (first + second)
        p_reg[word] = round_pair(like, first, second)
    fits = cuda.all_sync(ALL_LANES, sums[0] + sums[1] < LARGEST_SUM)
    if fits:
        stats[0, SUM], stats[1, SUM] = stats[0, SUM] + sums[0], stats[1, SUM] + sums[1]
    return fits


@cuda.jit(device=True, forceinline=True)
def make_weights(p_reg: Array, s_reg: Array, stats: Array, o_reg: Array, scale_log2: float, like: Array) -> None:
    if not try_weights(p_reg, s_reg, stats, scale_log2, like):
        corrections = cuda.local.array(2, float32)
        move_maxima(corrections, s_reg, stats, scale_log2)
        correct(o_reg, corrections)
        weigh(p_reg, s_reg, stats, scale_log2, like)


@cuda.jit(device=True, forceinline=True)
def first_weights(p_reg: Array, s_reg: Array, stats: Array, scale_log2: float, like: Array) -> None:
    """`start_softmax` and `make_weights` in one, for an output that the first product will overwrite."""
    for half in unroll(range(2)):
        stats[half, MAX], stats[half, SUM] = quad_max(lane_max(s_reg, half, LOWEST)), ZERO
    weigh(p_reg, s_reg, stats, scale_log2, like)


@cuda.jit(device=True, forceinline=True)
def weigh_during_product(
    p_reg: Array, s_reg: Array, stats: Array, o_reg: Array, scale_log2: float, like: Array
) -> None:
    """`make_weights`, while the tensor cores still read `p_reg` and add to `o_reg`. It waits for them last."""
    next_p, corrections = cuda.local.array(MOST_WORDS, uint32), cuda.local.array(2, float32)
    lost = not try_weights(next_p, s_reg, stats, scale_log2, like)
    if lost:  # this branch also keeps the assembler from moving the wait above the exponentials
        move_maxima(corrections, s_reg, stats, scale_log2)
        weigh(next_p, s_reg, stats, scale_log2, like)
    finish_product(o_reg, 0)
    hold_words(p_reg)
    if lost:
        correct(o_reg, corrections)
    for word in unroll(range(len(p_reg))):
        p_reg[word] = next_p[word] | uint32(cuda.blockIdx.z)  # which is 0. The assembler would elide a plain copy
    hold_words(p_reg)


@cuda.jit(device=True, forceinline=True)
def divide_by_sums(o_reg: Array, stats: Array) -> None:
    """Finish the output. `stats` then holds whole sums."""
    for half in unroll(range(2)):
        stats[half, SUM] = quad_sum(stats[half, SUM])
        scale_row(o_reg, half, reciprocal(max(stats[half, SUM], TINY)))


@cuda.jit(device=True, forceinline=True)
def store_lse(lse: Array, first_row: int, stats: Array, scale_log2: float) -> None:
    """The log-sum-exp of the warp's rows, after `divide_by_sums`. It is minus infinity for a row that sees no key."""
    for half in unroll(range(2)):
        if column_of(0) == 0 and first_row + row_of(half) < len(lse):
            lse[first_row + row_of(half)] = (stats[half, MAX] * scale_log2 + HEADROOM) * LN_2 + math.log(
                stats[half, SUM]
            )
