"""Tiles that are float16 in global memory and float32 in shared memory.

Widening a number once, on its way into shared memory, is cheaper than widening it each time that a thread reads it.
"""

import numpy as np
from numba import cuda, float32

from fa_course.hardware import Array, load16, reciprocal, store16, store_pair, unroll
from fa_course.kernels.attention.parts.patches import LANES, ROW_STEP, my_column, my_row, row_total
from fa_course.kernels.attention.parts.vector_tiles import VECTOR
from fa_course.kernels.common.constants import ZERO

HALVES = 8  # float16 numbers in 16 bytes


@cuda.jit(device=True, forceinline=True)
def fetch_eight(halves: Array, matrix: Array, row: int, column: int) -> None:
    """`halves[:] = matrix[row, column : column + 8]`. Past the edges, any numbers will do: `widen_eight` drops them.

    A branch around the load would make the compiler unpack the halves at once, and so wait for them.
    """
    n_rows, n_columns = matrix.shape
    row = min(row, n_rows - 1)
    if n_columns % HALVES == 0:  # decided when compiling
        vector = load16(matrix, (row, min(column, n_columns - HALVES)))
        for e in unroll(range(HALVES)):
            halves[e] = vector[e]
    else:
        for e in unroll(range(HALVES)):
            halves[e] = float32(matrix[row, column + e]) if column + e < n_columns else ZERO


@cuda.jit(device=True, forceinline=True)
def widen_eight(tile: Array, row: int, column: int, halves: Array, inside: bool) -> None:
    """`tile[row, column : column + 8] = halves if inside else 0`, as two vectors of float32."""
    if column + HALVES <= tile.shape[1]:
        for e in unroll(range(0, HALVES, VECTOR)):
            if inside:
                store16(tile, (row, column + e), (halves[e], halves[e + 1], halves[e + 2], halves[e + 3]))
            else:
                store16(tile, (row, column + e), (ZERO, ZERO, ZERO, ZERO))


@cuda.jit(device=True, forceinline=True)
def fetch_halves(next_reg: Array, matrix: Array, first_row: int) -> None:
    """Ask for this thread's share of a tile. `next_reg` is (rows, vectors, 8)."""
    top = first_row + my_row(0)
    for i in unroll(range(next_reg.shape[0])):
        for j in unroll(range(next_reg.shape[1])):
            fetch_eight(next_reg[i, j], matrix, top + i * ROW_STEP, my_column(j) * HALVES)


@cuda.jit(device=True, forceinline=True)
def store_widened(tile: Array, next_reg: Array, matrix: Array, first_row: int) -> None:
    """Put what `fetch_halves` asked for into shared memory as float32, with zeros past the edges of `matrix`."""
    top = first_row + my_row(0)
    for i in unroll(range(next_reg.shape[0])):
        for j in unroll(range(next_reg.shape[1])):
            row, column = top + i * ROW_STEP, my_column(j) * HALVES
            widen_eight(tile, my_row(i), column, next_reg[i, j], row < len(matrix) and column < matrix.shape[1])


@cuda.jit(device=True, forceinline=True)
def load_halves(tile: Array, matrix: Array, first_row: int) -> None:
    """Fetch a tile and store it at once."""
    halves = cuda.local.array(HALVES, np.float16)
    top = first_row + my_row(0)
    for i in unroll(range(tile.shape[0] // ROW_STEP)):
        for start in unroll(range(0, matrix.shape[1], LANES * HALVES)):
            row, column = top + i * ROW_STEP, start + my_column(0) * HALVES
            fetch_eight(halves, matrix, row, column)
            widen_eight(tile, my_row(i), column, halves, row < len(matrix) and column < matrix.shape[1])


@cuda.jit(device=True, forceinline=True)
def store_halves(matrix: Array, first_row: int, o_reg: Array, row_sum: Array) -> None:
    """Divide the patch by its rows' sums, and only then round it to float16."""
    n_rows, n_columns = matrix.shape
    for i in unroll(range(o_reg.shape[0])):
        row, factor = first_row + my_row(i), reciprocal(row_total(row_sum[i]))
        for j in unroll(range(0, o_reg.shape[1], 2)):
            column = my_column(j // VECTOR) * VECTOR + j % VECTOR
            first, second = o_reg[i, j] * factor, o_reg[i, j + 1] * factor
            if row < n_rows and column < n_columns:
                if n_columns % 2 == 0:
                    store_pair(matrix, (row, column), first, second)
                else:
                    matrix[row, column] = first
                    if column + 1 < n_columns:
                        matrix[row, column + 1] = second
