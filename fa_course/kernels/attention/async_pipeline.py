"""Tensor cores, with the next tile on its way while this one is used."""

from functools import cache

from numba import cuda, float32, int32, uint32
from numba.types import float16

from fa_course.hardware import Array, Device, Kernel, view, wait_copies
from fa_course.kernels.attention.parts.fragment_softmax import (
    add_weighted_values,
    hide_missing_keys,
    make_weights,
    start_softmax,
    store_output,
    update_maxima,
)
from fa_course.kernels.attention.parts.fragments import ELEMENTS, score_tile
from fa_course.kernels.attention.parts.grid import over_query_tiles
from fa_course.kernels.attention.parts.half_tiles import FRAGMENT, fetch_tile, fit_block, tile_width
from fa_course.kernels.common.constants import LOG2_E
from fa_course.kernels.common.warp import WARP
from fa_course.kernels.step import Launch, ceil_div

THREADS = 128
ROWS_PER_WARP = 32
ROWS_PER_BLOCK = THREADS // WARP * ROWS_PER_WARP


def shared_bytes(head_dim: int, keys_per_tile: int) -> int:
    return 2 * (ROWS_PER_BLOCK + 2 * keys_per_tile) * tile_width(head_dim)


@cache
def kernel(head_dim: int = 64, keys_per_tile: int = 64, split: int = 1) -> Kernel:
    threads, rows_per_warp = THREADS * split, ROWS_PER_WARP // split  # split is 2 where only one block fits
    width = tile_width(head_dim)
    down, keys_across, columns_across = (ceil_div(n, FRAGMENT) for n in (rows_per_warp, keys_per_tile, head_dim))

    @cuda.jit(launch_bounds=threads)
    def attention(q: Array, k: Array, v: Array, out: Array, scale: float) -> None:
        head, first_row = cuda.blockIdx.y, cuda.blockIdx.x * ROWS_PER_BLOCK
        warp_row = uint32(cuda.threadIdx.x) // uint32(WARP) * rows_per_warp
        n_queries, n_keys = int32(q.shape[1]), int32(k.shape[1])  # 32 bits take one register, and 64 take two
        q_head, out_head = view(q, (head, 0, 0), (n_queries, head_dim)), view(out, (head, 0, 0), (n_queries, head_dim))
        k_head, v_head = view(k, (head, 0, 0), (n_keys, head_dim)), view(v, (head, 0, 0), (n_keys, head_dim))

        shared = cuda.shared.array(0, float16, alignment=32)
        q_shared = view(shared, 0, (ROWS_PER_BLOCK, width))
        k_shared = view(shared, q_shared.size, (keys_per_tile, width))
        v_shared = view(shared, q_shared.size + k_shared.size, (keys_per_tile, width))
        s_reg = cuda.local.array((down, keys_across, ELEMENTS), float32)
        o_reg = cuda.local.array((down, columns_across, ELEMENTS), float32)
        row_max = cuda.local.array((down, 2), float32)
        row_sum = cuda.local.array((down, 2), float32)

        fetch_tile(q_shared, q_head, first_row, threads)
        fetch_tile(k_shared, k_head, 0, threads)
        start_softmax(row_max, row_sum, o_reg)
        for first_key in range(int32(0), n_keys, int32(keys_per_tile)):
            next_key = int32(first_key + keys_per_tile)
            wait_copies(0)
            cuda.syncthreads()  # K is complete, and everyone is done with the last V
            fetch_tile(v_shared, v_head, first_key, threads)
            score_tile(s_reg, q_shared, k_shared, warp_row)
            hide_missing_keys(s_reg, n_keys - first_key)
            update_maxima(s_reg, row_max, row_sum, o_reg, scale * LOG2_E)
            wait_copies(0)
            cuda.syncthreads()  # V is complete, and everyone is done with K
            if next_key < n_keys:
                fetch_tile(k_shared, k_head, next_key, threads)
            make_weights(s_reg, row_max, row_sum, scale * LOG2_E)
            add_weighted_values(o_reg, s_reg, v_shared)
        store_output(out_head, first_row + warp_row, o_reg, row_sum)

    return attention


def plan(q: Array, k: Array, v: Array, out: Array, device: Device, scale: float | None = None) -> list[Launch]:
    head_dim = q.shape[2]
    most_keys = 128 if head_dim <= 64 else 64  # as registers allow
    keys, split = fit_block(most_keys, ROWS_PER_WARP, head_dim, shared_bytes, device)
    chosen, threads = kernel(head_dim, keys, split), THREADS * split
    return over_query_tiles(chosen, (q, k, v, out), scale, ROWS_PER_BLOCK, threads, shared_bytes(head_dim, keys))
