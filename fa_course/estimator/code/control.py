"""Branches and loops, as a compiler treats them."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .arrays import Memories, Ref
from .graph import ANY, Loop, Node, Scope
from .values import Real, Sum, Symbol, bounds_of, choice, dtype_of, nodes_of, symbol

# What NVIDIA's compiler makes of Numba's loops, in instructions, as read from the machine code of small examples.
RANGE_TURN = 8  # a `range` that stays a loop takes these on every turn, and hides that its counter is not negative
UNROLLED_WHOLE = 600  # a loop of known length is written out if it has no more, or 8 times as many over a local array
UNROLLED_TURNS = {48: 4, 72: 2}  # any other innermost loop is written out 4 times or twice, if a turn is this small
LONGEST_KNOWN_WHILE = 64  # turns


class Mask:
    """Stands in for the emulator's set of active threads: both sides of every branch have some."""

    def __init__(self, control: "Control", scope: Scope, condition: Any = None) -> None:
        self.control, self.scope, self.condition = control, scope, condition
        self.lanes = None

    def split(self, condition: Any) -> tuple["Mask | None", "Mask | None"]:
        if self.control.passes:
            self.control.passes, condition = False, True
        if not isinstance(condition, Symbol):
            return (self, None) if condition else (None, self)
        graph = self.control.graph
        graph.effect("branch", nodes_of([condition]))
        taken, rest = (Mask(self.control, graph.new_scope(self.scope, branch=True), condition) for _ in range(2))
        return taken, rest

    def first(self) -> int:
        return 0

    def tally(self, _: Any, which: int) -> None:
        self.control.count(which, self)


class Control:
    def __init__(self, memories: Memories) -> None:
        self.memories, self.graph = memories, memories.graph
        self.keys: set[Any] = set()  # of the loops that stay loops
        self.rolled = 0
        self.passes = False  # the next test is that of a turn in the middle of an unrolled loop, and is left out

    def enter(self, mask: Mask | None) -> Mask | None:
        if mask is not None:
            self.graph.scope = mask.scope
        return mask

    def count(self, tally: int, mask: Mask) -> Mask | None:
        scope = self.graph.new_scope(mask.scope, tally)
        if self.graph.loops and mask.scope is self.graph.loops[-1].scope and mask.scope.tally is None:
            self.graph.loops[-1].scope = scope
        return self.enter(Mask(self, scope, mask.condition))

    def select(self, condition: Any, a: Any, b: Any, count: float = 1) -> Any:
        if condition is not None and not isinstance(condition, Symbol):
            return a if condition else b
        if a is b or a is None or b is None:
            return b if a is None else a
        if isinstance(a, tuple):
            return tuple(self.select(condition, x, y, count) for x, y in zip(a, b, strict=True))
        if isinstance(a, Ref):
            return a.but(start=self.select(condition, a.start, b.start, count))
        return choice(self.graph, condition, a, b, count) if _is_number(a) else a

    def join(self, waiting: Any, mask: Mask, values: tuple[Any, ...], whole: Mask) -> Any:
        if waiting is None:
            return whole, values
        here, self.graph.scope = self.graph.scope, whole.scope
        merged = self.select(mask.condition, values, waiting[1], 0)
        self.graph.scope = here
        return whole, merged

    def choose(self, mask: Mask, condition: Any, *sides: Callable[[Any], Any]) -> Any:
        if not isinstance(condition, Symbol):
            return sides[not condition](mask)
        scopes = (self.graph.new_scope(mask.scope, branch=True) for _ in sides)
        values = [side(self.enter(Mask(self, scope))) for side, scope in zip(sides, scopes, strict=True)]
        self.enter(mask)
        return self.select(condition, *values)

    def loop(self, key: int, mask: Mask, hinted: bool) -> "Turns":
        return Turns(self, key, mask, hinted)


def _is_number(value: Any) -> bool:
    return isinstance(value, Symbol | int | np.generic)


