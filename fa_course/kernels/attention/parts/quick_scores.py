"""`resident_scores` by quarters and halves, for learners' kernels that pass their arguments as tuples.

`queries` is (q_reg, q_shared, the warp's first row, whether `q_reg` is kept from one tile to the next). An `order` is
(tile, source, first row).
"""

from numba import cuda

from fa_course.hardware import Array, commit_copies, unroll, view
from fa_course.kernels.attention.parts.fragments import clear
from fa_course.kernels.attention.parts.resident_scores import fetch_share, load_step, score_step


@cuda.jit(device=True, forceinline=True)
def load_queries(queries: tuple, step: int) -> None:
    """Load 16 columns of the warp's queries into `q_reg`."""
    q_reg, q_shared, warp_row, _ = queries
    load_step(q_reg[step], view(q_shared, (warp_row, 0), q_shared.shape), step)


@cuda.jit(device=True, forceinline=True)
def score_quarters(s_reg: Array, queries: tuple, k_shared: Array, first: int, stop: int) -> None:
    """Part of `score_tile`: the quarters of the head's columns from `first` up to `stop`."""
    q_reg, q_shared, _, kept = queries
    if first == 0:
        clear(s_reg)
    for step in unroll(range(first * len(q_reg) // 4, stop * len(q_reg) // 4)):
        if not kept:
            load_queries(queries, step)
        score_step(s_reg, q_reg, q_shared, k_shared, step)


@cuda.jit(device=True, forceinline=True)
def fetch_half(order: tuple, half: int, threads: int) -> None:
    """Start half of the copies of a whole tile, with no test for an edge."""
    tile, source, first_row = order
    fetch_share(tile, source, first_row, half, 2, threads)


@cuda.jit(device=True, forceinline=True)
def score_and_fetch(s_reg: Array, queries: tuple, k_shared: Array, next_k: tuple, next_v: tuple, threads: int) -> None:
    """`score_tile`, and `fetch_tile` for `next_k` and `next_v`. Each of those is (tile, source, first row)."""
    score_quarters(s_reg, queries, k_shared, 0, 1)
    fetch_half(next_k, 0, threads)
    score_quarters(s_reg, queries, k_shared, 1, 2)
    fetch_half(next_k, 1, threads)
    score_quarters(s_reg, queries, k_shared, 2, 3)
    fetch_half(next_v, 0, threads)
    score_quarters(s_reg, queries, k_shared, 3, 4)
    fetch_half(next_v, 1, threads)
    commit_copies()
