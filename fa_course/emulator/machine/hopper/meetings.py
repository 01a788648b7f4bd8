"""Calls at which threads of several roles wait for each other: block barriers, named barriers and register moves."""

from typing import Any

import numpy as np
from numpy import ndarray

from fa_course.emulator.errors import KernelError
from fa_course.emulator.machine import shadow, sync
from fa_course.emulator.machine.hopper.clocks import Clocks
from fa_course.emulator.machine.hopper.log import Log
from fa_course.emulator.machine.hopper.products import whole_group
from fa_course.emulator.machine.hopper.roles import Meeting, Roles, Wait, spell_threads
from fa_course.emulator.machine.masks import Mask
from fa_course.emulator.machine.recorder import Site
from fa_course.emulator.machine.threads import Threads
from fa_course.hardware.hopper import WARPGROUP

NAMES = range(1, 16)
GROUP_FIX = "Give sync_group the number of threads that call it, in whole warps, and each group its own name."
POOL_FIX = "Release more registers in the producer, or claim fewer: the warpgroups' counts may not add up to more."


class Meetings:
    """Stands in for the module `sync` in translated code, whose barriers would need all the threads at once."""

    def __init__(self, clocks: Clocks, log: Log) -> None:
        self.clocks, self.log, self.roles, self.threads = clocks, log, log.roles, clocks.threads
        self.last_use: dict[int, tuple[ndarray, int]] = {}  # of each named barrier: by whom, and when

    def __getattr__(self, name: str) -> Any:
        return getattr(sync, name)

    def _meet(self, key: Any, *arguments: Any) -> Meeting:
        meeting = self.roles.meet(key, *arguments, events=self.log.mark())  # type: ignore[misc]
        self.log.add("wait", "sync", meeting.events)
        return meeting

    def syncthreads(self, threads: Threads, site: Site, mask: Mask, vote: Any = None) -> Meeting:
        def explain(lanes: ndarray) -> tuple[str, str]:
            absent = spell_threads(np.flatnonzero(self.roles.running & ~lanes))
            return f"in cuda.syncthreads(), waiting for {absent}.", f"{sync.BARRIER_FIX} One role can use sync_group."

        def then(meeting: Meeting) -> None:
            self.clocks.share(np.flatnonzero(threads.everyone.lanes))
            threads.clocks[:, shadow.BARRIER_TIME] = threads.time
            site.count("barriers", 1)

        site.recorder.budget.operations += 40
        return self._meet(site, mask, lambda lanes: not (self.roles.running & ~lanes).any(), explain, then, vote)

    def syncthreads_vote(self, threads: Threads, site: Site, mask: Mask, how: str, predicate: Any) -> int:
        meeting = self.syncthreads(threads, site, mask, np.count_nonzero(mask.lanes & predicate))
        votes = sum(meeting.notes)
        return int({"count": votes, "and": votes == np.count_nonzero(meeting.lanes), "or": votes > 0}[how])

    def syncwarp(self, threads: Threads, site: Site, mask: Mask, named: Any = sync.FULL) -> None:
        groups = threads.in_block >> 5 << 32 | sync.lanes_taking_part(threads, site, mask, named)
        for group in np.unique(groups[mask.lanes]):
            self.clocks.share(np.flatnonzero(mask.lanes & (groups == group)))

    def sync_group(self, site: Site, mask: Mask, names: Any, counts: Any) -> None:
        threads = self.threads
        if type(mask.simplify(names)) is ndarray:
            for part in mask.split(names == names[mask.lanes.argmax()]):
                assert part is not None
                self.sync_group(site, part, names, counts)
            return
        name, count, first = mask.simplify(names), mask.simplify(counts), int(mask.lanes.argmax())
        if name not in NAMES or type(count) is ndarray or count % 32 or not 0 < count <= threads.size:
            deed = f"calls sync_group({name}, {np.max(count)}) in a block of {threads.per_block} threads."
            raise threads.error("barrier", first, deed, f"Names go from 1 to 15. {GROUP_FIX}")
        sync.lanes_taking_part(threads, site, mask, sync.FULL)

        def come(lanes: ndarray) -> int:
            return 32 * int(np.count_nonzero(lanes.reshape(-1, 32).any(axis=1)))

        def explain(lanes: ndarray) -> tuple[str, str]:
            return f"in sync_group({name}, {count}), to which only {come(lanes)} threads have come.", GROUP_FIX

        def then(meeting: Meeting) -> None:
            members = np.flatnonzero(meeting.lanes)
            earlier, time = self.last_use.get(name, (members[:0], 0))
            clock = self.clocks.tell(members)
            if come(meeting.lanes) > count or len(set(meeting.notes)) > 1:
                deed = f"is one of {come(meeting.lanes)} threads in sync_group({name}), for {min(meeting.notes)}."
                raise threads.error("barrier", first, deed, GROUP_FIX)
            if len(earlier) and clock[earlier].max() < time:
                deed = f"calls sync_group({name}, {count}), where it may meet {spell_threads(earlier)} by mistake."
                raise threads.error("barrier", first, deed, GROUP_FIX)
            self.clocks.learn(members, clock)
            self.last_use[name] = members, threads.time
            site.count("group_barriers", 1)

        site.recorder.budget.operations += 40
        self._meet(name, mask, lambda lanes: come(lanes) >= count, explain, then, count)


class Pool:
    """A block's registers: so many for each thread of each warp. `start` is None without `launch_bounds`."""

    def __init__(self, roles: Roles, start: int | None) -> None:
        self.roles, self.threads, self.start = roles, roles.threads, start
        self.held = np.full(self.threads.size // 32, start or 0)

    def move(self, site: Site, mask: Mask, primitive: str, count: int) -> None:
        if self.start is None:
            message = f"{primitive} needs to know how many registers a thread starts with."
            raise KernelError("launch", message, "Decorate the kernel with @cuda.jit(launch_bounds=(threads, 1)).")
        whole_group(self.roles, site, mask, primitive)
        members, total = np.flatnonzero(mask.lanes), self.start * len(self.held)
        warps = members[::32] // 32
        held = int(self.held[warps[0]])
        if count < held if primitive == "claim_registers" else count > held:
            deed = f"calls {primitive}({count}) when it has {held} registers."
            raise self.threads.error("barrier", members[0], deed, "Release down to fewer, and claim up to more.")

        def spare() -> int:
            return total - int(self.held.sum())

        def explain() -> tuple[str, str]:
            text = (
                f"in claim_registers({count}), waiting for {count - held} more registers a thread. The block started "
                f"with {self.start} a thread, or {total * 32:,}, and {spare() * 32:,} are free."
            )
            return text, f"{POOL_FIX[:-1]} than {total * 32 // WARPGROUP}."

        self.roles.wait(Wait(members, lambda: (count - held) * len(warps) <= spare(), explain, lambda: -1))
        self.held[warps] = count
