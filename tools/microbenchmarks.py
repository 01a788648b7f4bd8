"""Measures the rates and latencies that `fa.estimate` works from. It needs a GPU, and about ten seconds.

    python tools/microbenchmarks.py                 writes data/estimate/microbenchmarks.json
    python tools/microbenchmarks.py --compile-only  fills the cache of machine code, with no GPU

A reading is the nanoseconds that one unit of work takes, with what that unit is.
"""

import argparse
import json
import statistics
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import micro_kernels as micro
import numpy as np

from fa_course.bench.timing import peaks, probes, stopwatch
from fa_course.hardware import PROFILES, Device
from fa_course.hardware.detect import gpu_device
from fa_course.kernels.step import Launch
from fa_course.paths import data_dir
from fa_course.runtime import GpuArray, compiler

BIG = 2**28  # float32 elements: 1 GiB
THREADS = 256


class Probe(NamedTuple):
    name: str
    unit: str
    units: float  # in one launch
    launch: Launch


class Bench:
    """Makes the probes. With `real` false, their arrays have no memory behind them."""

    def __init__(self, device: Device, real: bool) -> None:
        self.sms, self.real = device.multiprocessors, real
        self.device = device
        self.full = self.sms * device.threads_per_multiprocessor // THREADS  # blocks that fill the GPU once
        self.warps = device.threads_per_multiprocessor // 32  # on each multiprocessor, when it is full
        new: Any = stopwatch.random_array if real else GpuArray.placeholder
        self.x, self.y = (new((BIG,), np.float32) for _ in "xy")

    def array(self, values: Any, dtype: Any) -> Any:
        host = np.ascontiguousarray(values, dtype)
        return GpuArray.from_host(host) if self.real else GpuArray.placeholder(host.shape, dtype)

    def probes(self) -> Iterator[Probe]:
        for family in (self.starts, self.dram, self.caches, self.latencies, self.arithmetic, self.atomics):
            yield from family()

    def starts(self) -> Iterator[Probe]:
        yield Probe("launch", "an empty launch in a graph", 1, Launch(micro.nothing, 1, 32, 0, (self.x, 0)))
        for threads in (32, 128, 256, 512, 1024):
            launch = Launch(micro.nothing, 2048 * self.sms, threads, 0, (self.x, 0))
            yield Probe(f"start_block_of_{threads}", "an empty block, on each multiprocessor", 2048, launch)

    def dram(self) -> Iterator[Probe]:
        x, y, kib = self.x, self.y, 4 * BIG / 1024
        yield Probe("dram_copy", "KiB read or written", 2 * kib, probes.copying(x, y))
        yield Probe("dram_read", "KiB", kib, Launch(micro.read16, BIG // 1024, THREADS, 0, (x,)))
        yield Probe("dram_write", "KiB", kib, Launch(micro.write16, BIG // 1024, THREADS, 0, (y, np.float32(1.3))))
        for stride in (8, 16, 32, 64):
            count = BIG // stride
            launch = Launch(micro.read_spaced, count // 1024, THREADS, 0, (x, stride))
            yield Probe(f"dram_read_every_{4 * stride}_bytes", "a lane's load", count, launch)
        for stride in (2, 8, 32):
            count = BIG // stride
            launch = Launch(micro.write_spaced, count // THREADS, THREADS, 0, (y, stride))
            yield Probe(f"dram_write_every_{4 * stride}_bytes", "a lane's store", count, launch)
        for blocks in (1, 2, 3, 4, 6, 8):  # shared memory sets how many blocks run at once
            shared = self.device.shared_bytes_per_multiprocessor // blocks // 1024 * 1024 - 1024 if blocks < 8 else 0
            for width, kernel in ((4, micro.copy4), (16, probes.copy)):
                grid = BIG // (width * THREADS)
                launch = Launch(kernel, grid, THREADS, shared, (x, y))
                unit = "a block that copies, on each multiprocessor"
                yield Probe(f"copy_{width}_bytes_{blocks}_blocks", unit, grid / self.sms, launch)

    def caches(self) -> Iterator[Probe]:
        request = "a warp's request, on each multiprocessor"
        for stride in (1, 2, 8, 16, 32):  # 8 MiB, of which a multiprocessor sees too much to keep in L1
            for name, kernel, array in (("read", micro.read_around, self.x), ("write", micro.write_around, self.y)):
                args = (array, stride, 32 * stride * 4099, 2**21 - 1, 64)
                count = 64 * micro.REPEATS
                launch = Launch(kernel, self.full, THREADS, 0, args)
                yield Probe(f"l2_{name}_every_{4 * stride}_bytes", request, count * self.warps, launch)
                if stride in (1, 32):
                    launch = Launch(kernel, 1, 1024, 0, args)
                    yield Probe(f"l2_{name}_every_{4 * stride}_bytes_alone", request, count * 32, launch)
        count = 64 * 2 * micro.REPEATS * self.warps
        for stride in (0, 1, 2, 4, 8, 16, 32, 33, 40, 64, 65, 256, 257, 1024, 1025, 4096):
            launch = Launch(micro.read_cached, self.full, THREADS, 0, (self.x, stride, 0, 64))
            yield Probe(f"l1_read_every_{4 * stride}_bytes", request, count, launch)
        for stride in (1, 32):
            launch = Launch(micro.read_shared, self.full, THREADS, 0, (self.x, stride, 1, 64))
            yield Probe(f"shared_read_every_{4 * stride}_bytes", request, count, launch)

    def latencies(self) -> Iterator[Probe]:
        def ring(lines: int) -> Any:
            order = np.random.default_rng(0).permutation(lines)
            links = np.zeros((lines, 32), np.uint32)
            links[order] = 32 * np.roll(order, -1)[:, None] + np.arange(32)
            return self.array(links.ravel(), np.uint32)

        for name, lines, turns in (("l1", 16, 4096), ("l2", 2**13, 1024), ("dram", 2**19, 512)):
            launch = Launch(micro.chase, 1, 32, 0, (ring(lines), turns))
            yield Probe(f"{name}_latency", "a load that waits for the one before", turns * micro.REPEATS, launch)
        count = 2048 * micro.REPEATS
        launch = Launch(micro.chase_shared, 1, 32, 0, (ring(1), 2048))
        yield Probe("shared_latency", "a load that waits for the one before", count, launch)
        for threads in (32, 256, 1024):
            launch = Launch(micro.barriers, 1, threads, 0, (self.x, 2048))
            yield Probe(f"barrier_of_{threads}", "a barrier", count, launch)
        launch = Launch(micro.chain_of_products, 1, 32, 0, (self.y, 2048))
        yield Probe("mma_latency", "a product that waits for the one before", count, launch)

    def arithmetic(self) -> Iterator[Probe]:
        each = "a warp's instruction, on each multiprocessor"
        for name, (launch, _) in peaks.arithmetic_launches(self.device, self.x).items():
            a_turn = probes.CHAINS * probes.FMAS_PER_CHAIN if name == "fp32" else probes.ACCUMULATORS
            yield Probe(name, each, 24 * probes.THREADS // 32 * launch.args[-1] * a_turn, launch)
        kinds = [(name, dtype, False) for name in micro.FLOAT_FUNCTIONS for dtype in ("float32", "float64")]
        kinds += [(name, "float32", True) for name in micro.FLOAT_FUNCTIONS if name not in ("fma", "erf")]
        kinds += [(name, "float32", False) for name in micro.FLOAT32_FUNCTIONS]
        kinds += [(name, "int64", False) for name in micro.INTEGER_FUNCTIONS]
        for name, dtype, fast in kinds:
            x = self.array(np.linspace(1, 2, 512) * (1000 if dtype == "int64" else 1), dtype)
            scalars = np.array((1, 12345, 7) if dtype == "int64" else (0.01, 1.3, 1.7), dtype)
            title = f"{name}_{dtype}" + "_fastmath" * fast
            launch = Launch(micro.arithmetic(name, dtype, micro.CHAINS, fast), self.full, THREADS, 0, (x, *scalars, 64))
            unit = "a warp's call and multiply-add, on each multiprocessor"
            yield Probe(title, unit, 64 * micro.REPEATS * micro.CHAINS * self.warps, launch)
            launch = Launch(micro.arithmetic(name, dtype, 1, fast), 1, 32, 0, (x, *scalars, 1024))
            unit = "a call and multiply-add that wait for the ones before"
            yield Probe(f"{title}_latency", unit, 1024 * micro.REPEATS, launch)

    def atomics(self) -> Iterator[Probe]:
        thread = np.arange(self.full * THREADS)
        random = np.random.default_rng(0).integers(0, 2**20, len(thread))
        patterns = {
            "one_address": 0 * thread,
            "one_lane": np.where(thread % 32, -1, 0),
            "one_line": thread % 32,
            "256_bins": random % 256,
            "4096_bins": random % 4096,
            "neighbours": thread,
            "scattered": random,
        }
        request = "a warp's request"
        for dtype in ("int32", "float32", "float64"):
            x, ones = self.array(np.zeros(2**20), dtype), self.array(np.ones(THREADS), dtype)
            for name, places in patterns.items():
                turns, step = (16, 32 * 4099) if name in ("neighbours", "scattered") else (2, 0)
                args = (x, self.array(places, np.int32), step, 2**20 - 1, turns)
                launch = Launch(micro.add_globally, self.full, THREADS, 0, args)
                yield Probe(f"atomic_{dtype}_{name}", request, turns * len(thread) / 32, launch)
            launch = Launch(micro.add_to_first, self.full, THREADS, 0, (x, ones, 2))
            yield Probe(f"atomic_{dtype}_constant_address", request, 2 * len(thread) / 32, launch)
            for name in ("one_address", "one_lane", "one_line", "256_bins", "neighbours"):
                places, turns = self.array(patterns[name][:THREADS], np.int32), 16 if name == "one_address" else 256
                unit, count = f"{request}, on each multiprocessor", turns * self.warps
                launch = Launch(micro.add_in_shared, self.full, THREADS, 0, (x, places, ones, turns))
                yield Probe(f"shared_atomic_{dtype}_{name}", unit, count, launch)
                if dtype == "int32":
                    launch = Launch(micro.count_in_shared, self.full, THREADS, 0, (x, places, 256))
                    yield Probe(f"shared_count_{name}", unit, 256 * self.warps, launch)


def nanoseconds(probe: Probe) -> float:
    """The median of three rounds. Each starts with L2 emptied, so all but DRAM's latency repeat the launch."""
    watch: Callable[[int], float] = stopwatch.stopwatch_of([probe.launch])
    once = watch(1)
    calls = 1 if probe.name == "dram_latency" else 16 if probe.name == "l2_latency" else min(128, 1 + int(3 / once))
    return statistics.median(watch(calls) for _ in range(3)) / calls * 1e6 / probe.units


@cache
def _planned() -> list[Probe]:
    return list(Bench(PROFILES["sm_90"], real=False).probes())


def _compile(number: int) -> None:
    launch = _planned()[number].launch
    compiler.cubin(launch.kernel, compiler.signature_of(launch.args), (9, 0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--compile-only", action="store_true")
    parser.add_argument("--out", type=Path, default=data_dir() / "estimate" / "microbenchmarks.json")
    arguments = parser.parse_args()
    if arguments.compile_only:
        kernels = {(p.launch.kernel, compiler.signature_of(p.launch.args)): n for n, p in enumerate(_planned())}
        with ProcessPoolExecutor(8, get_context("spawn")) as pool:
            list(pool.map(_compile, kernels.values()))
        return
    environment, readings = peaks.environment(), {}
    for probe in Bench(gpu_device(0), real=True).probes():
        readings[probe.name] = {"ns": float(f"{nanoseconds(probe):.4g}"), "for": probe.unit}
        print(probe.name, readings[probe.name]["ns"], flush=True)
    head = {"gpu": environment.gpu, "date": environment.date, "versions": environment.versions}
    lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(reading)}" for name, reading in readings.items())
    arguments.out.write_text(f'{json.dumps(head)[:-1]}, "readings": {{\n{lines}\n}}}}\n')


if __name__ == "__main__":
    main()
