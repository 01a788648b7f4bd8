"""The kernel of `async_pipeline`, built from whichever device functions the features that are `on` allow."""

from functools import cache

from numba import cuda, float32, uint32
from numba.types import float16

from fa_course.hardware import Array, Device, Kernel, view, wait_copies
from fa_course.kernels.ablation.parts.without import add_values_with_fmas, fetch_words, load_words, score_with_fmas
from fa_course.kernels.attention.async_pipeline import ROWS_PER_BLOCK, ROWS_PER_WARP, THREADS, shared_bytes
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
from fa_course.kernels.attention.parts.half_tiles import FRAGMENT, fetch_tile, keys_that_fit, load_tile, tile_width
from fa_course.kernels.common.constants import LOG2_E
from fa_course.kernels.common.warp import WARP
from fa_course.kernels.step import Launch, ceil_div

# By (vectors, async_copy).
COPIES = {(False, False): load_words, (False, True): fetch_words, (True, False): load_tile, (True, True): fetch_tile}


@cache
def kernel(on: tuple[str, ...], head_dim: int = 64, keys_per_tile: int = 64) -> Kernel:
    copy = COPIES["vectors" in on, "async_copy" in on]
    score = score_tile if "tensor_cores" in on else score_with_fmas
    add_values = add_weighted_values if "tensor_cores" in on else add_values_with_fmas
    width = tile_width(head_dim)
    down, keys_across, columns_across = (ceil_div(n, FRAGMENT) for n in (ROWS_PER_WARP, keys_per_tile, head_dim))

    @cuda.jit(launch_bounds=THREADS)
    def attention(q: Array, k: Array, v: Array, out: Array, scale: float) -> None:
        head, first_row = cuda.blockIdx.y, cuda.blockIdx.x * ROWS_PER_BLOCK
        warp_row = uint32(cuda.threadIdx.x) // uint32(WARP) * ROWS_PER_WARP
        n_queries, n_keys = q.shape[1], k.shape[1]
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

        copy(q_shared, q_head, first_row, THREADS)
        copy(k_shared, k_head, 0, THREADS)
        start_softmax(row_max, row_sum, o_reg)
        for first_key in range(0, n_keys, keys_per_tile):
            wait_copies(0)  # returns at once if nothing is in flight
            cuda.syncthreads()  # K is complete, and everyone is done with the last V
            copy(v_shared, v_head, first_key, THREADS)
            score(s_reg, q_shared, k_shared, warp_row)
            hide_missing_keys(s_reg, n_keys - first_key)
            update_maxima(s_reg, row_max, row_sum, o_reg, scale * LOG2_E)
            wait_copies(0)  # returns at once if nothing is in flight
            cuda.syncthreads()  # V is complete, and everyone is done with K
            if first_key + keys_per_tile < n_keys:
                copy(k_shared, k_head, first_key + keys_per_tile, THREADS)
            make_weights(s_reg, row_max, row_sum, scale * LOG2_E)
            add_values(o_reg, s_reg, v_shared)
        store_output(out_head, first_row + warp_row, o_reg, row_sum)

    return attention


def plan(
    q: Array, k: Array, v: Array, out: Array, device: Device, on: tuple[str, ...], scale: float | None = None
) -> list[Launch]:
    head_dim = q.shape[2]
    keys = keys_that_fit(64 if head_dim <= 64 else 32, head_dim, shared_bytes, device)  # the same for every variant
    return over_query_tiles(
        kernel(on, head_dim, keys), (q, k, v, out), scale, ROWS_PER_BLOCK, THREADS, shared_bytes(head_dim, keys)
    )
