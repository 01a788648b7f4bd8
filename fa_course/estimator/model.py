"""From a kernel's instructions and a sample of its blocks to a time: floors, latency and waves."""

import math
from collections import defaultdict
from dataclasses import dataclass

from fa_course.reports.occupancy import blocks_allowed, reserved_shared_bytes

from . import caches, counts
from .code.graph import Node
from .code.reading import Code
from .demands import Demands
from .gpus import (
    ATOMICS,
    DRAM,
    FP32,
    FP64,
    INTEGER,
    ISSUE,
    L1,
    L2,
    LATENCY,
    LAUNCH,
    SPECIAL,
    STARTS,
    TENSOR,
    Gpu,
    sharpness,
)
from .latency import Timeline
from .registers import registers
from .sampling.blocks import Block

RESOURCES = (DRAM, L2, L1, ISSUE, INTEGER, FP32, FP64, SPECIAL, TENSOR, ATOMICS, STARTS)
# Within a group the same work passes through each resource, so only the slowest counts.
GROUPS = ((DRAM, L2, ATOMICS, STARTS), (L1,), (ISSUE, INTEGER, FP32, FP64, SPECIAL, TENSOR))
MOST_REGISTERS = 255
WARPGROUP_WARPS = 4


@dataclass(frozen=True)
class Sample:
    """All that the model knows of a launch."""

    code: Code
    blocks: list[Block]
    threads: int
    shared_bytes: int
    sizes: dict[str, int]  # of the global arrays, in bytes
    fastmath: bool = False
    most_registers: int = MOST_REGISTERS


@dataclass
class BlockTime:
    """Nanoseconds for one block."""

    holds: dict[str, float]
    alone: float
    lines: dict[str, dict[int, float]]  # the share of each line of the translated code in each floor
    amounts: dict[str, float]  # instructions, bytes and the like
    streams: float  # warpgroups that go at their own pace, or 1 if the block's warps go together

    def wave(self, blocks: float) -> float:
        """So many blocks on one multiprocessor: as long as one alone, until they have to queue for a resource."""
        p, streams = sharpness(), self.streams
        queues = sum((max(self.holds[resource] for resource in group) / streams) ** p for group in GROUPS)
        return (self.alone**p + ((blocks * streams) ** p - 1) * queues) ** (1 / p) if blocks else 0


