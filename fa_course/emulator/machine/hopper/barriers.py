"""mbarriers: their phases, the arrivals and bytes that complete one, and whether each can fall in another phase."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy import ndarray

from fa_course.emulator.errors import Call, KernelError
from fa_course.emulator.machine.arrays import Array
from fa_course.emulator.machine.hopper.clocks import Clocks, merged
from fa_course.emulator.machine.hopper.log import Log
from fa_course.emulator.machine.hopper.roles import Wait, spell_calls, spell_threads
from fa_course.emulator.machine.masks import Mask, at
from fa_course.emulator.machine.races import element_at
from fa_course.emulator.machine.recorder import Site
from fa_course.emulator.machine.views import Either, Index, View
from fa_course.hardware.hopper import WARPGROUP

MOST = (1 << 20) - 1  # arrivals or bytes in a phase
INIT_FIX = "One thread calls init_barrier and proxy_fence(), and then all call cuda.syncthreads()."
COUNT_FIX = (
    "Give init_barrier the number of threads that arrive in each phase: every thread that calls `arrive` counts."
)
BYTES_FIX = "Give arrive_expecting the bytes of all the tiles of this phase. A tile counts in full, also past an edge."
REUSE_FIX = "If a stage is being used again, first wait until its last tile has been used, and check that wait's phase."
PHASE_FIX = (
    "A barrier's phases count from 0, one for each time that it is used. Check the phase, and that both sides go "
    "through the same number of tiles."
)


@dataclass
class Phase:
    number: int
    arrived: ndarray  # when each thread last did, or 0
    clock: ndarray  # what its arrivals knew
    arrivals: int = 0
    expected: int = 0  # bytes
    copied: int = 0
    events: list[int] = field(default_factory=list)  # of the log, that it waits for
    tiles: list[str] = field(default_factory=list)  # that are copied in it
    waits: list[tuple[ndarray, int, list[Call]]] = field(default_factory=list)  # that have seen it complete


@dataclass
class Barrier:
    name: str
    needs: int  # arrivals
    column: int  # in which a clock counts its complete phases
    maker: int
    made: int  # when
    before: Phase  # the last but one that is complete
    last: Phase
    phase: Phase


def one_array(view: View, thread: int) -> View:
    """The array that a variable holds in one thread."""
    while isinstance(view, Either):
        view = view.first if view.condition[thread] else view.second
    return view


def _times(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


class Barriers:
    """The mbarriers of one block, by address."""

    def __init__(self, clocks: Clocks, log: Log) -> None:
        self.clocks, self.log, self.roles, self.threads = clocks, log, log.roles, clocks.threads
        self.by_address: dict[int, Barrier] = {}
        self.in_step: set[int] = set()  # warpgroups whose products keep their warps together

    def _places(self, mask: Mask, barriers: View, index: Index) -> Iterator[tuple[int, str, ndarray]]:
        """Each barrier that an index means: its address, its name, and the threads that mean it."""
        if isinstance(barriers, Either):
            for array, part in zip((barriers.first, barriers.second), mask.split(barriers.condition), strict=True):
                yield from self._places(part, array, index) if part else ()
            return
        if not isinstance(barriers, Array) or barriers.space != "shared":
            raise KernelError("unsupported", "an mbarrier lies in shared memory.", "Use cuda.shared.array(n, uint64).")
        members = np.flatnonzero(mask.lanes)
        addresses = barriers.place(mask, index, "uses the barrier").addresses()[members]
        for address in sorted(set(addresses.tolist())):
            some = members[addresses == address]
            yield address, element_at(barriers, address), some

    def find(self, mask: Mask, barriers: View, index: Index) -> Iterator[tuple[Barrier, ndarray]]:
        for address, name, members in self._places(mask, barriers, index):
            barrier = self.by_address.get(address)
            if barrier is None:
                raise self.threads.error("uninitialized", members[0], f"uses {name} before its init_barrier.", INIT_FIX)
            early = members[self.clocks.table[members, barrier.maker] < barrier.made]
            if len(early):
                deed = f"uses {name}, which thread {barrier.maker} sets up, with no barrier in between."
                raise self.threads.error("race", early[0], deed, INIT_FIX, self.threads.identities[barrier.maker])
            yield barrier, members

    def _phase(self, number: int) -> Phase:
        return Phase(number, np.zeros(self.threads.size, np.int32), np.zeros(0, np.int32))

    def init(self, site: Site, mask: Mask, barriers: View, index: Index, arrivals: int | ndarray) -> None:
        for address, name, members in self._places(mask, barriers, index):
            maker, needs = int(members[0]), at(arrivals, members[0])
            if not 1 <= needs <= MOST:
                deed = f"sets up {name} for {needs} arrivals; a barrier takes 1 to {MOST:,}."
                raise self.threads.error("barrier", maker, deed, COUNT_FIX)
            made = int(self.clocks.tell(members)[maker])
            self.clocks.table[members, maker] = made
            column = self.clocks.column((address, made))
            self.by_address[address] = Barrier(name, needs, column, maker, made, *map(self._phase, (-2, -1, 0)))

    def _unsure(self, barrier: Barrier, phase: Phase, members: ndarray) -> int | None:
        """A thread that cannot be sure that the phase is complete."""
        table = self.clocks.table
        unsure = members[table[members, barrier.column] <= phase.number]
        if len(unsure) and not phase.expected:  # it is enough to know of every arrival
            unsure = unsure[(table[unsure, : self.clocks.size] < phase.arrived).any(axis=1)]
        return int(unsure[0]) if len(unsure) else None

    def arrive(self, site: Site, mask: Mask, barriers: View, index: Index, n_bytes: int | ndarray = 0) -> None:
        for barrier, members in self.find(mask, barriers, index):
            phase, last, clock = barrier.phase, barrier.last, self.clocks.tell(members)
            if (thread := self._unsure(barrier, last, members)) is not None:
                deed = (
                    f"arrives at {barrier.name} for phase {phase.number}, but nothing makes sure that phase "
                    f"{last.number} is complete. That one takes {_times(barrier.needs, 'arrival')}, which it had from "
                    f"{spell_threads(np.flatnonzero(last.arrived))}."
                )
                raise self.threads.error("barrier", thread, deed, REUSE_FIX if last.expected else COUNT_FIX)
            sizes = np.broadcast_to(n_bytes, self.threads.size)[members]
            phase.arrivals, phase.expected = phase.arrivals + len(members), phase.expected + int(sizes.sum())
            if phase.arrivals > barrier.needs:
                deed = (
                    f"makes arrival {barrier.needs + 1} of {phase.arrivals} at {barrier.name} in phase {phase.number}, "
                    f"which takes {barrier.needs}."
                )
                if phase.arrivals - len(members) == barrier.needs:
                    deed += f" It still waits for bytes: {self._bytes(phase)}."
                thread = members[barrier.needs - phase.arrivals]
                raise self.threads.error("barrier", thread, deed, BYTES_FIX if "bytes" in deed else COUNT_FIX)
            if sizes.min() < 0 or phase.expected > MOST:
                deed = f"makes {barrier.name} expect {phase.expected:,} bytes; a phase takes 0 to {MOST:,}."
                raise self.threads.error("barrier", members[0], deed, BYTES_FIX)
            phase.arrived[members], phase.clock = self.threads.time, merged(phase.clock, clock)
            phase.events += self.log.mark()
            self._advance(barrier, members[0])

    def count_bytes(self, barrier: Barrier, thread: int, clock: ndarray, n_bytes: int) -> None:
        """A copy that this thread started has landed."""
        last = barrier.last
        if clock[self.clocks.size + barrier.maker] < barrier.made:
            deed = f"has the copy engine count on {barrier.name}, with no proxy_fence since its init_barrier."
            raise self.threads.error("race", thread, deed, INIT_FIX)
        if self._unsure(barrier, last, np.array([thread])) is not None:
            deed = (
                f"copies {n_bytes:,} more bytes on {barrier.name}, whose phase {last.number} may not be complete, "
                f"and expects only the {last.expected:,} of earlier copies."
            )
            raise self.threads.error("barrier", thread, deed, f"{BYTES_FIX} {REUSE_FIX}")
        barrier.phase.copied += n_bytes
        self._advance(barrier, thread)

    def _bytes(self, phase: Phase) -> str:
        return f"it expects {phase.expected:,} bytes, and its copies bring {phase.copied:,}"

    def _advance(self, barrier: Barrier, thread: int) -> None:
        phase = barrier.phase
        if phase.arrivals < barrier.needs or phase.copied < phase.expected:
            return
        if phase.copied > phase.expected:
            deed = f"overfills phase {phase.number} of {barrier.name}: {self._bytes(phase)}."
            raise self.threads.error("barrier", thread, deed, BYTES_FIX)
        for members, time, calls in barrier.last.waits:
            for warp in np.unique(members // 32).tolist():
                size = WARPGROUP if warp // 4 in self.in_step else 32
                if phase.clock[warp * 32 // size * size :][:size].max() <= time:
                    deed = (
                        f"waits for phase {phase.number - 1} of {barrier.name}, but phase {phase.number} may be "
                        f"complete before it looks ({spell_calls(calls)}). It would then wait for phase "
                        f"{phase.number + 1}."
                    )
                    fix = "Start a barrier's next phase only when every warp that waits for this one is past its wait."
                    waiter = members[members // 32 == warp][0]
                    raise self.threads.error("barrier", waiter, deed, fix).locate_call(calls)
        phase.clock[barrier.column] = phase.number + 1
        barrier.before, barrier.last, barrier.phase = barrier.last, phase, self._phase(phase.number + 1)

    def wait(self, site: Site, mask: Mask, barriers: View, index: Index, phases: int | ndarray) -> None:
        site.count("barrier_waits", mask.warps)
        site.recorder.budget.operations += 60
        for barrier, members in self.find(mask, barriers, index):
            asked = np.broadcast_to(phases, self.threads.size)[members].astype(np.int32)
            for number in sorted(set(asked.tolist())):
                self._wait(barrier, members[asked == number], number)

    def _wait(self, barrier: Barrier, members: ndarray, number: int) -> None:
        explain, rank = partial(self._explain, barrier, number), partial(self._rank, barrier, number)
        self.log.mark()
        self.roles.wait(Wait(members, lambda: not (barrier.last.number ^ number) & 1, explain, rank))
        seen = barrier.last
        self._require_sure(barrier, barrier.before, members)
        self.clocks.learn(members, seen.clock)
        self.log.add("wait", ", ".join(seen.tiles) or "release", seen.events)
        seen.waits.append((members, self.threads.time, self.roles.here()))

    def _require_sure(self, barrier: Barrier, phase: Phase, members: ndarray) -> None:
        if (thread := self._unsure(barrier, phase, members)) is not None:
            deed = (
                f"waits for phase {phase.number + 1} of {barrier.name}, but nothing makes sure that phase "
                f"{phase.number} is complete. If it is not, this wait ends at once: a barrier only tells odd from even."
            )
            raise self.threads.error("barrier", thread, deed, PHASE_FIX)

    def _rank(self, barrier: Barrier, number: int) -> int:
        """A phase that is partly done says more than one that nobody has come to."""
        return 1 if barrier.phase.expected else 2 if barrier.phase.arrivals or barrier.phase.copied else 3

    def _explain(self, barrier: Barrier, number: int) -> tuple[str, str]:
        phase = barrier.phase
        text = f"waiting for phase {number} of {barrier.name}. Its current phase, {phase.number}, has "
        if phase.arrivals == barrier.needs:
            return f"{text}its {_times(barrier.needs, 'arrival')}, but {self._bytes(phase)}.", BYTES_FIX
        text += f"{phase.arrivals} of {_times(barrier.needs, 'arrival')}"
        if phase.arrivals:
            return f"{text}, from {spell_threads(np.flatnonzero(phase.arrived))}.", COUNT_FIX
        if phase.copied:
            return f"{text}, and {phase.copied:,} copied bytes.", "Call arrive_expecting once in each phase."
        return f"{text}.", PHASE_FIX
