"""What each thread of a block can be sure has happened: a vector clock for each, which synchronising passes on."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from fa_course.emulator.errors import Call
from fa_course.emulator.machine.threads import Threads

COUNTS = 128  # columns to begin with


class Deed(NamedTuple):
    """A copy or a product. A thread is sure that it is over once its clock has `count` in `column`."""

    column: int
    count: int  # type: ignore[assignment]  # it hides tuple.count
    text: str  # as in "the copy into `k_tiles`"
    calls: list[Call]  # where it was started
    fix: str


class Clocks:
    """`table` has a row for each thread, in three parts.

    Column `t` is the time before which all that thread `t` did is over. Column `size + t` is the same for what has
    also passed a `proxy_fence`. Each later column counts something: a barrier's phases, a warpgroup's products, or a
    thread's copies out. The race detector reads the first part as `threads.met`.
    """

    def __init__(self, threads: Threads) -> None:
        self.threads, self.size = threads, threads.size
        self.table = threads.met = np.zeros((self.size, 2 * self.size + COUNTS), np.int32)
        self.table[:, : 2 * self.size] = threads.time
        self.columns: dict[Hashable, int] = {}

    def column(self, key: Hashable) -> int:
        column = self.columns.setdefault(key, 2 * self.size + len(self.columns))
        if column == self.table.shape[1]:
            self.table = self.threads.met = np.pad(self.table, ((0, 0), (0, COUNTS)))
        return column

    def tell(self, members: ndarray) -> ndarray:
        """All that these threads know between them, with what they have done themselves so far."""
        self.table[members, members] = self.threads.tick()
        return self.table[members].max(axis=0)

    def learn(self, members: ndarray, clock: ndarray) -> None:
        self.table[members, : len(clock)] = np.maximum(self.table[members, : len(clock)], clock)

    def share(self, members: ndarray) -> None:
        """A barrier among these threads."""
        self.table[members] = self.tell(members)

    def fence(self, members: ndarray) -> None:
        self.table[members, members] = self.threads.tick()
        self.table[members, self.size : 2 * self.size] = self.table[members, : self.size]


def merged(first: ndarray, second: ndarray) -> ndarray:
    """What two clocks know between them. The first may date from when the table was narrower."""
    both = second.copy()
    both[: len(first)] = np.maximum(first, second[: len(first)])
    return both
