"""The threads that run together: who they are, which have exited, and the barriers that they have passed."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from fa_course.emulator.errors import ErrorKind, KernelError
from fa_course.emulator.machine import shadow
from fa_course.emulator.machine.masks import Mask
from fa_course.emulator.machine.memo import Memo
from fa_course.emulator.result import Location

Dim3 = tuple[int, int, int]
BLOCK_BITS = shadow.WHO >> shadow.BLOCK_SHIFT


def coordinates(number: Any, size: Dim3) -> tuple[Any, ...]:
    """(x, y, z) from a flat number, x fastest. An axis of size 1 gives a scalar."""
    below = (1, size[0], size[0] * size[1])
    return tuple(number // step % length if length > 1 else 0 for step, length in zip(below, size, strict=True))


def _spell(position: tuple[int, ...], size: Dim3) -> str:
    axes = 3 if size[2] > 1 else 2 if size[1] > 1 else 1
    return str(position[0] if axes == 1 else position[:axes])


class Threads:
    """A batch of whole blocks. Each is padded to whole warps with threads that are never active."""

    def __init__(self, grid: Dim3, block: Dim3, first_block: int, blocks: int, fences: np.ndarray) -> None:
        self.grid, self.block = grid, block
        self.first_block, self.blocks = first_block, blocks
        self.per_block = math.prod(block)
        self.padded = -(-self.per_block // 32) * 32
        self.size = blocks * self.padded
        self.in_block = np.tile(np.arange(self.padded, dtype=np.int64), blocks)
        self.slot = np.repeat(np.arange(blocks, dtype=np.int64), self.padded)  # the block's place in the batch
        self.lane = self.in_block & 31
        self.zeros = np.zeros(self.size, np.int64)
        self.thread_index = coordinates(self.in_block, block)
        self.block_index = coordinates(first_block + self.slot if blocks > 1 else first_block, grid)
        self.memo = Memo(self.size)
        self.everyone = Mask(self.in_block < self.per_block, blocks * self.per_block, self.memo)

        self.alive = self.everyone.lanes
        self.alive_count = self.everyone.count
        self.exits: list[tuple[Location, np.ndarray]] = []

        self.time = 1
        self.identities = ((first_block + self.slot) & BLOCK_BITS) << shadow.BLOCK_SHIFT | self.in_block
        self.clocks = np.zeros((self.size // 32, 3), np.int64)
        self.met = np.zeros((self.size, 32), np.int32)  # when each thread last met each lane in a partial syncwarp
        self.fences = fences  # when each block of the grid last ran a threadfence

    @cached_property
    def numbers(self) -> np.ndarray:
        """Each thread's number in the whole grid."""
        return (self.first_block + self.slot) * self.per_block + self.in_block

    def tick(self) -> int:
        """Advance the time, at a barrier."""
        self.time += 1
        if self.time >= shadow.IN_FLIGHT:
            raise KernelError("limit", f"a block passed {self.time:,} barriers.", "Use smaller arrays.")
        return self.time

    def exit(self, location: Location, mask: Mask) -> None:
        self.alive = self.alive & ~mask.lanes
        self.alive_count -= mask.count
        self.exits.append((location, mask.lanes))

    def identify(self, identity: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """blockIdx and threadIdx, from the low bits of a stamp."""
        block, thread = divmod(int(identity) & shadow.WHO, 1 << shadow.BLOCK_SHIFT)
        return coordinates(block, self.grid), coordinates(thread, self.block)

    def spell(self, identity: int) -> str:
        block, thread = self.identify(identity)
        return f"thread {_spell(thread, self.block)} of block {_spell(block, self.grid)}"

    def name(self, thread: int) -> str:
        return self.spell(self.identities[thread])

    def error(self, kind: ErrorKind, thread: int, deed: str, fix: str, other: int | None = None) -> KernelError:
        """An error that begins with the thread's name. `other` is the identity of a second thread."""
        involved = [self.identities[thread]] + ([] if other is None else [other])
        return KernelError(kind, f"{self.name(thread)} {deed}", fix, threads=tuple(map(self.identify, involved)))
