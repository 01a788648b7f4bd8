"""A ring whose tiles bring one number for each row with them: Q its `shift`, and dO its `delta`."""

from typing import NamedTuple

from numba import cuda, uint32

from fa_course.hardware import Array, load_pair
from fa_course.hardware.hopper import LINE, TensorMap, arrive_expecting, copy_tile_in, swizzled, wait_phase
from fa_course.kernels.common.pipeline import EMPTY, FULL
from fa_course.kernels.common.warpgroup import column_of

FLOATS, LINES = LINE // 4, 8  # in a line; and in the smallest swizzled tile, of which the first two or four matter


class Stream(NamedTuple):
    """`init_ring`, `acquire` and `release` take it for a `Ring`."""

    tiles: Array
    barriers: Array
    numbers: Array  # (stages, 1, LINES, FLOATS)


def numbers_map(numbers: Array) -> TensorMap:
    """Of a (batch, heads, queries in whole tiles) array."""
    return TensorMap(numbers.reshape(*numbers.shape[:2], -1, FLOATS), LINES)


@cuda.jit(device=True, forceinline=True)
def fill_stream(stream: Stream, count: int, tile_map: TensorMap, row_map: TensorMap, corner: tuple) -> None:
    """`fill`, with two copies that count their bytes on one barrier."""
    lap, stage = divmod(uint32(count), uint32(len(stream.tiles)))
    (batch, head, first_query, _), lines = corner, stream.tiles.shape[1] * stream.tiles.shape[2] + LINES
    wait_phase(stream.barriers, (EMPTY, stage), lap - 1)
    arrive_expecting(stream.barriers, (FULL, stage), lines * LINE)
    copy_tile_in(stream.tiles[stage], tile_map, corner, stream.barriers, (FULL, stage))
    copy_tile_in(
        stream.numbers[stage], row_map, (batch, head, first_query // FLOATS, 0), stream.barriers, (FULL, stage)
    )


@cuda.jit(device=True, forceinline=True)
def numbers_of(numbers: Array, e: int) -> tuple:
    """Those of the two queries in the columns of an accumulator's elements `e` and `e + 1`."""
    return load_pair(numbers, swizzled(numbers, e // 16, column_of(e % 16)))
