"""Which threads are active, and how their values are put together again where two paths meet."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy import ndarray

from fa_course.emulator.machine.memo import Memo
from fa_course.emulator.native import native

WARPS_SHIFT = 56
ON_SELECT: ContextVar[Callable[..., Any] | None] = ContextVar("on_select", default=None)  # set during a replay


@native
def _count_warps(lanes: ndarray) -> int:
    words = lanes.view(np.uint64)
    count = 0
    for i in range(0, len(words), 4):
        count += (words[i] | words[i + 1] | words[i + 2] | words[i + 3]) != 0
    return count


class Mask:
    """A set of threads, never empty and never changed. No threads at all is `None`."""

    __slots__ = ("count", "lanes", "memo", "warps", "weight")

    def __init__(self, lanes: ndarray, count: int, memo: Memo) -> None:
        self.lanes, self.memo = lanes, memo
        self.count = count
        self.warps = _count_warps(lanes.view(np.uint8))
        self.weight = self.warps << WARPS_SHIFT | count  # both counts, so that a statement is tallied in one addition

    def split(self, condition: Any) -> tuple["Mask | None", "Mask | None"]:
        """The threads in which the condition holds, and the rest."""
        if type(condition) is not ndarray:
            return (self, None) if condition else (None, self)
        key = id(self), id(condition)
        return (self.memo.entries.get(key) or self.memo.keep(key, self._split(condition), self, condition))[0]

    def _split(self, condition: ndarray) -> tuple["Mask | None", "Mask | None"]:
        taken = self.lanes & condition
        count = int(np.count_nonzero(taken))
        if count == self.count:
            return self, None
        if count == 0:
            return None, self
        return Mask(taken, count, self.memo), Mask(self.lanes ^ taken, self.count - count, self.memo)

    def tally(self, tallies: list[int], which: int) -> None:
        """Count these threads, from inside an expression."""
        tallies[which] += self.weight

    def first(self, condition: Any = True) -> int | None:
        """The lowest active thread in which the condition holds."""
        found = self.lanes & condition
        thread = int(found.argmax())
        return thread if found[thread] else None

    def simplify(self, value: Any) -> Any:
        """An integer as a scalar, if it is the same in all the active threads."""
        if type(value) is not ndarray:
            return value
        first = value[self.lanes.argmax()]
        return value if ((value != first) & self.lanes).any() else int(first)


Arrival = tuple[Mask, tuple[Any, ...]]


def select(condition: Any, chosen: Any, other: Any) -> Any:
    """`chosen if condition else other` in each thread, for two values of one type."""
    if type(condition) is not ndarray:
        return chosen if condition else other
    if chosen is other or other is None:
        return chosen
    if chosen is None:
        return other
    if type(chosen) is tuple:
        return tuple([select(condition, a, b) for a, b in zip(chosen, other, strict=True)])
    if type(chosen) is int and type(other) is int and chosen == other:
        return chosen
    # Arrays and fragments merge themselves.
    result = chosen.merge(condition, other) if hasattr(chosen, "merge") else np.where(condition, chosen, other)
    observer = ON_SELECT.get()
    return result if observer is None else observer(result, condition, chosen, other)


def join(waiting: Arrival | None, mask: Mask, values: tuple[Any, ...], whole: Mask) -> Arrival:
    """Add threads, with their variables, to those that wait at the end of a branch, loop or function.

    Assignments therefore never need a mask. `whole` is the mask before the paths parted.
    """
    if waiting is None:
        return mask, values
    count = waiting[0].count + mask.count
    together = whole if count == whole.count else Mask(waiting[0].lanes | mask.lanes, count, mask.memo)
    return together, select(mask.lanes, values, waiting[1])


def choose(mask: Mask, condition: Any, if_true: Callable[[Mask], Any], if_false: Callable[[Mask], Any]) -> Any:
    """A conditional expression: each side is evaluated only by the threads that take it."""
    taken, rest = mask.split(condition)
    if rest is None:
        return if_true(mask)
    if taken is None:
        return if_false(mask)
    return select(taken.lanes, if_true(taken), if_false(rest))


def at(value: Any, thread: int) -> Any:
    """One thread's value."""
    return value[thread].item() if type(value) is ndarray else value
