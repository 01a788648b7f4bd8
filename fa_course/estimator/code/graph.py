"""Instructions, what each waits for, and the loops and branches that they lie in."""

import itertools
import math
import sys
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from fa_course.emulator.translate.program import FILENAME

ANY = (-math.inf, math.inf)
MOST_NODES = 150_000


@dataclass(eq=False)
class Scope:
    """Code that a warp runs as a whole. The emulator counts how often in its `tally`, if it has one."""

    parent: "Scope | None"
    branches: tuple[int, ...] = ()  # the sides of the `if`s around it
    tally: int | None = None
    times: float = 1  # for each run of the parent


@dataclass(eq=False, slots=True)
class Node:
    """One value or effect, which takes `count` instructions of the kind `op`."""

    op: str
    dtype: str
    inputs: tuple["Node", ...]
    count: float
    scope: Scope
    loops: tuple["Loop", ...]
    line: int  # of the translated code
    serial: int
    bounds: tuple[float, float] = ANY  # of an integer, as far as a compiler can tell
    words: float = 1  # the registers that it fills
    site: tuple[int, str, str] | None = None  # of an access: the emulator's number for it, its space and its direction
    array: str = ""
    live: bool = False


@dataclass(eq=False)
class Loop:
    """A loop that stays a loop in the machine code. The kernel's whole body is one too, with a single turn."""

    key: Hashable
    outside: Scope
    scope: Scope  # of a turn
    items: list["Node | Loop"] = field(default_factory=list)

    def nodes(self) -> Iterator[Node]:
        for item in self.items:
            yield from item.nodes() if isinstance(item, Loop) else (item,)


class Graph:
    """Takes a kernel's operations in order."""

    def __init__(self) -> None:
        self.scope = Scope(None)
        self.scopes = [self.scope]
        self.body = Loop("kernel", self.scope, self.scope)
        self.loops: tuple[Loop, ...] = ()
        self.known: dict[Hashable, Node] = {}
        self.effects: list[Node] = []
        self.serials = itertools.count()
        self.size = 0.0  # instructions so far, needed or not

    def new_scope(self, parent: Scope, tally: int | None = None, times: float = 1, branch: bool = False) -> Scope:
        self.scopes.append(Scope(parent, parent.branches + (len(self.scopes),) * branch, tally, times))
        return self.scopes[-1]

    def emit(self, op: str, dtype: str, inputs: Sequence[Node], count: float = 1, depth: int | None = None) -> Node:
        """A new node in the innermost loop, or just before the loop that has `depth` others around it."""
        loops = self.loops[:depth]
        scope = self.scope if len(loops) == len(self.loops) else self.loops[len(loops)].outside
        node = Node(op, dtype, tuple(inputs), count, scope, loops, translated_line(), next(self.serials))
        if node.serial > MOST_NODES:
            raise OverflowError(f"it unrolls to more than {MOST_NODES:,} operations")
        node.words = {"float64": 2, "bool": 0, "": 0, "float16": 0.5}.get(dtype, 1)
        (loops[-1] if loops else self.body).items.append(node)
        self.size += count
        return node

    def effect(self, op: str, inputs: Sequence[Node] = (), count: float = 1, dtype: str = "") -> Node:
        """Something that must be done even if no value of it is used."""
        self.effects.append(self.emit(op, dtype, inputs, count))
        return self.effects[-1]

    def pure(self, op: str, dtype: str, inputs: Sequence[Node], count: float, key: Hashable, least: int = 0) -> Node:
        """A value that its inputs and `key` decide. It is worked out once, and outside as many loops as can be."""
        key = op, dtype, key, *inputs
        found = self.known.get(key)
        if found is None or self.scope.branches[: len(found.scope.branches)] != found.scope.branches:
            found = self.known[key] = self.emit(op, dtype, inputs, count, max([least, *map(self.depth, inputs)]))
        return found

    def depth(self, node: Node) -> int:
        """How many of the loops under way a value changes in."""
        depth = min(len(node.loops), len(self.loops))
        while depth and node.loops[depth - 1] is not self.loops[depth - 1]:
            depth -= 1
        return depth

    def given(self, dtype: str, bounds: tuple[float, float] = ANY) -> Node:
        """A parameter or a position, which costs nothing."""
        node = self.emit("given", dtype, (), 0, 0)
        node.bounds, node.words = bounds, 0
        return node

    def drop_unused(self) -> None:
        waiting = list(self.effects)
        while waiting:
            node = waiting.pop()
            if not node.live:
                node.live = True
                waiting += node.inputs
        _prune(self.body)


def arrays_behind(values: Iterable[Node]) -> set[str]:
    """The global arrays from whose elements some values are worked out."""
    waiting, seen, names = list(values), set(), set()
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            if node.site is None:
                waiting += node.inputs
            elif node.site[1:] == ("global", "load"):
                names.add(node.array)
    return names


def _prune(loop: Loop) -> None:
    loop.items = [item for item in loop.items if isinstance(item, Loop) or item.live]
    for item in loop.items:
        if isinstance(item, Loop):
            _prune(item)


def translated_line() -> int:
    frame: Any = sys._getframe(2)
    while frame is not None and frame.f_code.co_filename != FILENAME:
        frame = frame.f_back
    return frame.f_lineno if frame else 0
