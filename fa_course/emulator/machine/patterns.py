"""Access patterns: where the threads' addresses lie relative to one another."""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from fa_course.emulator.machine.masks import Mask
from fa_course.emulator.native import native

THIN_AFTER = 12  # reads through one pattern; by then it pays to leave out the threads that add nothing


@native
def _measure(offsets: ndarray, bases: ndarray, active: ndarray, steps: ndarray) -> tuple[Any, ...]:
    """Fill `steps`, and give `Pattern`'s origin, bits, low and high."""
    origin = low = np.int64(2**63 - 1)
    high = -low
    for thread in range(len(offsets)):
        offset = offsets[thread]
        origin = min(origin, offset if active[thread] else origin)
        low = min(low, offset - bases[thread] if active[thread] else low)
        high = max(high, offset - bases[thread] if active[thread] else high)
    bits = 0
    for thread in range(len(offsets)):
        steps[thread] = offsets[thread] - origin if active[thread] else 0
        bits |= steps[thread]
    return origin, bits, low, high


class Pattern:
    """The offsets of the active threads, as steps from the least of them."""

    __slots__ = ("_elements", "bits", "costs", "high", "low", "origin", "readers", "reads", "steps")

    def __init__(self, offsets: ndarray, bases: ndarray, mask: Mask) -> None:
        self.steps = np.empty(len(offsets), np.int64)  # 0 in inactive threads
        # `bits` is all the steps or-ed together; `low` and `high` are the extreme offsets from each thread's base.
        self.origin, self.bits, self.low, self.high = _measure(offsets, bases, mask.lanes, self.steps)
        self.costs: dict[Any, tuple[int, int]] = {}
        self.readers = mask.lanes
        self.reads = 0
        self._elements: dict[int, ndarray] = {}

    def elements(self, width: int) -> ndarray:
        """The steps in units of `width` bytes."""
        found = self._elements.get(width)
        if found is None:
            found = self._elements[width] = self.steps >> (width.bit_length() - 1)
        return found

    def note_read(self) -> None:
        """Of the threads that read one address, a few stand for all when races are sought: see `shadow.py`."""
        self.reads += 1
        if self.reads != THIN_AFTER:
            return
        threads = np.flatnonzero(self.readers)
        threads = threads[np.argsort(self.steps[threads], kind="stable")]
        last = np.diff(self.steps[threads], append=-1) != 0
        ends = np.flatnonzero(last)
        warp_ends = np.flatnonzero(last | (np.diff(threads >> 5, append=-1) != 0))
        previous_warp = warp_ends[np.searchsorted(warp_ends, ends) - 1]
        self.readers = np.zeros(len(self.steps), bool)
        self.readers[threads[np.concatenate([[0], ends[:-1] + 1, ends, ends - 1, previous_warp])]] = True


class Place(NamedTuple):
    """The addresses of one access, checked against bounds and alignment."""

    start: int
    pattern: Pattern

    def addresses(self) -> ndarray:
        return self.pattern.steps + self.start
