"""Copying a tile from global to shared memory, one number at a time."""

from numba import cuda, uint32

from fa_course.hardware import Array
from fa_course.kernels.common.constants import ZERO


@cuda.jit(device=True, forceinline=True)
def load_tile(tile: Array, matrix: Array, first_row: int) -> None:
    """The whole block fills `tile` with the rows of `matrix` from `first_row` on, and with zeros past its edges.

    Neighbouring threads take neighbouring columns, so the loads are coalesced.
    """
    n_rows, n_columns = matrix.shape
    height, width = tile.shape
    for index in range(cuda.threadIdx.x, height * width, cuda.blockDim.x):
        row, column = uint32(index) // width, uint32(index) % width  # unsigned, so no test for a negative index
        inside = first_row + row < n_rows and column < n_columns
        tile[row, column] = matrix[first_row + row, column] if inside else ZERO
