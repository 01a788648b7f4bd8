"""Counts each access under its line and its array, and keeps a few for pictures."""

import math
from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray

from fa_course.emulator import traffic
from fa_course.emulator.errors import KernelWarning, WarningKind
from fa_course.emulator.machine import shadow
from fa_course.emulator.machine.budget import Budget
from fa_course.emulator.machine.masks import Mask
from fa_course.emulator.machine.memory import Label
from fa_course.emulator.native import native
from fa_course.emulator.result import AccessSample, ArrayUse, Counters, Location, Operation

if TYPE_CHECKING:
    from fa_course.emulator.machine.arrays import Array

SAMPLED_TURNS = 4  # the first time, up to SAMPLED_WARPS warps are kept; after that, one
SAMPLED_WARPS = 4
LARGEST_MAPPED = 1 << 15  # elements in an array whose readers and writers are kept
ACCESS_COST = {"global": 20, "shared": 30, "constant": 10}  # in operations, for the budget


@native
def _mark(
    table: ndarray, addresses: ndarray, active: ndarray, numbers: ndarray, low: int, shift: int, count: int, last: bool
) -> None:
    """Enter each thread's number at its elements: always if `last`, or else only where there is none."""
    for thread in range(len(numbers)):
        if active[thread]:
            first = (addresses[thread] - low) >> shift
            for element in range(max(first, 0), min(first + count, len(table))):
                if last or table[element] < 0:
                    table[element] = numbers[thread]


class Ownership:
    """The first reader and last writer of each element of one small array."""

    def __init__(self, label: Label, space: Any, threads_per_block: int) -> None:
        self.label, self.space, self.threads_per_block = label, space, threads_per_block
        reach = [(size - 1) * stride for size, stride in zip(label.shape, label.strides, strict=True)]
        self.before = -sum(step for step in reach if step < 0)  # bytes that lie before the first element
        self.shift = label.dtype.itemsize.bit_length() - 1
        self.size = (sum(map(abs, reach)) >> self.shift) + 1
        self.small = 0 < math.prod(label.shape) <= LARGEST_MAPPED and self.size <= 8 * LARGEST_MAPPED
        self.tables = {kind: np.full(self.size * self.small, -1, np.int32) for kind in ("load", "store")}

    def result(self) -> ArrayUse:
        label = self.label
        grids = np.indices(label.shape, sparse=True)
        elements = (self.before + sum(i * stride for i, stride in zip(grids, label.strides, strict=True))) >> self.shift
        readers, writers = self.tables["load"][elements], self.tables["store"][elements]
        return ArrayUse(label.name, self.space, label.shape, label.dtype, self.threads_per_block, readers, writers)


class Tally:
    """What one site has done to one array, in one direction."""

    __slots__ = ("cost", "ideal", "lanes", "ownership", "requests", "turn")

    def __init__(self, ownership: Ownership) -> None:
        self.ownership = ownership
        self.requests = self.lanes = self.cost = self.ideal = self.turn = 0


