"""The sizes of the Hopper steps' tiles, their launch, and the two products on them."""

from typing import NamedTuple

from numba import cuda

from fa_course.hardware import Array, Device, view
from fa_course.hardware.hopper import (
    PRODUCT_ROWS,
    WIDTHS,
    TensorMap,
    start_product,
    start_product_transposed,
)
from fa_course.kernels.common.pipeline import Ring, acquire
from fa_course.kernels.common.warpgroup import STRIP, WARP_ROWS
from fa_course.kernels.step import ceil_div, round_up

WARPS = 4  # in a warpgroup
WIDEST = 256
OUT_STRIPS = 2  # a wider output leaves shared memory in turns


class Tiles(NamedTuple):
    """A block's share of the work: `groups` warpgroups of 64 query rows each, and `keys` keys at a time."""

    head_dim: int
    value_dim: int
    groups: int = 2
    keys: int = 128
    stages: int = 2  # of K, and as many of V
    query_stages: int = 1

    @property
    def rows(self) -> int:
        return self.groups * PRODUCT_ROWS

    @property
    def warps(self) -> int:
        return self.groups * WARPS

    @property
    def depth(self) -> int:
        """Of the first product. The copy engine fills the columns beyond a head's with zeros."""
        return round_up(self.head_dim, 16)

    @property
    def width(self) -> int:
        """Of the second."""
        return min(width for width in WIDTHS if width >= self.value_dim)

    @property
    def shapes(self) -> list[tuple[int, int, int, int]]:
        """Of the stages of Q, K and V, and of the warps' tiles of output."""
        strips, value_strips = ceil_div(self.head_dim, STRIP), ceil_div(self.value_dim, STRIP)
        return [
            (self.query_stages, strips, self.rows, STRIP),
            (self.stages, strips, self.keys, STRIP),
            (self.stages, value_strips, self.keys, STRIP),
            (self.warps, min(value_strips, OUT_STRIPS), WARP_ROWS, STRIP),
        ]

    @property
    def shared_bytes(self) -> int:
        return sum(2 * count * strips * rows * line for count, strips, rows, line in self.shapes)

    def maps(self, q: Array, k: Array, v: Array, out: Array) -> tuple[TensorMap, ...]:
        return TensorMap(q, self.rows), TensorMap(k, self.keys), TensorMap(v, self.keys), TensorMap(out, WARP_ROWS)


def obstacle(shapes: list[tuple], device: Device) -> str | None:
    """Why the copy engine or `wgmma` cannot take a problem, or None."""
    for size in (shapes[0][-1], shapes[2][-1]):
        if size % 8 or size > WIDEST:
            return f"d = {size} is not a multiple of 8 up to {WIDEST}"
    return None


@cuda.jit(device=True, forceinline=True)
def start_scores(s_reg: Array, q_tile: Array, warp: int, k: Ring, count: int, depth: int) -> None:
    """Once its tile of keys has landed, start s_reg = this warpgroup's rows of Q @ K.T."""
    my_rows = view(q_tile, (0, (warp >> 2) * PRODUCT_ROWS, 0), q_tile.shape)  # the same tile, from a later row on
    start_product_transposed(s_reg, my_rows, k.tiles[acquire(k, count)], False, depth)


@cuda.jit(device=True, forceinline=True)
def start_values(o_reg: Array, p_reg: Array, v: Ring, count: int, add: bool) -> None:
    """Once its tile has landed, start o_reg += weights @ V, or without `add`, o_reg = weights @ V."""
    start_product(o_reg, p_reg, v.tiles[acquire(v, count)], add)
