"""Attention from the first step of three ladders: transpose, matmul and softmax. The softmax also scales and masks."""

import math
from functools import cache

from numba import cuda

from fa_course.hardware import Array, Device, Kernel
from fa_course.kernels.attention.parts.four_stages import Stages, four_stages
from fa_course.kernels.attention.parts.wide_grid import visible_keys
from fa_course.kernels.common.constants import LOWEST, TINY, ZERO
from fa_course.kernels.matmul import naive as matmul
from fa_course.kernels.step import Launch, ceil_div
from fa_course.kernels.transpose import naive as transpose

THREADS = 128


@cache
def kernel() -> Kernel:
    @cuda.jit
    def softmax(
        scores: Array, weights: Array, first_row: int, n_queries: int, query_offset: int, scale: float, gain: float
    ) -> None:
        row = cuda.blockIdx.x * THREADS + cuda.threadIdx.x
        if row >= scores.shape[0]:
            return
        n_keys = scores.shape[1]
        n_visible = visible_keys((first_row + row) % n_queries, n_keys, query_offset)

        row_max = LOWEST
        for key in range(n_visible):
            row_max = max(row_max, scores[row, key])

        row_sum = ZERO
        for key in range(n_visible):
            row_sum += math.exp((scores[row, key] - row_max) * scale)

        normaliser = gain / max(row_sum, TINY)
        for key in range(n_keys):
            weight = math.exp((scores[row, key] - row_max) * scale) * normaliser
            weights[row, key] = weight if key < n_visible else ZERO

    return softmax


def plan_softmax(scores: Array, *args: object) -> Launch:
    return Launch(kernel(), ceil_div(scores.shape[0], THREADS), THREADS, 0, (scores, *args))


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
    stages = Stages(transpose.plan, matmul.plan, plan_softmax)
    return four_stages(stages, (q, k, v, out), device, scale, causal, query_offset)
