"""A warp's work on its keys. Its tiles of S, P, dP and dS are transposed: a row is a key, and a column a query.

`s_reg`, `dp_reg`, `dk_reg` and `dv_reg` are grids of accumulators: (fragments down, fragments across, 8 a lane).
"""

from numba import cuda, float32, int32, uint32
from numba.types import float16

from fa_course.hardware import (
    Array,
    as_operand_like,
    commit_copies,
    copy_async,
    exp2,
    load_a,
    load_b,
    load_b_transposed,
    load_pair,
    mma,
    store_pair,
    unroll,
    view,
)
from fa_course.kernels.attention.parts.fragment_softmax import column_of, half_of, row_of
from fa_course.kernels.attention.parts.fragments import ELEMENTS, MOST_DOWN, WORDS, clear, keep
from fa_course.kernels.attention.parts.general_fragments import store_row
from fa_course.kernels.attention.parts.half_tiles import FRAGMENT, PADDING
from fa_course.kernels.attention.parts.score_options import NO_MASK
from fa_course.kernels.attention.parts.strided_rows import fetch_keys as fetch_rows
from fa_course.kernels.attention.parts.visible import seen_by
from fa_course.kernels.attention_backward.parts.scores import weight_and_slope
from fa_course.kernels.common.constants import LOG2_E, ONE, ZERO
from fa_course.kernels.common.float_vectors import VECTOR

SHIFT, DELTA = 0, 1  # the rows of `rows_shared`


@cuda.jit(device=True, forceinline=True)
def shared_tiles(like: Array, keys: int, queries: int, key_width: int, value_width: int) -> tuple:
    """K and V, which stay; dS; and what passes through: Q, dO, and each query's shift and delta."""
    rows_shared = view(cuda.shared.array(0, float32, alignment=32), 0, (2, queries))
    shared, used = cuda.shared.array(0, float16, alignment=32).view(like.dtype), 2 * rows_shared.size
    keyed = view(shared, used, (keys + queries, key_width))
    valued = view(shared, used + keyed.size, (keys + queries, value_width))
    ds_shared = view(shared, used + keyed.size + valued.size, (keys, queries + PADDING))
    k_shared, q_shared = view(keyed, (0, 0), (keys, key_width)), view(keyed, (keys, 0), (queries, key_width))
    v_shared, do_shared = view(valued, (0, 0), (keys, value_width)), view(valued, (keys, 0), (queries, value_width))
    return k_shared, v_shared, ds_shared, q_shared, do_shared, rows_shared


@cuda.jit(device=True, forceinline=True)
def fetch_queries(tiles: tuple, head: tuple, first_query: int, sizes: tuple) -> None:
    """Start copying a tile of Q and dO, and its queries' shift and delta. `sizes` is (head_dim, value_dim, threads)."""
    (q_shared, do_shared, rows_shared), (q, d_out, shift, delta), (head_dim, value_dim, threads) = tiles, head, sizes
    fetch_rows(q_shared, q, first_query, len(q), (0, head_dim), threads)
    fetch_rows(do_shared, d_out, first_query, len(q), (0, value_dim), threads)
    column = uint32(cuda.threadIdx.x) * VECTOR
    if column < rows_shared.shape[1]:
        copy_async(rows_shared, (SHIFT, column), shift, first_query + column)
        copy_async(rows_shared, (DELTA, column), delta, first_query + column)
    commit_copies()


@cuda.jit(device=True, forceinline=True)
def multiply_rows(acc: Array, left: Array, top: int, right: Array, first: int) -> None:
    """acc = left[top:] @ right[first:].T, for as many rows of each as `acc` has room for."""
    operands = cuda.local.array((MOST_DOWN, WORDS), uint32)
    clear(acc)
    for column in unroll(range(0, left.shape[1] - PADDING, FRAGMENT)):
        for i in unroll(range(acc.shape[0])):
            keep(operands[i], load_a(left, (top + i * FRAGMENT, column)))
        for j in unroll(range(acc.shape[1])):
            rows = load_b_transposed(right, (first + j * FRAGMENT, column))
            for i in unroll(range(acc.shape[0])):
                mma(acc[i, j], operands[i], rows)


