"""A block copies a tile of keys and values to shared memory once, and all its queries read it from there."""

import math
from functools import cache

from numba import cuda, float32

from fa_course.hardware import Array, Device, Kernel
from fa_course.kernels.attention.parts.grid import over_query_tiles
from fa_course.kernels.attention.parts.scalar_tiles import load_tile
from fa_course.kernels.common.constants import LOWEST, TINY, ZERO
from fa_course.kernels.common.warp import WARP, warp_sum
from fa_course.kernels.step import Launch, ceil_div

THREADS = 512
ROWS_PER_BLOCK = THREADS // WARP
KEYS_PER_TILE = 32


@cache
def kernel(head_dim: int = 64) -> Kernel:
    columns_per_lane = ceil_div(head_dim, WARP)  # a lane's i-th column is i * WARP + lane

    @cuda.jit(device=True)
    def dot(q_row: Array, k_row: Array, lane: int) -> float:
        total = ZERO
        for i in range(columns_per_lane):
            column = i * WARP + lane
            if column < head_dim:
                total += q_row[column] * k_row[column]
        return warp_sum(total)

    @cuda.jit
    def attention(q: Array, k: Array, v: Array, out: Array, scale: float) -> None:
        head = cuda.blockIdx.y
        warp, lane = cuda.threadIdx.x // WARP, cuda.threadIdx.x % WARP
        row = cuda.blockIdx.x * ROWS_PER_BLOCK + warp
        n_queries, n_keys = q.shape[1], k.shape[1]

        q_shared = cuda.shared.array((ROWS_PER_BLOCK, head_dim), float32)
        k_shared = cuda.shared.array((KEYS_PER_TILE, head_dim), float32)
        v_shared = cuda.shared.array((KEYS_PER_TILE, head_dim), float32)
        load_tile(q_shared, q[head], cuda.blockIdx.x * ROWS_PER_BLOCK)

        row_max = LOWEST
        row_sum = ZERO
        o_local = cuda.local.array(columns_per_lane, float32)
        for i in range(columns_per_lane):
            o_local[i] = ZERO
        for first_key in range(0, n_keys, KEYS_PER_TILE):
            load_tile(k_shared, k[head], first_key)
            load_tile(v_shared, v[head], first_key)
            cuda.syncthreads()  # the tiles are complete before anyone reads them
            for key in range(min(KEYS_PER_TILE, n_keys - first_key)):
                score = dot(q_shared[warp], k_shared[key], lane)
                if score > row_max:  # the sums so far used the old maximum: shrink them to suit the new one
                    rescale = math.exp((row_max - score) * scale)
                    row_max = score
                    row_sum *= rescale
                    for i in range(columns_per_lane):
                        o_local[i] *= rescale
                weight = math.exp((score - row_max) * scale)
                row_sum += weight
                for i in range(columns_per_lane):
                    column = i * WARP + lane
                    if column < head_dim:
                        o_local[i] += weight * v_shared[key, column]
            cuda.syncthreads()  # everyone is done with the tiles before they are overwritten

        for i in range(columns_per_lane):
            column = i * WARP + lane
            if row < n_queries and column < head_dim:  # a warp with no row stayed to help with the tiles
                out[head, row, column] = o_local[i] / max(row_sum, TINY)

    return attention


def plan(q: Array, k: Array, v: Array, out: Array, device: Device, scale: float | None = None) -> list[Launch]:
    return over_query_tiles(kernel(q.shape[2]), (q, k, v, out), scale, ROWS_PER_BLOCK, THREADS)
