"""Orders the threads' use of shared memory against that of the copy engine and the tensor cores."""

from typing import Any

import numpy as np
from numpy import ndarray

from fa_course.emulator.errors import KernelError, line_name
from fa_course.emulator.machine import shadow
from fa_course.emulator.machine.arrays import Array
from fa_course.emulator.machine.hopper.clocks import Clocks, Deed
from fa_course.emulator.machine.hopper.log import WORK, Log
from fa_course.emulator.machine.hopper.roles import spell_calls
from fa_course.emulator.machine.masks import Mask
from fa_course.emulator.machine.memory import Memory
from fa_course.emulator.machine.patterns import Place
from fa_course.emulator.machine.recorder import Site
from fa_course.emulator.native import native
from fa_course.hardware.hopper import LINE

THREAD = (1 << shadow.BLOCK_SHIFT) - 1  # the bits of a stamp
TIME_SHIFT = shadow.TIME_SHIFT
FENCE_FIX = "The threads that write a tile call proxy_fence() after their writes, and before the barrier."
WRITE_FIX = (
    "Put proxy_fence() and then a barrier between the threads' writes and this. "
    "If the write is meant for the next tile, give it another buffer."
)
READ_FIX = (
    "Wait until every warp that reads the tile has released it. A warp whose first lane arrives for all its lanes "
    "calls cuda.syncwarp() first."
)


@native
def _first_unordered(stamps: ndarray, lines: ndarray, per_line: int, clock: ndarray) -> int:
    """The first stamp in these lines that the clock does not cover, or 0."""
    for line in lines:
        for unit in range(line * per_line, (line + 1) * per_line):
            for stamp in stamps[unit]:
                if stamp >> TIME_SHIFT >= clock[stamp & THREAD]:
                    return stamp
    return 0


@native
def _note_reads(reads: ndarray, units: ndarray, active: ndarray, count: int, stamp: int, identities: ndarray) -> None:
    for thread in range(len(units)):
        if active[thread]:
            reads[units[thread] : units[thread] + count, thread >> 5] = stamp | identities[thread]


class Uses:
    """For each line of shared memory, the last deed of one kind."""

    def __init__(self, lines: int) -> None:
        self.columns, self.counts = np.zeros(lines, np.intp), np.zeros(lines, np.int32)
        self.deeds = np.empty(lines, object)

    def note(self, lines: ndarray, deed: Deed) -> None:
        self.columns[lines], self.counts[lines] = deed.column, deed.count
        boxed = np.empty(1, object)
        boxed[0] = deed
        self.deeds[lines] = boxed


