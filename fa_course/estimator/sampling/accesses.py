"""What the sampled accesses cost: wavefronts, sectors, cache lines, collisions, and how soon data is reused."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy import ndarray

from fa_course.emulator import traffic
from fa_course.emulator.machine.masks import Mask
from fa_course.emulator.machine.patterns import Place
from fa_course.emulator.machine.recorder import Site
from fa_course.emulator.native import native

from .memory import SECTOR

LINE = 128
STEPS_PER_OCTAVE = 4
GAPS = 40 * STEPS_PER_OCTAVE  # bucket b is for a reuse 2 ** (b / 4) sectors later. The last is for a first use
Key = tuple[int, str, str]  # a site's number, a space and a direction


@dataclass
class Accesses:
    """What one block does to one array at one place in the source, scaled up for its skipped turns."""

    requests: float = 0
    lanes: float = 0
    bytes: float = 0
    wavefronts: float = 0
    ideal: float = 0  # wavefronts with no bank conflicts
    sectors: float = 0
    lines: float = 0
    collisions: float = 0  # of atomics: the most lanes on one address, summed over the requests
    # Sectors by the gap since the block last loaded them, which is what L1 sees, and last touched them, for L2.
    gaps: ndarray = field(default_factory=lambda: np.zeros((2, GAPS)))
    by_address: Counter[int] = field(default_factory=Counter)  # of global atomics: the updates of each address
    by_kib: Counter[int] = field(default_factory=Counter)  # and the turns that the lines of each KiB take


@native
def _reuse(
    seen: ndarray, places: ndarray, addresses: ndarray, active: ndarray, clock: float, load: bool, share: float,
    gaps: ndarray,
) -> tuple[int, int]:  # fmt: skip
    """Enter each request's sectors in `gaps`. Returns the sectors and the cache lines, summed over the requests."""
    sectors = lines = 0
    found = np.empty(32, np.int64)
    for first in range(0, len(places), 32):
        before, count = clock + sectors, 0
        for thread in range(first, first + 32):
            slot = places[thread] // SECTOR
            if not active[thread] or seen[slot, 1] > before:
                continue
            sectors += 1
            now = clock + sectors
            for level in range(2):
                since = seen[slot, level]
                gaps[level, int(math.log2(now - since) * STEPS_PER_OCTAVE) if since else GAPS - 1] += share
            seen[slot, 1] = now
            if load:
                seen[slot, 0] = now
            line, new = addresses[thread] // LINE, True
            for i in range(count):
                new &= found[i] != line
            if new:
                found[count] = line
                count += 1
        lines += count
    return sectors, lines


class SampledSite(Site):
    """A site that scales its counts by the sampler's weight."""

    number: int
    found: dict[tuple[Key, str], Accesses]
    widths: dict[Key, int]

    def _counts(self, key: Key, array: str) -> Accesses:
        return self.found.get((key, array)) or self.found.setdefault((key, array), Accesses())

    def record_tile(self, array: str, kind: str, size: int) -> None:
        """The copy engine moves so many bytes, in whole lines and past L1."""
        sampler: Any = self.recorder.budget
        sampler.operations += 40
        counts, moved = self._counts((self.number, "global", kind), array), sampler.share * size
        counts.requests += sampler.share
        counts.bytes += moved
        counts.sectors += moved / SECTOR
        counts.lines += moved / LINE
        counts.wavefronts += moved / LINE
        counts.gaps[:, -1] += moved / SECTOR

    def record(self, array: Any, kind: str, mask: Mask, place: Place, width: int) -> None:
        sampler: Any = self.recorder.budget
        space, share = array.space, sampler.share
        sampler.operations += 40 if space == "global" else 10
        if space == "constant":
            return
        key = self.number, space, kind
        counts = self._counts(key, array.name if space == "global" else "")
        counts.requests += share * mask.warps
        counts.lanes += share * mask.count
        counts.bytes += share * mask.count * width
        if space == "global":
            addresses = place.pattern.addresses  # type: ignore[attr-defined]
            seen, load = array.memory.seen, kind == "load"
            sectors, lines = _reuse(
                seen, place.addresses(), addresses, mask.lanes, sampler.clock, load, share, counts.gaps
            )
            sampler.clock += sectors
            sampler.operations += sectors // 8
            counts.sectors += share * sectors
            counts.lines += share * lines
            passes = traffic.count_wavefronts(addresses, mask.lanes, width, load)
        else:
            width = max(width, self.widths.get(key, 0))
            costs, pattern = place.pattern.costs, (place.start & 127, width, kind)
            if pattern not in costs:
                costs[pattern] = traffic.count_wavefronts(place.addresses() & -width, mask.lanes, width, kind == "load")
            passes, addresses = costs[pattern], None
        counts.wavefronts += share * passes[0]
        counts.ideal += share * passes[1]
        if kind == "atomic" and share:
            sampler.operations += mask.count // 2
            _collide(counts, place.addresses() if addresses is None else addresses, mask, share, space == "global")


def _collide(counts: Accesses, addresses: ndarray, mask: Mask, share: float, is_global: bool) -> None:
    """Lanes that update one address take turns."""
    threads = np.flatnonzero(mask.lanes)
    pairs, lanes = np.unique(threads >> 5 << 48 | addresses[threads], return_counts=True)  # of a warp and an address
    counts.collisions += share * np.maximum.reduceat(lanes, np.unique(pairs >> 48, return_index=True)[1]).sum()
    if is_global:
        starts = np.unique(pairs // LINE, return_index=True)[1]
        _add(counts.by_address, pairs % 2**48, lanes * share)
        _add(counts.by_kib, pairs[starts] % 2**48 // 1024, np.maximum.reduceat(lanes, starts) * share)


def _add(counter: Counter[int], keys: ndarray, amounts: ndarray) -> None:
    keys, which = np.unique(keys, return_inverse=True)
    counter.update(dict(zip(keys.tolist(), np.bincount(which, amounts).tolist(), strict=True)))
