"""The online softmax on accumulators, where they lie. This relies on the fragment layout.

A lane holds two rows of each fragment, `lane // 4` (half 0) and 8 rows further down (half 1), and four elements of each
row. So four neighbouring lanes, a quad, share a row. `row_max` and `row_sum` are (fragments down, 2 halves).
"""

from numba import cuda, int32, uint32

from fa_course.hardware import Array, as_operand, exp2, load_b, mma, reciprocal, store_pair, unroll
from fa_course.kernels.attention.parts.fragments import ELEMENTS, clear
from fa_course.kernels.attention.parts.half_tiles import FRAGMENT
from fa_course.kernels.common.constants import LOWEST, MINUS_INFINITY, TINY, ZERO
from fa_course.kernels.common.warp import ALL_LANES


@cuda.jit(device=True, forceinline=True)
def half_of(e: int) -> int:
    """Which of the lane's two rows element `e` is in."""
    return e // 2 % 2


@cuda.jit(device=True, forceinline=True)
def row_of(i: int, half: int) -> int:
    """The row, among the warp's, of one half of the i-th fragment down."""
    return i * FRAGMENT + half * 8 + ((uint32(cuda.threadIdx.x) & 31) >> 2)


@cuda.jit(device=True, forceinline=True)
def column_of(j: int, e: int) -> int:
    """The column of element `e` of the j-th fragment across."""
    return j * FRAGMENT + e // 4 * 8 + e % 2 + (uint32(cuda.threadIdx.x) & 3) * 2


@cuda.jit(device=True, forceinline=True)
def quad_max(value: float) -> float:
    value = max(value, cuda.shfl_xor_sync(ALL_LANES, value, 1))
    return max(value, cuda.shfl_xor_sync(ALL_LANES, value, 2))


@cuda.jit(device=True, forceinline=True)
def quad_sum(value: float) -> float:
    value += cuda.shfl_xor_sync(ALL_LANES, value, 1)
    return value + cuda.shfl_xor_sync(ALL_LANES, value, 2)


@cuda.jit(device=True, forceinline=True)
def start_softmax(row_max: Array, row_sum: Array, o_reg: Array) -> None:
    clear(o_reg)
    for i in unroll(range(row_max.shape[0])):
        for half in unroll(range(2)):
            row_max[i, half], row_sum[i, half] = LOWEST, ZERO


@cuda.jit(device=True, forceinline=True)
def hide_scores(s_reg: Array, n_keys: int, diagonal: int) -> None:
    """Hide the columns from `n_keys` on, and in each of the warp's rows those beyond `row + diagonal`."""
    for i in unroll(range(s_reg.shape[0])):
        for half in unroll(range(2)):
            last_seen = int32(max(min(n_keys - 1, row_of(i, half) + diagonal), -1))
            for j in unroll(range(s_reg.shape[1])):
                for e in unroll(range(ELEMENTS)):
                    if half_of(e) == half and int32(column_of(j, e)) > last_seen:
                        s_reg[i, j, e] = MINUS_INFINITY


@cuda.jit(device=True, forceinline=True)
def hide_missing_keys(s_reg: Array, n_keys: int) -> None:
    """Hide the columns from `n_keys` on: their scores came from the zeros that fill a ragged tile."""
    if n_keys < s_reg.shape[1] * FRAGMENT:
        hide_scores(s_reg, n_keys, n_keys)


@cuda.jit(device=True, forceinline=True)
def lane_max(fragments: Array, half: int, largest: float) -> float:
    """The largest of `largest` and the lane's share of a row."""
    for j in unroll(range(fragments.shape[0])):
        for e in unroll(range(ELEMENTS)):
            if half_of(e) == half:
                largest = max(largest, fragments[j, e])
    return largest


@cuda.jit(device=True, forceinline=True)
def scale_row(fragments: Array, half: int, factor: float) -> None:
    for j in unroll(range(fragments.shape[0])):
        for e in unroll(range(ELEMENTS)):
            if half_of(e) == half:
                fragments[j, e] *= factor


@cuda.jit(device=True, forceinline=True)
def update_maxima(s_reg: Array, row_max: Array, row_sum: Array, o_reg: Array, scale_log2: float) -> None:
    """Take a tile's scores into the running maxima, and bring the sums so far to the new ones."""
    for i in unroll(range(s_reg.shape[0])):
        for half in unroll(range(2)):
            new_max = quad_max(lane_max(s_reg[i], half, row_max[i, half]))
            correction = exp2((row_max[i, half] - new_max) * scale_log2)
            row_max[i, half] = new_max
            row_sum[i, half] *= correction
            scale_row(o_reg[i], half, correction)


@cuda.jit(device=True, forceinline=True)
def make_weights(s_reg: Array, row_max: Array, row_sum: Array, scale_log2: float) -> None:
    """Turn scores into weights. `row_sum` is the lane's share only: the quad adds its shares once, at the end."""
    for j in unroll(range(s_reg.shape[1])):
        for i in unroll(range(s_reg.shape[0])):
            for e in unroll(range(ELEMENTS)):
                s_reg[i, j, e] = exp2((s_reg[i, j, e] - row_max[i, half_of(e)]) * scale_log2)
                row_sum[i, half_of(e)] += s_reg[i, j, e]


@cuda.jit(device=True, forceinline=True)
def add_weighted_values(o_reg: Array, s_reg: Array, v_shared: Array) -> None:
    """o_reg += weights @ v. An accumulator has a left operand's layout, so the weights stay in their registers."""
    for keys in unroll(range(s_reg.shape[1])):
        for j in unroll(range(o_reg.shape[1])):
            values = load_b(v_shared, (keys * FRAGMENT, j * FRAGMENT))
            for i in unroll(range(o_reg.shape[0])):
                mma(o_reg[i, j], as_operand(s_reg[i, keys]), values)


@cuda.jit(device=True, forceinline=True)
def divide_by_sums(o_reg: Array, row_sum: Array) -> None:
    for i in unroll(range(o_reg.shape[0])):
        for half in unroll(range(2)):
            scale_row(o_reg[i], half, reciprocal(max(quad_sum(row_sum[i, half]), TINY)))


@cuda.jit(device=True, forceinline=True)
def store_output(out: Array, first_row: int, o_reg: Array, row_sum: Array) -> None:
    """Divide the warp's rows by their sums, and write those that exist to `out`, from `first_row` on."""
    n_rows, head_dim = out.shape
    divide_by_sums(o_reg, row_sum)
    for i in unroll(range(o_reg.shape[0])):
        for j in unroll(range(o_reg.shape[1])):
            for e in unroll(range(0, ELEMENTS, 2)):  # elements e and e + 1 are neighbours
                row, column = first_row + row_of(i, half_of(e)), column_of(j, e)
                if row < n_rows and column < head_dim:
                    if head_dim % 2 == 0:
                        store_pair(out, (row, column), o_reg[i, j, e], o_reg[i, j, e + 1])
                    else:
                        out[row, column] = o_reg[i, j, e]
                        if column + 1 < head_dim:
                            out[row, column + 1] = o_reg[i, j, e + 1]