class Watch:
    """Who last used each part of one block's shared memory."""

    def __init__(self, memory: Memory, clocks: Clocks, log: Log) -> None:
        self.log = log
        assert memory.shadow is not None
        self.memory, self.stamps, self.clocks, self.threads = memory, memory.shadow, clocks, clocks.threads
        self.lines, self.per_line = len(memory.data) // LINE, LINE >> memory.shift
        self.filled = Uses(self.lines)
        self.readers: dict[int, Uses] = {}  # by column: one warpgroup's products, or one thread's copies out
        self.reads = np.zeros((len(self.stamps), self.threads.size // 32), np.int64)  # the latest of each warp
        self.read_by_threads = np.zeros(self.lines, bool)

    def by_threads(self, array: Array, site: Site, mask: Mask, place: Place, width: int, writes: bool) -> None:
        """Check an ordinary access against the copies and products, and remember a read."""
        addresses, threads = place.addresses(), self.threads
        lines = addresses // LINE
        self.log.effort += WORK
        for uses in (self.filled, *(self.readers.values() if writes else ())):
            counts = uses.counts[lines]
            if not counts.any():
                continue
            thread = mask.first(self.clocks.table[threads.in_block, uses.columns[lines]] < counts)
            if thread is not None:
                raise self._too_early(thread, f"{'writes' if writes else 'reads'} `{array.name}`", uses, lines[thread])
        if not writes:
            shift, stamp = self.memory.shift, threads.time << TIME_SHIFT | site.stamp
            _note_reads(self.reads, addresses >> shift, mask.lanes, width >> shift, stamp, threads.identities)
            self.read_by_threads[lines[mask.lanes]] = True

    def read(self, site: Site, thread: int, clock: ndarray, lines: ndarray, doing: str, deed: Deed) -> None:
        """A product or a copy out reads these lines, and whoever started it knew `clock`."""
        self._after_deeds(thread, clock, lines, doing, self.filled)
        self._after_writes(site, thread, clock, lines, doing)
        if deed.column not in self.readers:
            self.readers[deed.column] = Uses(self.lines)
        self.readers[deed.column].note(lines, deed)

    def overwrite(self, site: Site, thread: int, clock: ndarray, lines: ndarray, doing: str) -> None:
        """Check that a copy may fill these lines."""
        self._after_deeds(thread, clock, lines, doing, *self.readers.values())
        read = lines[self.read_by_threads[lines]]
        if stamp := _first_unordered(self.reads, read, self.per_line, clock):
            text = f"{doing} while {self._spell(site, stamp, 'may still read it')}."
            raise self.threads.error("race", thread, text, READ_FIX, stamp)
        self._after_deeds(thread, clock, lines, doing, self.filled)
        self._after_writes(site, thread, clock, lines, doing)

    def fill(self, lines: ndarray, deed: Deed) -> None:
        self.filled.note(lines, deed)
        stamps = self.stamps[: self.lines * self.per_line].reshape(self.lines, self.per_line, -1)
        stamps[lines] = 0
        stamps[lines, :, shadow.WRITER] = self.threads.identities[1]  # at time 0, which every thread is past

    def _after_deeds(self, thread: int, clock: ndarray, lines: ndarray, doing: str, *kinds: Uses) -> None:
        for uses in kinds:
            early = clock[uses.columns[lines]] < uses.counts[lines]
            if early.any():
                raise self._too_early(thread, doing, uses, lines[early.argmax()])

    def _after_writes(self, site: Site, thread: int, clock: ndarray, lines: ndarray, doing: str) -> None:
        writers = self.stamps[:, shadow.WRITER : shadow.WRITER + 1]
        unfenced = _first_unordered(writers, lines, self.per_line, clock[self.clocks.size :])
        if not unfenced:
            return
        stamp = _first_unordered(writers, lines, self.per_line, clock)
        between, fix = ("barrier", WRITE_FIX) if stamp else ("proxy_fence", FENCE_FIX)
        text = f"{doing}, which {self._spell(site, stamp or unfenced, 'writes')}, with no {between} in between."
        raise self.threads.error("race", thread, text, fix, stamp or unfenced)

    def _spell(self, site: Site, stamp: int, verb: str) -> str:
        earlier = site.recorder.sites[(stamp >> shadow.SITE_SHIFT) % shadow.SITES].location
        return f"thread {stamp & THREAD} {verb} ({line_name(earlier, site.location.file)})"

    def _too_early(self, thread: int, doing: str, uses: Uses, line: int) -> KernelError:
        deed = uses.deeds[line]
        state = "may not have landed" if uses is self.filled else "may still read it"
        return self.threads.error(
            "race", thread, f"{doing} while {deed.text} ({spell_calls(deed.calls)}) {state}.", deed.fix
        )


class WatchedArray(Array):
    """A shared array that the copy engine and the tensor cores may use too."""

    watch: Watch

    def read(self, site: Site, mask: Mask, place: Place, count: int) -> ndarray:
        self.watch.by_threads(self, site, mask, place, count * self.unit, False)
        return super().read(site, mask, place, count)

    def claim(self, site: Site, mask: Mask, place: Place, rows: ndarray, width: int, *rest: Any) -> None:
        self.watch.by_threads(self, site, mask, place, width, True)
        super().claim(site, mask, place, rows, width, *rest)
