"""From transposed scores to their gradients, in a warpgroup's accumulators: a row is a key, and a column a query."""

from numba import cuda, int32, uint32

from fa_course.hardware import Array, exp2, store_pair, unroll, view
from fa_course.hardware.hopper import (
    PRODUCT_ROWS,
    WARPGROUP,
    proxy_fence,
    round_pair,
    start_product_left_transposed,
    start_product_transposed,
    swizzled,
)
from fa_course.kernels.attention_backward.parts.key_jobs import KEYS, Job, Problem
from fa_course.kernels.attention_backward.parts.query_stream import numbers_of
from fa_course.kernels.common.constants import ZERO
from fa_course.kernels.common.warpgroup import STRIP, WARP_ROWS, column_of, half_of, row_of


@cuda.jit(device=True, forceinline=True)
def start_by_key(acc: Array, key_tile: Array, query_tile: Array, warp: int, depth: int) -> None:
    """Start acc = this warpgroup's rows of key_tile @ query_tile.T"""
    my_rows = view(key_tile, (0, (warp >> 2) * PRODUCT_ROWS, 0), key_tile.shape)  # the same tile, from a later row on
    start_product_transposed(acc, my_rows, query_tile, False, depth)


@cuda.jit(device=True, forceinline=True)
def clear_unseen_keys(k_tile: Array, v_tile: Array, n_keys: int) -> None:
    """Keys beyond a length may hold NaN, which even a weight of zero would spread."""
    for line in range(2 * max(n_keys, 0) + cuda.threadIdx.x, 2 * KEYS, 2 * WARPGROUP):
        for strip in range(len(k_tile)):
            for column in range(line % 2 * STRIP // 2, (line % 2 + 1) * STRIP // 2, 2):
                store_pair(k_tile, (strip, line // 2, column), ZERO, ZERO)
                store_pair(v_tile, (strip, line // 2, column), ZERO, ZERO)
    proxy_fence()


@cuda.jit(device=True, forceinline=True)
def recompute_weights(s_reg: Array, shifts: Array, scale_log2: float) -> None:
    """P = exp(S * scale - lse), where S lies."""
    for e in unroll(range(0, len(s_reg), 2)):
        first, second = numbers_of(shifts, e)
        s_reg[e] = exp2(cuda.fma(s_reg[e], scale_log2, -first))
        s_reg[e + 1] = exp2(cuda.fma(s_reg[e + 1], scale_log2, -second))


@cuda.jit(device=True, forceinline=True)
def hide_unseen(s_reg: Array, job: Job, first_query: int, warp: int, problem: Problem) -> None:
    """Give a key no weight from the queries that do not see it. Few tiles have any such."""
    first_key, queries = int32(job.first_key + warp * WARP_ROWS), 2 * len(s_reg)
    start, stop = int32(first_key - problem.upper - first_query), int32(first_key - problem.lower - first_query + 1)
    if start + WARP_ROWS > 1 or stop < queries or first_key + WARP_ROWS > job.n_keys:
        for e in unroll(range(len(s_reg))):
            row = row_of(half_of(e))  # its key is seen by the columns from start + row up to stop + row
            width = uint32(max(int32(stop - start), 0) if first_key + row < job.n_keys else 0)
            if uint32(column_of(e) - start - row) >= width:
                s_reg[e] = ZERO


@cuda.jit(device=True, forceinline=True)
def round_words(words: Array, acc: Array, like: Array) -> None:
    """An accumulator, as a left operand."""
    for word in unroll(range(len(words))):
        words[word] = round_pair(like, acc[2 * word], acc[2 * word + 1])


@cuda.jit(device=True, forceinline=True)
def make_score_gradients(ds_reg: Array, ds_tile: Array, p: Array, dp_reg: Array, deltas: Array, warp: int) -> None:
    """dS = P * (dP - delta): as a left operand for dK, and in a shared tile for dQ."""
    for e in unroll(range(0, len(p), 2)):
        first, second = numbers_of(deltas, e)
        dp_reg[e], dp_reg[e + 1] = p[e] * (dp_reg[e] - first), p[e + 1] * (dp_reg[e + 1] - second)
    round_words(ds_reg, dp_reg, ds_tile)
    for e in unroll(range(0, len(p), 2)):
        place = swizzled(ds_tile, warp * WARP_ROWS + row_of(half_of(e)), column_of(e))
        store_pair(ds_tile, place, dp_reg[e], dp_reg[e + 1])
    proxy_fence()


@cuda.jit(device=True, forceinline=True)
def start_query_gradients(dq_reg: Array, ds_tile: Array, k_tile: Array, warp: int) -> None:
    """Start this warpgroup's 64 x 64 of dQ = dS @ K. One of the tiles has two strips, and each warpgroup takes one."""
    group, shape = warp >> 2, (1, KEYS, STRIP)
    left, right = view(ds_tile, (group % len(ds_tile), 0, 0), shape), view(k_tile, (group % len(k_tile), 0, 0), shape)
    start_product_left_transposed(dq_reg, left, right, False)


@cuda.jit(device=True, forceinline=True)
def scale_all(acc: Array, factor: float) -> None:
    for e in unroll(range(len(acc))):
        acc[e] *= factor
