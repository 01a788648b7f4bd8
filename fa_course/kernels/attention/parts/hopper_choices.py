"""The tiles that `hopper` takes for a problem, and the device functions that only it has.

A narrow head leaves the tensor cores little to do for each exponential. It gets three consumers where their 192 rows
waste little, and with two it keeps its queries in registers.
"""

from numba import cuda

from fa_course.hardware import Array, unroll
from fa_course.hardware.hopper import (
    load_word,
    start_product_transposed,
    swizzled,
)
from fa_course.kernels.attention.parts.warpgroup_tiles import Tiles
from fa_course.kernels.common.pipeline import Ring, acquire
from fa_course.kernels.common.warpgroup import WARP_ROWS, column_of, row_of
from fa_course.kernels.step import ceil_div, round_up

THREE_ARE_FASTER = 1.15  # than two, for each score that is computed


def choose_tiles(shapes: tuple[int, int, int, int], n_heads: int, keys_seen: int | None, blocks: int) -> Tiles:
    """`shapes` is (nq, nk, d, dv). `keys_seen` is an average row's under a mask, and `blocks` run at once."""
    n_queries, n_keys, head_dim, value_dim = shapes
    if max(head_dim, value_dim) > 128:  # as many keys as shared memory has room for
        return Tiles(head_dim, value_dim, keys=96 if max(head_dim, value_dim) <= 192 else 64)
    if max(head_dim, value_dim) > 64:
        return Tiles(head_dim, value_dim, query_stages=2)
    two, three = (Tiles(head_dim, value_dim, groups, stages=4, query_stages=2) for groups in (2, 3))

    def scores(tiles: Tiles) -> int:
        """That the busiest block computes. A job that is not a whole number of tiles long meets a mask twice."""
        edge = tiles.rows * (2 if tiles.rows % tiles.keys else 1)
        keys = round_up(n_keys, tiles.keys) if keys_seen is None else keys_seen + edge
        return ceil_div(n_heads * ceil_div(n_queries, tiles.rows), blocks) * tiles.rows * (keys + tiles.keys)

    return three if scores(three) < scores(two) * THREE_ARE_FASTER else two


def is_crowded(tiles: Tiles) -> bool:
    """Whether a consumer is short of registers: it has few if there are three, and needs many for a wide output."""
    return tiles.groups == 3 or tiles.width > 128


@cuda.jit(device=True, forceinline=True)
def load_queries(q_reg: Array, q_tile: Array, warp: int) -> None:
    """The warp's 16 rows of Q, as a left operand."""
    for word in unroll(range(len(q_reg))):
        q_reg[word] = load_word(q_tile, swizzled(q_tile, warp * WARP_ROWS + row_of(word % 2), column_of(2 * word)))


@cuda.jit(device=True, forceinline=True)
def start_scores_from_registers(s_reg: Array, q_reg: Array, k: Ring, count: int) -> None:
    start_product_transposed(s_reg, q_reg, k.tiles[acquire(k, count)], False, 4 * len(q_reg))
