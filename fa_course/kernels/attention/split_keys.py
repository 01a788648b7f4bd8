"""Decoding: a few queries cannot fill a GPU, so blocks split the keys, and the heads that share keys share a block.

Each key is then read once and hardly used, so memory sets the time. Blocks are small, a few share a multiprocessor,
and each asks for its next tile as soon as it is done with the last.
"""

from functools import cache
from typing import Any

from numba import cuda, float32, int32, uint32
from numba.types import float16

from fa_course.hardware import Array, Device, Kernel, commit_copies, view, wait_copies
from fa_course.kernels.attention.general import obstacle as obstacle
from fa_course.kernels.attention.general import shared_bytes
from fa_course.kernels.attention.parts.fragment_softmax import make_weights, start_softmax, update_maxima
from fa_course.kernels.attention.parts.fragments import ELEMENTS, score_tile
from fa_course.kernels.attention.parts.general_fragments import (
    add_weighted_values,
    hide_outside_band,
    mask_scores,
    scale_and_cap,
    store_rows,
)
from fa_course.kernels.attention.parts.half_tiles import FRAGMENT, tile_width
from fa_course.kernels.attention.parts.score_options import NO_MASK, Options
from fa_course.kernels.attention.parts.splits import count_splits, split_and_merge
from fa_course.kernels.attention.parts.splits import worthwhile as worthwhile
from fa_course.kernels.attention.parts.strided_rows import fetch_keys, fetch_queries
from fa_course.kernels.attention.parts.visible import keys_of, my_split, tiles_seen
from fa_course.kernels.common.constants import LOG2_E, ONE
from fa_course.kernels.common.warp import WARP
from fa_course.kernels.step import Launch, ceil_div

IN_FLIGHT_BYTES = 72 * 1024  # of tiles on a multiprocessor, which keep its share of the memory busy


