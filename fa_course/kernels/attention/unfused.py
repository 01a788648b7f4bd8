"""Attention from a fast step of three ladders: transpose, matmul and softmax. The softmax also scales and masks."""

from functools import cache

from numba import cuda, float32, uint64

from fa_course.hardware import Array, Device, Kernel, exp2, view
from fa_course.kernels.attention.parts.four_stages import Stages, four_stages
from fa_course.kernels.attention.parts.wide_grid import visible_keys
from fa_course.kernels.common.constants import LOG2_E, LOWEST, TINY, ZERO
from fa_course.kernels.common.warp import WARP, warp_max, warp_sum
from fa_course.kernels.matmul import double_buffered, tensor_cores
from fa_course.kernels.step import Launch
from fa_course.kernels.transpose import padded as transpose

KEYS_PER_THREAD = 32  # roughly: a longer row gets a bigger block


@cuda.jit(device=True, forceinline=True)
def gather_warps(slots_shared: Array, warp_value: float, neutral: float) -> float:
    """Hand warp i's value to lane i of every warp. The lanes that are left over get `neutral`."""
    warp, lane = cuda.threadIdx.x // WARP, cuda.threadIdx.x % WARP
    if lane == 0:
        slots_shared[warp] = warp_value
    cuda.syncthreads()  # every warp has filled its slot before any reads them
    return slots_shared[lane] if lane < len(slots_shared) else neutral


@cuda.jit(device=True, forceinline=True)
def share_of(count: int, threads: int) -> int:
    """How many of `count` keys fall to this thread, if the block's threads take them in turn."""
    return (count - cuda.threadIdx.x + threads - 1) // threads


@cache
def kernel(threads: int = 256) -> Kernel:
    warps = threads // WARP

    @cuda.jit
    def softmax(
        scores: Array, weights: Array, first_row: int, n_queries: int, query_offset: int, scale: float, gain: float
    ) -> None:
        row, thread = cuda.blockIdx.x, cuda.threadIdx.x
        n_keys = scores.shape[1]
        n_visible = visible_keys((first_row + row) % n_queries, n_keys, query_offset)
        s_row, p_row = view(scores, (row, 0), n_keys), view(weights, (row, 0), n_keys)  # in fp32, the same memory
        max_shared, sum_shared = cuda.shared.array(warps, float32), cuda.shared.array(warps, float32)

        row_max = LOWEST
        for i in range(share_of(n_visible, threads)):
            row_max = max(row_max, s_row[uint64(i * threads + thread)])
        row_max = warp_max(gather_warps(max_shared, warp_max(row_max), LOWEST))

        row_sum = ZERO  # from here on, the row comes from the cache
        for i in range(share_of(n_visible, threads)):
            row_sum += exp2((s_row[uint64(i * threads + thread)] - row_max) * (scale * LOG2_E))
        row_sum = warp_sum(gather_warps(sum_shared, warp_sum(row_sum), ZERO))

        normaliser = gain / max(row_sum, TINY)
        for i in range(share_of(n_keys, threads)):
            key = i * threads + thread
            weight = exp2((s_row[uint64(key)] - row_max) * (scale * LOG2_E)) * normaliser
            p_row[uint64(key)] = weight if key < n_visible else ZERO

    return softmax


def plan_softmax(scores: Array, *args: object) -> Launch:
    n_rows, n_keys = scores.shape
    threads = next((threads for threads in (64, 256) if n_keys <= threads * KEYS_PER_THREAD), 1024)
    return Launch(kernel(threads), n_rows, threads, 0, (scores, *args))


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
    matmul = tensor_cores if q.dtype.itemsize == 2 and device.has_tensor_cores else double_buffered
    stages = Stages(transpose.plan, matmul.plan, plan_softmax)
    return four_stages(stages, (q, k, v, out), device, scale, causal, query_offset)
