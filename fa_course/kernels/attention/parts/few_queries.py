"""`tuned` for a head whose queries fit one block, and that has many keys. A warp with no queries only fetches.

It takes the tiles from first to last in one loop. Older copies of lesson 23 count its careful tiles and its products.
"""

from collections.abc import Callable
from functools import cache

from numba import cuda, float32, int32, uint32
from numba.types import float16

from fa_course.hardware import Array, Kernel, view, wait_copies
from fa_course.kernels.attention.parts.block_order import longest_first
from fa_course.kernels.attention.parts.fragment_softmax import hide_scores, start_softmax, store_output
from fa_course.kernels.attention.parts.fragments import ELEMENTS, WORDS, multiply_values
from fa_course.kernels.attention.parts.half_tiles import FRAGMENT, VECTOR, fetch_tile, tile_width
from fa_course.kernels.attention.parts.quick_scores import Fetch, Queries, keep_queries, score_and_fetch, score_whole
from fa_course.kernels.attention.parts.quick_softmax import (
    careful_weights,
    clear_words,
    maxima_are_usable,
    try_beside_values,
)
from fa_course.kernels.attention.parts.tile_choices import Tiles
from fa_course.kernels.common.constants import LOG2_E
from fa_course.kernels.common.warp import ALL_LANES, WARP
from fa_course.kernels.step import ceil_div


@cache
def few_queries_kernel(head_dim: int, tiles: Tiles, store_through_shared: Callable[..., None]) -> Kernel:
    threads, rows_per_block, width = tiles.warps * WARP, tiles.rows_per_block, tile_width(head_dim)
    rows_per_warp, keys_per_tile = tiles.rows_per_warp, tiles.keys_per_tile
    down, keys_across, columns_across = (ceil_div(n, FRAGMENT) for n in (rows_per_warp, keys_per_tile, head_dim))
    kept = tiles.keeps_queries(head_dim)

    @cuda.jit(launch_bounds=(threads, tiles.blocks))
    def attention(q: Array, k: Array, v: Array, out: Array, scale: float, query_offset: int, group_size: int) -> None:
        n_queries, n_keys = int32(q.shape[1]), int32(k.shape[1])  # positions within a head take 32 bits
        head, tile = longest_first(q.shape[0], (n_queries + rows_per_block - 1) // rows_per_block, group_size)
        kv_head, first_row = head // (uint32(q.shape[0]) // uint32(k.shape[0])), int32(tile * rows_per_block)
        warp_row = uint32(cuda.threadIdx.x) // uint32(WARP) * rows_per_warp
        q_head, out_head = view(q, (head, 0, 0), (n_queries, head_dim)), view(out, (head, 0, 0), (n_queries, head_dim))
        k_head, v_head = view(k, (kv_head, 0, 0), (n_keys, head_dim)), view(v, (kv_head, 0, 0), (n_keys, head_dim))
        keys_seen = int32(max(min(n_keys, first_row + query_offset + rows_per_block), 1))  # by the block's last row
        top_row = first_row + cuda.shfl_sync(ALL_LANES, int32(warp_row), 0)  # the compiler learns that all lanes agree
        diagonal = int32(min(top_row + query_offset, n_keys - 1))  # the last key that the warp's first row sees
        warp_keys = int32(diagonal + rows_per_warp if top_row < n_queries else 0)  # from here on, the warp sees none
        # The last tile with nothing to hide, and with a whole tile after it.
        last_quick = int32(min(diagonal + 1, keys_seen - keys_per_tile) - keys_per_tile)

        shared = cuda.shared.array(0, float16, alignment=32)
        q_shared = view(shared, 0, (rows_per_block, width))
        k_shared = view(shared, q_shared.size, (2, keys_per_tile, width))
        v_shared = view(shared, q_shared.size + k_shared.size, (2, keys_per_tile, width))
        q_reg = cuda.local.array((columns_across, down, WORDS), uint32)
        s_reg = cuda.local.array((down, keys_across, ELEMENTS), float32)
        p_reg = cuda.local.array((down, keys_across, WORDS), uint32)
        o_reg = cuda.local.array((down, columns_across, ELEMENTS), float32)
        row_max = cuda.local.array((down, 2), float32)
        row_sum = cuda.local.array((down, 2), float32)

        fetch_tile(q_shared, q_head, first_row, threads)
        fetch_tile(k_shared[0], k_head, 0, threads)
        start_softmax(row_max, row_sum, o_reg)
        first_key, settled, scale_log2 = int32(0), False, scale * LOG2_E
        buffer, waiting = uint32(0), False  # whether p_reg holds weights that have yet to meet their values
        clear_words(p_reg)
        queries = Queries(q_reg, q_shared, warp_row, kept)
        if kept:
            wait_copies(0)
            cuda.syncthreads()  # Q is complete
            keep_queries(queries)
        while first_key < keys_seen:
            next_key = int32(first_key + keys_per_tile)
            seen, crossed = first_key < warp_keys, next_key > int32(diagonal + 1)  # by the edge or by the diagonal
            wait_copies(0)
            cuda.syncthreads()  # this K and the last V are complete, and everyone is done with the other two buffers
            other = uint32(buffer ^ 1)
            done = False
            if settled and first_key <= last_quick and head_dim % FRAGMENT == 0:  # the quick way
                next_k, next_v = Fetch(k_shared[other], k_head, next_key), Fetch(v_shared[buffer], v_head, first_key)
                score_and_fetch(s_reg, queries, k_shared[buffer], next_k, next_v, threads)
                done = try_beside_values(p_reg, s_reg, row_max, row_sum, scale_log2, o_reg, v_shared[other])
            else:
                if next_key < keys_seen:
                    fetch_tile(k_shared[other], k_head, next_key, threads)
                fetch_tile(v_shared[buffer], v_head, first_key, threads)
                if waiting:
                    multiply_values(o_reg, p_reg, v_shared[other])
            if seen and not done:  # the careful way, as in `masked`
                score_whole(s_reg, queries, k_shared[buffer])
                if crossed:
                    hide_scores(s_reg, int32(n_keys - first_key), int32(diagonal - first_key))
                careful_weights(p_reg, s_reg, row_max, row_sum, o_reg, scale_log2)
                settled = maxima_are_usable(row_max, scale_log2)
            first_key, buffer, waiting = next_key, other, seen
        wait_copies(0)
        cuda.syncthreads()  # the last V is complete
        if waiting:
            multiply_values(o_reg, p_reg, v_shared[buffer ^ 1])

        if head_dim % VECTOR == 0:
            o_shared = view(q_shared, (warp_row, 0), (rows_per_warp, width))  # the warp is done with its queries
            store_through_shared(out_head, first_row + warp_row, o_reg, row_sum, o_shared)
        else:
            store_output(out_head, first_row + warp_row, o_reg, row_sum)

    return attention