class Turns:
    """One loop. Each turn that is written out is run. A loop that stays is run once, for all its turns."""

    def __init__(self, control: Control, key: int, mask: Mask, hinted: bool) -> None:
        self.control, self.graph, self.key, self.mask, self.hinted = control, control.graph, key, mask, hinted
        self.loop: Loop | None = None
        self.opening: float | None = None  # the turns of a loop that is to begin with the next turn
        self.carried: list[Any] = []
        self.cells: list[tuple[Any, int, Any]] = []
        self.latest: tuple[Any, ...] = ()

    def counted(self, count: Any) -> Iterator[Any]:
        graph, memories, done = self.graph, self.control.memories, 0
        if not isinstance(count, Symbol):
            while done < count:
                size, uses = graph.size, memories.register_uses
                yield done
                done += 1
                most = UNROLLED_WHOLE * (8 if memories.register_uses > uses else 1)
                if not self.hinted and done == 2 < count - 1 and (graph.size - size + RANGE_TURN) * count > most:
                    break
            else:
                return
        self._open(1 if isinstance(count, Symbol) else count - done)
        counter = graph.emit("turn", "int", (), 0)
        for _ in self._copies():
            graph.scope = self.inside
            counter = graph.effect("counter", [counter], RANGE_TURN, "int")
            first = len(graph.scopes)
            yield Sum(graph, {counter: 1})
            tallied = (s for s in graph.scopes[first:] if s.parent is self.inside and s.tally is not None)
            counter.scope = next(tallied, self.inside)  # it runs as often as the turn does
        assert self.loop is not None
        graph.scope = self.loop.scope
        graph.effect("branch", [graph.effect("integer", [counter, *nodes_of([count])], 3, "bool")])

    def until(self, condition: Callable[[], Any]) -> Iterator[None]:
        """A `while` loop. It is written out for as long as its condition is known."""
        long_loops, test = self.control.memories.facts.long_loops, condition()
        for _ in range(LONGEST_KNOWN_WHILE + 1) if self.key not in long_loops else ():
            if isinstance(test := condition(), Symbol | None):
                break
            yield None
        if not isinstance(test, Symbol | None):
            long_loops.add(self.key)
        self._open(1)
        for copy in self._copies():
            self.control.passes = copy > 0
            yield None
            if test is None or not self._steps_steadily():
                break
        self.control.passes = False

    def _copies(self) -> Iterator[int]:
        graph, control = self.graph, self.control
        size, before = graph.size, (control.rolled, control.memories.meetings)
        yield 0
        if before == (control.rolled, control.memories.meetings):
            copies = max([1, *(copies for most, copies in UNROLLED_TURNS.items() if graph.size - size <= most)])
            self.inside.times /= copies
            yield from range(1, copies)

    def _steps_steadily(self) -> bool:
        pairs = zip(self.carried, self.latest, strict=False)
        steps = [
            now.apply("sub", top)
            for top, now in pairs
            if isinstance(top, Sum) and isinstance(now, Sum) and now is not top
        ]
        depth = len(self.graph.loops)
        return any(all(self.graph.depth(node) < depth for node in getattr(step, "terms", ())) for step in steps)

    def _open(self, turns: float) -> None:
        graph = self.graph
        self.loop = Loop(self.key, graph.scope, graph.new_scope(graph.scope, times=turns))
        self.opening, self.inside = turns, self.loop.scope
        graph.loops += (self.loop,)
        self.control.keys.add(self.key)
        self.control.rolled += 1

    def top(self, mask: Mask, *variables: Any) -> tuple[Any, ...]:
        """At the top of a loop that stays, what it changes holds either its first value or that of the turn before."""
        if self.loop is None:
            return mask, *variables
        mask = Mask(self.control, self.inside)
        self.control.enter(mask)
        if self.opening is None:
            return mask, *variables
        self.opening = None
        self.carried = [self._carry(value) for value in variables]
        for cells in self.control.memories.registers:
            for at, value in cells.values.items():
                cells.values[at] = self._carry(value)
                self.cells.append((cells, at, (value, cells.values[at])))
        return mask, *self.carried

    def bottom(self, *variables: Any) -> None:
        self.latest = variables

    def _carry(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self._carry, value))
        if isinstance(value, Ref):
            return value if value.cells else value.but(start=self._carry(value.start))
        if not _is_number(value):
            return value
        node = self.graph.emit("carried", dtype_of(value), nodes_of([value]), 0)
        if node.dtype == "int":
            node.bounds, node.words = (0, math.inf) if bounds_of(value)[0] >= 0 else ANY, 2
        else:
            node.words = node.inputs[0].words if node.inputs else node.words
        return symbol(self.graph, node)

    def _close(self, top: Any, bottom: Any) -> None:
        if isinstance(top, tuple) and isinstance(bottom, tuple):
            for pair in zip(top, bottom, strict=False):
                self._close(*pair)
        elif isinstance(top, Ref) and isinstance(bottom, Ref):
            self._close(top.start, bottom.start)
        elif isinstance(top, Real | Sum) and top is not bottom:
            node: Node = nodes_of([top])[0]
            node.inputs += tuple(nodes_of([bottom]))

    def leave(self, mask: Mask | None) -> Mask | None:
        if self.loop is None:
            return mask
        graph = self.graph
        graph.scope = self.loop.scope
        self._close(tuple(self.carried), self.latest)
        for cells, at, (before, top) in self.cells:
            if cells.values[at] is top:
                cells.values[at] = before
                for node in nodes_of([top]):
                    node.op = "part"  # the loop left it alone, so it needs no register of its own
            else:
                self._close(top, cells.values[at])
        graph.loops = graph.loops[:-1]
        (graph.loops[-1] if graph.loops else graph.body).items.append(self.loop)
        return self.control.enter(self.mask)
