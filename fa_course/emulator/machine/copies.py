"""Async copies. The bytes move at once, but nobody may touch them until the copying thread has waited."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fa_course.emulator.errors import KernelError
from fa_course.emulator.machine import shadow
from fa_course.emulator.machine.arrays import Array
from fa_course.emulator.machine.masks import Mask
from fa_course.emulator.machine.memory import Memory
from fa_course.emulator.machine.recorder import Site
from fa_course.emulator.machine.threads import Threads
from fa_course.emulator.machine.views import Either, Index, View


@dataclass
class Copy:
    memory: Memory
    addresses: np.ndarray
    size: int
    lanes: np.ndarray  # the threads whose part is still in flight
    group: np.ndarray  # how many groups each thread had committed before it


class Copies:
    """The copies in flight in one batch of blocks."""

    def __init__(self, threads: Threads) -> None:
        self.threads = threads
        self.committed = threads.zeros
        self.in_flight: list[Copy] = []

    def start(
        self, site: Site, mask: Mask, size: int, to: View, to_index: Index, source: View, source_index: Index
    ) -> None:
        if isinstance(to, Either):
            return to.each(mask, lambda one, part: self.start(site, part, size, one, to_index, source, source_index))
        if isinstance(source, Either):
            return source.each(mask, lambda one, part: self.start(site, part, size, to, to_index, one, source_index))
        if not (
            isinstance(to, Array) and isinstance(source, Array) and (to.space, source.space) == ("shared", "global")
        ):
            raise KernelError("unsupported", "copy_async copies from a global array to a shared one.")
        count = size // source.unit
        data = source.read(site, mask, source.place(mask, source_index, "copies", count), count)
        place = to.place(mask, to_index, "copies to", size // to.unit)
        to.write(site, mask, place, data, shadow.IN_FLIGHT)
        site.count("async_copies", mask.warps, to.name)
        self.in_flight.append(Copy(to.memory, place.addresses(), size, mask.lanes, self.committed))

    def commit(self, mask: Mask) -> None:
        self.committed = self.committed + mask.lanes

    def wait(self, mask: Mask, pending: Any) -> None:
        """Copies that have not been committed are not waited for."""
        finished = np.where(mask.lanes, self.committed - pending, 0)
        for copy in self.in_flight:
            landing = copy.lanes & (copy.group < finished)
            shadow.land_copies(
                copy.memory.shadow, copy.addresses, landing, copy.size, copy.memory.shift, self.threads.time
            )
            copy.lanes = copy.lanes ^ landing
        self.in_flight = [copy for copy in self.in_flight if copy.lanes.any()]
