"""The grid that the matmul steps share: a block for each tile of the output."""

from fa_course.hardware import Array, Kernel
from fa_course.kernels.step import MAX_GRID_YZ, Launch, ceil_div, chunks

MAX_SIZE = 4_000_000_000  # of m, k and n: kernels count rows and columns in 32 bits


def count_tiles(out: Array, tile: tuple[int, int]) -> int:
    """How many blocks an output needs, with tiles of (rows, columns)."""
    n_matrices, m, n = out.shape
    return n_matrices * ceil_div(m, tile[0]) * ceil_div(n, tile[1])


def over_output_tiles(
    kernel: Kernel,
    arrays: tuple[Array, Array, Array],
    tile: tuple[int, int],
    block: int | tuple[int, int],
    shared_bytes: int = 0,
) -> list[Launch]:
    """Launch `kernel(a, b, out)` with tiles of columns along x, tiles of rows along y and the batch along z.

    That is one launch, unless the grid's y or z axis is too short.
    """
    a, b, out = arrays
    n_matrices, m, n = out.shape
    max_rows = MAX_GRID_YZ * tile[0]
    return [
        Launch(
            kernel,
            (ceil_div(n, tile[1]), ceil_div(rows.stop - rows.start, tile[0]), batch.stop - batch.start),
            block,
            shared_bytes,
            (a[batch, rows], b[batch], out[batch, rows]),
        )
        for batch in chunks(n_matrices, MAX_GRID_YZ if m <= max_rows else 1)  # either way the parts are contiguous
        for rows in chunks(m, max_rows)
    ]
