"""One block of a kernel that uses Hopper's primitives, with all that translated code asks of it."""

from collections.abc import Callable
from copy import copy
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from fa_course.emulator.machine.arrays import Array
from fa_course.emulator.machine.batch import Batch, SharedLayout
from fa_course.emulator.machine.hopper.barriers import Barriers
from fa_course.emulator.machine.hopper.clocks import Clocks
from fa_course.emulator.machine.hopper.engine import Engine
from fa_course.emulator.machine.hopper.log import Log
from fa_course.emulator.machine.hopper.meetings import Meetings, Pool
from fa_course.emulator.machine.hopper.products import HeldArray, Products
from fa_course.emulator.machine.hopper.roles import Calls, Roles
from fa_course.emulator.machine.hopper.shared import Watch, WatchedArray
from fa_course.emulator.machine.masks import Mask
from fa_course.emulator.machine.recorder import Recorder
from fa_course.emulator.machine.threads import Threads
from fa_course.emulator.machine.views import Index
from fa_course.hardware import Device
from fa_course.hardware.hopper import WARPGROUP

MOST_REGISTERS = 256


class Setup(NamedTuple):
    """What all the blocks of a launch share."""

    registers: int | None  # that a thread starts with
    calls: Calls


def starting_registers(kernel: Any, device: Device) -> int | None:
    """What the compiler gives each thread of a kernel that moves registers: all that its `launch_bounds` leave."""
    bounds = getattr(kernel, "targetoptions", {}).get("launch_bounds")
    if not isinstance(bounds, tuple) or len(bounds) < 2:
        return None
    return min(device.registers_per_multiprocessor // (bounds[0] * bounds[1]) // 8 * 8, MOST_REGISTERS)


@cache
def _watched(kind: type) -> type:
    """A replay has its own class of arrays."""
    return type(kind.__name__, (WatchedArray, kind), {}) if kind is not Array else WatchedArray


def _unnamed(array: Any) -> Any:
    array = copy(array)
    array.wants_name = "." not in array.name
    return array


class Block(Batch):
    """A role is a warpgroup, which is quick. That sticks if its warps wait for each other, so a deadlock is believed
    only when it comes again `by_warps`."""

    def __init__(
        self, threads: Threads, layout: SharedLayout, recorder: Recorder, setup: Setup, by_warps: bool
    ) -> None:
        super().__init__(threads, layout, recorder)
        self.clocks = Clocks(threads)
        self.roles = Roles(threads, self.stacks, 32 if by_warps else WARPGROUP, setup.calls)
        self.log = Log(self.roles, None if recorder.events or threads.first_block else recorder.events)
        self.watch = Watch(self.memory, self.clocks, self.log)
        self.barriers = Barriers(self.clocks, self.log)
        self.engine, self.products = Engine(self.watch, self.barriers), Products(self.watch, self.barriers)
        self.meetings, self.pool = Meetings(self.clocks, self.log), Pool(self.roles, setup.registers)

    def shared(self, start: int, shape: Index, dtype: np.dtype) -> Array:
        array: Any = super().shared(start, shape, dtype)
        array.__class__, array.watch = _watched(type(array)), self.watch  # type: ignore[arg-type]
        return array

    def name_fields(self, items: tuple[Any, ...], name: str, fields: dict[int, str]) -> tuple[Any, ...]:
        """Barriers that are a slice of a bigger array get the new name too: it says more in a deadlock."""
        items = tuple(
            _unnamed(item) if i in fields and item.dtype == np.uint64 else item for i, item in enumerate(items)
        )
        return super().name_fields(items, name, fields)

    def proxy_fence(self, mask: Mask) -> None:
        self.clocks.fence(np.flatnonzero(mask.lanes))

    def run(self, namespace: dict[str, Any], kernel: Callable[..., None], values: list[Any]) -> None:
        namespace.update(sync=self.meetings, LocalArray=partial(HeldArray, self.log))
        self.recorder.budget.operations += 500

        def role(mask: Mask) -> None:
            kernel(mask, *values)
            self.log.mark()

        self.roles.run(role)
        self.engine.require_done()
