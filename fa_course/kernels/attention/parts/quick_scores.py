"""The first product of `tuned`: Q stays in registers if it fits, and the next tiles' copies are spread through it.

Fragment loads and copies queue for the same unit, and the compiler does not move one past the other. A tile's copies,
started together, would hold up the loads behind them while the tensor cores run dry. So they go in four small parts.

`queries` is (q_reg, q_shared, the warp's first row, whether `q_reg` is kept from one tile to the next). `q_reg` is a
grid of left operands: (fragments across, fragments down, words).
"""

from numba import cuda

from fa_course.hardware import Array, commit_copies, load_a, load_b_transposed, mma, unroll
from fa_course.kernels.attention.parts.fragments import clear, keep
from fa_course.kernels.attention.parts.half_tiles import FRAGMENT
from fa_course.kernels.common.half_vectors import fetch_part


@cuda.jit(device=True, forceinline=True)
def load_queries(queries: tuple, step: int) -> None:
    """Load 16 columns of the warp's queries into `q_reg`."""
    q_reg, q_shared, warp_row, _ = queries
    for i in unroll(range(q_reg.shape[1])):
        keep(q_reg[step, i], load_a(q_shared, (warp_row + i * FRAGMENT, step * FRAGMENT)))


@cuda.jit(device=True, forceinline=True)
def score_quarters(s_reg: Array, queries: tuple, k_shared: Array, first: int, stop: int) -> None:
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
def fetch_half(order: tuple, half: int, threads: int) -> None:
    """Start copying the upper or lower half of a whole tile, with no test for an edge."""
    tile, source, first_row = order
    rows = len(tile) // 2
    fetch_part(tile, source, (0, 0), first_row, (half * rows, (half + 1) * rows, 0, source.shape[1]), threads, False)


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
