"""The float32 kernel for real use: causal masks, grouped heads and asynchronous copies. It also takes float16."""

from functools import cache

import numpy as np
from numba import cuda, float32, int32, int64, uint32

from fa_course.hardware import Array, Device, Kernel, commit_copies, copy_async, store16, unroll, view, wait_copies
from fa_course.kernels.attention.double_buffered import P_PAD, PAD, shared_bytes
from fa_course.kernels.attention.parts.block_order import longest_first
from fa_course.kernels.attention.parts.grid import score_scale
from fa_course.kernels.attention.parts.patches import (
    LANES,
    ROW_STEP,
    THREADS,
    fit_tiles,
    hide_missing_keys,
    my_column,
    my_row,
    start_softmax,
    tile_width,
    update_softmax,
)
from fa_course.kernels.attention.parts.vector_tiles import (
    VECTOR,
    add_weighted_values16,
    load_tile16,
    score_patch16,
    store_output16,
)
from fa_course.kernels.attention.parts.widening import load_halves, store_halves
from fa_course.kernels.common.constants import MINUS_INFINITY, ZERO
from fa_course.kernels.step import Launch, ceil_div


@cuda.jit(device=True, forceinline=True)
def start_tile_copy(tile: Array, matrix: Array, first_row: int) -> None:
    """`load_tile16` with asynchronous copies. The rows of `matrix` must be whole vectors of float32."""
    n_rows, n_columns = matrix.shape
    top = first_row + my_row(0)
    for i in unroll(range(tile.shape[0] // ROW_STEP)):
        for j in unroll(range(tile.shape[1] // (LANES * VECTOR))):
            row, column = top + i * ROW_STEP, my_column(j) * VECTOR
            if row < n_rows and column < n_columns:
                copy_async(tile, (my_row(i), column), matrix, (row, column))
            else:
                store16(tile, (my_row(i), column), (ZERO, ZERO, ZERO, ZERO))
    commit_copies()


@cuda.jit(device=True, forceinline=True)
def hide_later_keys(s_reg: Array, diagonal: int) -> None:
    """The causal mask: row r of the tile sees its columns up to `r + diagonal`."""
    if diagonal < s_reg.shape[1] * LANES - 1:  # otherwise even row 0 sees them all
        last_seen = int32(diagonal + my_row(0) - my_column(0))  # by the patch's first row, counted from its first key
        for i in unroll(range(s_reg.shape[0])):
            for j in unroll(range(s_reg.shape[1])):
                if j * LANES - i * ROW_STEP > last_seen:
                    s_reg[i, j] = MINUS_INFINITY


@cache
def kernel(head_dim: int = 64, rows_per_block: int = 64, keys_per_tile: int = 32, halves: bool = False) -> Kernel:
    width = tile_width(head_dim)
    rows_per_thread, keys_per_thread = rows_per_block // ROW_STEP, keys_per_tile // LANES
    columns_per_thread = width // LANES
    # An asynchronous copy can neither widen numbers nor start off a multiple of 16 bytes.
    copy_tile = load_halves if halves else load_tile16 if head_dim % VECTOR else start_tile_copy
    store_output = store_halves if halves else store_output16

    @cuda.jit(launch_bounds=THREADS)
    def attention(q: Array, k: Array, v: Array, out: Array, scale: float, query_offset: int, group: int) -> None:
        n_heads, n_queries, n_keys = uint32(q.shape[0]), q.shape[1], k.shape[1]
        # Low-numbered blocks tend to start first. Give them the last rows, which see the most keys under a causal mask.
        head, tile = longest_first(n_heads, (n_queries + rows_per_block - 1) // rows_per_block, n_heads)
        first_row = int64(tile) * rows_per_block
        kv_head = head // uint32(group)
        q_head = view(q, (head, 0, 0), (n_queries, head_dim))  # q[head], with a row length that the compiler knows
        k_head = view(k, (kv_head, 0, 0), (n_keys, head_dim))
        v_head = view(v, (kv_head, 0, 0), (n_keys, head_dim))
        out_head = view(out, (head, 0, 0), (n_queries, head_dim))
        keys_seen = min(n_keys, min(first_row + rows_per_block, n_queries) + query_offset)  # by the block's last row

        shared = cuda.shared.array(0, float32, alignment=16)  # dynamic: the launch gives its size
        q_shared = view(shared, 0, (rows_per_block, width + PAD))
        p_shared = view(shared, q_shared.size, (rows_per_block, keys_per_tile + P_PAD))  # the weights
        k_shared = view(shared, q_shared.size + p_shared.size, (keys_per_tile, width + PAD))
        v_shared = view(shared, q_shared.size + p_shared.size + k_shared.size, (keys_per_tile, width + PAD))

        s_reg = cuda.local.array((rows_per_thread, keys_per_thread), float32)
        o_reg = cuda.local.array((rows_per_thread, columns_per_thread), float32)
        row_max = cuda.local.array(rows_per_thread, float32)
        row_sum = cuda.local.array(rows_per_thread, float32)
        start_softmax(row_max, row_sum, o_reg)

        if keys_seen > 0:
            copy_tile(q_shared, q_head, first_row)
            copy_tile(k_shared, k_head, 0)
        for first_key in range(0, keys_seen, keys_per_tile):
            wait_copies(0)
            cuda.syncthreads()  # the keys are complete, and everyone is done with the last values
            copy_tile(v_shared, v_head, first_key)
            score_patch16(s_reg, q_shared, k_shared, head_dim)
            hide_missing_keys(s_reg, n_keys - first_key)
            hide_later_keys(s_reg, first_row + query_offset - first_key)
            update_softmax(p_shared, s_reg, row_max, row_sum, o_reg, scale)
            wait_copies(0)
            cuda.syncthreads()  # the values and the weights are complete, and everyone is done with the keys
            if first_key + keys_per_tile < keys_seen:
                copy_tile(k_shared, k_head, first_key + keys_per_tile)
            add_weighted_values16(o_reg, p_shared, v_shared)

        store_output(out_head, first_row, o_reg, row_sum)

    return attention


def plan(
    q: Array,
    k: Array,
    v: Array,
    out: Array,
    device: Device,
    scale: float | None = None,
    causal: bool = False,
    query_offset: int = 0,
) -> list[Launch]:
    n_heads, n_queries, head_dim = q.shape
    rows, keys = fit_tiles(shared_bytes, head_dim, device)
    offset = np.int64(query_offset if causal else k.shape[1])  # no mask is a diagonal beyond the last key
    args = (q, k, v, out, score_scale(scale, head_dim), offset, np.int64(n_heads // k.shape[0]))
    attention = kernel(head_dim, rows, keys, q.dtype == np.float16)
    return [Launch(attention, n_heads * ceil_div(n_queries, rows), THREADS, shared_bytes(head_dim, rows, keys), args)]
