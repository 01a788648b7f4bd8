"""Calls as models make them: `masked` with strides, bfloat16, windows, lengths, masks, caps and `lse`."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from numba import cuda, float32, int32, uint32
from numba.types import float16

from fa_course.hardware import Array, Device, Kernel, view, wait_copies
from fa_course.kernels.attention.parts.block_order import heads_per_group, longest_first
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
from fa_course.kernels.attention.parts.strided_rows import fetch_keys, fetch_queries
from fa_course.kernels.attention.parts.visible import keys_of, tiles_seen
from fa_course.kernels.common.constants import LOG2_E, ONE
from fa_course.kernels.common.warp import WARP
from fa_course.kernels.step import Launch, ceil_div

THREADS = 128
MAX_HEAD_DIM = 256  # the output of 16 wider rows would not leave a warp enough registers


def shared_bytes(head_dim: int, value_dim: int, rows: int, keys: int) -> int:
    return 2 * ((rows + keys) * tile_width(head_dim) + keys * tile_width(value_dim))


@cache
def kernel(
    head_dim: int = 64,
    value_dim: int = 64,
    rows_per_block: int = 128,
    keys_per_tile: int = 64,
    capped: bool = False,
    mask_kind: int = NO_MASK,
    threads: int = THREADS,
) -> Kernel:
    key_width, value_width = tile_width(head_dim), tile_width(value_dim)
    rows_per_warp = rows_per_block * WARP // threads
    down, keys_across, columns_across = (ceil_div(n, FRAGMENT) for n in (rows_per_warp, keys_per_tile, value_dim))
    scales_first = capped or mask_kind != NO_MASK  # otherwise the scale comes free with the exponential

    @cuda.jit(launch_bounds=threads)
    def attention(
        q: Array, k: Array, v: Array, out: Array, lse: Array, key_lengths: Array, attn_mask: Array,
        scale: float, softcap: float, lower: int, upper: int, heads_at_once: int,
    ) -> None:  # fmt: skip
        n_heads, n_queries = uint32(q.shape[1]), q.shape[2]
        owner, tile = longest_first(len(q) * n_heads, (n_queries + rows_per_block - 1) // rows_per_block, heads_at_once)
        batch, head = divmod(owner, n_heads)
        kv_head, first_row = uint32(head // uint32(n_heads // uint32(k.shape[1]))), uint32(tile * rows_per_block)
        warp_row = uint32(cuda.threadIdx.x) // uint32(WARP) * rows_per_warp
        rows, k_head, v_head = (first_row + warp_row, head, 1), k[batch, kv_head], v[batch, kv_head]
        n_keys, last_row = keys_of(key_lengths, batch, k.shape[2]), min(first_row + rows_per_block, n_queries) - 1
        start, whole_start, whole_stop, stop = tiles_seen(first_row, last_row, lower, upper, n_keys, keys_per_tile)
        late_scale = ONE if scales_first else scale

        shared = cuda.shared.array(0, float16, alignment=32).view(q.dtype)
        q_shared = view(shared, 0, (rows_per_block, key_width))
        k_shared = view(shared, q_shared.size, (keys_per_tile, key_width))
        v_shared = view(shared, q_shared.size + k_shared.size, (keys_per_tile, value_width))
        s_reg = cuda.local.array((down, keys_across, ELEMENTS), float32)
        o_reg = cuda.local.array((down, columns_across, ELEMENTS), float32)
        row_max = cuda.local.array((down, 2), float32)
        row_sum = cuda.local.array((down, 2), float32)

        if start < stop:
            fetch_queries(q_shared, q[batch], (first_row, head, 1), (0, head_dim), threads)
            fetch_keys(k_shared, k_head, start, stop, (0, head_dim), threads)
        start_softmax(row_max, row_sum, o_reg)
        for first_key in range(start, stop, int32(keys_per_tile)):
            wait_copies(0)
            cuda.syncthreads()  # K is complete, and everyone is done with the last V
            fetch_keys(v_shared, v_head, first_key, stop, (0, value_dim), threads)
            score_tile(s_reg, q_shared, k_shared, warp_row)
            if scales_first:
                scale_and_cap(s_reg, scale, softcap, capped)
                mask_scores(s_reg, attn_mask, batch, rows, first_key, mask_kind)
            if not whole_start <= first_key < whole_stop:
                hide_outside_band(s_reg, rows, first_key, lower, upper, n_keys)
            update_maxima(s_reg, row_max, row_sum, o_reg, late_scale * LOG2_E)
            wait_copies(0)
            cuda.syncthreads()  # V is complete, and everyone is done with K
            if first_key + keys_per_tile < stop:
                fetch_keys(k_shared, k_head, first_key + keys_per_tile, stop, (0, head_dim), threads)
            make_weights(s_reg, row_max, row_sum, late_scale * LOG2_E)
            add_weighted_values(o_reg, s_reg, v_shared)
        store_rows(out, lse, batch, rows, (n_queries, value_dim), (o_reg, row_max, row_sum), late_scale)

    return attention


def obstacle(shapes: Sequence[tuple[int, ...]], device: Device) -> str | None:
    widest = max(shape[-1] for shape in shapes)
    return f"a head of {widest} columns does not fit in a warp's registers" if widest > MAX_HEAD_DIM else None


def choose_block(most_rows: int, head_dim: int, value_dim: int, device: Device) -> tuple[int, int, int]:
    """Rows, keys and threads: the first choice that leaves 8 warps on a multiprocessor, or else the smallest."""
    two_blocks = [(most_rows, keys, THREADS) for keys in (64, 32)]
    one_block = [(128, keys, 2 * THREADS) for keys in (64, 32)]
    for rows, keys, threads in two_blocks + one_block:
        if device.blocks_that_fit(shared_bytes(head_dim, value_dim, rows, keys)) * threads >= 8 * WARP:
            return rows, keys, threads
    return 64, 16, THREADS


def plan(
    q: Array, k: Array, v: Array, out: Array, device: Device, tiles: tuple[int, int] | None = None, **options: Any
) -> list[Launch]:
    """`options` are those of `Options`. `tiles` is (rows_per_block, keys_per_tile)."""
    (batch, n_heads, n_queries, head_dim), value_dim, call = q.shape, v.shape[3], Options(**options)
    busy = call.attn_mask is not None or call.softcap is not None  # either takes registers
    most_rows = 64 if value_dim > (64 if busy else 128) or n_queries <= 64 else 128
    rows, keys, threads = (*tiles, THREADS) if tiles else choose_block(most_rows, head_dim, value_dim, device)
    args = (q, k, v, out, *call.arguments(q, k), heads_per_group(q, k, call.causal, device))
    blocks = batch * n_heads * ceil_div(n_queries, rows)
    attention = kernel(head_dim, value_dim, rows, keys, **call.compiled_in(), threads=threads)
    return [Launch(attention, blocks, threads, shared_bytes(head_dim, value_dim, rows, keys), args)]
