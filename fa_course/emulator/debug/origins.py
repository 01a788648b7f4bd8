"""Where suspect values came from: those that nobody set, and NaNs and infinities.

A vector may be marked with a code for each thread. 0 is sound. Where values meet, the greatest code wins: the worse
sort, and within a sort the earlier origin. Vectors never change, so a mark goes by identity, and follows its vector
through variables, tuples, calls and local arrays at no cost.
"""

import sys
import weakref
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy import ndarray

from fa_course.emulator.counters import Location
from fa_course.emulator.debug.calls import calls
from fa_course.emulator.errors import Call, KernelError, line_name
from fa_course.emulator.machine.masks import Mask
from fa_course.emulator.machine.threads import Threads
from fa_course.emulator.translate.program import Program

# The greatest code of each sort. An unset variable is zero, as in Numba, until another lane reads it.
NOT_FINITE, UNSET, UNDEFINED = 1 << 20, 1 << 21, 1 << 62
NAN_MADE = "A NaN first arises on this line"
INFINITY_MADE = "An infinity first arises on this line"
NUMBERS = ndarray, np.generic, int, float


def flatten(values: Any) -> Iterator[Any]:
    for value in values:
        if isinstance(value, (tuple, list)):
            yield from flatten(value)
        elif isinstance(value, slice):
            yield from (value.start, value.stop, value.step)
        else:
            yield value


def is_float(value: Any) -> bool:
    return isinstance(value, float) or (isinstance(value, ndarray | np.generic) and value.dtype.kind not in "iub")


class Origins:
    threads: Threads

    def __init__(self, program: Program) -> None:
        self.program = program
        self.marks: dict[int, tuple[ndarray, Any]] = {}
        self.not_finite: dict[tuple[tuple[Call, ...], str], int] = {}
        self.unset: dict[str, int] = {}
        self.undefined: list[tuple[Callable[[int], KernelError], list[Call]]] = []

    def here(self) -> list[Call]:
        frame: Any = sys._getframe()
        frames = []
        while frame is not None:
            frames.append((frame, frame.f_lineno))
            frame = frame.f_back
        return calls(self.program, reversed(frames))

    def codes(self, *values: Any) -> Any:
        """The marks of some values, merged; 0 if none has one."""
        found = [self.marks[id(value)][0] for value in flatten(values) if id(value) in self.marks] if self.marks else ()
        return reduce(np.maximum, found) if found else 0

    def mark(self, value: Any, codes: Any) -> Any:
        """The value as a new object with a mark, if it needs one."""
        if not np.count_nonzero(codes):
            return value
        if isinstance(value, NUMBERS):
            value = value.view() if type(value) is ndarray else np.full(self.threads.size, value)
            codes = codes if np.shape(codes) == value.shape else np.full(value.shape, codes)
        self.marks[id(value)] = codes, weakref.ref(value, partial(self.marks.pop, id(value)))
        return value

    def new_not_finite(self, what: str) -> int:
        return self.not_finite.setdefault((tuple(self.here()), what), NOT_FINITE - len(self.not_finite))

    def new_unset(self, name: str) -> int:
        return self.unset.setdefault(name, UNSET - len(self.unset))

    def new_undefined(self, explain: Callable[[int], KernelError]) -> ndarray:
        """A code for each thread. `explain` gives the error for a thread, should its value come to matter."""
        self.undefined.append((explain, self.here()))
        return UNDEFINED - (len(self.undefined) - 1) * self.threads.size - np.arange(self.threads.size)

    def computed(self, result: Any, codes: Any, operands: list[Any]) -> Any:
        """Mark the result of arithmetic. A number that is finite again is forgiven its past."""
        if type(result) is tuple:
            return tuple([self.computed(item, codes, operands) for item in result])
        if not isinstance(result, NUMBERS) or np.shape(result) not in ((), (self.threads.size,)):
            return result
        finite: Any = np.isfinite(result) if is_float(result) else np.True_
        if type(codes) is int and finite.all():
            return result
        if not np.logical_or(finite, codes).all():  # some are not accounted for
            floats = [value for value in operands if is_float(value) and np.shape(value) in ((), np.shape(result))]
            for what, test in ((NAN_MADE, np.isnan), (INFINITY_MADE, lambda value: ~np.isfinite(value))):
                made = reduce(lambda made, value: made & ~test(value), floats, test(result) & (codes == 0))  # noqa: B023
                if made.any():
                    codes = np.where(made, self.new_not_finite(what), codes)
        return self.mark(result, np.where(finite & (codes <= NOT_FINITE), 0, codes))

    def require(self, mask: Mask, codes: Any, use: str) -> None:
        """Raise if an undefined value is about to matter. `codes` has an entry or a row for each thread."""
        if type(codes) is int:
            return
        worst = int(codes[mask.lanes].max())
        if worst <= UNSET:
            return
        event, thread = divmod(UNDEFINED - worst, self.threads.size)
        explain, chain = self.undefined[event]
        error, now = explain(thread), self.here()[-1]
        error.message += f" The value {use} on {line_name(Location(now.file, now.line), chain[-1].file)}."
        raise error.locate_call(chain)
