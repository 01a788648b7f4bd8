"""A block loads a tile of a and a tile of b into shared memory, and uses each value there TILE times."""

from functools import cache
from typing import Any

from numba import cuda, float32, uint32

from fa_course.hardware import Array, Device, Kernel
from fa_course.kernels.common.constants import ZERO
from fa_course.kernels.matmul.parts.grid import over_output_tiles
from fa_course.kernels.step import Launch

TILE = 32


@cuda.jit(device=True, forceinline=True)
def element_or_zero(x: Array, row: int, column: int) -> Any:
    """`x[row, column]`, or zero beyond the edge of x. Zeros add nothing to a sum, so ragged tiles just work."""
    i, j = uint32(row), uint32(column)  # unsigned, or Numba would test each index for being negative
    return float32(x[i, j]) if i < uint32(x.shape[0]) and j < uint32(x.shape[1]) else ZERO


@cache
def kernel() -> Kernel:
    @cuda.jit(launch_bounds=TILE * TILE)
    def matmul(a: Array, b: Array, out: Array) -> None:
        batch = uint32(cuda.blockIdx.z)
        i, j = cuda.threadIdx.y, cuda.threadIdx.x  # this thread's place in the block's tile
        row, column = cuda.blockIdx.y * TILE + i, cuda.blockIdx.x * TILE + j
        m, k, n = a.shape[1], a.shape[2], b.shape[2]
        a_shared = cuda.shared.array((TILE, TILE), float32)
        b_shared = cuda.shared.array((TILE, TILE), float32)

        total = ZERO
        for first_inner in range(0, k, TILE):
            a_shared[i, j] = element_or_zero(a[batch], row, first_inner + j)
            b_shared[i, j] = element_or_zero(b[batch], first_inner + i, column)
            cuda.syncthreads()  # both tiles are complete before anyone reads them
            for inner in range(TILE):
                total += a_shared[i, inner] * b_shared[inner, j]
            cuda.syncthreads()  # everyone is done with the tiles before they are overwritten

        if row < m and column < n:
            out[batch, row, column] = total

    return matmul


def plan(a: Array, b: Array, out: Array, device: Device) -> list[Launch]:
    return over_output_tiles(kernel(), (a, b, out), (TILE, TILE), (TILE, TILE))
