"""A thread per output, reading everything from global memory. A warp's lanes lie down a column of the output."""

from functools import cache

from numba import cuda, uint32

from fa_course.hardware import Array, Device, Kernel
from fa_course.kernels.common.constants import ZERO
from fa_course.kernels.matmul.parts.grid import over_output_tiles
from fa_course.kernels.step import Launch

TILE = 32


@cache
def kernel() -> Kernel:
    @cuda.jit(launch_bounds=TILE * TILE)
    def matmul(a: Array, b: Array, out: Array) -> None:
        batch = uint32(cuda.blockIdx.z)
        i, j = cuda.threadIdx.x, cuda.threadIdx.y  # this thread's place in the block's tile
        row, column = uint32(cuda.blockIdx.y * TILE + i), uint32(cuda.blockIdx.x * TILE + j)
        m, k, n = a.shape[1], a.shape[2], b.shape[2]

        if row < m and column < n:
            total, inner = ZERO, 0
            while inner < k:  # this compiles to far fewer instructions than Numba's `range`
                total += a[batch, row, inner] * b[batch, inner, column]
                inner += 1
            out[batch, row, column] = total

    return matmul


def plan(a: Array, b: Array, out: Array, device: Device) -> list[Launch]:
    return over_output_tiles(kernel(), (a, b, out), (TILE, TILE), (TILE, TILE))
