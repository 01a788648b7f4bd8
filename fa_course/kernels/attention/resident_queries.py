"""Q stays in registers, and the next tiles' copies are spread through the first product."""

from functools import cache

import numpy as np
from numba import cuda, float32, int32, uint32
from numba.types import float16

from fa_course.hardware import Array, Device, Kernel, view, wait_copies
from fa_course.kernels.attention.parts.fragment_softmax import (
    add_weighted_values,
    make_weights,
    start_softmax,
    store_output,
    update_maxima,
)
from fa_course.kernels.attention.parts.fragments import ELEMENTS, WORDS
from fa_course.kernels.attention.parts.grid import score_scale
from fa_course.kernels.attention.parts.half_tiles import FRAGMENT, fetch_tile, fit_block, tile_width
from fa_course.kernels.attention.parts.quick_scores import Fetch, Queries, keep_queries, score_and_fetch, score_whole
from fa_course.kernels.attention.parts.tile_order import find_tiles, hide_if_crossed
from fa_course.kernels.common.constants import LOG2_E
from fa_course.kernels.common.warp import ALL_LANES, WARP
from fa_course.kernels.step import Launch, ceil_div

THREADS = 128
ROWS_PER_WARP = 32
ROWS_PER_BLOCK = THREADS // WARP * ROWS_PER_WARP
WIDEST_KEPT = 64  # beyond this d, a lane has no registers left for Q


def shared_bytes(head_dim: int, keys_per_tile: int) -> int:
    return 2 * (ROWS_PER_BLOCK + 4 * keys_per_tile) * tile_width(head_dim)


@cache
def kernel(head_dim: int = 64, keys_per_tile: int = 64, split: int = 1) -> Kernel:
    threads, rows_per_warp = THREADS * split, ROWS_PER_WARP // split  # split is 2 where only one block fits
    width = tile_width(head_dim)
    down, keys_across, columns_across = (ceil_div(n, FRAGMENT) for n in (rows_per_warp, keys_per_tile, head_dim))
    kept = head_dim <= WIDEST_KEPT

    @cuda.jit(launch_bounds=(threads, 2 // split))
    def attention(q: Array, k: Array, v: Array, out: Array, scale: float, query_offset: int) -> None:
        n_queries, n_keys = int32(q.shape[1]), int32(k.shape[1])  # 32 bits take one register, and 64 take two
        head, row_tile = divmod(uint32(cuda.blockIdx.x), uint32((n_queries + ROWS_PER_BLOCK - 1) // ROWS_PER_BLOCK))
        kv_head, first_row = head // (uint32(q.shape[0]) // uint32(k.shape[0])), int32(row_tile * ROWS_PER_BLOCK)
        warp_row = uint32(cuda.threadIdx.x) // uint32(WARP) * rows_per_warp
        q_head, out_head = view(q, (head, 0, 0), (n_queries, head_dim)), view(out, (head, 0, 0), (n_queries, head_dim))
        k_head, v_head = view(k, (kv_head, 0, 0), (n_keys, head_dim)), view(v, (kv_head, 0, 0), (n_keys, head_dim))
        plain_keys, last_start = find_tiles(n_keys, first_row + query_offset, ROWS_PER_BLOCK, keys_per_tile, head_dim)
        top_row = first_row + cuda.shfl_sync(ALL_LANES, int32(warp_row), 0)  # the compiler learns that all lanes agree
        diagonal = int32(min(top_row + query_offset, n_keys - 1))  # the warp's first row sees up to here
        scale_log2 = scale * LOG2_E

        shared = cuda.shared.array(0, float16, alignment=32)
        q_shared = view(shared, 0, (ROWS_PER_BLOCK, width))
        k_shared = view(shared, q_shared.size, (2, keys_per_tile, width))
        v_shared = view(shared, q_shared.size + k_shared.size, (2, keys_per_tile, width))
        q_reg = cuda.local.array((columns_across, down, WORDS), uint32)
        s_reg = cuda.local.array((down, keys_across, ELEMENTS), float32)
        o_reg = cuda.local.array((down, columns_across, ELEMENTS), float32)
        row_max = cuda.local.array((down, 2), float32)
        row_sum = cuda.local.array((down, 2), float32)
        queries = Queries(q_reg, q_shared, warp_row, kept)

        fetch_tile(q_shared, q_head, first_row, threads)
        fetch_tile(k_shared[0], k_head, last_start, threads)
        fetch_tile(v_shared[0], v_head, last_start, threads)
        start_softmax(row_max, row_sum, o_reg)
        wait_copies(2)
        cuda.syncthreads()  # Q is complete
        keep_queries(queries)

        first_key, now = last_start, uint32(0)  # `now` is the buffer of this turn's tile
        while first_key >= plain_keys:  # at the edge, or on the diagonal
            next_key, other = int32(first_key - keys_per_tile), uint32(now ^ 1)
            wait_copies(0)
            cuda.syncthreads()  # this K and V are complete, and everyone is done with the other two buffers
            if next_key >= 0:
                fetch_tile(k_shared[other], k_head, next_key, threads)
                fetch_tile(v_shared[other], v_head, next_key, threads)
            score_whole(s_reg, queries, k_shared[now])
            hide_if_crossed(s_reg, n_keys - first_key, diagonal - first_key)
            update_maxima(s_reg, row_max, row_sum, o_reg, scale_log2)
            make_weights(s_reg, row_max, row_sum, scale_log2)
            add_weighted_values(o_reg, s_reg, v_shared[now])
            first_key, now = next_key, other

        while first_key >= 0:  # nothing to hide, and no edge to test for
            next_key, other = int32(first_key - keys_per_tile), uint32(now ^ 1)
            wait_copies(0)
            cuda.syncthreads()  # as above
            next_k = Fetch(k_shared[other], k_head, max(next_key, int32(0)))  # after tile 0 comes tile 0 again
            next_v = Fetch(v_shared[other], v_head, next_k.first_row)
            score_and_fetch(s_reg, queries, k_shared[now], next_k, next_v, threads)
            update_maxima(s_reg, row_max, row_sum, o_reg, scale_log2)
            make_weights(s_reg, row_max, row_sum, scale_log2)
            add_weighted_values(o_reg, s_reg, v_shared[now])
            first_key, now = next_key, other

        wait_copies(0)
        store_output(out_head, first_row + warp_row, o_reg, row_sum)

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
    most_keys = 64 if head_dim <= 64 else 32  # as registers allow
    keys, split = fit_block(most_keys, ROWS_PER_WARP, head_dim, shared_bytes, device)
    offset = np.int32(query_offset if causal else k.shape[1])  # no mask is a diagonal beyond the last key
    blocks, args = n_heads * ceil_div(n_queries, ROWS_PER_BLOCK), (q, k, v, out, score_scale(scale, head_dim), offset)
    return [Launch(kernel(head_dim, keys, split), blocks, THREADS * split, shared_bytes(head_dim, keys), args)]
