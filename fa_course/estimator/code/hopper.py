"""What Hopper's primitives add to the graph: tile copies, mbarriers and a warpgroup's products."""

from types import SimpleNamespace
from typing import Any

from fa_course.hardware.hopper import PRODUCT_ROWS
from fa_course.hardware.hopper.products import DEPTH

from .arrays import Index, Memories, Ref
from .graph import Node
from .values import Real, Symbol, nodes_of


class Hopper:
    """The parts of the emulator's `Block` that translated code calls."""

    def __init__(self, memories: Memories) -> None:
        self.memories, self.graph = memories, memories.graph
        self.barriers = SimpleNamespace(init=self._signal, arrive=self._signal, wait=self._wait)
        self.meetings, self.pool = SimpleNamespace(sync_group=self._meet), SimpleNamespace(move=self.proxy_fence)
        self.engine = SimpleNamespace(copy_in=self._copy_in, copy_out=self._copy_out, wait_out=self.proxy_fence)
        self.products = SimpleNamespace(start=self._product, finish=self._finish)

    def proxy_fence(self, *_: Any) -> None:
        self.graph.effect("move")

    def _meet(self, *_: Any) -> None:
        self.memories.change("shared", "global", "barrier")
        self.memories.meetings += 1
        self.graph.effect("barrier")

    def _signal(self, site: int, mask: Any, barriers: Ref, index: Index, *values: Any) -> None:
        self.graph.effect("move", barriers.pointer(barriers.address(index)) + nodes_of(values))

    def _wait(self, site: int, mask: Any, barriers: Ref, index: Index, phase: Any) -> None:
        self.memories.change("shared", "barrier")
        self.memories.meetings += 1
        address = barriers.address(index)
        _on_barrier(self.graph.effect("phase", barriers.pointer(address) + nodes_of([phase]), 2), address)

    def _copy_in(self, site: int, mask: Any, tile: Ref, _: Any, corner: Index, barriers: Ref, index: Index) -> None:
        _on_barrier(self._copy(site, "load", tile, corner), barriers.address(index))

    def _copy_out(self, site: int, mask: Any, _: Any, corner: Index, tile: Ref, add: bool = False) -> None:
        self._copy(site, "store", tile, corner)

    def _copy(self, site: int, kind: str, tile: Ref, corner: Index) -> Node:
        node = self.graph.effect("tile", tile.pointer(tile.start) + nodes_of(corner))
        node.site = site, "global", kind
        return node

    def _product(self, site: int, mask: Any, acc: Ref, a: Ref, b: Ref, add: Any, depth: Any = None, *_: Any) -> None:
        """One instruction for every 16 of the depth. `bounds` holds its columns and its bytes of tiles."""
        depth, count, in_words = b.shape[1] if depth is None else depth, acc.shape[0], len(a.shape) == 1
        if isinstance(depth, Symbol):
            raise ValueError("the depth of a product is not a constant")
        words = [a.load(site, mask, (i,)) for i in range(depth // 4)] if in_words else []
        sums = [acc.load(site, mask, (i,)) for i in range(count)] if isinstance(add, Symbol) or add else []
        pointers = b.pointer(b.start) + ([] if in_words else a.pointer(a.start))
        node = self.graph.effect("product", nodes_of((words, sums, add)) + pointers, depth // DEPTH, "float32")
        node.bounds = 2 * count, 2 * DEPTH * (2 * count + PRODUCT_ROWS * (not in_words))
        self.memories.meetings += 1
        for i in range(count):
            acc.store(site, mask, (i,), Real(self.graph, self.graph.emit("part", "float32", [node], 0)))

    def _finish(self, site: int, mask: Any, acc: Ref, pending: Any) -> None:
        self.graph.effect("finish").bounds = (0, 0) if isinstance(pending, Symbol) else (pending, pending)


def _on_barrier(node: Node, address: Any) -> None:
    """A barrier at a constant address is the same one on every turn, so its copies and waits can be matched."""
    node.array = "" if isinstance(address, Symbol) else f"mbarrier {address}"
