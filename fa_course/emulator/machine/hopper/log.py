"""Keeps the first block's events, each with those that it had to wait for."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from fa_course.emulator.machine.hopper.roles import Roles, spell_threads
from fa_course.emulator.result import Event, Location

MOST_EVENTS = 20_000
WORK = 16  # elements of local arrays: to compute fewer between two events is only bookkeeping


class Log:
    """`effort` grows while the running role computes, and becomes an event of its own before the role's next."""

    def __init__(self, roles: Roles, events: list[Event] | None) -> None:
        self.roles, self.events = roles, events
        self.effort = 0
        self.loaded: Any = None  # from a local array, last
        self.latest: dict[int, int] = {}  # of each role

    def add(self, kind: Any, name: str = "", after: Iterable[int] = (), source: str = "") -> list[int]:
        """Enter an event of the running role. Returns its number in a list, which is empty if it is not kept."""
        if self.events is None or len(self.events) >= MOST_EVENTS:
            return []
        after, role, calls = (*self.mark(), *after), self.roles.current.mask, self.roles.here()
        who, location = spell_threads(np.flatnonzero(role.lanes)), Location(*calls[-1][:2]) if calls else None
        if kind in ("work", "wait"):  # the role does not stay for a copy or a product
            self.latest[id(role)] = len(self.events)
        self.events.append(Event(kind, who, name, source, after, location))
        return [len(self.events) - 1]

    def mark(self) -> list[int]:
        """The event that the running role has got to."""
        effort, self.effort = self.effort, 0
        if effort >= WORK:
            self.add("work")
        role = id(self.roles.current.mask)
        return [self.latest[role]] if role in self.latest else []
