"""Tiles and patches, moved 16 bytes at a time. A *vector* is 4 neighbouring float32.

The lanes of a row still deal out the keys one by one, but they deal out the output's columns by the vector.
"""

import numpy as np
from numba import cuda, float32

from fa_course.hardware import Array, load16, reciprocal, store16, unroll, view
from fa_course.kernels.attention.parts.patches import LANES, MAX_ROWS, ROW_STEP, fill, my_column, my_row, row_total
from fa_course.kernels.common.constants import ZERO
from fa_course.kernels.common.float_vectors import VECTOR

STRETCH = 2 * VECTOR  # what a loop covers in one turn: written out, so that loads can start well before their use


@cuda.jit(device=True, forceinline=True)
def element(matrix: Array, row: int, column: int) -> np.float32:
    return matrix[row, column] if column < matrix.shape[1] else ZERO


@cuda.jit(device=True, forceinline=True)
def load_vector(matrix: Array, row: int, column: int) -> tuple[np.float32, ...]:
    """`matrix[row, column : column + 4]`, with zeros past the edges."""
    n_rows, n_columns = matrix.shape
    if row >= n_rows or column >= n_columns:
        return ZERO, ZERO, ZERO, ZERO
    if n_columns % VECTOR == 0:  # decided when compiling
        return load16(matrix, (row, column))
    # Rows of any other length do not all start on a multiple of 16 bytes.
    return (
        element(matrix, row, column),
        element(matrix, row, column + 1),
        element(matrix, row, column + 2),
        element(matrix, row, column + 3),
    )


@cuda.jit(device=True, forceinline=True)
def load_tile16(tile: Array, matrix: Array, first_row: int) -> None:
    """The whole block fills `tile` with the rows of `matrix` from `first_row` on, and with zeros past its edges."""
    top = first_row + my_row(0)  # the thread's other rows are at constant offsets from this one
    for i in unroll(range(tile.shape[0] // ROW_STEP)):
        for j in unroll(range(tile.shape[1] // (LANES * VECTOR))):
            column = my_column(j) * VECTOR
            store16(tile, (my_row(i), column), load_vector(matrix, top + i * ROW_STEP, column))


@cuda.jit(device=True, forceinline=True)
def score_patch16(s_reg: Array, q_shared: Array, k_shared: Array, head_dim: int) -> None:
    """s = q @ k.T, four columns at a time."""
    q_reg = cuda.local.array((MAX_ROWS, VECTOR), float32)
    fill(s_reg, ZERO)
    for start in range(0, head_dim, STRETCH):
        for offset in unroll(range(0, STRETCH, VECTOR)):
            column = start + offset
            for i in unroll(range(len(s_reg))):
                q_reg[i, 0], q_reg[i, 1], q_reg[i, 2], q_reg[i, 3] = load16(q_shared, (my_row(i), column))
            for j in unroll(range(s_reg.shape[1])):
                k_vector = load16(k_shared, (my_column(j), column))
                for e in unroll(range(VECTOR)):
                    for i in unroll(range(len(s_reg))):
                        s_reg[i, j] += q_reg[i, e] * k_vector[e]


@cuda.jit(device=True, forceinline=True)
def add_weighted_values16(o_reg: Array, p_shared: Array, v_shared: Array) -> None:
    """o += p @ v, four keys at a time."""
    p_reg = cuda.local.array((MAX_ROWS, VECTOR), float32)
    for start in range(0, len(v_shared), STRETCH):
        for offset in unroll(range(0, STRETCH, VECTOR)):
            first_key = start + offset
            for i in unroll(range(len(o_reg))):
                p_reg[i, 0], p_reg[i, 1], p_reg[i, 2], p_reg[i, 3] = load16(p_shared, (my_row(i), first_key))
            for key in unroll(range(VECTOR)):
                for j in unroll(range(o_reg.shape[1] // VECTOR)):
                    v_vector = load16(v_shared, (first_key + key, my_column(j) * VECTOR))
                    for e in unroll(range(VECTOR)):
                        for i in unroll(range(len(o_reg))):
                            o_reg[i, j * VECTOR + e] += p_reg[i, key] * v_vector[e]


@cuda.jit(device=True, forceinline=True)
def store_output16(matrix: Array, first_row: int, o_reg: Array, row_sum: Array) -> None:
    """Divide the patch by its rows' sums, and write the part of it that lies inside `matrix`."""
    n_rows, n_columns = matrix.shape
    for i in unroll(range(o_reg.shape[0])):
        row, factor = first_row + my_row(i), reciprocal(row_total(row_sum[i]))
        for j in unroll(range(o_reg.shape[1])):
            o_reg[i, j] *= factor
        for j in unroll(range(o_reg.shape[1] // VECTOR)):
            column = my_column(j) * VECTOR
            if row < n_rows and column < n_columns:
                if n_columns % VECTOR == 0:
                    store16(matrix, (row, column), view(o_reg, (i, j * VECTOR), VECTOR))
                else:
                    for e in unroll(range(VECTOR)):
                        if column + e < n_columns:
                            matrix[row, column + e] = o_reg[i, j * VECTOR + e]
