"""Symbols that stand in for a kernel's arrays. Using an element adds its address and its access to the graph."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .graph import Graph, Node
from .values import Sum, Symbol, binary, choice, is_narrow, kind_of, nodes_of, symbol, whole

Index = tuple[Any, ...]


@dataclass
class Facts:
    """What is known only once the whole kernel has been read. If there is any, the kernel is read again."""

    in_memory: set[Hashable] = field(default_factory=set)  # local arrays with an index that is not a constant
    read_only: set[tuple[Hashable, str]] = field(default_factory=set)  # loops, each with a space that it never writes
    long_loops: set[Hashable] = field(default_factory=set)  # `while` loops too long to be written out


class Memories:
    """What the arrays of one kernel share."""

    def __init__(self, graph: Graph, facts: Facts) -> None:
        self.graph, self.facts = graph, facts
        self.versions: Counter[str] = Counter()  # a load can stand for an earlier one only if nothing was stored since
        self.written: set[tuple[Hashable, str]] = set()
        self.last_store: dict[str, Node] = {}
        self.neighbours: dict[Hashable, dict[int, Node]] = defaultdict(dict)  # shared accesses, by constant offset
        self.registers: list[Cells] = []
        self.pointers: list[Node] = []
        self.register_uses = 0
        self.meetings = 0  # barriers and shuffles, which keep a loop from being unrolled in part

    def change(self, *spaces: str) -> None:
        self.versions.update(spaces)
        self.written.update((loop.key, space) for loop in self.graph.loops for space in spaces)

    def merge_neighbours(self) -> dict[tuple[int, str, str], int]:
        """Make one wide access of neighbouring ones to shared memory, as the compiler does. Gives each site's width."""
        widths: dict[tuple[int, str, str], Counter[int]] = defaultdict(Counter)
        for key, group in self.neighbours.items():
            alignment, size = key[-2:]  # type: ignore[index]
            left = {offset: node for offset, node in group.items() if node.live}
            for width in (16, 8, size):
                for first in [offset for offset in left if offset % width == 0 and alignment % width == 0]:
                    offsets = range(first, first + width, size)
                    if offsets and all(offset in left for offset in offsets):
                        for node in map(left.pop, offsets):
                            node.count = size / width
                            widths[node.site][width] += 1  # type: ignore[index]
        return {site: found.most_common(1)[0][0] for site, found in widths.items()}


class Cells:
    """The elements of a local array that lives in registers."""

    def __init__(self, key: Hashable, branches: tuple[int, ...]) -> None:
        self.key, self.branches = key, branches
        self.values: dict[int, Any] = {}


def dense_strides(shape: Index, itemsize: int) -> Index:
    return tuple(math.prod(shape[axis + 1 :], start=itemsize) for axis in range(len(shape)))


