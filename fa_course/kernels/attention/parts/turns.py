"""Consumers start their products in turn, so that one makes weights while another has the tensor cores."""

from numba import cuda, uint32

from fa_course.hardware import Array, unroll
from fa_course.hardware.hopper import WARPGROUP, arrive, init_barrier, wait_phase


@cuda.jit(device=True, forceinline=True)
def init_turns(turns: Array) -> None:
    """A barrier for each consumer, which completes a phase whenever its turn comes. The first has the first turn."""
    for group in unroll(range(len(turns))):
        init_barrier(turns, group, 1)
    arrive(turns, 0)


@cuda.jit(device=True, forceinline=True)
def wait_for_turn(turns: Array, warp: int, so_far: int) -> None:
    wait_phase(turns, uint32(warp >> 2), so_far)


@cuda.jit(device=True, forceinline=True)
def pass_turn(turns: Array, warp: int) -> None:
    following = uint32((warp >> 2) + 1)
    if uint32(cuda.threadIdx.x) % uint32(WARPGROUP) == 0:
        arrive(turns, uint32(0) if following == len(turns) else following)
