"""Arrays of any size in little memory: a block gets its own copy of just the sectors that it touches."""

from functools import cache
from typing import Any

import numpy as np
from numpy import ndarray

from fa_course.emulator.machine.arrays import Array
from fa_course.emulator.machine.masks import Mask
from fa_course.emulator.machine.memory import Memory
from fa_course.emulator.machine.patterns import Pattern, Place
from fa_course.emulator.machine.views import Index
from fa_course.emulator.native import native

from ..errors import CannotEstimate

SECTOR = 32
MOST_SECTORS = 1 << 22  # of one array, for one block
POOL = 65_521 * SECTOR  # bytes of made-up values, which a placeholder repeats


@cache
def made_up(dtype: np.dtype) -> ndarray:
    """A placeholder's bytes: unit normal floats, or integers that are all zero."""
    values = np.random.default_rng(0).standard_normal(POOL // dtype.itemsize, np.float32)
    return (values * (dtype.kind not in "iub")).astype(dtype).view(np.uint8)


@native
def _find(keys: ndarray, sector: int) -> int:
    """A sector's place in a hash table, or the free place where it belongs."""
    place = (sector * 0x9E3779B1 >> 7) & (len(keys) - 1)
    while keys[place, 0] != sector + 1 and keys[place, 0] != 0:
        place = (place + 1) & (len(keys) - 1)
    return place


@native
def _rehash(old: ndarray, keys: ndarray) -> None:
    for row in range(len(old)):
        if old[row, 0]:
            place = _find(keys, old[row, 0] - 1)
            keys[place, 0], keys[place, 1] = old[row, 0], old[row, 1]


@native
def _fetch(
    keys: ndarray, used: int, data: ndarray, source: ndarray, addresses: ndarray, active: ndarray, out: ndarray
) -> int:
    """Give each address its place in `data`, and copy in the sectors that are new. Returns how many are in use."""
    previous = slot = -1
    for thread in range(len(addresses)):
        if active[thread]:
            sector = addresses[thread] // SECTOR
            if sector != previous:
                place, previous = _find(keys, sector), sector
                if keys[place, 0] == 0:
                    keys[place, 0], keys[place, 1] = sector + 1, used
                    first = sector * SECTOR % len(source)
                    for byte in range(min(SECTOR, len(source) - first)):
                        data[used * SECTOR + byte] = source[first + byte]
                    used += 1
                slot = keys[place, 1]
            out[thread] = slot * SECTOR + addresses[thread] % SECTOR
    return used


class Sectors(Memory):
    """One block's copy of a global array. `seen` holds when it last loaded each sector, and last touched it at all."""

    def __init__(self, source: ndarray) -> None:
        super().__init__("global", np.zeros(0, np.uint8))
        self.source, self.used = source, 0
        self.keys, self.seen = np.zeros((1, 2), np.int64), np.zeros((0, 2))

    def fetch(self, addresses: ndarray, active: ndarray) -> ndarray:
        if self.used + len(addresses) > len(self.seen):
            self._grow(1 << (2 * (self.used + len(addresses))).bit_length())
        places = np.zeros(len(addresses), np.int64)
        self.used = _fetch(self.keys, self.used, self.data, self.source, addresses, active, places)
        return places

    def _grow(self, sectors: int) -> None:
        if sectors > MOST_SECTORS:
            raise CannotEstimate("one block touches too much memory to follow. Estimate a smaller problem.")
        old, self.keys = self.keys, np.zeros((2 * sectors, 2), np.int64)
        _rehash(old, self.keys)
        self.data = np.pad(self.data, (0, sectors * SECTOR - len(self.data)))
        self.seen = np.pad(self.seen, ((0, sectors - len(self.seen)), (0, 0)))
        self._typed.clear()
        vars(self).pop("updates", None)


class Moved(Pattern):
    """Places in a `Sectors`, with the addresses that they stand for."""

    __slots__ = ("addresses",)
    addresses: ndarray


class Unchecked(Array):
    """An array with no search for races or unwritten elements: skipped turns would give false alarms."""

    def place(self, mask: Mask, index: Index, verb: str, count: int = 1) -> Place:
        place = super().place(mask, index, verb, count)
        if not isinstance(self.memory, Sectors):
            return place
        addresses = place.addresses()
        moved = Moved(self.memory.fetch(addresses, mask.lanes), self.bases, mask)
        moved.addresses = addresses
        return Place(moved.origin, moved)

    def read(self, site: Any, mask: Mask, place: Place, count: int) -> ndarray:
        width = count * self.unit
        site.record(self, "load", mask, place, width)
        elements = place.pattern.elements(width)
        return self.memory.typed(self.dtype, count)[place.start // width :].take(elements, 0, None, "clip")

    def claim(self, site: Any, mask: Mask, place: Place, rows: ndarray, width: int, stamp: int) -> None:
        if rows.shape[1]:
            _store(self.memory.data, place.start, place.pattern.steps, mask.lanes, rows)
        else:
            site.record(self, "atomic", mask, place, width)


@native
def _store(data: ndarray, start: int, steps: ndarray, active: ndarray, rows: ndarray) -> None:
    for thread in range(len(steps)):
        if active[thread]:
            for byte in range(rows.shape[1]):
                data[start + steps[thread] + byte] = rows[thread, byte]
