"""Rows of q, k, v and the output, found through their strides. Only the elements within a row need be neighbours.

The query heads that share their keys can share a block too. Their rows are then *packed*: with `group` such heads,
packed row `r` is query `r // group` of head `r % group`. A block that has one head to itself has a group of 1.
"""

from numba import cuda, float32, int64, uint32

from fa_course.hardware import Array, commit_copies, copy_async, load16, store_pair, unroll, view
from fa_course.kernels.common.constants import ZERO
from fa_course.kernels.common.half_vectors import LANES_PER_ROW

VECTOR_BYTES = 16  # what one instruction moves, and the padding of a tile's rows


@cuda.jit(device=True, forceinline=True)
def unpack(row: int, first_head: int, group: int) -> tuple:
    """The head and the query of a packed row."""
    query, member = divmod(uint32(row), uint32(group))
    return uint32(first_head + member), uint32(query)


@cuda.jit(device=True, forceinline=True)
def fetch_row(tile: Array, down: int, source: Array, first_column: int, exists: bool) -> None:
    """Fill a row of `tile` from the 1-D `source`, and with zeros beyond its end or if it does not exist.

    The block's threads stand in rows of 8, and each 8 fill the row that is `down` below their own.
    """
    vector, width = VECTOR_BYTES // source.itemsize, tile.shape[1] - VECTOR_BYTES // tile.itemsize
    top, lane = divmod(uint32(cuda.threadIdx.x), uint32(LANES_PER_ROW))
    if len(source) % vector != 0:  # rows do not start on 16-byte boundaries
        for column in range(lane, width, LANES_PER_ROW):
            inside = exists and first_column + column < len(source)
            tile[top + down, column] = float32(source[first_column + column]) if inside else ZERO
        return
    left = uint32(lane * vector)
    to, mine = view(tile, (top, left), tile.shape), view(source, first_column + left, width)  # the rest is constants
    for across in unroll(range(0, width, LANES_PER_ROW * vector)):
        if left + across < width:
            if not exists or first_column + left + across >= len(source):
                clear_vector(to, down, across, vector)
            elif tile.itemsize == source.itemsize:
                copy_async(to, (down, across), mine, across)
            else:  # an asynchronous copy cannot widen numbers
                values = load16(mine, across)
                for e in unroll(range(0, len(values), 2)):
                    store_pair(to, (down, across + e), values[e], values[e + 1])


@cuda.jit(device=True, forceinline=True)
def clear_vector(tile: Array, row: int, column: int, count: int) -> None:
    for e in unroll(range(0, count, 2)):
        store_pair(tile, (row, column + e), ZERO, ZERO)


@cuda.jit(device=True, forceinline=True)
def fetch_keys(tile: Array, matrix: Array, first_key: int, stop: int, columns: tuple, threads: int) -> None:
    """Start copying the rows of `matrix` from `first_key` on. Those from `stop` on become zeros, whatever they hold.

    `columns` is the first one to copy, and the length of a row.
    """
    first_column, row_length = columns
    top = uint32(first_key + uint32(cuda.threadIdx.x) // uint32(LANES_PER_ROW))
    if first_key + len(tile) <= stop:  # a whole tile needs no checks
        for down in unroll(range(0, len(tile), threads // LANES_PER_ROW)):
            fetch_row(tile, down, view(matrix, (int64(top) + down, 0), row_length), first_column, True)
    else:
        for down in range(0, len(tile), threads // LANES_PER_ROW):
            fetch_row(tile, down, view(matrix, (uint32(top + down), 0), row_length), first_column, top + down < stop)
    commit_copies()


@cuda.jit(device=True, forceinline=True)
def fetch_queries(tile: Array, heads: Array, rows: tuple, columns: tuple, threads: int) -> None:
    """`fetch_keys` for packed rows of `heads`, which is (heads, n, d). `rows` is (first row, first head, group)."""
    (first_row, first_head, group), (first_column, row_length) = rows, columns
    top = first_row + uint32(cuda.threadIdx.x) // uint32(LANES_PER_ROW)
    for down in range(0, len(tile), threads // LANES_PER_ROW):
        head, query = unpack(top + down, first_head, group)
        fetch_row(tile, down, view(heads, (head, query, 0), row_length), first_column, query < heads.shape[1])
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
