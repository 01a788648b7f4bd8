"""Each thread keeps a patch of the scores and a patch of the output in registers."""

from functools import cache

from numba import cuda, float32

from fa_course.hardware import Array, Device, Kernel
from fa_course.kernels.attention.parts.grid import over_query_tiles
from fa_course.kernels.attention.parts.patches import (
    LANES,
    ROW_STEP,
    THREADS,
    add_weighted_values,
    fit_tiles,
    hide_missing_keys,
    score_patch,
    start_softmax,
    store_output,
    tile_width,
    update_softmax,
)
from fa_course.kernels.attention.parts.scalar_tiles import load_tile
from fa_course.kernels.step import Launch

STATIC_SHARED_BYTES = 48 * 1024  # the most that arrays of a fixed size may take, on any GPU


def shared_bytes(head_dim: int, rows_per_block: int, keys_per_tile: int) -> int:
    width = tile_width(head_dim)
    return 4 * (rows_per_block * (width + keys_per_tile) + 2 * keys_per_tile * width)


@cache
def kernel(head_dim: int = 64, rows_per_block: int = 64, keys_per_tile: int = 32) -> Kernel:
    width = tile_width(head_dim)
    rows_per_thread, keys_per_thread = rows_per_block // ROW_STEP, keys_per_tile // LANES
    columns_per_thread = width // LANES

    @cuda.jit(launch_bounds=THREADS)
    def attention(q: Array, k: Array, v: Array, out: Array, scale: float) -> None:
        head, first_row = cuda.blockIdx.y, cuda.blockIdx.x * rows_per_block
        n_keys = k.shape[1]
        q_head, k_head, v_head, out_head = q[head], k[head], v[head], out[head]

        q_shared = cuda.shared.array((rows_per_block, width), float32)
        p_shared = cuda.shared.array((rows_per_block, keys_per_tile), float32)  # the weights
        k_shared = cuda.shared.array((keys_per_tile, width), float32)
        v_shared = cuda.shared.array((keys_per_tile, width), float32)

        s_reg = cuda.local.array((rows_per_thread, keys_per_thread), float32)
        o_reg = cuda.local.array((rows_per_thread, columns_per_thread), float32)
        row_max = cuda.local.array(rows_per_thread, float32)
        row_sum = cuda.local.array(rows_per_thread, float32)
        start_softmax(row_max, row_sum, o_reg)

        load_tile(q_shared, q_head, first_row)
        for first_key in range(0, n_keys, keys_per_tile):
            load_tile(k_shared, k_head, first_key)
            load_tile(v_shared, v_head, first_key)
            cuda.syncthreads()  # both tiles are complete before anyone reads them
            score_patch(s_reg, q_shared, k_shared, head_dim)
            hide_missing_keys(s_reg, n_keys - first_key)
            update_softmax(p_shared, s_reg, row_max, row_sum, o_reg, scale)
            cuda.syncwarp()  # a row's weights are complete: the lanes that share it are in one warp
            add_weighted_values(o_reg, p_shared, v_shared)
            cuda.syncthreads()  # everyone is done with the tiles before they are overwritten

        store_output(out_head, first_row, o_reg, row_sum)

    return attention


def plan(q: Array, k: Array, v: Array, out: Array, device: Device, scale: float | None = None) -> list[Launch]:
    head_dim = q.shape[2]
    rows, keys = fit_tiles(shared_bytes, head_dim, device, STATIC_SHARED_BYTES)
    return over_query_tiles(kernel(head_dim, rows, keys), (q, k, v, out), scale, rows, THREADS)
