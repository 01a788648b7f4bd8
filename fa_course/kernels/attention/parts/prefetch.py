"""`load_tile16` cut in two, so that there is time for other work in between.

A load does not hold a thread up: only the first use of its value does.
"""

from numba import cuda

from fa_course.hardware import Array, store16, unroll
from fa_course.kernels.attention.parts.patches import ROW_STEP, my_column, my_row
from fa_course.kernels.attention.parts.vector_tiles import VECTOR, load_vector


@cuda.jit(device=True, forceinline=True)
def fetch_tile(next_reg: Array, matrix: Array, first_row: int) -> None:
    """Ask for this thread's share of a tile. `next_reg` is (rows, vectors, 4)."""
    top = first_row + my_row(0)
    for i in unroll(range(next_reg.shape[0])):
        for j in unroll(range(next_reg.shape[1])):
            vector = load_vector(matrix, top + i * ROW_STEP, my_column(j) * VECTOR)
            for e in unroll(range(VECTOR)):
                next_reg[i, j, e] = vector[e]


@cuda.jit(device=True, forceinline=True)
def store_tile(tile: Array, next_reg: Array) -> None:
    """Put what `fetch_tile` asked for into shared memory."""
    for i in unroll(range(next_reg.shape[0])):
        for j in unroll(range(next_reg.shape[1])):
            store16(tile, (my_row(i), my_column(j) * VECTOR), next_reg[i, j])
