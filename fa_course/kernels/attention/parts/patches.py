"""A thread's patch of the scores and of the output, held in registers.

The block's threads stand in an 8 x 8 grid, and a tile's rows and columns are dealt out to them like cards: thread
(y, x) holds `scores[y::8, x::8]` in `s_reg`, and `output[y::8, x::8]` in `o_reg`. The 8 *lanes* with the same y work on
the same queries, and are neighbours in one warp.
"""

from collections.abc import Callable

import numpy as np
from numba import cuda, float32, int32

from fa_course.hardware import Array, Device, exp2, reciprocal, unroll
from fa_course.kernels.common.constants import LOG2_E, LOWEST, MINUS_INFINITY, TINY, ZERO
from fa_course.kernels.common.warp import ALL_LANES
from fa_course.kernels.step import round_up

THREADS = 64
LANES = 8  # threads that share a query row
SHUFFLE_ROUNDS = LANES.bit_length() - 1
ROW_STEP = THREADS // LANES  # rows of the grid of threads
MAX_ROWS = 8  # in a patch; the elements of a local array that go unused cost no registers

TILES = ((64, 32), (32, 32), (32, 16))  # (rows_per_block, keys_per_tile), the fastest first
MAX_OUTPUTS = 64  # in a patch; more would not leave enough registers for the rest


def tile_width(head_dim: int) -> int:
    """A tile's columns: `head_dim`, and then zeros until every lane has the same multiple of 4."""
    return round_up(head_dim, 4 * LANES)


def fit_tiles(
    shared_bytes: Callable[[int, int, int], int], head_dim: int, device: Device, limit: int | None = None
) -> tuple[int, int]:
    """The first of `TILES` that suits the registers and lets two blocks share a multiprocessor, or else the smallest.

    `shared_bytes(head_dim, rows_per_block, keys_per_tile)` is a block's shared memory, and `limit` a further cap on it.
    """
    room = min(device.shared_bytes_per_block // 2, limit or device.shared_bytes_per_block)
    for rows, keys in TILES:
        if rows * tile_width(head_dim) <= MAX_OUTPUTS * THREADS and shared_bytes(head_dim, rows, keys) <= room:
            return rows, keys
    return TILES[-1]


@cuda.jit(device=True, forceinline=True)
def my_row(i: int) -> int:
    """The row of the tile that is row `i` of this thread's patch."""
    return cuda.threadIdx.x // LANES + i * ROW_STEP


@cuda.jit(device=True, forceinline=True)
def my_column(j: int) -> int:
    """The column of the tile that is column `j` of this thread's patch."""
    return cuda.threadIdx.x % LANES + j * LANES


@cuda.jit(device=True, forceinline=True)
def fill(patch: Array, value: float) -> None:
    for i in unroll(range(patch.shape[0])):
        for j in unroll(range(patch.shape[1])):
            patch[i, j] = value


@cuda.jit(device=True, forceinline=True)
def start_softmax(row_max: Array, row_sum: Array, o_reg: Array) -> None:
    """The state before the first key."""
    fill(o_reg, ZERO)
    for i in unroll(range(len(row_max))):
        row_max[i], row_sum[i] = LOWEST, ZERO


@cuda.jit(device=True, forceinline=True)
def score_patch(s_reg: Array, q_shared: Array, k_shared: Array, head_dim: int) -> None:
    """s = q @ k.T. Each number read from shared memory serves a whole row or column of the patch."""
    q_reg = cuda.local.array(MAX_ROWS, float32)
    fill(s_reg, ZERO)
    for column in range(head_dim):
        for i in unroll(range(len(s_reg))):
            q_reg[i] = q_shared[my_row(i), column]
        for j in unroll(range(s_reg.shape[1])):
            k_element = k_shared[my_column(j), column]
            for i in unroll(range(len(s_reg))):
                s_reg[i, j] += q_reg[i] * k_element


@cuda.jit(device=True, forceinline=True)
def hide_missing_keys(s_reg: Array, keys_left: int) -> None:
    """Give no weight to the zeros that fill up the last tile."""
    if keys_left < s_reg.shape[1] * LANES:
        first_missing = int32(keys_left - my_column(0))  # counted from the patch's first key
        for i in unroll(range(s_reg.shape[0])):
            for j in unroll(range(s_reg.shape[1])):
                if j * LANES >= first_missing:
                    s_reg[i, j] = MINUS_INFINITY


@cuda.jit(device=True, forceinline=True)
def update_softmax(p_shared: Array, s_reg: Array, row_max: Array, row_sum: Array, o_reg: Array, scale: float) -> None:
    """The online softmax, a tile at a time: rescale what has been summed so far, and write the weights to `p_shared`.

    The lanes of a row agree on its maximum, but each sums only its own weights: `row_total` adds them up at the end.
    """
    log2_scale = scale * LOG2_E  # exp(x) is exp2(x * LOG2_E), and exp2 is one instruction
    for i in unroll(range(s_reg.shape[0])):
        new_max = row_max[i]
        for j in unroll(range(s_reg.shape[1])):
            new_max = max(new_max, s_reg[i, j])
        for doublings in unroll(range(SHUFFLE_ROUNDS)):
            new_max = max(new_max, cuda.shfl_xor_sync(ALL_LANES, new_max, 1 << doublings))

        rescale = exp2((row_max[i] - new_max) * log2_scale)
        row_max[i] = new_max
        row_sum[i] *= rescale
        for j in unroll(range(o_reg.shape[1])):
            o_reg[i, j] *= rescale

        for j in unroll(range(s_reg.shape[1])):
            weight = exp2((s_reg[i, j] - new_max) * log2_scale)
            row_sum[i] += weight
            p_shared[my_row(i), my_column(j)] = weight


@cuda.jit(device=True, forceinline=True)
def add_weighted_values(o_reg: Array, p_shared: Array, v_shared: Array) -> None:
    """o += p @ v."""
    p_reg = cuda.local.array(MAX_ROWS, float32)
    for key in range(len(v_shared)):
        for i in unroll(range(len(o_reg))):
            p_reg[i] = p_shared[my_row(i), key]
        for j in unroll(range(o_reg.shape[1])):
            v_element = v_shared[key, my_column(j)]
            for i in unroll(range(len(o_reg))):
                o_reg[i, j] += p_reg[i] * v_element


@cuda.jit(device=True, forceinline=True)
def row_total(partial_sum: np.float32) -> np.float32:
    """The sum over the lanes that share a row. It is never zero, so a row with no weights gives zeros."""
    for doublings in unroll(range(SHUFFLE_ROUNDS)):
        partial_sum += cuda.shfl_xor_sync(ALL_LANES, partial_sum, 1 << doublings)
    return max(partial_sum, TINY)


@cuda.jit(device=True, forceinline=True)
def store_output(matrix: Array, first_row: int, o_reg: Array, row_sum: Array) -> None:
    """Divide the patch by its rows' sums, and write the part of it that lies inside `matrix`."""
    n_rows, n_columns = matrix.shape
    for i in unroll(range(o_reg.shape[0])):
        row, factor = first_row + my_row(i), reciprocal(row_total(row_sum[i]))
        for j in unroll(range(o_reg.shape[1])):
            if row < n_rows and my_column(j) < n_columns:
                matrix[row, my_column(j)] = o_reg[i, j] * factor
