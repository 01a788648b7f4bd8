"""A tile is turned in shared memory, so that a warp both reads and writes global memory along a row."""

from functools import cache

from numba import cuda, float32, uint32

from fa_course.hardware import Array, Device, Kernel
from fa_course.kernels.step import Launch
from fa_course.kernels.transpose.parts.grid import over_tiles

TILE = 64
ROWS_PER_PASS = 4  # a block is TILE x ROWS_PER_PASS threads, and moves its tile a few rows at a time


@cache
def kernel() -> Kernel:
    @cuda.jit
    def transpose(x: Array, out: Array) -> None:
        batch = uint32(cuda.blockIdx.z)  # indices are unsigned, or Numba would test each for being negative
        first_row, first_column = cuda.blockIdx.y * TILE, cuda.blockIdx.x * TILE
        down, across = uint32(cuda.threadIdx.y), uint32(cuda.threadIdx.x)
        n_rows, n_columns = uint32(x.shape[1]), uint32(x.shape[2])
        x_shared = cuda.shared.array((TILE, TILE), float32)

        for offset in range(0, TILE, ROWS_PER_PASS):
            i, j = offset + down, across
            row, column = uint32(first_row + i), uint32(first_column + j)
            # Beyond the edge, read the edge again. With no `if` in the way, all of a thread's loads travel together.
            x_shared[i, j] = x[batch, min(row, uint32(n_rows - 1)), min(column, uint32(n_columns - 1))]
        cuda.syncthreads()  # each thread is about to read what others wrote

        for offset in range(0, TILE, ROWS_PER_PASS):
            i, j = across, offset + down  # now the lanes run down a column of the tile
            row, column = uint32(first_row + i), uint32(first_column + j)
            if row < n_rows and column < n_columns:
                out[batch, column, row] = x_shared[i, j]

    return transpose


def plan(x: Array, out: Array, device: Device) -> list[Launch]:
    return over_tiles(kernel(), x, out, TILE, (TILE, ROWS_PER_PASS))
