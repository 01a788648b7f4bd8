"""Each warpgroup multiplies whole tiles, straight from shared memory, while the copy engine brings the next ones."""

from functools import cache

from numba import cuda, int32, uint32, uint64
from numba.types import float16

from fa_course.hardware import Array, Device, Kernel, view
from fa_course.hardware.hopper import (
    PRODUCT_ROWS,
    WARPGROUP,
    TensorMap,
    accumulator,
    finish_product,
    start_product,
    wait_tiles_out,
)
from fa_course.kernels.common.pipeline import Ring, acquire, fill, init_ring, release, warp_number
from fa_course.kernels.common.warp import WARP
from fa_course.kernels.common.warpgroup import STRIP, WARP_ROWS, store_rows
from fa_course.kernels.step import Launch, ceil_div

GROUPS, COLUMNS, STAGES = 2, 256, 4
ROWS, DEPTH, THREADS = GROUPS * PRODUCT_ROWS, STRIP, GROUPS * WARPGROUP
BAND = 16  # tiles down that neighbouring blocks go before they move across, so that they share more in the L2 cache


def shared_bytes() -> int:
    return 2 * (STAGES * DEPTH * (ROWS + COLUMNS) + ROWS * 2 * STRIP)


@cuda.jit(device=True, forceinline=True)
def multiply(out_reg: Array, a: Ring, b: Ring, turn: int, warp: int, add: bool) -> None:
    """Once a turn's tiles have landed, start the product of this warpgroup's rows of a with all of b."""
    a_tile, b_tile = a.tiles[acquire(a, turn)], b.tiles[acquire(b, turn)]
    my_rows = view(a_tile, (0, (warp >> 2) * PRODUCT_ROWS, 0), a_tile.shape)  # the same tile, from a later row on
    start_product(out_reg, my_rows, b_tile, add)


@cache
def kernel() -> Kernel:
    warps = THREADS // WARP

    @cuda.jit(launch_bounds=(THREADS, 1))
    def matmul(a_map: TensorMap, b_map: TensorMap, out_map: TensorMap, down: int, across: int, turns: int) -> None:
        batch, place = divmod(uint32(cuda.blockIdx.x), uint32(down * across))
        band, place = divmod(place, uint32(BAND * across))
        column, row = divmod(place, uint32(min(BAND, down - band * BAND)))
        first_row, first_column, warp = int32((band * BAND + row) * ROWS), int32(column * COLUMNS), warp_number()

        shared, barriers = cuda.shared.array(0, float16, alignment=1024), cuda.shared.array((2, 2, STAGES), uint64)
        a = Ring(view(shared, 0, (STAGES, 1, ROWS, STRIP)), barriers[0])
        b = Ring(view(shared, a.tiles.size, (STAGES, COLUMNS // STRIP, DEPTH, STRIP)), barriers[1])
        out_tiles = view(shared, a.tiles.size + b.tiles.size, (warps, 2, WARP_ROWS, STRIP))
        out_reg = accumulator(COLUMNS)

        if cuda.threadIdx.x == 0:
            init_ring(a, warps)
            init_ring(b, warps)
            for turn in range(min(STAGES, turns)):
                fill(a, turn, a_map, (batch, first_row, turn * DEPTH))
                fill(b, turn, b_map, (batch, turn * DEPTH, first_column))
        cuda.syncthreads()  # the barriers are ready

        multiply(out_reg, a, b, 0, warp, False)
        for turn in range(1, turns):
            multiply(out_reg, a, b, turn, warp, True)
            finish_product(out_reg, 1)  # this product goes on, and the one before is done with its tiles
            release(a, turn - 1)
            release(b, turn - 1)
            ahead = turn - 1 + STAGES
            if cuda.threadIdx.x == 0 and ahead < turns:
                fill(a, ahead, a_map, (batch, first_row, ahead * DEPTH))
                fill(b, ahead, b_map, (batch, ahead * DEPTH, first_column))
        finish_product(out_reg, 0)

        store_rows(out_map, (batch, first_row + warp * WARP_ROWS, first_column), out_reg, out_tiles[warp])
        wait_tiles_out()

    return matmul


def obstacle(shapes: list[tuple], device: Device) -> str | None:
    k, n = shapes[1][-2:]
    return f"rows of {k} and {n} values are not both whole vectors of 8" if k % 8 or n % 8 else None


def plan(a: Array, b: Array, out: Array, device: Device) -> list[Launch]:
    counts = ceil_div(out.shape[1], ROWS), ceil_div(out.shape[2], COLUMNS), ceil_div(a.shape[2], DEPTH)
    args = (TensorMap(a, ROWS), TensorMap(b, DEPTH), TensorMap(out, WARP_ROWS), *counts)
    return [Launch(kernel(), len(out) * counts[0] * counts[1], THREADS, shared_bytes(), args)]