class Ref:
    """An array. It has the methods of the emulator's `View`."""

    def __init__(self, memories: Memories, space: str, name: str, dtype: Any, shape: Index, start: Any = 0) -> None:
        self.memories, self.graph, self.space, self.name = memories, memories.graph, space, name
        self.dtype, self.shape, self.start = np.dtype(dtype), shape, start
        self.strides = dense_strides(shape, self.dtype.itemsize)
        self.cells: Cells | None = None

    def but(self, **changes: Any) -> "Ref":
        other = copy(self)
        vars(other).update(changes)
        return other

    def named(self, name: str) -> "Ref":
        return self if self.name else self.but(name=name)

    def byte_strides(self) -> Index:
        return self.strides

    def transpose(self) -> "Ref":
        return self.but(shape=self.shape[::-1], strides=self.strides[::-1])

    def address(self, index: Index, wraps: bool = False) -> Any:
        """Numba counts a negative index from the end, which costs instructions unless its sign is known."""
        total, wrapped = self.start, False
        for i, size, stride in zip(index, self.shape, self.strides, strict=False):
            if wrapped := wraps and isinstance(i, Sum) and i.bounds[0] < 0:
                narrow = self.space != "global" or (is_narrow(i.bounds) and not isinstance(size, Sum))
                node = self.graph.pure("integer", "int", [i.register(), *nodes_of([size])], 3 if narrow else 5, "wrap")
                node.words = 2 - narrow
                i = whole(self.graph, node)
            total = total + i * stride
        if wrapped and self.space == "global" and len(index) == len(self.shape) > 1:  # its terms are not regrouped
            return self.start + whole(self.graph, (total - self.start).register())
        return total

    def sub(self, mask: Any, index: Index) -> "Ref":
        shape, strides, corner = [], [], []
        for part, size, stride in zip(index, self.shape, self.strides, strict=False):
            if isinstance(part, slice):
                first, step = 0 if part.start is None else part.start, 1 if part.step is None else part.step
                if any(isinstance(bound, Symbol) for bound in (part.start, part.stop, part.step, size)):
                    last = size if part.stop is None else binary(self.graph, "smaller", part.stop, size + 0 * first)
                    shape.append((last - first) // step)
                else:
                    first = range(size)[part].start
                    shape.append(len(range(size)[part]))
                strides.append(stride * step)
                part = first
            corner.append(part)
        rest = slice(len(index), None)
        start = self.address(tuple(corner), wraps=True)
        return self.but(start=start, shape=(*shape, *self.shape[rest]), strides=(*strides, *self.strides[rest]))

    def carve(self, mask: Any, index: Index, shape: Index) -> "Ref":
        return self.but(start=self.address(index), shape=shape, strides=dense_strides(shape, self.dtype.itemsize))

    def reshape(self, mask: Any, shape: Index) -> "Ref":
        known = [size for size in shape if isinstance(size, Symbol) or size != -1]
        rest = math.prod(self.shape) // math.prod(known) if len(known) < len(shape) else 0
        return self.carve(mask, (), tuple(n if isinstance(n, Symbol) or n != -1 else rest for n in shape))

    def reinterpret(self, mask: Any, dtype: np.dtype) -> "Ref":
        shape = (*self.shape[:-1], self.shape[-1] * self.dtype.itemsize // dtype.itemsize)
        return self.but(dtype=dtype, shape=shape, strides=(*self.strides[:-1], dtype.itemsize))

    def load(self, site: int, mask: Any, index: Index) -> Any:
        return self.read(site, self.address(index, wraps=True), 1)[0]

    def load_wide(self, site: int, mask: Any, index: Index, count: int) -> Index:
        return self.read(site, self.address(index), count)

    def store(self, site: int, mask: Any, index: Index, value: Any) -> None:
        self.write(site, self.address(index, wraps=True), (value,))

    def store_wide(self, site: int, mask: Any, index: Index, values: Index) -> None:
        self.write(site, self.address(index), values)

    def pointer(self, address: Any) -> list[Node]:
        """An instruction adds a constant to its address for free."""
        found = [address.varying.register(self.space != "global")] if isinstance(address, Sum) else []
        self.memories.pointers += found
        return found

    def _in_registers(self, address: Any) -> bool:
        self.memories.register_uses += self.space == "local"
        if self.cells is not None and isinstance(address, Sum):
            self.memories.facts.in_memory.add(self.cells.key)
        return self.cells is not None and not isinstance(address, Sum)

    def read(self, site: int, address: Any, count: int) -> Index:
        graph, memories, size = self.graph, self.memories, self.dtype.itemsize
        dtype, bounds = kind_of(self.dtype)
        if self._in_registers(address):
            assert self.cells is not None
            values = self.cells.values
            places = range(address, address + count * size, size)
            return tuple(values[at] if at in values else symbol(graph, graph.given(dtype)) for at in places)
        if self.space == "constant" and not isinstance(address, Sum):
            return tuple(symbol(graph, graph.given(dtype, bounds)) for _ in range(count))
        depth = len(graph.loops)
        while depth and (graph.loops[depth - 1].key, self.space) in memories.facts.read_only:
            depth -= 1
        if depth < len(graph.loops) and graph.scope.branches != graph.loops[depth].outside.branches:
            depth = len(graph.loops)  # a guarded load may not be made early
        after = [memories.last_store[self.space]] if self.space in memories.last_store else []
        pointer, offset = self.pointer(address), address.constant if isinstance(address, Sum) else address
        key = offset, count, self.space, memories.versions[self.space], graph.loops[:depth]
        node = graph.pure("load", dtype, pointer + after, 1, key, depth)
        node.site, node.array, node.bounds = node.site or (site, self.space, "load"), self.name, bounds
        node.words = max(count * size / 4, 1)
        if count == 1:
            self._note(node, address, memories.versions[self.space])
            return (symbol(graph, node),)
        parts = [graph.pure("part", dtype, [node], 0, i) for i in range(count)]
        for part in parts:
            part.bounds = bounds
        return tuple(symbol(graph, part) for part in parts)

    def write(self, site: int, address: Any, values: Index) -> None:
        graph, size = self.graph, self.dtype.itemsize
        if self._in_registers(address):
            assert self.cells is not None
            for at, value in zip(range(address, address + len(values) * size, size), values, strict=True):
                old = self.cells.values.get(at)
                guarded = old is not None and len(graph.scope.branches) > len(self.cells.branches)
                self.cells.values[at] = choice(graph, None, value, old, 0) if guarded else value
            return
        node = self.access("store", site, address, values)
        if len(values) == 1:
            self._note(node, address, self.memories.versions["barrier"])

    def access(self, op: str, site: int, address: Any, values: Index, dtype: str = "") -> Node:
        """A store or an atomic. Any two global arrays may overlap, so later loads have to wait for it."""
        node = self.graph.effect(op, self.pointer(address) + nodes_of(values), 1, dtype)
        node.site, node.array = (site, self.space, "atomic" if op == "atomic" else "store"), self.name
        self.memories.change(self.space)
        if self.space == "global":
            self.memories.last_store[self.space] = node
        return node

    def _note(self, node: Node, address: Any, version: int) -> None:
        if self.space == "shared":
            terms = address.terms if isinstance(address, Sum) else {}
            alignment, size = math.gcd(16, *terms.values()), self.dtype.itemsize
            key = node.op, frozenset(terms.items()), version, node.scope.branches, node.loops, alignment, size
            self.memories.neighbours[key][address.constant if terms else address] = node
