"""The first FlashAttention's loop order: keys outside, queries inside, and so one block for each head."""

import math
from functools import cache

from numba import cuda, float32

from fa_course.hardware import Array, Device, Kernel
from fa_course.kernels.attention.parts.grid import score_scale
from fa_course.kernels.attention.parts.scalar_tiles import load_tile
from fa_course.kernels.common.constants import LOWEST, TINY, ZERO
from fa_course.kernels.common.warp import WARP, warp_sum
from fa_course.kernels.step import Launch, ceil_div, scratch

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
    def attention(q: Array, k: Array, v: Array, out: Array, maxima: Array, sums: Array, scale: float) -> None:
        head = cuda.blockIdx.x
        warp, lane = cuda.threadIdx.x // WARP, cuda.threadIdx.x % WARP
        n_queries, n_keys = q.shape[1], k.shape[1]

        q_shared = cuda.shared.array((ROWS_PER_BLOCK, head_dim), float32)
        k_shared = cuda.shared.array((KEYS_PER_TILE, head_dim), float32)
        v_shared = cuda.shared.array((KEYS_PER_TILE, head_dim), float32)

        o_local = cuda.local.array(columns_per_lane, float32)
        for first_key in range(0, n_keys, KEYS_PER_TILE):
            load_tile(k_shared, k[head], first_key)
            load_tile(v_shared, v[head], first_key)
            for first_row in range(0, n_queries, ROWS_PER_BLOCK):
                row = first_row + warp
                load_tile(q_shared, q[head], first_row)

                # Take up the row where the last tile of keys left it.
                resume = first_key > 0 and row < n_queries
                row_max = maxima[head, row] if resume else LOWEST
                row_sum = sums[head, row] if resume else ZERO
                for i in range(columns_per_lane):
                    column = i * WARP + lane
                    o_local[i] = out[head, row, column] if resume and column < head_dim else ZERO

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

                # Put the row away in global memory. Only the last tile of keys divides it by its sum.
                if row < n_queries and lane == 0:
                    maxima[head, row], sums[head, row] = row_max, row_sum
                is_last = first_key + KEYS_PER_TILE >= n_keys
                for i in range(columns_per_lane):
                    column = i * WARP + lane
                    if row < n_queries and column < head_dim:  # a warp with no row stayed to help with the tiles
                        out[head, row, column] = o_local[i] / max(row_sum, TINY) if is_last else o_local[i]
                cuda.syncthreads()  # everyone is done with the tiles before they are overwritten

    return attention


def plan(q: Array, k: Array, v: Array, out: Array, device: Device, scale: float | None = None) -> list[Launch]:
    n_heads, n_queries, head_dim = q.shape
    maxima, sums = scratch(q, (n_heads, n_queries)), scratch(q, (n_heads, n_queries))
    return [Launch(kernel(head_dim), n_heads, THREADS, 0, (q, k, v, out, maxima, sums, score_scale(scale, head_dim)))]
