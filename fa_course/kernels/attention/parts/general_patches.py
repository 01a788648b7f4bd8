"""A call's options, applied to a thread's patch. `rows` is (first row, first head, group), as in `strided_rows`."""

from numba import cuda, float32, int32, uint32

from fa_course.hardware import Array, reciprocal, unroll, view, wait_copies
from fa_course.kernels.attention.parts.patches import LANES, MAX_ROWS, THREADS, my_column, my_row, row_total
from fa_course.kernels.attention.parts.score_options import NO_MASK, apply_mask, cap, store_lse
from fa_course.kernels.attention.parts.strided_rows import fetch_keys, fetch_queries, store_neighbours, unpack
from fa_course.kernels.attention.parts.vector_tiles import VECTOR, score_patch16
from fa_course.kernels.attention.parts.visible import seen_by
from fa_course.kernels.common.constants import MINUS_INFINITY, TINY, ZERO

CHUNK = 128  # the most columns that a tile has; a wider head goes through it in turns
MAX_PATCH = MAX_ROWS * 8  # scores; the elements of a local array that go unused cost no registers


@cuda.jit(device=True, forceinline=True)
def fetch_share(tile: Array, matrix: Array, first_key: int, stop: int, columns: tuple, teams: int) -> None:
    """`fetch_keys`, where each team of the block copies its share of the rows."""
    top = uint32(cuda.threadIdx.y) * (len(tile) // teams) if teams > 1 else 0
    share = view(tile, (top, 0), (len(tile) // teams, tile.shape[1]))
    fetch_keys(share, matrix, first_key + top, stop, columns, THREADS)


@cuda.jit(device=True, forceinline=True)
def add_later_chunks(s_reg: Array, tiles: tuple, q: Array, k: Array, rows: tuple, keys: tuple, head_dim: int) -> None:
    """Add to the scores what the columns from `CHUNK` on give. It overwrites a lone team's `tiles` of q and k."""
    (q_shared, k_shared), (first_key, stop) = tiles, keys
    part = view(cuda.local.array(MAX_PATCH, float32), 0, s_reg.shape)
    for first_column in range(CHUNK, head_dim, CHUNK):
        cuda.syncthreads()
        fetch_queries(q_shared, q, rows, (first_column, head_dim), THREADS)
        fetch_keys(k_shared, k, first_key, stop, (first_column, head_dim), THREADS)
        wait_copies(0)
        cuda.syncthreads()
        score_patch16(part, q_shared, k_shared, CHUNK)
        for i in unroll(range(s_reg.shape[0])):
            for j in unroll(range(s_reg.shape[1])):
                s_reg[i, j] += part[i, j]


@cuda.jit(device=True, forceinline=True)
def scale_and_cap(s_reg: Array, scale: float, softcap: float, capped: bool) -> None:
    for i in unroll(range(s_reg.shape[0])):
        for j in unroll(range(s_reg.shape[1])):
            s_reg[i, j] = cap(s_reg[i, j] * scale, softcap) if capped else s_reg[i, j] * scale


@cuda.jit(device=True, forceinline=True)
def mask_scores(s_reg: Array, attn_mask: Array, batch: int, rows: tuple, first_key: int, mask_kind: int) -> None:
    first_row, first_head, group = rows
    if mask_kind != NO_MASK:
        for i in unroll(range(s_reg.shape[0])):
            head, query = unpack(first_row + my_row(i), first_head, group)
            mask = attn_mask[batch, head]
            for j in unroll(range(s_reg.shape[1])):
                s_reg[i, j] = apply_mask(s_reg[i, j], mask, query, first_key + my_column(j), mask_kind)


@cuda.jit(device=True, forceinline=True)
def hide_outside_band(s_reg: Array, rows: tuple, first_key: int, lower: int, upper: int, n_keys: int) -> None:
    first_row, first_head, group = rows
    mine = int32(first_key + my_column(0))  # the patch's first key
    for i in unroll(range(s_reg.shape[0])):
        start, stop = seen_by(unpack(first_row + my_row(i), first_head, group)[1], lower, upper, n_keys)
        for j in unroll(range(s_reg.shape[1])):
            if j * LANES < int32(start - mine) or j * LANES >= int32(stop - mine):
                s_reg[i, j] = MINUS_INFINITY


@cuda.jit(device=True, forceinline=True)
def store_rows(out: Array, lse: Array, batch: int, rows: tuple, columns: tuple, n_queries: int, state: tuple) -> None:
    """Write the patch's rows that exist, and their `lse` if it is wanted. A query has a row for each split."""
    (first_row, first_head, group), (first_column, value_dim), (o_reg, row_max, row_sum) = rows, columns, state
    for i in unroll(range(o_reg.shape[0])):
        head, query = unpack(first_row + my_row(i), first_head, group)
        place, total = uint32(query * cuda.gridDim.y + cuda.blockIdx.y), row_total(row_sum[i])
        if query < n_queries:
            row, factor = view(out, (batch, head, place, 0), value_dim), reciprocal(total)
            for j in unroll(range(0, o_reg.shape[1], 2)):
                column = first_column + my_column(j // VECTOR) * VECTOR + j % VECTOR
                store_neighbours(row, column, o_reg[i, j] * factor, o_reg[i, j + 1] * factor)
            if len(lse) > 0 and first_column + my_column(0) == 0:
                store_lse(lse[batch, head], place, row_max[i], ZERO if total == TINY else total)