@cuda.jit(device=True, forceinline=True)
def add_product(acc: Array, left: Array, right: Array, first: int) -> None:
    """acc += left @ right[first:], where `left` is a grid of accumulators, and is rounded on the way."""
    operands = cuda.local.array((MOST_DOWN, WORDS), uint32)
    for step in unroll(range(left.shape[1])):
        for i in unroll(range(acc.shape[0])):
            keep(operands[i], as_operand_like(left[i, step], right))
        for j in unroll(range(acc.shape[1])):
            rows = load_b(right, (first + step * FRAGMENT, j * FRAGMENT))
            for i in unroll(range(acc.shape[0])):
                mma(acc[i, j], operands[i], rows)


@cuda.jit(device=True, forceinline=True)
def recompute_weights(s_reg: Array, dp_reg: Array, rows: Array, first: int, corner: tuple, rules: tuple) -> None:
    """Turn S into P, and dP into dP - delta. `corner` is the (batch, head, query, key) of the warp's first score."""
    (batch, head, query, key), (scale, _, capped, _, mask_kind) = corner, rules
    for j in unroll(range(s_reg.shape[1])):
        for side in unroll(range(0, ELEMENTS, 4)):  # a lane has two neighbouring queries on each side of a fragment
            column = first + column_of(j, side)
            shifts, deltas = load_pair(rows, (SHIFT, column)), load_pair(rows, (DELTA, column))
            for i in unroll(range(s_reg.shape[0])):
                for n in unroll(range(4)):
                    e, shift, delta = side + n, shifts[1] if n % 2 else shifts[0], deltas[1] if n % 2 else deltas[0]
                    if capped or mask_kind != NO_MASK:
                        place = (batch, head, query + column_of(j, e), key + row_of(i, half_of(e)))
                        weight, slope = weight_and_slope(s_reg[i, j, e], shift, place, rules)
                    else:  # `shift` comes multiplied by LOG2_E
                        weight, slope = exp2(s_reg[i, j, e] * (scale * LOG2_E) - shift), ONE
                    s_reg[i, j, e], dp_reg[i, j, e] = weight, (dp_reg[i, j, e] - delta) * slope


@cuda.jit(device=True, forceinline=True)
def hide_weights(p_reg: Array, first_query: int, first_key: int, band: tuple) -> None:
    """Set the weights outside the band to zero. `band` is (lower, upper, n_queries, n_keys)."""
    lower, upper, n_queries, n_keys = band
    mine = int32(first_query + column_of(0, 0))  # the lane's first query; its others are at constant offsets
    for i in unroll(range(p_reg.shape[0])):
        for half in unroll(range(2)):
            key = int32(first_key + row_of(i, half))
            start, stop = seen_by(key, -upper, -lower, n_queries if key < n_keys else 0)
            keep_between(p_reg[i], half, int32(start - mine), int32(stop - mine))


@cuda.jit(device=True, forceinline=True)
def keep_between(fragments: Array, half: int, start: int, stop: int) -> None:
    for j in unroll(range(len(fragments))):
        for e in unroll(range(ELEMENTS)):
            offset = int32(j * FRAGMENT + e // 4 * 8 + e % 2)
            if half_of(e) == half:
                fragments[j, e] = fragments[j, e] if (start <= offset) & (offset < stop) else ZERO


@cuda.jit(device=True, forceinline=True)
def share_score_gradients(ds_shared: Array, top: int, first: int, dp_reg: Array, p_reg: Array) -> None:
    """dS = P * (dP - delta). It takes the place of dP, and a rounded copy goes to shared memory."""
    for i in unroll(range(dp_reg.shape[0])):
        for j in unroll(range(dp_reg.shape[1])):
            for e in unroll(range(0, ELEMENTS, 2)):
                dp_reg[i, j, e] *= p_reg[i, j, e]
                dp_reg[i, j, e + 1] *= p_reg[i, j, e + 1]
                place = (top + row_of(i, half_of(e)), first + column_of(j, e))
                store_pair(ds_shared, place, dp_reg[i, j, e], dp_reg[i, j, e + 1])


@cuda.jit(device=True, forceinline=True)
def store_gradient(matrix: Array, first_row: int, n_columns: int, acc: Array, factor: float) -> None:
    """Write `acc * factor`, as far as it lies inside `matrix`."""
    for i in unroll(range(acc.shape[0])):
        for half in unroll(range(2)):
            if first_row + row_of(i, half) < len(matrix):
                store_row(view(matrix, (first_row + row_of(i, half), 0), n_columns), acc[i], half, factor)
