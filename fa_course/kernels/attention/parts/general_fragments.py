"""A call's options, applied to a warp's accumulators. `rows` is (the warp's first packed row, first head, group)."""

from numba import cuda, int32, uint32

from fa_course.hardware import Array, as_operand_like, reciprocal, unroll, view
from fa_course.kernels.attention.parts.fragment_softmax import column_of, half_of, quad_sum, row_of
from fa_course.kernels.attention.parts.fragments import ELEMENTS, MOST_DOWN, WORDS, keep, multiply_keys
from fa_course.kernels.attention.parts.half_tiles import FRAGMENT
from fa_course.kernels.attention.parts.score_options import NO_MASK, apply_mask, cap, store_lse
from fa_course.kernels.attention.parts.strided_rows import store_neighbours, unpack
from fa_course.kernels.attention.parts.visible import seen_by
from fa_course.kernels.common.constants import MINUS_INFINITY, TINY

MOST_ACROSS = 8  # fragments of keys in a tile


@cuda.jit(device=True, forceinline=True)
def scale_and_cap(s_reg: Array, scale: float, softcap: float, capped: bool) -> None:
    for i in unroll(range(s_reg.shape[0])):
        for j in unroll(range(s_reg.shape[1])):
            for e in unroll(range(ELEMENTS)):
                s_reg[i, j, e] = cap(s_reg[i, j, e] * scale, softcap) if capped else s_reg[i, j, e] * scale


@cuda.jit(device=True, forceinline=True)
def mask_scores(s_reg: Array, attn_mask: Array, batch: int, rows: tuple, first_key: int, mask_kind: int) -> None:
    first_row, first_head, group = rows
    if mask_kind != NO_MASK:
        for i in unroll(range(s_reg.shape[0])):
            for half in unroll(range(2)):
                head, query = unpack(first_row + row_of(i, half), first_head, group)
                mask_row(s_reg[i], half, attn_mask[batch, head], query, first_key, mask_kind)


@cuda.jit(device=True, forceinline=True)
def mask_row(fragments: Array, half: int, mask: Array, query: int, first_key: int, mask_kind: int) -> None:
    for j in unroll(range(len(fragments))):
        for e in unroll(range(ELEMENTS)):
            if half_of(e) == half:
                fragments[j, e] = apply_mask(fragments[j, e], mask, query, first_key + column_of(j, e), mask_kind)


@cuda.jit(device=True, forceinline=True)
def hide_outside_band(s_reg: Array, rows: tuple, first_key: int, lower: int, upper: int, n_keys: int) -> None:
    first_row, first_head, group = rows
    mine = int32(first_key + column_of(0, 0))  # the lane's first key; its others are at constant offsets
    for i in unroll(range(s_reg.shape[0])):
        for half in unroll(range(2)):
            start, stop = seen_by(unpack(first_row + row_of(i, half), first_head, group)[1], lower, upper, n_keys)
            hide_in_row(s_reg[i], half, int32(start - mine), int32(stop - mine))


@cuda.jit(device=True, forceinline=True)
def hide_in_row(fragments: Array, half: int, start: int, stop: int) -> None:
    for j in unroll(range(len(fragments))):
        for e in unroll(range(ELEMENTS)):
            offset = int32(j * FRAGMENT + e // 4 * 8 + e % 2)
            if half_of(e) == half:
                fragments[j, e] = fragments[j, e] if (start <= offset) & (offset < stop) else MINUS_INFINITY


@cuda.jit(device=True, forceinline=True)
def add_weighted_values(o_reg: Array, s_reg: Array, v_shared: Array) -> None:
    """o_reg += weights @ v, with the weights rounded to v's own type."""
    p_reg = cuda.local.array((MOST_DOWN, MOST_ACROSS, WORDS), uint32)
    for i in unroll(range(s_reg.shape[0])):
        for key in unroll(range(s_reg.shape[1])):
            keep(p_reg[i, key], as_operand_like(s_reg[i, key], v_shared))
    for key in unroll(range(s_reg.shape[1])):
        multiply_keys(o_reg, p_reg, v_shared, key)


@cuda.jit(device=True, forceinline=True)
def store_rows(out: Array, lse: Array, batch: int, rows: tuple, sizes: tuple, state: tuple, scale: float) -> None:
    """Write the warp's rows that exist, and their `lse` if it is wanted. A query has a row for each split."""
    (first_row, first_head, group), (n_queries, value_dim), (o_reg, row_max, row_sum) = rows, sizes, state
    for i in unroll(range(o_reg.shape[0])):
        for half in unroll(range(2)):
            head, query = unpack(first_row + row_of(i, half), first_head, group)
            place, total = uint32(query * cuda.gridDim.y + cuda.blockIdx.y), quad_sum(row_sum[i, half])
            if query < n_queries:
                store_row(view(out, (batch, head, place, 0), value_dim), o_reg[i], half, reciprocal(max(total, TINY)))
                if len(lse) > 0 and column_of(0, 0) == 0:
                    store_lse(lse[batch, head], place, row_max[i, half] * scale, total)


@cuda.jit(device=True, forceinline=True)
def store_row(row: Array, fragments: Array, half: int, factor: float) -> None:
    for j in unroll(range(len(fragments))):
        for e in unroll(range(2 * half, ELEMENTS, 4)):  # elements e and e + 1 are neighbours
            store_neighbours(row, column_of(j, e), fragments[j, e] * factor, fragments[j, e + 1] * factor)
