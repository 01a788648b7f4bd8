"""A thread per row, which it reads three times."""

import math
from functools import cache

from numba import cuda, float32

from fa_course.hardware import Array, Device, Kernel
from fa_course.kernels.common.constants import LOWEST, ONE, TINY, ZERO
from fa_course.kernels.softmax.parts.grid import over_rows
from fa_course.kernels.step import Launch

THREADS = 128
ROWS_PER_BLOCK = THREADS


@cache
def kernel() -> Kernel:
    @cuda.jit
    def softmax(x: Array, out: Array) -> None:
        row = cuda.blockIdx.x * ROWS_PER_BLOCK + cuda.threadIdx.x
        n_rows, n_columns = x.shape
        if row >= n_rows:
            return

        # Pass 1: the largest value, so that no exponential overflows.
        row_max = LOWEST
        for column in range(n_columns):
            row_max = max(row_max, float32(x[row, column]))

        # Pass 2: the sum of the exponentials.
        row_sum = ZERO
        for column in range(n_columns):
            row_sum += math.exp(float32(x[row, column]) - row_max)

        # Pass 3: each exponential's share of the sum.
        share = ONE / (row_sum + TINY)  # TINY matters only to a row of -inf, whose sum is zero
        for column in range(n_columns):
            out[row, column] = math.exp(float32(x[row, column]) - row_max) * share

    return softmax


def plan(x: Array, out: Array, device: Device) -> list[Launch]:
    return over_rows(kernel(), x, out, ROWS_PER_BLOCK, THREADS)
