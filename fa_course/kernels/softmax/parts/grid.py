"""The grid that the softmax steps share: groups of rows along x."""

from fa_course.hardware import Array, Kernel
from fa_course.kernels.step import Launch, ceil_div, chunks

MAX_BLOCKS = 2**30  # the grid's x axis ends just short of 2**31


def over_rows(kernel: Kernel, x: Array, out: Array, rows_per_block: int, threads: int) -> list[Launch]:
    """Launch `kernel(x, out)` with a block for each group of rows: one launch, unless the grid cannot hold them."""
    return [
        Launch(kernel, ceil_div(rows.stop - rows.start, rows_per_block), threads, 0, (x[rows], out[rows]))
        for rows in chunks(x.shape[0], MAX_BLOCKS * rows_per_block)
    ]
