"""Which turns of a long loop are run, and how many turns each of them stands for."""

import ast
import itertools
import math
import operator
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from fa_course.emulator.machine.budget import Budget
from fa_course.emulator.machine.masks import WARPS_SHIFT, Mask

from .. import translated
from ..errors import CannotEstimate
from ..translated import expression, statement

RUNS_SHIFT = 2 * WARPS_SHIFT  # a tally holds lanes, warps and, above those, how often its statement ran
LOOP_WORK = 60_000  # the emulator's operations that a loop may take, all its turns together
MOST_WORK = 5_000_000  # for all the sampled blocks of a launch
COSTLY_TURN = 2_000  # operations, from which it pays to find a `while` loop's length by trying its condition
MOST_PROBES = 4_096
STRETCH = 16  # neighbouring turns, so that those that share a sector are seen together


class Sampler(Budget):
    """Takes the place of the emulator's budget. `weight` times what is counted now stands for the whole block."""

    def __init__(self, tallies: list[int], loop_work: int) -> None:
        super().__init__(None)
        self.tallies, self.loop_work = tallies, loop_work
        self.earlier = 0  # the operations of the blocks before this one
        self.begin()

    def begin(self) -> None:
        self.share = 1.0
        self.clock = 0.0  # in sectors that the block has asked for, the skipped turns' included
        self.totals = np.zeros((len(self.tallies), 2))  # runs and warps

    def weigh(self, share: float) -> None:
        """From here on, what is counted stands for `share` times as much."""
        for number, packed in enumerate(self.tallies):
            if packed:
                runs, rest = divmod(packed, 1 << RUNS_SHIFT)
                self.totals[number] += self.share * runs, self.share * (rest >> WARPS_SHIFT)
                self.tallies[number] = 0
        self.share = share

    def check(self) -> None:
        if self.earlier + self.operations > MOST_WORK:
            raise CannotEstimate(
                "a loop runs for too long, and how long cannot be told from its first turns. Write it as "
                "`for i in range(...)` or `while i < n`, or estimate a smaller problem."
            )

    def pace(self, turns: float = math.inf, exact: bool = False) -> Iterator[int]:
        """The first turn; stretches from the middle, each after a turn that only fills the caches; and the last."""
        if turns < 1:
            return
        started = self.operations
        yield 0
        yield from self.rest(1, int(turns), self.operations - started + 1, exact)

    def rest(self, first: int, count: int, cost: int, exact: bool) -> Iterator[int]:
        affordable = self.loop_work // cost
        if not exact:  # it may end early, as a search does
            head = min(count, first + max(1, min(affordable, 4 * STRETCH)))
            yield from range(first, head)
            first = head
        length = STRETCH if affordable >= STRETCH // 2 else 2
        stretches = 3 if affordable >= 3 * STRETCH or not exact else 1
        if count - first <= stretches * (length + 1) + STRETCH * (length > 2) + 1:
            for turn in range(first, count):
                self.check()
                yield turn
            return
        outer, each, previous = self.share, (count - 1 - first) / stretches, first - 1
        try:
            for stretch in range(stretches):
                self.check()
                middle = first + (stretch + 0.5) * each - length / 2
                start = max(int(middle) // length * length, previous + 1)
                if start > previous + 1:
                    self.weigh(0)
                    yield start - 1
                self.weigh(outer * each / length)
                clock = self.clock
                yield from range(start, start + length)
                self.clock += (self.clock - clock) * max(each / length - 1, 0)
                previous = start + length - 1
        finally:
            self.weigh(outer)
        yield count - 1

    def until(self) -> "While":
        return While(self)


class While:
    """A `while` loop. If its counters move by steady steps, its length is known and they can skip ahead."""

    def __init__(self, sampler: Sampler) -> None:
        self.sampler = sampler
        self.history: list[tuple[Any, ...]] = []  # the counters at the top of the first turns
        self.gaps: list[Any] = []  # how far each thread was from the end
        self.skipped = 0
        self.probing = self.goes_on = False  # a probe runs just the condition, and leaves its answer here

    def __iter__(self) -> Iterator["While"]:
        sampler = self.sampler
        turn = 3
        for _ in range(4):
            started = sampler.operations
            yield self
        cost, count = sampler.operations - started + 1, self._length()
        if not count and cost > COSTLY_TURN and self._steps(*zip(*self.history, strict=True)):
            probes = yield from self._probe()
            count, turn = (4 + probes) * (probes < MOST_PROBES), turn + probes
        for following in itertools.chain(sampler.rest(4, count, cost, True), itertools.count(max(count, 4))):
            sampler.check()
            self.skipped, turn = following - turn - 1, following
            yield self

    def _probe(self) -> Generator["While", None, int]:
        """Move the counters on until the condition fails. Returns by how many turns."""
        share, self.probing = self.sampler.share, True
        self.sampler.weigh(0)
        for probes in range(MOST_PROBES + 1):
            self.skipped = min(probes, 1)
            yield self
            if not self.goes_on:
                break
        self.sampler.weigh(share)
        self.probing = False
        return probes

    def probed(self, mask: Mask, condition: Any) -> None:
        self.goes_on = mask.split(condition)[0] is not None

    def move(self, mask: Mask, *counters: Any) -> tuple[Any, ...]:
        if len(self.history) < 4:
            self.history.append(counters)
            self.lanes = mask.lanes
        if not self.skipped:
            return counters
        return tuple(now + self.skipped * (b - a) for now, a, b in zip(counters, *self.history[2:], strict=True))

    def test(self, mask: Mask, compare: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
        if len(self.gaps) < 4:
            gap = a - b if compare in (operator.gt, operator.ge) else abs(b - a) if compare is operator.ne else b - a
            self.gaps.append(gap + (compare in (operator.le, operator.ge)))
        return mask.memo.apply(compare, a, b)

    def _active(self, value: Any) -> ndarray:
        return np.broadcast_to(value, self.lanes.shape)[self.lanes]

    def _steps(self, *series: Sequence[Any]) -> list[ndarray]:
        """By how much each series moves on every turn. Nothing, unless all are integers that move steadily."""
        if not all(isinstance(value, int | ndarray) for one in series for value in one):
            return []
        steps = [np.diff([self._active(value) for value in one], axis=0) for one in series]
        steady = all(step.dtype.kind == "i" and (step == step[0]).all() for step in steps)
        return [step[0] for step in steps] if steady else []

    def _length(self) -> int:
        steps = self._steps(self.gaps, *zip(*self.history, strict=True)) if len(self.gaps) == 4 else []
        return int((-(self._active(self.gaps[0]) // steps[0])).max()) if steps and (steps[0] < 0).all() else 0


class Rewriter(ast.NodeTransformer):
    """Makes each tally count its runs too, and hands `while` loops to a `While`."""

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        tally = translated.tally_of(node)
        return node if tally is None else statement(f"n[{tally}] += m.weight + {1 << RUNS_SHIFT}", node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.func, ast.Attribute) and node.func.attr == "tally":
            node.func, node.args = ast.Name("tally", ast.Load()), [ast.Name("m", ast.Load()), *node.args]
        return node

    def visit_For(self, node: ast.For) -> ast.AST:
        self.generic_visit(node)
        if translated.length_of(node) is not None:
            return node
        name = f"loop{node.lineno}"
        node.target, node.iter = ast.Name(name, ast.Store()), expression("budget.until()", node)
        if (place := translated.exit_of(node)) is None:
            return node
        condition = node.body[place].value.args[0]  # type: ignore[attr-defined]
        read = translated.variables(*node.body[: place + 1], context=ast.Load)
        listed = "".join(f"{counter}, " for counter in sorted(set(read) & set(translated.variables(*node.body))))
        probe = statement(f"if {name}.probing: {name}.probed(m, {ast.unparse(condition)}); continue", node.body[place])
        if test := translated.comparison_of(node):
            test.func, test.args = expression(f"{name}.test", node), [ast.Name("m", ast.Load()), *test.args]
        node.body.insert(place, probe)
        node.body.insert(0, statement(f"({listed}) = {name}.move(m, {listed})", node))
        return node


def tally(mask: Mask, tallies: list[int], which: int) -> None:
    tallies[which] += mask.weight + (1 << RUNS_SHIFT)
