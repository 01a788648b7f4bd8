"""Counts each access under its line and its array, and keeps a few for pictures."""

import math
import sys
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray

from fa_course.emulator import traffic
from fa_course.emulator.errors import KernelError, KernelWarning, WarningKind
from fa_course.emulator.machine import shadow
from fa_course.emulator.machine.budget import Budget
from fa_course.emulator.machine.masks import Mask
from fa_course.emulator.machine.memory import Label
from fa_course.emulator.machine.patterns import Place
from fa_course.emulator.native import native
from fa_course.emulator.result import AccessSample, ArrayUse, Counters, Event, Location, Operation

if TYPE_CHECKING:
    from fa_course.emulator.machine.arrays import Array

SAMPLED_TURNS = 4  # the first time, up to SAMPLED_WARPS warps are kept; after that, one
SAMPLED_WARPS = 4
LARGEST_MAPPED = 1 << 15  # elements in an array whose readers and writers are kept
FLOOD_SHOWN = 20  # lines, of a launch that printed too many
ACCESS_COST = {"global": 10, "shared": 16, "constant": 10}  # in operations, for the budget


@native
def _mark(
    table: ndarray, start: int, steps: ndarray, active: ndarray, numbers: ndarray, shift: int, count: int, last: bool
) -> int:
    """Enter each thread's number at its elements: always if `last`, or else only where there is none.

    Returns how many elements had none.
    """
    fresh = 0
    for thread in range(len(numbers)):
        if active[thread]:
            first = (start + steps[thread]) >> shift
            for offset in range(count):
                element = np.uint64(first + offset)
                if element < np.uint64(len(table)) and (last or table[element] < 0):
                    fresh += table[element] < 0
                    table[element] = numbers[thread]
    return fresh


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
        self.unread = math.prod(label.shape) * self.small

    def mark(self, array: "Array", kind: str, mask: Mask, place: Place, width: int) -> None:
        threads, pattern, stores = array.threads, place.pattern, kind == "store"
        if self.space == "shared" and threads.first_block:
            return
        numbers = threads.numbers if self.space == "global" else threads.numbers[: threads.padded]
        start, active = place.start - array.label.start + self.before, mask.lanes if stores else pattern.readers
        fresh = _mark(
            self.tables[kind], start, pattern.steps, active, numbers, self.shift, width >> self.shift or 1, stores
        )
        self.unread -= 0 if stores else fresh

    def result(self) -> ArrayUse:
        label = self.label
        grids = np.indices(label.shape, sparse=True)
        elements = (self.before + sum(i * stride for i, stride in zip(grids, label.strides, strict=True))) >> self.shift
        readers, writers = self.tables["load"][elements], self.tables["store"][elements]
        return ArrayUse(label.name, self.space, label.shape, label.dtype, self.threads_per_block, readers, writers)


class Tally:
    """What one site has done to one array, in one direction."""

    __slots__ = ("can_change", "cost", "ideal", "lanes", "ownership", "requests", "turn")

    def __init__(self, ownership: Ownership, can_change: bool) -> None:
        self.ownership, self.can_change = ownership, can_change
        self.requests = self.lanes = self.cost = self.ideal = self.turn = 0


class Site:
    """One place in the source that accesses memory or synchronises."""

    def __init__(self, recorder: "Recorder", location: Location, operation: Operation) -> None:
        self.recorder, self.location, self.operation = recorder, location, operation
        self.stamp = (len(recorder.sites) % shadow.SITES) << shadow.SITE_SHIFT
        self.tallies: dict[tuple[str, str, str, int], Tally] = {}
        self.events: dict[tuple[str, str | None], int] = defaultdict(int)
        self.polled, self.polls = "", 0  # the array that this atomic has left unchanged, and how many times in a row

    def count(self, counter: str, number: int, array: str | None = None) -> None:
        """Add to a counter that is not about requests."""
        self.events[counter, array] += number

    def record(self, array: "Array", kind: str, mask: Mask, place: Place, width: int) -> None:
        space, threads = array.space, array.threads
        self.recorder.budget.operations += ACCESS_COST[space] + width
        if space == "constant":
            return
        tally = self.tallies.get((array.name, space, kind, width))
        if tally is None:
            tally = Tally(self.recorder.ownership(array), array.memory.shadow is not None)
            self.tallies[array.name, space, kind, width] = tally
        if space == "global":
            self.recorder.budget.places.add(place.start)
        key = place.start & 127, width, kind, self.operation  # sectors and banks repeat every 128 bytes
        costs = place.pattern.costs.get(key)
        if costs is None:
            costs = place.pattern.costs[key] = self._cost(space, kind, place.addresses(), mask.lanes, width)
        tally.requests += mask.warps
        tally.lanes += mask.count
        tally.cost += costs[0]
        tally.ideal += costs[1]
        if tally.turn < SAMPLED_TURNS and threads.first_block == 0:
            self._sample(tally, array, kind, mask, place.addresses(), width)
        if tally.ownership.unread if kind == "load" else tally.ownership.small:
            tally.ownership.mark(array, kind, mask, place, width)

    def _cost(self, space: str, kind: str, addresses: ndarray, active: ndarray, width: int) -> tuple[int, int]:
        if space == "global":
            return traffic.count_sectors(addresses, active), 0
        return traffic.count_wavefronts(addresses, active, width, kind == "load")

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
                cost=self._cost(space, kind, *request, width)[0],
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
        self.events: list[Event] = []
        self.has_undefined = False  # an element was read before it was written
        self.has_unset = False  # a variable lived on in threads that had not assigned it
        self.mark_undefined: Callable[[Any, ndarray, Callable[[int], KernelError]], Any] | None = None  # in a replay

    def is_suspect(self) -> bool:
        """Whether a value that nobody set may have mattered. It takes a replay to tell."""
        return self.has_undefined or (self.has_unset and any(("shuffles", None) in site.events for site in self.sites))

    def flush(self) -> None:
        """Show what the kernel printed, once it has ended, as a GPU does."""
        text = "".join(self.output)
        if self.budget.lines > self.budget.most_lines:
            text = "".join(text.splitlines(keepends=True)[:FLOOD_SHOWN])
        if text:
            sys.stdout.write(text)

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
