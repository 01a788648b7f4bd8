"""The grid that the transpose steps share: a block for each square tile of x."""

from fa_course.hardware import Array, Kernel
from fa_course.kernels.step import MAX_GRID_YZ, Launch, ceil_div, chunks

MAX_SIZE = 4_000_000_000  # of either axis: kernels count rows and columns in 32 bits


def over_tiles(kernel: Kernel, x: Array, out: Array, tile: int, block: tuple[int, int]) -> list[Launch]:
    """Launch `kernel(x, out)` with tiles of columns along x, tiles of rows along y and the batch along z.

    That is one launch, unless the grid's y or z axis is too short.
    """
    n_matrices, n_rows, n_columns = x.shape
    return [
        Launch(
            kernel,
            (ceil_div(n_columns, tile), ceil_div(rows.stop - rows.start, tile), batch.stop - batch.start),
            block,
            0,
            (x[batch, rows], out[batch, :, rows]),
        )
        for batch in chunks(n_matrices)
        for rows in chunks(n_rows, MAX_GRID_YZ * tile)
    ]
