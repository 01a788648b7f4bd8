"""Stops endless loops and jobs that are too big, early and at the same point on every machine.

Work is counted, not timed. Loops say how many turns they will take, so the size of the whole job can be estimated from
its first moments.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from fa_course.emulator.errors import KernelError

LIMIT_VARIABLE = "FA_COURSE_EMULATOR_LIMIT"
DEFAULT_LIMIT = 4e10
OUTPUT_COST = 2000  # of an element that may be written: its shadow takes 32 to 48 bytes, so this bounds memory
LINE_COST = 400_000  # of a printed line: the default limit allows 100,000
OVERHEAD = 1500  # starting an operation costs about as much as running it in this many threads
CHECKS = 100  # estimates made in a job that uses the whole limit
OPEN_LOOP_SHARE = 0.1  # of the limit, for one run of a loop that may never end and gets nowhere new
HOW_TO_LIFT = f"To run it anyway, pass limit=None to fa.trace or set the environment variable {LIMIT_VARIABLE}=none."


class Endless(KernelError):
    """A loop that seems never to end."""

    turns = 0


@dataclass(slots=True)
class Progress:
    """A loop under way. It takes `turns` turns if that is `exact`, and at most that many if not."""

    turns: float
    exact: bool
    started: float
    turn: int = 0


class Budget:
    """Translated code adds to `operations`; `work` weighs them by the number of threads."""

    def __init__(self, limit: float | None) -> None:
        self.limit = math.inf if limit is None else limit
        self.operations = 0
        self.weight = OVERHEAD
        self.earlier_work = 0
        self.next_check = self.limit / CHECKS
        self.loops: list[Progress] = []
        self.places: set[int] = set()  # where accesses to global memory have begun, since the last estimate
        self.earlier_places: set[int] = set()
        self.advanced = 0.0  # the work done when they were last seen to move on
        self.lines, self.most_lines = 0, max(self.limit / LINE_COST, 1000)

    def lift(self) -> None:
        self.limit = self.next_check = self.most_lines = math.inf

    def print(self, lines: int) -> None:
        self.lines += lines
        if self.lines > self.most_lines:
            message = f"this launch prints more than {self.most_lines:,.0f} lines: every thread that gets here prints."
            fix = "Print from one thread, under `if cuda.grid(1) == 0:`, or ask the trace for a variable afterwards."
            raise KernelError("limit", message, f"{fix} {HOW_TO_LIFT}")

    def admit(self, written_elements: int) -> None:
        """Refuse at once arrays that are too big to check for races."""
        self._require(written_elements * OUTPUT_COST)

    def start_batch(self, threads: int) -> None:
        self.earlier_work += self.operations * self.weight
        self.operations, self.weight = 200, OVERHEAD + threads

    def is_due(self) -> bool:
        """Whether it is time for another estimate."""
        return self.earlier_work + self.operations * self.weight > self.next_check

    def pace(self, turns: float = math.inf, exact: bool = False) -> Iterator[int]:
        """Count a loop's turns, and check on the way that the job is not too big."""
        progress = Progress(turns, exact, self.earlier_work + self.operations * self.weight)
        depth = len(self.loops)
        self.loops.append(progress)
        turn = 0
        try:
            while turn < turns:
                work = self.earlier_work + self.operations * self.weight
                progress.turn = turn
                if work > self.next_check:
                    self._check(work)
                yield turn
                turn += 1
        finally:
            del self.loops[depth:]

    def _check(self, work: float) -> None:
        self.next_check = work + self.limit / CHECKS
        if not self.places <= self.earlier_places:  # a loop that walks through an array ends, or leaves its bounds
            self.advanced = work
        self.earlier_places, self.places = self.places, set()
        remaining, idle = 0.0, work - self.advanced
        for loop in reversed(self.loops):
            if loop is self.loops[-1] and loop.turn == 0:  # it has told us nothing yet
                continue
            spent = work + remaining - loop.started
            to_come = spent / (loop.turn + 1) * (loop.turns - loop.turn - 1)
            if loop.exact:
                remaining += to_come
            elif loop.turn > 0 and min(spent, idle) > self.limit * OPEN_LOOP_SHARE and to_come > self.limit:
                message = f"a loop has not ended after {loop.turn:,} turns, and may be endless."
                fix = "Check that every thread gets closer to the loop's end on each turn, or use smaller arrays."
                error = Endless("limit", message, f"{fix} {HOW_TO_LIFT}")
                error.turns = loop.turn
                raise error
        self._require(work + remaining)

    def _require(self, work: float) -> None:
        if work > self.limit:
            times = work / self.limit
            message = f"this launch is too big to emulate: about {times:,.1f} times the limit of {self.limit:.3g}."
            fix = "Use smaller arrays (fewer heads, shorter sequences): access patterns and bugs show just as well."
            raise KernelError("limit", message, f"{fix} {HOW_TO_LIFT}")
