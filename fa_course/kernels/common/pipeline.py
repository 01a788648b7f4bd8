"""A ring of tiles in shared memory: one thread has the copy engine fill them, and warps use them in the same order.

`tiles` is (stages, strips, rows, line). `barriers` is (2, stages): a stage's FULL barrier completes when its bytes have
landed, and its EMPTY barrier when every warp has released it. Each side counts the tiles that have gone through, and
tile number `count` uses stage `count % stages` for the `count // stages`-th time. That is the phase to wait for.
"""

from numba import cuda, int32, uint32

from fa_course.hardware import Array, unroll
from fa_course.hardware.hopper import LINE, TensorMap, arrive, arrive_expecting, copy_tile_in, init_barrier, wait_phase
from fa_course.kernels.common.warp import ALL_LANES, WARP

FULL, EMPTY = 0, 1


@cuda.jit(device=True, forceinline=True)
def warp_number() -> int:
    """The warp's place in its block. The shuffle tells the compiler that all lanes agree on it."""
    return uint32(cuda.shfl_sync(ALL_LANES, int32(cuda.threadIdx.x >> 5), 0))


@cuda.jit(device=True, forceinline=True)
def is_first_lane() -> bool:
    return uint32(cuda.threadIdx.x) % uint32(WARP) == 0


@cuda.jit(device=True, forceinline=True)
def init_pipeline(barriers: Array, warps: int) -> None:
    """One thread sets up the barriers, for so many warps that use each tile."""
    for stage in unroll(range(barriers.shape[1])):
        init_barrier(barriers, (FULL, stage), 1)
        init_barrier(barriers, (EMPTY, stage), warps)


@cuda.jit(device=True, forceinline=True)
def fill(tiles: Array, barriers: Array, count: int, tensor_map: TensorMap, corner: tuple) -> None:
    """One thread waits until the stage's last tile has been released, and starts copying the next into it."""
    lap, stage = divmod(uint32(count), uint32(len(tiles)))
    wait_phase(barriers, (EMPTY, stage), lap - 1)
    arrive_expecting(barriers, (FULL, stage), tiles.shape[1] * tiles.shape[2] * LINE)
    copy_tile_in(tiles[stage], tensor_map, corner, barriers, (FULL, stage))


@cuda.jit(device=True, forceinline=True)
def acquire(barriers: Array, count: int) -> int:
    """Wait for a tile to land, and return its stage."""
    lap, stage = divmod(uint32(count), uint32(barriers.shape[1]))
    wait_phase(barriers, (FULL, stage), lap)
    return stage


@cuda.jit(device=True, forceinline=True)
def release(barriers: Array, count: int) -> None:
    """This warp is done with a tile."""
    if is_first_lane():
        arrive(barriers, (EMPTY, uint32(count) % uint32(barriers.shape[1])))
