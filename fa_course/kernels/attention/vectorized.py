"""Every load and store moves 16 bytes, and the compiler knows the length of a row."""

from functools import cache

from numba import cuda, float32

from fa_course.hardware import Array, Device, Kernel, view
from fa_course.kernels.attention.parts.grid import over_query_tiles
from fa_course.kernels.attention.parts.patches import (
    LANES,
    ROW_STEP,
    THREADS,
    fit_tiles,
    hide_missing_keys,
    start_softmax,
    tile_width,
    update_softmax,
)
from fa_course.kernels.attention.parts.vector_tiles import (
    add_weighted_values16,
    load_tile16,
    score_patch16,
    store_output16,
)
from fa_course.kernels.step import Launch


def shared_bytes(head_dim: int, rows_per_block: int, keys_per_tile: int) -> int:
    width = tile_width(head_dim)
    return 4 * (rows_per_block * (width + keys_per_tile) + keys_per_tile * width)


@cache
def kernel(head_dim: int = 64, rows_per_block: int = 64, keys_per_tile: int = 32) -> Kernel:
    width = tile_width(head_dim)
    rows_per_thread, keys_per_thread = rows_per_block // ROW_STEP, keys_per_tile // LANES
    columns_per_thread = width // LANES

    @cuda.jit(launch_bounds=THREADS)
    def attention(q: Array, k: Array, v: Array, out: Array, scale: float) -> None:
        head, first_row = cuda.blockIdx.y, cuda.blockIdx.x * rows_per_block
        n_queries, n_keys = q.shape[1], k.shape[1]
        q_head = view(q, (head, 0, 0), (n_queries, head_dim))  # q[head], with a row length that the compiler knows
        k_head = view(k, (head, 0, 0), (n_keys, head_dim))
        v_head = view(v, (head, 0, 0), (n_keys, head_dim))
        out_head = view(out, (head, 0, 0), (n_queries, head_dim))

        shared = cuda.shared.array(0, float32, alignment=16)  # dynamic: the launch gives its size
        q_shared = view(shared, 0, (rows_per_block, width))
        p_shared = view(shared, q_shared.size, (rows_per_block, keys_per_tile))  # the weights
        k_shared = view(shared, q_shared.size + p_shared.size, (keys_per_tile, width))
        v_shared = view(shared, q_shared.size + p_shared.size, (keys_per_tile, width))  # the same memory

        s_reg = cuda.local.array((rows_per_thread, keys_per_thread), float32)
        o_reg = cuda.local.array((rows_per_thread, columns_per_thread), float32)
        row_max = cuda.local.array(rows_per_thread, float32)
        row_sum = cuda.local.array(rows_per_thread, float32)
        start_softmax(row_max, row_sum, o_reg)

        load_tile16(q_shared, q_head, first_row)
        for first_key in range(0, n_keys, keys_per_tile):
            load_tile16(k_shared, k_head, first_key)
            cuda.syncthreads()  # the keys are complete before anyone reads them
            score_patch16(s_reg, q_shared, k_shared, head_dim)
            hide_missing_keys(s_reg, n_keys - first_key)
            update_softmax(p_shared, s_reg, row_max, row_sum, o_reg, scale)
            cuda.syncthreads()  # everyone is done with the keys before the values overwrite them
            load_tile16(v_shared, v_head, first_key)
            cuda.syncthreads()  # the values and the weights are complete before anyone reads them
            add_weighted_values16(o_reg, p_shared, v_shared)
            cuda.syncthreads()  # everyone is done with the values before the next keys overwrite them

        store_output16(out_head, first_row, o_reg, row_sum)

    return attention


def plan(q: Array, k: Array, v: Array, out: Array, device: Device, scale: float | None = None) -> list[Launch]:
    head_dim = q.shape[2]
    rows, keys = fit_tiles(shared_bytes, head_dim, device)
    dynamic_bytes = shared_bytes(head_dim, rows, keys)
    return over_query_tiles(kernel(head_dim, rows, keys), (q, k, v, out), scale, rows, THREADS, dynamic_bytes)