class Site:
    """One place in the source that accesses memory or synchronises."""

    def __init__(self, recorder: "Recorder", location: Location, operation: Operation) -> None:
        self.recorder, self.location, self.operation = recorder, location, operation
        self.stamp = (len(recorder.sites) % shadow.SITES) << shadow.SITE_SHIFT
        self.tallies: dict[tuple[str, str, str, int], Tally] = {}
        self.events: dict[tuple[str, str | None], int] = defaultdict(int)

    def count(self, counter: str, number: int, array: str | None = None) -> None:
        """Add to a counter that is not about requests."""
        self.events[counter, array] += number

    def record(self, array: "Array", kind: str, mask: Mask, addresses: ndarray, width: int) -> None:
        space, threads = array.space, array.threads
        self.recorder.budget.operations += ACCESS_COST[space] + 2 * width
        if space == "constant":
            return
        tally = self.tallies.get((array.name, space, kind, width))
        if tally is None:
            tally = self.tallies[array.name, space, kind, width] = Tally(self.recorder.ownership(array))
        tally.requests += mask.warps
        tally.lanes += mask.count
        cost, ideal = self._cost(space, addresses, mask.lanes, width)
        tally.cost += cost
        tally.ideal += ideal
        if tally.turn < SAMPLED_TURNS and threads.first_block == 0:
            self._sample(tally, array, kind, mask, addresses, width)
        owners = tally.ownership
        if owners.small and (space == "global" or threads.first_block == 0):
            numbers = threads.numbers if space == "global" else threads.numbers[: threads.padded]
            low, count = array.label.start - owners.before, width >> owners.shift or 1
            _mark(owners.tables[kind], addresses, mask.lanes, numbers, low, owners.shift, count, kind == "store")

    def _cost(self, space: str, addresses: ndarray, active: ndarray, width: int) -> tuple[int, int]:
        if space == "global":
            return traffic.count_sectors(addresses, active), 0
        return traffic.count_wavefronts(addresses, active, width)

    def _sample(self, tally: Tally, array: "Array", kind: Any, mask: Mask, addresses: ndarray, width: int) -> None:
        """Keep the requests of the first active warps of the first active block."""
        label, padded = array.label, array.threads.padded
        block = int(mask.lanes.argmax()) // padded
        part = slice(block * padded, (block + 1) * padded)
        active = mask.lanes[part].reshape(-1, 32)
        places = (addresses[part] - array.bases[part]).reshape(-1, 32)
        space: Any = array.space
        for warp in np.flatnonzero(active.any(axis=1))[: 1 if tally.turn else SAMPLED_WARPS].tolist():
            request = places[warp].copy(), active[warp].copy()
            sample = AccessSample(
                self.location, label.name, space, kind, self.operation, label.shape, label.strides,
                label.dtype.itemsize, label.start, width, block, warp, tally.turn, *request,
                cost=self._cost(space, *request, width)[0],
            )  # fmt: skip
            self.recorder.samples.append(sample)
        tally.turn += 1

    def counts(self) -> list[tuple[str, str | None, int]]:
        """Everything counted here, as (counter, array, number)."""
        counts = [(counter, array, number) for (counter, array), number in self.events.items()]
        for (array, space, kind, width), tally in self.tallies.items():
            numbers = {"_requests": tally.requests, "_bytes": tally.lanes * width}
            numbers["16_requests"] = tally.requests if width == 16 else 0
            if space == "global":
                numbers["_sectors"] = tally.cost
            else:
                numbers |= {"_wavefronts": tally.cost, "_ideal_wavefronts": tally.ideal}
            counts += [(f"{space}_{kind}{suffix}", array, number) for suffix, number in numbers.items()]
        return counts


class Recorder:
    """Everything that one launch has counted so far."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.sites: list[Site] = []
        self.samples: list[AccessSample] = []
        self.owners: dict[tuple[Any, ...], Ownership] = {}
        self.warnings: dict[tuple[str, Location], KernelWarning] = {}
        self.output: list[str] = []

    def add_site(self, location: Location, operation: Operation) -> Site:
        self.sites.append(Site(self, location, operation))
        return self.sites[-1]

    def ownership(self, array: "Array") -> Ownership:
        label = array.label
        key = label.name, array.space, label.shape, label.dtype
        if key not in self.owners:
            self.owners[key] = Ownership(label, array.space, array.threads.per_block)
        return self.owners[key]

    def array_uses(self) -> dict[str, ArrayUse]:
        """Of arrays with the same name, the first."""
        uses: dict[str, ArrayUse] = {}
        for owners in self.owners.values():
            if owners.small and owners.label.name not in uses:
                uses[owners.label.name] = owners.result()
        return uses

    def warn(self, kind: WarningKind, location: Location, message: str, fix: str) -> None:
        self.warnings.setdefault((kind, location), KernelWarning(kind, message, fix, *location))


def add(counters: Counters, name: str, number: int) -> None:
    setattr(counters, name, getattr(counters, name) + int(number))