class Model:
    def __init__(self, sample: Sample, gpu: Gpu) -> None:
        self.sample, self.gpu, device = sample, gpu, gpu.device
        self.nodes = [node for node in sample.code.body.nodes() if node.count]
        self.warps = math.ceil(sample.threads / 32)
        self.blocks = round(sum(block.stands_for for block in sample.blocks))
        self.in_use = min(self.blocks, device.multiprocessors)
        self.each = math.ceil(self.blocks / device.multiprocessors)  # on the busiest multiprocessor

        fitting = device.registers_per_multiprocessor // 4 // math.ceil(self.warps / 4) // 32 // 8 * 8
        self.registers = min(registers(sample.code.body), sample.most_registers, fitting)
        allowed = blocks_allowed(device, sample.threads, self.registers, sample.shared_bytes)
        allowed = {"the grid": self.each, "threads": allowed["threads"]} | allowed
        self.limited_by = min(allowed, key=allowed.__getitem__)
        self.resident = max(allowed[self.limited_by], 1)

        self.typical = self._time(counts.typical(sample.blocks))
        self.floors = {resource: self.typical.holds[resource] * self.each for resource in RESOURCES}
        self.floors[DRAM] *= self.blocks / self.in_use / self.each  # all multiprocessors share it
        self.floors[ATOMICS] = max(self.floors[ATOMICS], self._hot_spots())
        self.floors[LATENCY] = self.typical.alone * math.ceil(self.each / self.resident)
        self.floors[LAUNCH] = gpu.time("launch")
        self.nanoseconds = self._total()

    def _total(self) -> float:
        typical, sample = self.typical, self.sample
        full, rest = self.each // self.resident, float(self.each % self.resident)
        if full:  # blocks start as others end, so only the very last ones run in a thin wave
            rest = self.blocks / self.in_use - full * self.resident
        total = full * typical.wave(self.resident) + (
            typical.wave(max(rest, 1)) if rest > 0 else rest * typical.wave(self.resident) / self.resident
        )
        longest = max(sample.blocks, key=lambda block: block.tallies[:, 0].sum())
        if longest.tallies[:, 0].sum() > 1.1 * counts.typical(sample.blocks).tallies[:, 0].sum():
            slowest = self._time(longest)
            self.floors[LATENCY] = max(self.floors[LATENCY], slowest.alone)
            if longest.number > self.blocks / 2:  # it starts late, and the others have finished before it does
                total += max(slowest.alone - typical.alone, 0)
        return max(total, *(self.floors[name] for name in (*RESOURCES, LATENCY))) + self.floors[LAUNCH]

    def _time(self, block: Block) -> BlockTime:
        gpu, sample, device = self.gpu, self.sample, self.gpu.device
        frequency = counts.frequencies(sample.code.scopes, block, self.warps)
        taken = self.resident * (sample.shared_bytes + reserved_shared_bytes(device))
        l1_bytes = (gpu.sheet("l1_kib") * 1024 - taken) / self.resident
        l2_bytes = device.l2_bytes / 2 / (self.resident * self.in_use)  # each half of L2 keeps its own copy
        traffic = caches.traffic(block, sample.sizes, l1_bytes, l2_bytes, self.blocks, self.in_use)
        warps = {node: frequency[node.scope][1] * node.count for node in self.nodes}
        demands = Demands(gpu, block, traffic, warps, self.in_use, sample.fastmath)

        products = [frequency[node.scope] for node in self.nodes if node.op == "product"]
        streams = max([1, *(in_warps / runs / WARPGROUP_WARPS for runs, in_warps in products if runs)])
        time = BlockTime(defaultdict(float), 0, defaultdict(lambda: defaultdict(float)), {}, streams)
        for node in self.nodes:
            for resource, held in demands.of(node).holds.items():
                time.lines[resource][node.line] += held * node.count * frequency[node.scope][1]
        for resource, lines in time.lines.items():
            time.holds[resource] = sum(lines.values())
        time.holds[STARTS] = gpu.block_start(sample.threads)
        timeline = Timeline(demands, frequency, WARPGROUP_WARPS if products else self.warps)
        time.alone = timeline.total(sample.code.body) + gpu.block_change
        for node, waited in timeline.waits.items():
            time.lines[LATENCY][node.line] += waited
        time.amounts.update(
            {
                DRAM: sum(sent.dram_bytes for sent in traffic.values()),
                L2: sum(sent.l2_sectors for sent in traffic.values()) * 32,
                L1: time.holds[L1] / (4 * gpu.issue) * 128,
                ISSUE: time.holds[ISSUE] / gpu.issue,
            }
        )
        return time

    def _hot_spots(self) -> float:
        """Atomics on one address take turns, and so do those that fall in one KiB."""
        sample, time, worst = self.sample, self.gpu.time, 0.0
        atomics: dict[str, Node] = {n.array: n for n in self.nodes if n.site and n.site[1:] == ("global", "atomic")}
        typical = counts.typical(sample.blocks).accesses
        for array, node in atomics.items():
            keys = [key for key in typical if key[0][2] == "atomic" and key[1] == array]
            lanes, requests, lines = (
                sum(getattr(typical[key], name) for key in keys) * self.blocks
                for name in ("lanes", "requests", "lines")
            )
            if not lanes:
                continue
            merged = requests / lanes if node.op == "count" else 1
            size = sample.sizes[array]
            one_address = max(counts.hottest(sample.blocks, keys, "by_address"), lanes / max(size / 4, 1))
            one_kib = max(counts.hottest(sample.blocks, keys, "by_kib"), lines / max(size / 1024, 1))
            each = time(f"atomic_{'int32' if node.dtype == 'int' else 'float32'}_one_address") / 32
            in_a_request = (
                8 + math.comb(32, 2) / 256
            )  # turns, when 32 lanes fall at random: one a line, and one a collision
            worst = max(
                worst, merged * one_address * each, merged * one_kib * time("atomic_int32_256_bins") / in_a_request
            )
        return worst
