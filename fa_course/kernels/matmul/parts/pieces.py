"""Moving tiles in pieces of 16 bytes: from global memory to registers, and from there to shared memory.

A block's threads take a tile's pieces in turn, in reading order. A thread holds its own in `x_reg`, a local array of
(pieces, elements in a piece).
"""

from numba import cuda, uint32

from fa_course.hardware import Array, load16, store16, unroll, view
from fa_course.kernels.common.constants import ZERO


def rows_are_aligned(*arrays: Array) -> bool:
    """Whether every row starts at a multiple of 16 bytes. No piece then straddles the edge of its array."""
    return all(array.shape[-1] * array.dtype.itemsize % 16 == 0 for array in arrays)


@cuda.jit(device=True, forceinline=True)
def place_of_piece(x_reg: Array, piece: int, tile_columns: int, threads: int) -> tuple[int, int]:
    """The row and column, in the tile, at which one of this thread's pieces starts."""
    thread, width = uint32(cuda.threadIdx.x), x_reg.shape[1]
    pieces_per_row = tile_columns // width
    row = thread // pieces_per_row + piece * (threads // pieces_per_row)
    return row, thread % pieces_per_row * width


@cuda.jit(device=True, forceinline=True)
def fetch_vectors(x_reg: Array, x: Array, first_row: int, first_column: int, tile_columns: int, threads: int) -> None:
    """Load this thread's pieces of the tile with that corner, one instruction each. Beyond the edge of x are zeros."""
    n_rows, n_columns = uint32(x.shape[0]), uint32(x.shape[1])
    x = view(x, (0, 0), (n_rows, n_columns))  # 32-bit sizes make addresses cheaper
    tile_rows = x_reg.size * threads // tile_columns
    if uint32(first_row + tile_rows) <= n_rows and uint32(first_column + tile_columns) <= n_columns:
        for piece in unroll(range(x_reg.shape[0])):  # one test has covered them all
            i, j = place_of_piece(x_reg, piece, tile_columns, threads)
            store16(x_reg, (piece, 0), load16(x, (first_row + i, first_column + j)))
    else:
        zeros = cuda.local.array(8, x_reg.dtype)
        for e in unroll(range(8)):
            zeros[e] = ZERO
        for piece in unroll(range(x_reg.shape[0])):
            i, j = place_of_piece(x_reg, piece, tile_columns, threads)
            row, column = uint32(first_row + i), uint32(first_column + j)
            store16(x_reg, (piece, 0), zeros)
            if row < n_rows and column < n_columns:
                store16(x_reg, (piece, 0), load16(x, (row, column)))


@cuda.jit(device=True, forceinline=True)
def fetch_whole(x_reg: Array, x: Array, first_row: int, first_column: int, tile_columns: int, threads: int) -> None:
    """`fetch_vectors` for an x of whole tiles. With no branch, the compiler can mix its loads with the arithmetic.

    Past the edge it loads the last tile again.
    """
    n_rows, n_columns = uint32(x.shape[0]), uint32(x.shape[1])
    top = uint32(min(uint32(first_row), uint32(n_rows - x_reg.size * threads // tile_columns)))
    left = uint32(min(uint32(first_column), uint32(n_columns - tile_columns)))
    i, j = place_of_piece(x_reg, 0, tile_columns, threads)
    mine = view(x, (top + i, left + j), (n_rows, n_columns))
    for piece in unroll(range(x_reg.shape[0])):
        store16(x_reg, (piece, 0), load16(mine, (piece * (threads * x_reg.shape[1] // tile_columns), 0)))


@cuda.jit(device=True, forceinline=True)
def fetch_elements(x_reg: Array, x: Array, first_row: int, first_column: int, tile_columns: int, threads: int) -> None:
    """Like `fetch_vectors`, an element at a time: for rows that are not aligned."""
    n_rows, n_columns = uint32(x.shape[0]), uint32(x.shape[1])
    x = view(x, (0, 0), (n_rows, n_columns))
    for piece in unroll(range(x_reg.shape[0])):
        i, j = place_of_piece(x_reg, piece, tile_columns, threads)
        for e in unroll(range(x_reg.shape[1])):
            row, column = uint32(first_row + i), uint32(first_column + j + e)
            x_reg[piece, e] = ZERO
            if row < n_rows and column < n_columns:
                x_reg[piece, e] = x[row, column]


@cuda.jit(device=True, forceinline=True)
def stash(x_shared: Array, x_reg: Array, tile_columns: int, threads: int) -> None:
    """Put this thread's pieces in their places in a shared tile."""
    for piece in unroll(range(x_reg.shape[0])):
        store16(x_shared, place_of_piece(x_reg, piece, tile_columns, threads), load16(x_reg, (piece, 0)))


@cuda.jit(device=True, forceinline=True)
def stash_transposed(x_shared: Array, x_reg: Array, tile_columns: int, threads: int) -> None:
    """Like `stash`, with the tile's rows as the columns of `x_shared`."""
    for piece in unroll(range(x_reg.shape[0])):
        i, j = place_of_piece(x_reg, piece, tile_columns, threads)
        for e in unroll(range(x_reg.shape[1])):
            x_shared[j + e, i] = x_reg[piece, e]


@cuda.jit(device=True, forceinline=True)
def write_piece(out: Array, row: int, column: int, values: Array, aligned: bool) -> None:
    """Write a local array from `out[row, column]` on, as far as the edge of `out`."""
    if aligned:
        if row < out.shape[0] and column < out.shape[1]:
            store16(out, (row, column), values)
            if len(values) * out.itemsize > 16:  # a product of float16 may be kept in float32
                store16(out, (row, column + 4), values[4:])
    else:
        for e in unroll(range(len(values))):
            if row < out.shape[0] and column + e < out.shape[1]:
                out[row, column + e] = values[e]
