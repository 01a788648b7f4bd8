"""A warp per row, which it reads twice: the online normaliser finds the max and the sum in one pass."""

import math
from functools import cache
from typing import Any

from numba import cuda, float32, uint64

from fa_course.hardware import Array, Device, Kernel
from fa_course.kernels.common.constants import LOWEST, ONE, TINY, ZERO
from fa_course.kernels.common.warp import WARP, warp_max, warp_sum
from fa_course.kernels.softmax.parts.grid import over_rows
from fa_course.kernels.step import Launch

THREADS = 128
ROWS_PER_BLOCK = THREADS // WARP
LOADS_AT_ONCE = 4


@cuda.jit(device=True, forceinline=True)
def online_max_and_sum(x_row: Array, first: int, stride: int) -> tuple[Any, Any]:
    """The max of `x_row[first::stride]`, and the sum of exp(value - max) over it."""
    my_max, my_sum = LOWEST, ZERO
    column = first
    while column < len(x_row):
        value = float32(x_row[uint64(column)])  # unsigned, or Numba would test the index for being negative
        new_max = max(my_max, value)
        # The sum so far was taken against the old max. One factor corrects all of its terms.
        my_sum = my_sum * math.exp(my_max - new_max) + math.exp(value - new_max)
        my_max = new_max
        column += stride
    return my_max, my_sum


@cuda.jit(device=True, forceinline=True)
def merge_warp(my_max: float, my_sum: float) -> tuple[float, float]:
    """The max and sum of the whole warp, in every lane. Each lane corrects its sum to the common max."""
    common_max = warp_max(my_max)
    return common_max, warp_sum(my_sum * math.exp(my_max - common_max))


@cuda.jit(device=True, forceinline=True)
def write_shares(out_row: Array, x_row: Array, first: int, stride: int, row_max: float, row_sum: float) -> None:
    """Set `out_row[first::stride]` to each exponential's share of the sum."""
    share = ONE / (row_sum + TINY)  # TINY matters only to a row of -inf, whose sum is zero
    values = cuda.local.array(LOADS_AT_ONCE, float32)
    while first < len(x_row):
        # The compiler moves no load ahead of a store. So that the waits overlap, several loads come first.
        for i in range(LOADS_AT_ONCE):
            column = first + i * stride
            values[i] = float32(x_row[uint64(column)]) if column < len(x_row) else ZERO
        for i in range(LOADS_AT_ONCE):
            column = first + i * stride
            if column < len(x_row):
                out_row[uint64(column)] = math.exp(values[i] - row_max) * share
        first += LOADS_AT_ONCE * stride


@cache
def kernel() -> Kernel:
    @cuda.jit
    def softmax(x: Array, out: Array) -> None:
        warp, lane = cuda.threadIdx.x // WARP, cuda.threadIdx.x % WARP
        row = cuda.blockIdx.x * ROWS_PER_BLOCK + warp
        if row >= x.shape[0]:
            return

        my_max, my_sum = online_max_and_sum(x[row], lane, WARP)
        row_max, row_sum = merge_warp(my_max, my_sum)
        write_shares(out[row], x[row], lane, WARP, row_max, row_sum)

    return softmax


def plan(x: Array, out: Array, device: Device) -> list[Launch]:
    return over_rows(kernel(), x, out, ROWS_PER_BLOCK, THREADS)
