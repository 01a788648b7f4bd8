"""A block per row. Fewer rows are then under way at once, so the second pass finds its row still in the cache."""

from functools import cache
from typing import Any

from numba import cuda, float32

from fa_course.hardware import Array, Device, Kernel
from fa_course.kernels.common.constants import LOWEST, ZERO
from fa_course.kernels.common.warp import WARP
from fa_course.kernels.softmax.parts.grid import over_rows
from fa_course.kernels.softmax.warp_online import merge_warp, online_max_and_sum, write_shares
from fa_course.kernels.step import Launch

COLUMNS_PER_THREAD = 8  # with many more, the rows under way outgrow the cache


@cuda.jit(device=True, forceinline=True)
def merge_block(my_max: Any, my_sum: Any, n_warps: int) -> tuple[Any, Any]:
    """The max and sum of the whole block, in every thread. Shuffles end at the warp, so warps meet in shared memory."""
    max_shared = cuda.shared.array(WARP, float32)  # a slot for each warp: a block has at most 32
    sum_shared = cuda.shared.array(WARP, float32)
    warp, lane = cuda.threadIdx.x // WARP, cuda.threadIdx.x % WARP

    my_max, my_sum = merge_warp(my_max, my_sum)
    if lane == 0:
        max_shared[warp], sum_shared[warp] = my_max, my_sum
    cuda.syncthreads()  # every warp has filled its slot before any reads them

    my_max, my_sum = LOWEST, ZERO
    if lane < n_warps:
        my_max, my_sum = max_shared[lane], sum_shared[lane]
    return merge_warp(my_max, my_sum)


@cache
def kernel(threads: int = 256) -> Kernel:
    @cuda.jit
    def softmax(x: Array, out: Array) -> None:
        row, thread = cuda.blockIdx.x, cuda.threadIdx.x

        my_max, my_sum = online_max_and_sum(x[row], thread, threads)
        row_max, row_sum = merge_block(my_max, my_sum, threads // WARP)
        write_shares(out[row], x[row], thread, threads, row_max, row_sum)

    return softmax


def block_size(n_columns: int) -> int:
    """The threads for a row of that length."""
    return next((threads for threads in (64, 128, 256, 512) if n_columns <= threads * COLUMNS_PER_THREAD), 1024)


def plan(x: Array, out: Array, device: Device) -> list[Launch]:
    threads = block_size(x.shape[1])
    return over_rows(kernel(threads), x, out, 1, threads)
