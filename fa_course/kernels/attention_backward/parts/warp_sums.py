"""dQ on its way out: the copy engine adds each warp's share to float32 sums, and a last kernel rounds them.

The sums stay in the order of the accumulator, so that a warp writes its tile with no bank conflicts. Its 16 x 64 share
is 1024 floats: for every 8 columns, each lane's 4 elements. A tile of queries has the shares of 8 warps.
"""

from functools import cache

import numpy as np
from numba import cuda, float32, uint32

from fa_course.hardware import Array, Kernel, load16, store16, unroll
from fa_course.hardware.hopper import TensorMap, add_tile_out, proxy_fence, swizzled, wait_tiles_out
from fa_course.kernels.common.pipeline import is_first_lane
from fa_course.kernels.common.warp import WARP
from fa_course.kernels.common.warpgroup import STRIP, WARP_ROWS
from fa_course.kernels.step import Launch

FLOATS, LINES, WARPS = 32, 32, 8  # in a line; in a warp's share; in a tile of queries
THREADS = 256


def sums_map(sums: Array) -> TensorMap:
    """Of a (batch, heads, queries in whole tiles, 64 or 128) array."""
    return TensorMap(sums.reshape(*sums.shape[:2], -1, FLOATS), LINES)


@cuda.jit(device=True, forceinline=True)
def add_to_sums(sums: TensorMap, corner: tuple, warp: int, dq_reg: Array, tile: Array, queries: int) -> None:
    """Add the warp's share of the tile of queries at `corner`, through a swizzled tile of its own."""
    (batch, head, first_query, _), lane = corner, uint32(cuda.threadIdx.x) % uint32(WARP)
    if is_first_lane():
        wait_tiles_out()
    cuda.syncwarp()  # what the tile held has left
    for e in unroll(range(0, len(dq_reg), 4)):
        place = swizzled(tile, e + (lane >> 3), (lane & 7) * 4)
        store16(tile, place, (dq_reg[e], dq_reg[e + 1], dq_reg[e + 2], dq_reg[e + 3]))
    proxy_fence()
    cuda.syncwarp()  # the tile is complete
    if is_first_lane():
        add_tile_out(sums, (batch, head, (uint32(first_query) // uint32(queries) * WARPS + warp) * LINES, 0), tile)


@cache
def kernel(width: int = 64) -> Kernel:
    @cuda.jit
    def round_sums(sums: Array, dq: Array, scale: float) -> None:
        """A thread takes what a quad held of 8 columns: 16 floats, from two rows."""
        owner, rest = divmod(uint32(cuda.blockIdx.x), uint32(sums.shape[2] // 4))
        batch, head = divmod(owner, uint32(sums.shape[1]))
        share, thread = uint32(4 * rest + (cuda.threadIdx.x >> 6)), uint32(cuda.threadIdx.x & 63)
        quad, eighth = uint32(thread >> 3), uint32(thread & 7)
        if width == STRIP:  # the second warpgroup has later queries, or else later columns
            first_row, column = share * WARP_ROWS + quad, 8 * eighth
        else:
            first_row, column = ((share >> 3) * 4 + (share & 3)) * WARP_ROWS + quad, (share & 4) * 16 + 8 * eighth
        rows = cuda.local.array((2, 8), float32)
        for lane in unroll(range(4)):
            values = load16(sums, (batch, head, share, (eighth * WARP + quad * 4 + lane) * 4))
            for e in unroll(range(4)):
                rows[e // 2, 2 * lane + e % 2] = values[e] * scale
        for half in unroll(range(2)):
            if first_row + 8 * half < dq.shape[2] and column < dq.shape[3]:
                store16(dq, (batch, head, first_row + 8 * half, column), rows[half])

    return round_sums


def plan(sums: Array, dq: Array, scale: np.float32) -> Launch:
    shares = sums.reshape(*sums.shape[:2], -1, LINES * FLOATS)
    return Launch(kernel(sums.shape[3]), sums.size // (16 * THREADS), THREADS, 0, (shares, dq, scale))
