"""The first product, with Q in registers if it fits, and the next tiles' copies spread through it.

Fragment loads and copies queue for the same unit, and the compiler does not move one past the other. A tile's copies,
started together, would hold up the loads behind them while the tensor cores run dry. So they go in four small parts.
"""

from typing import NamedTuple

from numba import cuda, uint32

from fa_course.hardware import Array, commit_copies, copy_async, load_a, load_b_transposed, mma, unroll, view
from fa_course.kernels.attention.parts.fragments import clear, keep
from fa_course.kernels.attention.parts.half_tiles import FRAGMENT
from fa_course.kernels.common.half_vectors import LANES_PER_ROW, RUN, VECTOR


class Queries(NamedTuple):
    """A warp's rows of Q."""

    q_reg: Array  # left operands: (steps of 16 columns, fragments down, words)
    q_shared: Array  # the block's rows
    warp_row: int  # the first of them that is this warp's
    kept: bool  # whether `q_reg` lasts from one tile to the next


class Fetch(NamedTuple):
    """A whole tile to be copied to shared memory."""

    tile: Array
    source: Array
    first_row: int


@cuda.jit(device=True, forceinline=True)
def load_queries(queries: Queries, step: int) -> None:
    """Load one step's 16 columns of the warp's queries."""
    q_reg, q_shared, warp_row, _ = queries
    for i in unroll(range(q_reg.shape[1])):
        keep(q_reg[step, i], load_a(q_shared, (warp_row + i * FRAGMENT, step * FRAGMENT)))


@cuda.jit(device=True, forceinline=True)
def keep_queries(queries: Queries) -> None:
    """Load all of the warp's queries, if it has the registers to keep them."""
    if queries.kept:
        for step in unroll(range(len(queries.q_reg))):
            load_queries(queries, step)


@cuda.jit(device=True, forceinline=True)
def score_quarters(s_reg: Array, queries: Queries, k_shared: Array, first: int, stop: int) -> None:
    """Part of `score_tile`: the quarters of the head's columns from `first` up to `stop`."""
    q_reg, _, _, kept = queries
    if first == 0:
        clear(s_reg)
    for step in unroll(range(first * len(q_reg) // 4, stop * len(q_reg) // 4)):
        if not kept:
            load_queries(queries, step)
        for j in unroll(range(s_reg.shape[1])):
            keys = load_b_transposed(k_shared, (j * FRAGMENT, step * FRAGMENT))
            for i in unroll(range(s_reg.shape[0])):
                mma(s_reg[i, j], q_reg[step, i], keys)


@cuda.jit(device=True, forceinline=True)
def score_whole(s_reg: Array, queries: Queries, k_shared: Array) -> None:
    """s_reg = the warp's rows of q @ k.T."""
    score_quarters(s_reg, queries, k_shared, 0, 4)


@cuda.jit(device=True, forceinline=True)
def fetch_half(order: Fetch, half: int, threads: int) -> None:
    """Start copying the upper or lower half of a whole tile, with no test for an edge."""
    tile, source, first_row = order
    rows, head_dim, rows_at_once = len(tile), source.shape[1], threads // LANES_PER_ROW
    row, column = uint32(uint32(cuda.threadIdx.x) >> 3), uint32((uint32(cuda.threadIdx.x) & 7) * VECTOR)
    mine = view(source, (row, column), source.shape)  # the same for every tile, so it is worked out once
    mine = view(mine, (uint32(first_row), 0), source.shape)
    for down in unroll(range(0, rows, rows_at_once)):
        for across in unroll(range(0, head_dim, RUN)):
            inside = column + across < head_dim and (rows % rows_at_once == 0 or row + down < rows)
            if half * rows // 2 <= down < (half + 1) * rows // 2 and inside:
                copy_async(tile, (row + down, column + across), mine, (down, across))


@cuda.jit(device=True, forceinline=True)
def score_and_fetch(
    s_reg: Array, queries: Queries, k_shared: Array, next_k: Fetch, next_v: Fetch, threads: int
) -> None:
    """`score_whole`, with the copies of two tiles between its quarters."""
    score_quarters(s_reg, queries, k_shared, 0, 1)
    fetch_half(next_k, 0, threads)
    score_quarters(s_reg, queries, k_shared, 1, 2)
    fetch_half(next_k, 1, threads)
    score_quarters(s_reg, queries, k_shared, 2, 3)
    fetch_half(next_v, 0, threads)
    score_quarters(s_reg, queries, k_shared, 3, 4)
    fetch_half(next_v, 1, threads)
    commit_copies()
