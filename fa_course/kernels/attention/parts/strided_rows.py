"""Rows of q, k, v and the output, found through their strides. Only the elements within a row need be neighbours.

The query heads that share their keys can share a block too. Their rows are then *packed*: with `group` such heads,
packed row `r` is query `r // group` of head `r % group`. A block that has one head to itself has a group of 1.
"""

from numba import cuda, float32, uint32

from fa_course.hardware import Array, commit_copies, copy_async, load16, store16, store_pair, unroll, view
from fa_course.kernels.common.constants import ZERO
from fa_course.kernels.common.half_vectors import LANES_PER_ROW

VECTOR_BYTES = 16  # what one instruction moves, and the padding of a tile's rows


@cuda.jit(device=True, forceinline=True)
def unpack(row: int, first_head: int, group: int) -> tuple:
    """The head and the query of a packed row."""
    query, member = divmod(uint32(row), uint32(group))
    return uint32(first_head + member), query


@cuda.jit(device=True, forceinline=True)
def fetch_row(tile: Array, row: int, source: Array, first_column: int, exists: bool) -> None:
    """8 lanes fill a row of `tile` from the 1-D `source`, and with zeros beyond it or if it does not exist."""
    vector, padding = VECTOR_BYTES // source.itemsize, VECTOR_BYTES // tile.itemsize
    width, lane = tile.shape[1] - padding, uint32(cuda.threadIdx.x) & (LANES_PER_ROW - 1)
    if len(source) % vector != 0:  # rows do not start on 16-byte boundaries
        for column in range(lane, width, LANES_PER_ROW):
            inside = exists and first_column + column < len(source)
            tile[row, column] = float32(source[first_column + column]) if inside else ZERO
        return
    for across in unroll(range(0, width, LANES_PER_ROW * vector)):
        column = across + lane * vector
        if column < width:
            if not exists or first_column + column >= len(source):
                clear_vectors(tile, row, column, vector)
            elif tile.itemsize == source.itemsize:
                copy_async(tile, (row, column), source, first_column + column)
            else:  # an asynchronous copy cannot widen numbers
                values = load16(source, first_column + column)
                for e in unroll(range(0, len(values), 2)):
                    store_pair(tile, (row, column + e), values[e], values[e + 1])


@cuda.jit(device=True, forceinline=True)
def clear_vectors(tile: Array, row: int, column: int, count: int) -> None:
    zeros = cuda.local.array(8, float32)
    for e in unroll(range(len(zeros))):
        zeros[e] = ZERO
    for e in unroll(range(0, count, VECTOR_BYTES // tile.itemsize)):
        store16(tile, (row, column + e), zeros)


@cuda.jit(device=True, forceinline=True)
def fetch_keys(tile: Array, matrix: Array, first_key: int, stop: int, columns: tuple, threads: int) -> None:
    """Start copying the rows of `matrix` from `first_key` on. Those from `stop` on become zeros, whatever they hold.

    `columns` is the first one to copy, and the length of a row.
    """
    first_column, row_length = columns
    top = uint32(cuda.threadIdx.x) // uint32(LANES_PER_ROW)
    for down in unroll(range(0, len(tile), threads // LANES_PER_ROW)):
        key = uint32(first_key + top + down)
        fetch_row(tile, top + down, view(matrix, (key, 0), row_length), first_column, key < uint32(stop))
    commit_copies()


@cuda.jit(device=True, forceinline=True)
def fetch_queries(tile: Array, heads: Array, rows: tuple, columns: tuple, threads: int) -> None:
    """`fetch_keys` for packed rows of `heads`, which is (heads, n, d). `rows` is (first row, first head, group)."""
    (first_row, first_head, group), (first_column, row_length) = rows, columns
    top = uint32(cuda.threadIdx.x) // uint32(LANES_PER_ROW)
    for down in unroll(range(0, len(tile), threads // LANES_PER_ROW)):
        head, query = unpack(first_row + top + down, first_head, group)
        fetch_row(tile, top + down, view(heads, (head, query, 0), row_length), first_column, query < heads.shape[1])
    commit_copies()


@cuda.jit(device=True, forceinline=True)
def store_neighbours(row: Array, column: int, first: float, second: float) -> None:
    """`row[column : column + 2] = first, second`, as far as the row goes. `column` is even."""
    if column < len(row):
        if len(row) % 2 == 0:
            store_pair(row, column, first, second)
        else:
            row[column] = first
            if column + 1 < len(row):
                row[column + 1] = second
