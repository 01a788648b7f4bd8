"""A thread computes 4 outputs of one column, so each value that it reads from b's tile serves 4 times."""

from functools import cache

from numba import cuda, float32, uint32

from fa_course.hardware import Array, Device, Kernel, unroll
from fa_course.kernels.common.constants import ZERO
from fa_course.kernels.matmul.parts.grid import over_output_tiles
from fa_course.kernels.matmul.tiled import element_or_zero
from fa_course.kernels.step import Launch

TILE = 32
ROWS_PER_THREAD = 4


@cache
def kernel(tile: int = TILE, rows_per_thread: int = ROWS_PER_THREAD) -> Kernel:
    @cuda.jit(launch_bounds=tile * tile // rows_per_thread)
    def matmul(a: Array, b: Array, out: Array) -> None:
        batch = uint32(cuda.blockIdx.z)
        i, j = cuda.threadIdx.y * rows_per_thread, cuda.threadIdx.x  # this thread's first place in the block's tile
        row, column = cuda.blockIdx.y * tile + i, cuda.blockIdx.x * tile + j
        m, k, n = a.shape[1], a.shape[2], b.shape[2]
        a_shared = cuda.shared.array((tile, tile), float32)
        b_shared = cuda.shared.array((tile, tile), float32)

        out_reg = cuda.local.array(rows_per_thread, float32)  # in registers, as long as every loop over it is unrolled
        for r in unroll(range(rows_per_thread)):
            out_reg[r] = ZERO
        for first_inner in range(0, k, tile):
            for r in unroll(range(rows_per_thread)):
                a_shared[i + r, j] = element_or_zero(a[batch], row + r, first_inner + j)
                b_shared[i + r, j] = element_or_zero(b[batch], first_inner + i + r, column)
            cuda.syncthreads()  # both tiles are complete before anyone reads them
            for inner in unroll(range(tile)):
                b_value = b_shared[inner, j]
                for r in unroll(range(rows_per_thread)):
                    out_reg[r] += a_shared[i + r, inner] * b_value
            cuda.syncthreads()  # everyone is done with the tiles before they are overwritten

        for r in unroll(range(rows_per_thread)):
            if row + r < m and column < n:
                out[batch, row + r, column] = out_reg[r]

    return matmul


def plan(a: Array, b: Array, out: Array, device: Device) -> list[Launch]:
    return over_output_tiles(kernel(), (a, b, out), (TILE, TILE), (TILE, TILE // ROWS_PER_THREAD))
