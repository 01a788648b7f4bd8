"""A thread per output element. A wide row does not fit one thread's registers, but one element of it does.

The price: each of a row's d threads works out all of that row's scores for itself.
"""

import math
from functools import cache

from numba import cuda

from fa_course.hardware import Array, Device, Kernel, view
from fa_course.kernels.attention.parts.grid import score_scale
from fa_course.kernels.attention.parts.wide_grid import visible_keys
from fa_course.kernels.common.constants import LOWEST, TINY, ZERO
from fa_course.kernels.step import Launch, ceil_div, chunks

THREADS = 256
PRODUCTS_PER_LAUNCH = 2**36  # a GPU that drives a display kills a kernel after a few seconds, so work goes in slices


@cache
def kernel(head_dim: int = 1024) -> Kernel:
    @cuda.jit
    def attention(q: Array, k: Array, v: Array, out: Array, scale: float, query_offset: int, first_block: int) -> None:
        element = (first_block + cuda.blockIdx.x) * THREADS + cuda.threadIdx.x
        if element >= out.size:
            return
        n_queries, n_keys = q.shape[1], k.shape[1]
        head, row, column = element // head_dim // n_queries, element // head_dim % n_queries, element % head_dim
        kv_head = head // (q.shape[0] // k.shape[0])
        q_row = view(q, (head, row, 0), head_dim)

        row_max, row_sum, o_reg = LOWEST, ZERO, ZERO
        for key in range(visible_keys(row, n_keys, query_offset)):
            k_row = view(k, (kv_head, key, 0), head_dim)
            score, i = ZERO, 0
            while i < head_dim:  # with `for`, Numba would spend 20 instructions a product on counting
                score += q_row[i] * k_row[i]
                i += 1

            new_max = max(row_max, score)
            rescale, weight = math.exp((row_max - new_max) * scale), math.exp((score - new_max) * scale)
            row_max, row_sum = new_max, row_sum * rescale + weight
            o_reg = o_reg * rescale + weight * v[kv_head, key, column]

        out[head, row, column] = o_reg / max(row_sum, TINY)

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
    _, n_keys, head_dim = k.shape
    args = (q, k, v, out, score_scale(scale, head_dim), query_offset if causal else n_keys)
    # A slice is a whole number of waves, so that slicing leaves no multiprocessor idle.
    wave = device.multiprocessors * device.threads_per_multiprocessor // THREADS
    blocks_per_launch = wave * max(1, PRODUCTS_PER_LAUNCH // (wave * THREADS * n_keys * head_dim))
    return [
        Launch(kernel(head_dim), blocks.stop - blocks.start, THREADS, 0, (*args, blocks.start))
        for blocks in chunks(ceil_div(out.size, THREADS), blocks_per_launch)
    ]
