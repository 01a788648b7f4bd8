"""A ring of tiles in shared memory: one thread has the copy engine fill them, and warps use them in the same order.

Each side counts the tiles that have gone through. Tile number `count` uses stage `count % stages`, on lap
`count // stages` of the ring, and that lap is the phase to wait for.
"""

from typing import NamedTuple

from numba import cuda, int32, uint32

from fa_course.hardware import Array, unroll
from fa_course.hardware.hopper import (
    LINE,
    TensorMap,
    arrive,
    arrive_expecting,
    copy_tile_in,
    init_barrier,
    proxy_fence,
    wait_phase,
)
from fa_course.kernels.common.warp import ALL_LANES, WARP

FULL, EMPTY = 0, 1


class Ring(NamedTuple):
    """A stage's FULL barrier completes when its bytes have landed, and its EMPTY one when all warps release it."""

    tiles: Array  # (stages, strips, rows, line)
    barriers: Array  # (2, stages)


@cuda.jit(device=True, forceinline=True)
def warp_number() -> int:
    """The warp's place in its block. The shuffle tells the compiler that all lanes agree on it."""
    return uint32(cuda.shfl_sync(ALL_LANES, int32(cuda.threadIdx.x >> 5), 0))


@cuda.jit(device=True, forceinline=True)
def is_first_lane() -> bool:
    return uint32(cuda.threadIdx.x) % uint32(WARP) == 0


@cuda.jit(device=True, forceinline=True)
def init_ring(ring: Ring, warps: int) -> None:
    """One thread sets up the barriers, for so many warps that use each tile."""
    for stage in unroll(range(len(ring.tiles))):
        init_barrier(ring.barriers, (FULL, stage), 1)
        init_barrier(ring.barriers, (EMPTY, stage), warps)
    proxy_fence()


@cuda.jit(device=True, forceinline=True)
def fill(ring: Ring, count: int, tensor_map: TensorMap, corner: tuple) -> None:
    """One thread waits until the stage's last tile has been released, and starts copying the next into it."""
    lap, stage = divmod(uint32(count), uint32(len(ring.tiles)))
    wait_phase(ring.barriers, (EMPTY, stage), lap - 1)
    arrive_expecting(ring.barriers, (FULL, stage), ring.tiles.shape[1] * ring.tiles.shape[2] * LINE)
    copy_tile_in(ring.tiles[stage], tensor_map, corner, ring.barriers, (FULL, stage))


@cuda.jit(device=True, forceinline=True)
def acquire(ring: Ring, count: int) -> int:
    """Wait for a tile to land, and return its stage."""
    lap, stage = divmod(uint32(count), uint32(len(ring.tiles)))
    wait_phase(ring.barriers, (FULL, stage), lap)
    return stage


@cuda.jit(device=True, forceinline=True)
def release(ring: Ring, count: int) -> None:
    """This warp is done with a tile."""
    if is_first_lane():
        arrive(ring.barriers, (EMPTY, uint32(count) % uint32(len(ring.tiles))))
