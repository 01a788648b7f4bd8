"""A thread's patch of the gradients. The threads stand in the 8 x 8 grid of the forward pass's `patches`."""

from numba import cuda, int32

from fa_course.hardware import Array, unroll, view
from fa_course.kernels.attention.parts.patches import my_column, my_row
from fa_course.kernels.attention.parts.strided_rows import store_neighbours
from fa_course.kernels.attention_backward.parts.scores import weight_and_slope
from fa_course.kernels.common.constants import ZERO
from fa_course.kernels.common.float_vectors import VECTOR


@cuda.jit(device=True, forceinline=True)
def differentiate(s_reg: Array, dp_reg: Array, corner: tuple, rows: tuple, band: tuple, rules: tuple) -> None:
    """Turn S into P = exp(S - lse), and dP into dS = P * (dP - delta), where they lie.

    `corner` is the tile's (batch, head, first query, first key, whether its rows are keys), `rows` is (shift, delta),
    and `band` is (lower, upper, n_keys).
    """
    (batch, head, first_query, first_key, transposed), (shift, delta), (lower, upper, n_keys) = corner, rows, band
    for i in unroll(range(s_reg.shape[0])):
        for j in unroll(range(s_reg.shape[1])):
            query = int32(first_query + (my_column(j) if transposed else my_row(i)))
            key = int32(first_key + (my_row(i) if transposed else my_column(j)))
            weight, slope = weight_and_slope(s_reg[i, j], shift[batch, head, query], (batch, head, query, key), rules)
            s_reg[i, j] = weight if lower <= key - query <= upper and key < n_keys else ZERO
            dp_reg[i, j] = s_reg[i, j] * (dp_reg[i, j] - delta[batch, head, query]) * slope


@cuda.jit(device=True, forceinline=True)
def share(tile: Array, patch: Array) -> None:
    """Put a patch where the other lanes of its rows can read it."""
    for i in unroll(range(patch.shape[0])):
        for j in unroll(range(patch.shape[1])):
            tile[my_row(i), my_column(j)] = patch[i, j]


@cuda.jit(device=True, forceinline=True)
def store_gradient(matrix: Array, first_row: int, n_columns: int, patch: Array, factor: float) -> None:
    """Write `patch * factor`, as far as it lies inside `matrix`."""
    for i in unroll(range(patch.shape[0])):
        if first_row + my_row(i) < len(matrix):
            row = view(matrix, (first_row + my_row(i), 0), n_columns)
            for j in unroll(range(0, patch.shape[1], 2)):
                column = my_column(j // VECTOR) * VECTOR + j % VECTOR
                store_neighbours(row, column, patch[i, j] * factor, patch[i, j + 1] * factor)
