"""The time for which each instruction of a block holds each resource, and how long its result takes."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from .caches import Traffic
from .code.graph import Node
from .gpus import ATOMICS, DRAM, ISSUE, L1, L2, Cost, Gpu
from .sampling.accesses import Accesses, Key
from .sampling.blocks import Block


class Demands:
    """Costs are for one warp. Those of a memory access are the mean of what the sample found at its site."""

    def __init__(
        self, gpu: Gpu, block: Block, traffic: Mapping[tuple[Key, str], Traffic], warps: Mapping[Node, float],
        multiprocessors: int, fastmath: bool,
    ) -> None:  # fmt: skip
        self.gpu, self.block, self.traffic, self.fastmath = gpu, block, traffic, fastmath
        self.requests: dict[Key, float] = defaultdict(float)  # of the compiled code, which may make fewer
        self.copies = Counter(node.site for node in warps)
        for node, count in warps.items():
            if node.site:
                self.requests[node.site] += count
        self.multiprocessors = multiprocessors  # those in use
        self.sites: dict[Key, list[tuple[Key, str]]] = defaultdict(list)
        for key in block.accesses:
            self.sites[key[0]].append(key)
        self.known: dict[tuple[Key, str, str], Cost] = {}

    def of(self, node: Node) -> Cost:
        if node.op == "product":
            return self.gpu.product(*node.bounds)
        if node.site is None:
            return self.gpu.cost(node.op, node.dtype, self.fastmath)
        key = node.site, node.op, node.dtype
        if key not in self.known:
            self.known[key] = self._access(node.site, node)
        return self.known[key]

    def _access(self, site: Key, node: Node) -> Cost:
        gpu, (_, space, kind) = self.gpu, site
        cycle = 4 * gpu.issue
        found = [self.block.accesses[key] for key in self.sites[site]]
        asked = sum(one.requests for one in found)
        if not asked:  # a local array in memory, which stays in L1, or a constant one
            return Cost({ISSUE: gpu.issue, L1: cycle * max(node.words, 1)}, gpu.time("l1_latency"))
        wavefronts = sum(one.wavefronts for one in found) / asked
        if space == "shared" and kind == "atomic":
            return self._shared_atomic(node, wavefronts, sum(one.collisions for one in found) / asked)
        if space == "shared":
            return Cost({ISSUE: gpu.issue, L1: wavefronts * cycle}, gpu.time("shared_latency"))

        lines = sum(one.lines for one in found) / asked
        holds = defaultdict(float, {ISSUE: gpu.issue, L1: max(wavefronts, lines / 4) * cycle})  # four lines a cycle
        made = max(self.requests[site], 1e-30)
        if node.op == "copy":
            stores = [self.block.accesses[key] for key in self.sites[site[0], "shared", "store"]]
            holds[L1] = max(holds[L1], sum(one.wavefronts for one in stores) / asked * cycle)
        to_l2 = to_dram = 0.0
        for key in self.sites[site]:
            if sent := self.traffic.get(key):
                holds[ATOMICS if kind == "atomic" else L2] += self._l2_time(kind, self.block.accesses[key], sent) / made
                holds[DRAM] += sent.dram_bytes * gpu.dram_byte * self.multiprocessors / made
                to_l2, to_dram = to_l2 + sent.l2_sectors / made, to_dram + sent.dram_bytes / 32 / made
        # Unrolled turns start their loads together, and wait for the slowest.
        near, middle, far = (gpu.time(f"{level}_latency") for level in ("l1", "l2", "dram"))
        sectors = max(sum(one.sectors for one in found) / asked, 1)
        chances = [min(1, min(self.copies[site], 8) * amount / sectors) for amount in (to_l2, to_dram)]
        return Cost(dict(holds), near + chances[0] * (middle - near) + chances[1] * (far - middle))

    def _l2_time(self, kind: str, found: Accesses, sent: Traffic) -> float:
        time, crowd = self.gpu.time, self.multiprocessors / self.gpu.device.multiprocessors
        if kind == "atomic":
            return sent.l2_sectors * time("atomic_float32_scattered") / 32 * self.multiprocessors
        if kind == "load" and found.bytes >= 16 * found.lanes and found.sectors >= 3 * found.lines:
            return sent.l2_sectors / 4 * max(self.gpu.l2_line(sent.sharing) * crowd, self.gpu.l2_line(1))
        verb = "read" if kind == "load" else "write"
        partly = verb == "write" and found.bytes < 32 * found.sectors
        sector = time("l2_write_every_32_bytes") / 32 if partly else time(f"l2_{verb}_every_4_bytes") / 4
        together = max(sent.l2_sectors * sector, sent.l2_lines * time(f"l2_{verb}_every_128_bytes") / 32)
        alone = max(
            sent.l2_sectors * time(f"l2_{verb}_every_4_bytes_alone") / 4,
            sent.l2_lines * time(f"l2_{verb}_every_128_bytes_alone") / 32,
        )
        return max(together * crowd, alone)

    def _shared_atomic(self, node: Node, wavefronts: float, collisions: float) -> Cost:
        """Integers are added by the hardware. Floats take a loop, which each lane repeats until it gets its turn."""
        time = self.gpu.time
        if node.dtype == "int":
            turns = wavefronts if node.op == "count" else max(wavefronts, collisions)
            busy = max(time("shared_atomic_int32_neighbours"), turns * time("shared_atomic_int32_one_address") / 32)
            return Cost({ISSUE: self.gpu.issue, ATOMICS: busy}, time("shared_latency"))
        busy = collisions * time(f"shared_atomic_{node.dtype.replace('16', '32')}_one_address") / 32
        return Cost({ISSUE: 5 * self.gpu.issue * collisions, ATOMICS: busy}, 2 * time("shared_latency") * collisions)
