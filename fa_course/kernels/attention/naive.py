"""A thread per query row, reading everything from global memory."""

import math
from functools import cache

from numba import cuda, float32

from fa_course.hardware import Array, Device, Kernel
from fa_course.kernels.attention.parts.grid import over_query_tiles
from fa_course.kernels.common.constants import LOWEST, TINY, ZERO
from fa_course.kernels.step import Launch

THREADS = 128
ROWS_PER_BLOCK = THREADS


@cuda.jit(device=True)
def dot(q_row: Array, k_row: Array) -> float32:
    total = ZERO
    for column in range(len(q_row)):
        total += q_row[column] * k_row[column]
    return total


@cache
def kernel(head_dim: int = 64) -> Kernel:
    @cuda.jit
    def attention(q: Array, k: Array, v: Array, out: Array, scale: float) -> None:
        head = cuda.blockIdx.y
        row = cuda.blockIdx.x * ROWS_PER_BLOCK + cuda.threadIdx.x
        n_queries, n_keys = q.shape[1], k.shape[1]
        if row >= n_queries:
            return

        # Pass 1: the largest score, so that no exponential overflows.
        row_max = LOWEST
        for key in range(n_keys):
            row_max = max(row_max, dot(q[head, row], k[head, key]))

        # Pass 2: the scores again, as weights, and the weighted sum of the values.
        row_sum = ZERO
        o_local = cuda.local.array(head_dim, float32)
        for column in range(head_dim):
            o_local[column] = ZERO
        for key in range(n_keys):
            weight = math.exp((dot(q[head, row], k[head, key]) - row_max) * scale)
            row_sum += weight
            for column in range(head_dim):
                o_local[column] += weight * v[head, key, column]

        for column in range(head_dim):
            out[head, row, column] = o_local[column] / max(row_sum, TINY)

    return attention


def plan(q: Array, k: Array, v: Array, out: Array, device: Device, scale: float | None = None) -> list[Launch]:
    return over_query_tiles(kernel(q.shape[2]), (q, k, v, out), scale, ROWS_PER_BLOCK, THREADS)
