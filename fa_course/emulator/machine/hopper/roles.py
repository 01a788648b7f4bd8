"""The scheduler. Each role is a coroutine that runs the whole kernel for its threads, until it has to wait."""

import sys
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from fa_course.emulator.errors import Call, KernelError, line_name
from fa_course.emulator.machine.hopper.coroutine import Coroutine
from fa_course.emulator.machine.masks import Mask
from fa_course.emulator.machine.threads import Threads
from fa_course.hardware.hopper import WARPGROUP

UNITS = {WARPGROUP: "warpgroup", 32: "warp", 1: "thread"}
Calls = Callable[[FrameType | None], list[Call]]  # the source lines that a frame is in, the kernel's first


class Wait(NamedTuple):
    """Why a role stands still. `explain` gives what it waits for with what is missing, and the usual cure."""

    members: ndarray
    is_over: Callable[[], bool]
    explain: Callable[[], tuple[str, str]]
    rank: Callable[[], int]  # in a deadlock, the wait with the least is the likeliest cause


@dataclass
class Role:
    mask: Mask
    coroutine: Coroutine
    stacks: list[list[Any]]  # what the block's hold while this role runs
    wait: Wait | None = None
    frame: FrameType | None = None  # in which it waits


@dataclass
class Meeting:
    """Threads that wait for each other at one call."""

    lanes: ndarray
    over: bool = False
    notes: list[Any] = field(default_factory=list)  # what each role brought
    events: list[int] = field(default_factory=list)  # of the log, that they had got to


def spell_threads(members: ndarray) -> str:
    """Some threads of a block, in the largest units that they fill."""
    size = next(size for size in UNITS if len(np.unique(members // size)) * size == len(members))
    unit, numbers = UNITS[size], np.unique(members // size)
    if len(numbers) == 1:
        return f"{unit} {numbers[0]}"
    if len(numbers) > 2 and numbers[-1] - numbers[0] == len(numbers) - 1:
        return f"{unit}s {numbers[0]} to {numbers[-1]}"
    if len(numbers) > 8:
        return f"{len(numbers)} {unit}s from {unit} {numbers[0]} on"
    return f"{unit}s {', '.join(map(str, numbers[:-1]))} and {numbers[-1]}"


def spell_calls(calls: list[Call]) -> str:
    """A place, by the last line in the kernel's own file, and then the line of another file that it leads to."""
    own = [call for call in calls if call.file == calls[0].file][-1]
    further = f", which leads to {line_name(calls[-1][:2], own.file)}" if calls[-1] is not own else ""
    return line_name(own[:2], own.file) + further


class Roles:
    """The roles of one block: runs of `width` threads, which take turns in the order of their numbers."""

    def __init__(self, threads: Threads, stacks: list[list[Any]], width: int, calls: Calls) -> None:
        self.threads, self.stacks, self.width, self.calls = threads, stacks, width, calls
        self.ended = np.zeros(threads.size, bool)
        self.meetings: dict[Hashable, Meeting] = {}
        self.current: Role

    def run(self, kernel: Callable[[Mask], None]) -> None:
        threads, outer, roles = self.threads, self._saved(), []
        for first in range(0, threads.per_block, self.width):
            mask = threads.everyone.split(threads.in_block // self.width == first // self.width)[0]
            assert mask is not None
            roles.append(Role(mask, Coroutine(partial(kernel, mask)), outer))
        try:
            while waiting := [role for role in roles if not role.coroutine.ended]:
                if not sum(map(self._take_turn, waiting)):
                    raise self._deadlock(waiting)
        finally:
            last = self._saved()
            for role in roles:
                role.coroutine.close()
            self._restore(last)

    def _saved(self) -> list[list[Any]]:
        return [list(stack) for stack in self.stacks]

    def _restore(self, saved: list[list[Any]]) -> None:
        for stack, items in zip(self.stacks, saved, strict=True):
            stack[:] = items

    def _take_turn(self, role: Role) -> bool:
        if role.wait is not None and not role.wait.is_over():
            return False
        self.current, role.wait, role.frame = role, None, None
        self._restore(role.stacks)
        role.coroutine.resume()
        role.stacks = self._saved()
        if role.coroutine.ended:
            self.ended |= role.mask.lanes
        return True

    @property
    def running(self) -> ndarray:
        """The threads that have not left the kernel."""
        return self.threads.alive & ~self.ended

    def here(self) -> list[Call]:
        return self.calls(sys._getframe())

    def wait(self, wait: Wait) -> None:
        while not wait.is_over():
            self.current.wait, self.current.frame = wait, sys._getframe()
            self.current.coroutine.pause()

    def meet(
        self,
        key: Hashable,
        mask: Mask,
        is_full: Callable[[ndarray], bool],
        explain: Callable[[ndarray], tuple[str, str]],
        then: Callable[[Meeting], None] | None = None,
        note: Any = None,
        events: Iterable[int] = (),
    ) -> Meeting:
        """Wait until enough threads have come with this key. `then` runs once, before any of them goes on."""
        meeting = self.meetings.setdefault(key, Meeting(np.zeros(self.threads.size, bool)))
        meeting.lanes |= mask.lanes
        meeting.notes.append(note)
        meeting.events += events
        members = np.flatnonzero(mask.lanes)
        self.wait(Wait(members, lambda: meeting.over or is_full(meeting.lanes), lambda: explain(meeting.lanes), int))
        if not meeting.over:
            meeting.over = True
            del self.meetings[key]
            if then is not None:
                then(meeting)
        return meeting

    def _deadlock(self, roles: list[Role]) -> KernelError:
        stuck: dict[tuple[tuple[Call, ...], str, str], list[ndarray]] = {}
        waits = [(role.wait, role.frame) for role in roles if role.wait is not None]
        for wait, frame in sorted(waits, key=lambda pair: pair[0].rank()):
            stuck.setdefault((tuple(self.calls(frame)), *wait.explain()), []).append(wait.members)
        lines = [f"block {self.threads.name(0).rpartition('block ')[2]} can never finish."]
        for (calls, text, _), members in stuck.items():
            lines.append(f"  {spell_threads(np.concatenate(members))} ({spell_calls(list(calls))}): {text}")
        if len(gone := np.flatnonzero(self.threads.everyone.lanes & ~self.running)):
            lines.append(f"  {spell_threads(gone)}: left the kernel.")
        calls, _, fix = next(iter(stuck))
        involved = tuple(self.threads.identify(self.threads.identities[members[0][0]]) for members in stuck.values())
        return KernelError("deadlock", "\n".join(lines), fix, threads=involved).locate_call(calls)
