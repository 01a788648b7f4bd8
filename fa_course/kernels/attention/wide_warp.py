"""A warp per query row. Its lanes share the row's columns, so each score is worked out once."""

import math
from functools import cache

from numba import cuda, float32, uint32

from fa_course.hardware import Array, Device, Kernel, unroll, view
from fa_course.kernels.attention.parts.wide_grid import locate_block, over_wide_tiles, visible_keys
from fa_course.kernels.common.constants import LOWEST, TINY, ZERO
from fa_course.kernels.common.warp import WARP, warp_sum
from fa_course.kernels.step import Launch, ceil_div

THREADS = 128
ROWS_PER_BLOCK = THREADS // WARP


@cache
def kernel(head_dim: int = 1024) -> Kernel:
    columns_per_lane = ceil_div(head_dim, WARP)  # a lane's i-th column is i * WARP + lane

    @cuda.jit(device=True, forceinline=True)
    def load_row(row_reg: Array, source: Array, head: int, row: int, lane: int) -> None:
        source_row = view(source, (head, row, 0), head_dim)
        for i in unroll(range(columns_per_lane)):
            row_reg[i] = source_row[uint32(i * WARP + lane)] if i * WARP + lane < head_dim else ZERO

    @cuda.jit
    def attention(q: Array, k: Array, v: Array, out: Array, scale: float, query_offset: int) -> None:
        head, kv_head, first_row = locate_block(q, k, ROWS_PER_BLOCK)
        row, lane = first_row + cuda.threadIdx.x // WARP, uint32(cuda.threadIdx.x) % WARP
        n_queries, n_keys = q.shape[1], k.shape[1]
        if row >= n_queries:
            return

        q_reg = cuda.local.array(columns_per_lane, float32)
        k_reg = cuda.local.array(columns_per_lane, float32)
        v_reg = cuda.local.array(columns_per_lane, float32)
        o_reg = cuda.local.array(columns_per_lane, float32)
        load_row(q_reg, q, head, row, lane)
        for i in unroll(range(columns_per_lane)):
            o_reg[i] = ZERO

        row_max, row_sum = LOWEST, ZERO
        for key in range(visible_keys(row, n_keys, query_offset)):
            load_row(k_reg, k, kv_head, key, lane)
            load_row(v_reg, v, kv_head, key, lane)
            score = ZERO
            for i in unroll(range(columns_per_lane)):
                score += q_reg[i] * k_reg[i]
            score = warp_sum(score)

            new_max = max(row_max, score)
            rescale, weight = math.exp((row_max - new_max) * scale), math.exp((score - new_max) * scale)
            row_max, row_sum = new_max, row_sum * rescale + weight
            for i in unroll(range(columns_per_lane)):
                o_reg[i] = o_reg[i] * rescale + weight * v_reg[i]

        for i in unroll(range(columns_per_lane)):
            if i * WARP + lane < head_dim:
                out[head, row, i * WARP + lane] = o_reg[i] / max(row_sum, TINY)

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
    return over_wide_tiles(kernel(q.shape[2]), (q, k, v, out), scale, causal, query_offset, ROWS_PER_BLOCK, THREADS)
