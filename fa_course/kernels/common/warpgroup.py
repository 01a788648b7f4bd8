"""A warpgroup's accumulator: where its elements lie, and their way out to global memory."""

from numba import cuda, uint32

from fa_course.hardware import Array, store_pair, unroll
from fa_course.hardware.hopper import TensorMap, copy_tile_out, proxy_fence, swizzled, wait_tiles_out
from fa_course.kernels.common.constants import ZERO
from fa_course.kernels.common.pipeline import is_first_lane

WARP_ROWS = 16  # of an accumulator's 64
STRIP = 64  # 16-bit columns in a 128-byte line


@cuda.jit(device=True, forceinline=True)
def half_of(e: int) -> int:
    """Which of the lane's two rows element `e` is in."""
    return e // 2 % 2


@cuda.jit(device=True, forceinline=True)
def row_of(half: int) -> int:
    """That row, among the warp's 16."""
    return half * 8 + ((uint32(cuda.threadIdx.x) & 31) >> 2)


@cuda.jit(device=True, forceinline=True)
def column_of(e: int) -> int:
    return e // 4 * 8 + e % 2 + (uint32(cuda.threadIdx.x) & 3) * 2


@cuda.jit(device=True, forceinline=True)
def clear(acc: Array) -> None:
    for e in unroll(range(len(acc))):
        acc[e] = ZERO


@cuda.jit(device=True, forceinline=True)
def store_rows(out_map: TensorMap, corner: tuple, acc: Array, tile: Array) -> None:
    """Write the warp's 16 rows to `out[corner]` on, through a swizzled tile of its own, which may be narrower."""
    columns = len(tile) * STRIP
    for first in unroll(range(0, 2 * len(acc), columns)):
        if is_first_lane():
            wait_tiles_out()
        cuda.syncwarp()  # what the tile held has left
        for e in unroll(range(0, columns // 2, 2)):
            if first // 2 + e < len(acc):
                place = swizzled(tile, row_of(half_of(e)), column_of(e))
                store_pair(tile, place, acc[first // 2 + e], acc[first // 2 + e + 1])
        proxy_fence()
        cuda.syncwarp()  # the tile is complete
        if is_first_lane():
            copy_tile_out(out_map, corner[:-1] + (corner[-1] + first,), tile)
