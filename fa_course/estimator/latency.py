"""How long one block takes with a multiprocessor to itself.

Its warps go through the code together. An instruction starts once its inputs are ready and its resources are free.
Between two barriers, branches or loops the compiler starts each instruction as early as it can. Warpgroups that start
products go each at its own pace, so just one of them is followed.
"""

from collections import defaultdict
from collections.abc import Mapping

from .code.graph import Loop, Node, Scope
from .demands import Demands
from .gpus import DRAM, FP32, FP64, INTEGER, ISSUE, L2, SPECIAL, TENSOR

OWN = {ISSUE, INTEGER, FP32, FP64, SPECIAL, TENSOR}  # each scheduler has its quarter of these
QUEUED = {L2, DRAM}  # a warp does not wait for these to be free
FENCES = ("barrier", "wait", "commit", "fence", "phase", "product", "finish")  # nothing moves across these
PREDICATED = 12  # instructions. A longer side of an `if` is jumped over, and nothing moves across that jump


class Timeline:
    def __init__(self, demands: Demands, frequency: Mapping[Scope, tuple[float, float]], warps: int) -> None:
        """At most so many `warps` are followed."""
        self.demands, self.frequency, self.gpu, self.warps = demands, frequency, demands.gpu, warps
        self.now = 0.0
        self.ready: dict[Node, float] = {}
        self.free: dict[str, float] = defaultdict(float)
        self.copies: list[float] = [0.0]  # when each group of async copies lands; the last is not committed yet
        self.products: list[float] = []  # when the latest ones finish
        self.tiles: dict[str, float] = {}  # when the latest tile lands, by its mbarrier
        self.waits: dict[Node, float] = defaultdict(float)  # how long the block waited for each instruction
        self.plans: dict[Loop, list[Node | Loop]] = {}

    def total(self, body: Loop) -> float:
        self._turn(body, 1, 1)
        return max([self.now, *self.free.values()])

    def _turn(self, loop: Loop, runs: float, weight: float) -> None:
        if loop not in self.plans:
            self.plans[loop] = self._order(loop)
        for item in self.plans[loop]:
            if isinstance(item, Loop):
                self._loop(item, runs, weight)
            else:
                self._issue(item, runs, weight)

    def _loop(self, loop: Loop, runs: float, weight: float) -> None:
        """Two turns are followed, and the others are like the second."""
        all_turns, entries = self.frequency[loop.scope][0], self.frequency[loop.outside][0]
        if not all_turns or not entries or self._is_producer(loop):
            return
        chance, turns, start = min(entries / runs, 1), max(all_turns / entries, 1), self.now
        self._turn(loop, all_turns, weight * chance)
        first = self.now
        if turns > 1:
            self._turn(loop, all_turns, weight * chance * (turns - 1))
        self._skip(start + chance * (first - start + (self.now - first) * (turns - 1)) - self.now)

    def _is_producer(self, loop: Loop) -> bool:
        """One warp that only starts copies runs beside the others, and is taken to stay ahead of them."""
        runs, warps = self.frequency[loop.scope]
        ops = {node.op for node in loop.nodes()} if warps < 1.5 * runs else set()
        return "tile" in ops and "product" not in ops

    def _skip(self, time: float) -> None:
        for table in (self.ready, self.free, self.tiles):
            for key, moment in table.items():
                table[key] = moment + time if moment > self.now else min(moment, self.now + time)  # type: ignore[index]
        self.copies = [moment + time for moment in self.copies]
        self.products = [moment + time for moment in self.products]
        self.now += time
        self.ready = {node: moment for node, moment in self.ready.items() if moment > self.now}

    def _issue(self, node: Node, runs: float, weight: float) -> None:
        times, in_warps = self.frequency[node.scope]
        ready, start, cause = self.ready, self.now, node
        for source in node.inputs:
            if ready.get(source, 0) > start:
                start, cause = ready[source], source
        if not node.count or not times:
            ready[node] = start
            return
        chance, warps, cost = min(times / runs, 1), min(in_warps / times, self.warps), self.demands.of(node)
        if node.op == "wait":
            start = max([start, *self.copies[: -1 - int(node.bounds[0])]])
        elif node.op == "finish":
            start = max([start, *self.products[: len(self.products) - int(node.bounds[0])]])
        elif node.op == "phase":  # in a ring of several stages, only the block's first tile is waited for
            start = max(start, self.tiles.get(node.array, 0), self.gpu.time("dram_latency"))
            start += self.gpu.time("shared_latency")
        elif node.op == "barrier":
            start = max([start, *(time for resource, time in self.free.items() if resource not in QUEUED)])
            start += self.gpu.barrier(warps)
        elif node.op == "fence":
            start = max([start, *self.free.values()]) + self.gpu.time("l2_latency")
        start = self.now + chance * (start - self.now)
        while cause.inputs and not cause.count:
            cause = max(cause.inputs, key=lambda source: ready.get(source, 0))
            if cause.op == "carried":
                break
        self.waits[cause] += weight * (start - self.now)
        finish, share = start, chance * node.count
        for resource, time in cost.holds.items():
            busy = share * time * (max(warps, 4) if resource in OWN else warps)
            begin = max(self.free[resource], start)
            self.free[resource] = begin + busy
            wait = chance * cost.latency * (node.count if node.op == "integer" else 1)
            finish = max(finish, begin + busy + wait if resource in QUEUED else max(begin + wait, begin + busy))
        self.now = finish if cost.branches else max(self.free[ISSUE], self.free[INTEGER])
        ready[node] = finish if node.dtype else self.now
        if node.op == "copy":
            self.copies[-1] = max(self.copies[-1], finish)
        elif node.op == "tile" and node.array:
            self.tiles[node.array] = finish
        elif node.op == "product":
            self.products = [*self.products[-2:], finish + chance * cost.latency]
        elif node.op == "commit":
            self.copies = [*self.copies[-8:], 0.0]
        elif node.op == "branch":
            self.now += chance * self.gpu.time("fma_float32_latency")

    def _order(self, loop: Loop) -> list[Node | Loop]:
        """The items in the order in which they can start."""
        sizes: dict[tuple[int, ...], float] = defaultdict(float)
        for item in loop.items:
            if isinstance(item, Node):
                sizes[item.scope.branches] += self.demands.of(item).holds[ISSUE] * item.count / self.gpu.issue
        stretch, side = 0, None
        keys: dict[Node | Loop, tuple[int, float]] = {}
        done: dict[Node, float] = {}
        for item in loop.items:
            if isinstance(item, Loop) or item.op in FENCES or self.demands.of(item).branches:
                keys[item], stretch, done = (stretch + 1, 0), stretch + 2, {}
                continue
            if item.scope.branches != side and sizes[item.scope.branches] > PREDICATED:
                stretch, side, done = stretch + 1, item.scope.branches, {}
            start = max([done.get(source, 0) for source in item.inputs], default=0)
            keys[item], done[item] = (stretch, start), start + self.demands.of(item).latency * bool(item.count)
        return sorted(loop.items, key=keys.__getitem__)