@cache
def kernel(
    head_dim: int = 64,
    value_dim: int = 64,
    warps: int = 1,
    keys_per_tile: int = 64,
    group: int = 1,
    capped: bool = False,
    mask_kind: int = NO_MASK,
) -> Kernel:
    """The grid is (tiles of packed rows, splits of the keys). A warp has one fragment of rows."""
    key_width, value_width = tile_width(head_dim), tile_width(value_dim)
    threads, rows_per_block = warps * WARP, warps * FRAGMENT
    keys_across, columns_across = ceil_div(keys_per_tile, FRAGMENT), ceil_div(value_dim, FRAGMENT)

    @cuda.jit(launch_bounds=threads)
    def attention(
        q: Array, k: Array, v: Array, out: Array, lse: Array, key_lengths: Array, attn_mask: Array,
        scale: float, softcap: float, lower: int, upper: int,
    ) -> None:  # fmt: skip
        n_queries = q.shape[2]
        owner, tile = divmod(
            uint32(cuda.blockIdx.x), uint32((n_queries * group + rows_per_block - 1) // rows_per_block)
        )
        batch, kv_head = divmod(owner, uint32(k.shape[1]))
        first_row, warp_row = uint32(tile * rows_per_block), uint32(cuda.threadIdx.x) // uint32(WARP) * FRAGMENT
        rows, k_head, v_head = (first_row + warp_row, kv_head * group, group), k[batch, kv_head], v[batch, kv_head]
        n_keys = keys_of(key_lengths, batch, k.shape[2])
        first_query, last_query = first_row // group, min((first_row + rows_per_block - 1) // group, n_queries - 1)
        start, whole_start, whole_stop, stop = tiles_seen(first_query, last_query, lower, upper, n_keys, keys_per_tile)
        start, stop = my_split(start, stop, keys_per_tile)

        shared = cuda.shared.array(0, float16, alignment=32).view(q.dtype)
        q_shared = view(shared, 0, (rows_per_block, key_width))
        k_shared = view(shared, q_shared.size, (keys_per_tile, key_width))
        v_shared = view(shared, q_shared.size + k_shared.size, (keys_per_tile, value_width))
        s_reg = cuda.local.array((1, keys_across, ELEMENTS), float32)
        o_reg = cuda.local.array((1, columns_across, ELEMENTS), float32)
        row_max = cuda.local.array((1, 2), float32)
        row_sum = cuda.local.array((1, 2), float32)

        if start < stop:
            fetch_queries(q_shared, q[batch], (first_row, kv_head * group, group), (0, head_dim), threads)
            fetch_keys(k_shared, k_head, start, stop, (0, head_dim), threads)
            fetch_keys(v_shared, v_head, start, stop, (0, value_dim), threads)
        start_softmax(row_max, row_sum, o_reg)
        for first_key in range(start, stop, int32(keys_per_tile)):
            next_key = first_key + keys_per_tile
            wait_copies(1)
            cuda.syncthreads()  # K is complete, and V may still be on its way
            score_tile(s_reg, q_shared, k_shared, warp_row)
            cuda.syncthreads()
            if next_key < stop:
                fetch_keys(k_shared, k_head, next_key, stop, (0, head_dim), threads)
            else:
                commit_copies()  # an empty group, so that V's is not the newest
            scale_and_cap(s_reg, scale, softcap, capped)
            mask_scores(s_reg, attn_mask, batch, rows, first_key, mask_kind)
            if not whole_start <= first_key < whole_stop:
                hide_outside_band(s_reg, rows, first_key, lower, upper, n_keys)
            update_maxima(s_reg, row_max, row_sum, o_reg, LOG2_E)
            make_weights(s_reg, row_max, row_sum, LOG2_E)
            wait_copies(1)
            cuda.syncthreads()  # V is complete, and the next K may still be on its way
            add_weighted_values(o_reg, s_reg, v_shared)
            cuda.syncthreads()
            if next_key < stop:
                fetch_keys(v_shared, v_head, next_key, stop, (0, value_dim), threads)
        store_rows(out, lse, batch, rows, (n_queries, value_dim), (o_reg, row_max, row_sum), ONE)

    return attention


def choose_keys(head_dim: int, value_dim: int, rows: int, device: Device) -> int:
    """The keys of a tile: few enough that two blocks share a multiprocessor."""
    keys = 64 if head_dim + value_dim <= 256 and device.has_async_copy else 32
    while keys > FRAGMENT and device.blocks_that_fit(shared_bytes(head_dim, value_dim, rows, keys)) < 2:
        keys //= 2
    return keys


def plan(
    q: Array,
    k: Array,
    v: Array,
    out: Array,
    device: Device,
    keys_per_tile: int | None = None,
    splits: int | None = None,
    **options: Any,
) -> list[Launch]:
    """`options` are those of `Options`. By default there are as many `splits` as fill the GPU."""
    (batch, n_heads, n_queries, head_dim), value_dim, call = q.shape, v.shape[3], Options(**options)
    group = n_heads // k.shape[1]
    warps = next((n for n in (1, 2) if n * FRAGMENT >= n_queries * group), 4)
    keys_per_tile = keys_per_tile or choose_keys(head_dim, value_dim, warps * FRAGMENT, device)
    shared = shared_bytes(head_dim, value_dim, warps * FRAGMENT, keys_per_tile)
    blocks = batch * k.shape[1] * ceil_div(n_queries * group, warps * FRAGMENT)
    wanted = ceil_div(IN_FLIGHT_BYTES, shared) * device.multiprocessors
    splits = splits or count_splits(blocks, wanted, k, n_queries, call, 2 * keys_per_tile)
    attention = kernel(head_dim, value_dim, warps, keys_per_tile, group, **call.compiled_in())

    def attend(target: Array, call: Options) -> Launch:
        return Launch(attention, (blocks, splits), warps * WARP, shared, (q, k, v, target, *call.arguments(q, k)))

    return split_and_merge(attend, splits, out, call)
