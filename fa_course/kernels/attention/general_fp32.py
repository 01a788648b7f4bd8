"""Any call, on any GPU: `masked_fp32` with strides, every option, every precision and heads of any size."""

from functools import cache
from typing import Any

from numba import cuda, float32, int32, uint32

from fa_course.hardware import Array, Device, Kernel, view, wait_copies
from fa_course.kernels.attention.double_buffered import P_PAD, PAD, shared_bytes
from fa_course.kernels.attention.parts.block_order import longest_first
from fa_course.kernels.attention.parts.general_patches import (
    CHUNK,
    add_later_chunks,
    hide_outside_band,
    mask_scores,
    scale_and_cap,
    store_rows,
)
from fa_course.kernels.attention.parts.patches import (
    LANES,
    ROW_STEP,
    THREADS,
    fit_tiles,
    start_softmax,
    tile_width,
    update_softmax,
)
from fa_course.kernels.attention.parts.score_options import NO_MASK, Options
from fa_course.kernels.attention.parts.strided_rows import fetch_keys, fetch_queries
from fa_course.kernels.attention.parts.vector_tiles import add_weighted_values16, score_patch16
from fa_course.kernels.attention.parts.visible import keys_of, my_split, tiles_seen
from fa_course.kernels.common.constants import ONE
from fa_course.kernels.step import Launch, ceil_div


@cache
def kernel(
    head_dim: int = 64,
    value_dim: int = 64,
    rows_per_block: int = 64,
    keys_per_tile: int = 32,
    group: int = 1,
    capped: bool = False,
    mask_kind: int = NO_MASK,
) -> Kernel:
    """The grid is (tiles of packed rows, splits of the keys, chunks of the output's columns)."""
    key_columns = min(head_dim, CHUNK)
    key_width, value_width = tile_width(key_columns), tile_width(min(value_dim, CHUNK))
    rows_per_thread, keys_per_thread = rows_per_block // ROW_STEP, keys_per_tile // LANES
    columns_per_thread = value_width // LANES

    @cuda.jit(launch_bounds=THREADS)
    def attention(
        q: Array, k: Array, v: Array, out: Array, lse: Array, key_lengths: Array, attn_mask: Array,
        scale: float, softcap: float, lower: int, upper: int,
    ) -> None:  # fmt: skip
        n_queries, n_groups = q.shape[2], uint32(q.shape[1] // group)
        everyone = uint32(len(q) * n_groups)
        owner, tile = longest_first(everyone, (n_queries * group + rows_per_block - 1) // rows_per_block, everyone)
        batch, first_head = uint32(owner // n_groups), uint32(owner % n_groups * group)
        kv_head, first_row = uint32(first_head // (uint32(q.shape[1]) // uint32(k.shape[1]))), tile * rows_per_block
        rows, k_head, v_head = (first_row, first_head, group), k[batch, kv_head], v[batch, kv_head]
        q_columns, v_columns = (0, head_dim), (cuda.blockIdx.z * CHUNK if value_dim > CHUNK else 0, value_dim)
        n_keys = keys_of(key_lengths, batch, k.shape[2])
        last_query = min((first_row + rows_per_block - 1) // group, n_queries - 1)
        start, whole, whole_stop, stop = tiles_seen(first_row // group, last_query, lower, upper, n_keys, keys_per_tile)
        start, stop = my_split(start, stop, keys_per_tile)

        shared = cuda.shared.array(0, float32, alignment=16)
        q_shared = view(shared, 0, (rows_per_block, key_width + PAD))
        p_shared = view(shared, q_shared.size, (rows_per_block, keys_per_tile + P_PAD))
        k_shared = view(shared, q_shared.size + p_shared.size, (keys_per_tile, key_width + PAD))
        v_shared = view(shared, q_shared.size + p_shared.size + k_shared.size, (keys_per_tile, value_width + PAD))
        s_reg = cuda.local.array((rows_per_thread, keys_per_thread), float32)
        o_reg = cuda.local.array((rows_per_thread, columns_per_thread), float32)
        row_max = cuda.local.array(rows_per_thread, float32)
        row_sum = cuda.local.array(rows_per_thread, float32)

        start_softmax(row_max, row_sum, o_reg)
        if start < stop:
            fetch_queries(q_shared, q[batch], rows, q_columns, THREADS)
            fetch_keys(k_shared, k_head, start, stop, q_columns, THREADS)
        for first_key in range(start, stop, int32(keys_per_tile)):
            wait_copies(0)
            cuda.syncthreads()  # the keys are complete, and everyone is done with the last values
            fetch_keys(v_shared, v_head, first_key, stop, v_columns, THREADS)
            score_patch16(s_reg, q_shared, k_shared, key_columns)
            if head_dim > CHUNK:
                add_later_chunks(s_reg, (q_shared, k_shared), q[batch], k_head, rows, (first_key, stop), head_dim)
            scale_and_cap(s_reg, scale, softcap, capped)
            mask_scores(s_reg, attn_mask, batch, rows, first_key, mask_kind)
            if not whole <= first_key < whole_stop:
                hide_outside_band(s_reg, rows, first_key, lower, upper, n_keys)
            update_softmax(p_shared, s_reg, row_max, row_sum, o_reg, ONE)
            wait_copies(0)
            cuda.syncthreads()  # the values and the weights are complete, and everyone is done with the keys
            if first_key + keys_per_tile < stop:
                if head_dim > CHUNK:
                    fetch_queries(q_shared, q[batch], rows, q_columns, THREADS)
                fetch_keys(k_shared, k_head, first_key + keys_per_tile, stop, q_columns, THREADS)
            add_weighted_values16(o_reg, p_shared, v_shared)
        store_rows(out, lse, batch, rows, v_columns, n_queries, (o_reg, row_max, row_sum))

    return attention


def plan(q: Array, k: Array, v: Array, out: Array, device: Device, **options: Any) -> list[Launch]:
    """`options` are those of `Options`."""
    (batch, n_heads, n_queries, head_dim), value_dim, call = q.shape, v.shape[3], Options(**options)
    widest = min(max(head_dim, value_dim), CHUNK)
    rows, keys = fit_tiles(shared_bytes, widest, device)
    grid = batch * n_heads * ceil_div(n_queries, rows), 1, ceil_div(value_dim, CHUNK)
    attention = kernel(head_dim, value_dim, rows, keys, **call.compiled_in())
    return [Launch(attention, grid, THREADS, shared_bytes(widest, rows, keys), (q, k, v, out, *call.arguments(q, k)))]
