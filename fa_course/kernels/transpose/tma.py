"""The copy engine brings a tile in and takes it out, and minds the edges. The threads only turn it."""

from functools import cache

from numba import cuda, float32, uint32, uint64
from numba.types import float16

from fa_course.hardware import Array, Device, Kernel, store16, unroll, view
from fa_course.hardware.hopper import (
    LINE,
    TensorMap,
    arrive_expecting,
    copy_tile_in,
    copy_tile_out,
    init_barrier,
    proxy_fence,
    swizzled,
    wait_phase,
    wait_tiles_out,
)
from fa_course.kernels.step import Launch, ceil_div

TILE = 64
THREADS = 256


@cache
def kernel(itemsize: int = 4) -> Kernel:
    dtype, vector = float32 if itemsize == 4 else float16, 16 // itemsize
    shape, tile_bytes = (TILE * itemsize // LINE, TILE, LINE // itemsize), TILE * TILE * itemsize

    @cuda.jit(launch_bounds=THREADS)
    def transpose(x_map: TensorMap, out_map: TensorMap, tiles_down: int, tiles_across: int) -> None:
        rest, across = divmod(uint32(cuda.blockIdx.x), uint32(tiles_across))
        batch, down = divmod(rest, uint32(tiles_down))
        shared, landed = cuda.shared.array(0, dtype, alignment=1024), cuda.shared.array(1, uint64)
        x_tile, out_tile = view(shared, 0, shape), view(shared, TILE * TILE, shape)
        piece = cuda.local.array(vector, dtype)

        if cuda.threadIdx.x == 0:
            init_barrier(landed, 0, 1)
            proxy_fence()
            arrive_expecting(landed, 0, tile_bytes)
            copy_tile_in(x_tile, x_map, (batch, down * TILE, across * TILE), landed, 0)
        cuda.syncthreads()  # the barrier is ready
        wait_phase(landed, 0, 0)

        turn, column = divmod(uint32(cuda.threadIdx.x), uint32(TILE))
        for offset in unroll(range(0, TILE, THREADS // TILE * vector)):  # 16 bytes of a column become 16 of a row
            row = offset + turn * vector
            for i in unroll(range(vector)):
                piece[i] = x_tile[swizzled(x_tile, row + i, column)]
            store16(out_tile, swizzled(out_tile, column, row), piece)
        proxy_fence()  # the copy engine is about to read what this thread wrote
        cuda.syncthreads()  # the tile is complete

        if cuda.threadIdx.x == 0:
            copy_tile_out(out_map, (batch, across * TILE, down * TILE), out_tile)
            wait_tiles_out()  # a block's shared memory goes when it ends

    return transpose


def obstacle(shapes: list[tuple], device: Device) -> str | None:
    rows, columns = shapes[0][-2:]
    return f"{rows} and {columns} are not both multiples of 8" if rows % 8 or columns % 8 else None


def plan(x: Array, out: Array, device: Device) -> list[Launch]:
    down, across, itemsize = ceil_div(x.shape[1], TILE), ceil_div(x.shape[2], TILE), x.dtype.itemsize
    args = (TensorMap(x, TILE), TensorMap(out, TILE), down, across)
    return [Launch(kernel(itemsize), len(x) * down * across, THREADS, 2 * TILE * TILE * itemsize, args)]
