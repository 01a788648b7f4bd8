"""How long things take on a GPU, in nanoseconds: from the H100's microbenchmarks, scaled by data sheets for others."""

import json
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fa_course.hardware import EMULATED, PROFILES, Device
from fa_course.paths import data_dir

DRAM, L2, L1 = "DRAM", "L2", "L1 and shared memory"
ISSUE, FP32, FP64, SPECIAL, TENSOR = "instruction issue", "fp32", "fp64", "special functions", "tensor cores"
INTEGER, ATOMICS, STARTS, LATENCY, LAUNCH = "integers", "atomics", "starting blocks", "latency", "launch"
# The integer lanes take two cycles over a warp. In Numba's index arithmetic, the other quarter are multiply-adds.
ON_INTEGER_LANES = 0.75
L2_BYTES_A_CYCLE = 64  # the most that one multiprocessor is assumed to take in: no microbenchmark measures it


class Cost(NamedTuple):
    """Of one operation by one warp: the time for which it holds each resource, and until its result is ready."""

    holds: dict[str, float]
    latency: float
    branches: bool = False  # it jumps round a slow path, so nothing else of its warp's runs meanwhile


@cache
def _data(name: str) -> dict[str, Any]:
    return json.loads((data_dir() / "estimate" / f"{name}.json").read_bytes())


def reading(name: str) -> float:
    return _data("microbenchmarks")["readings"][name]["ns"]


def calibration_date() -> str:
    return _data("microbenchmarks")["date"]


@dataclass(frozen=True)
class Gpu:
    """Times are for one multiprocessor, while all the others do the same."""

    device: Device

    @property
    def checked(self) -> bool:
        """Whether estimates for it have been held against measured times."""
        return self.device == EMULATED

    @property
    def name(self) -> str:
        return _data("microbenchmarks")["gpu"] if self.checked else self.device.name

    def sheet(self, figure: str) -> float:
        return _data("data_sheets")[self.device.name][figure]

    def slower(self, figure: str) -> float:
        """How many times the H100 exceeds this GPU in a figure of their data sheets."""
        return _data("data_sheets")[EMULATED.name][figure] / self.sheet(figure)

    @cache  # noqa: B019 (there is one of these for each profile)
    def time(self, name: str) -> float:
        """A reading, taken to be the same number of clock cycles on every GPU."""
        return reading(name) * self.slower("clock_mhz")

    @property
    def issue(self) -> float:
        """Four schedulers each issue an instruction in a cycle."""
        return self.time("fp32")

    @property
    def dram_byte(self) -> float:
        """For the whole GPU."""
        return reading("dram_copy") / 1024 * self.slower("dram_gbs")

    @property
    def bandwidths(self) -> dict[str, float]:
        """GB/s, for the whole GPU."""
        line = 128 * self.device.multiprocessors
        return {DRAM: 1 / self.dram_byte, L2: line / self.l2_line(0), L1: line / (4 * self.issue)}

    @property
    def block_change(self) -> float:
        """From the end of one block to the start of the next in its place: what is left of a lone copying block."""
        moving = 2048 / 1024 * reading("dram_copy") * EMULATED.multiprocessors
        return (reading("copy_4_bytes_1_blocks") - reading("dram_latency") - moving) * self.slower("clock_mhz")

    def l2_line(self, sharing: float) -> float:
        """To read a whole line in wide loads. For the share that other blocks read too, only the way in is a limit."""
        alone, way_in = self.time("l2_read_every_4_bytes"), 128 / L2_BYTES_A_CYCLE * 4 * self.issue
        return alone + sharing * (way_in - alone)

    def block_start(self, threads: int) -> float:
        return max(self.time("start_block_of_32"), self.time("start_block_of_1024") * threads / 1024)

    def barrier(self, warps: float) -> float:
        return float(np.interp(warps, (1, 8, 32), [self.time(f"barrier_of_{n}") for n in (32, 256, 1024)]))

    def product(self, columns: float, shared_bytes: float) -> Cost:
        """A warp's quarter of a warpgroup's product of depth 16."""
        tensor = 2 * 64 * columns * 16 * self.device.multiprocessors / self.sheet("tensor_tflops") / 1000
        tiles, latency = shared_bytes / 128 * 4 * self.issue, self.time("shared_latency") + self.time("mma_latency")
        return Cost({ISSUE: 2 * self.issue, TENSOR: tensor / 4, L1: tiles / 4}, latency)

    @cache  # noqa: B019
    def cost(self, op: str, dtype: str, fastmath: bool) -> Cost:
        time, issue, plain = self.time, self.issue, self.time("fma_float32_latency")
        if op in ("move", "part", "given", "carried", "turn"):
            return Cost({ISSUE: issue}, 0)
        if dtype.startswith("complex"):  # a sum is two real operations, and anything else about four
            real, times = self.cost(op, f"float{int(dtype[7:]) // 2}", fastmath), 2 if op == "fma" else 4
            return Cost({name: times * held for name, held in real.holds.items()}, 2 * real.latency)
        if op in ("integer", "counter"):
            return Cost({ISSUE: issue, INTEGER: 2 * issue * ON_INTEGER_LANES}, plain)
        if op == "mma":
            share = self.slower("tensor_tflops") * self.device.multiprocessors / EMULATED.multiprocessors
            return Cost({ISSUE: 2 * issue, TENSOR: reading("tensor") * share}, time("mma_latency"))
        if op == "shuffle":
            return Cost({ISSUE: issue, L1: time("shuffle_float32")}, time("shuffle_float32_latency") - plain)
        if op in ("convert", "special"):
            return Cost({ISSUE: issue, SPECIAL: time("special_float32")}, time("special_float32_latency") - plain)
        if dtype == "int" and op.startswith("divide"):
            holds = {ISSUE: time(f"{op}_int64") - time("fma_int64")}
            return Cost(holds, time(f"{op}_int64_latency") - time("fma_int64_latency"), op == "divide")
        if dtype == "float64" or (op, dtype) == ("fma", "bool"):
            name = "fma" if op in ("multiply", "max") else op.removesuffix("_fastmath")
            busy, waits = (time(f"{name}_float64{end}") - time(f"fma_float64{end}") * (name != "fma") for end in ENDS)
            return Cost({ISSUE: busy / 2, FP64: busy * self.slower("fp64_lanes")}, waits, name != "fma")
        if op in ("fma", "multiply"):
            return Cost({ISSUE: issue, FP32: issue * self.slower("fp32_lanes")}, plain)
        name = op.removesuffix("_fastmath")
        if name not in ("divide", "sqrt", "exp", "log", "sin", "tanh", "erf", "pow"):
            return Cost({ISSUE: issue}, plain)
        if (fastmath or name != op) and name != "erf":
            busy, waits = (time(f"{name}_float32_fastmath{end}") for end in ENDS)
            return Cost({ISSUE: 2 * issue, SPECIAL: busy}, waits - plain)
        busy, waits = (time(f"{name}_float32{end}") - time(f"fma_float32{end}") for end in ENDS)
        return Cost({ISSUE: busy, SPECIAL: time("special_float32")}, waits, name in ("divide", "sqrt", "sin", "pow"))


ENDS = ("", "_latency")


@cache
def sharpness() -> float:
    """The power p in (a ** p + b ** p) ** (1 / p), which rounds the corner between two limits.

    It is the one that best follows a plain copy, from one block on each multiprocessor to eight.
    """
    blocks, powers = np.array([2, 3, 4, 6, 8]), np.arange(1, 6, 0.1)[:, None]
    errors = np.zeros(len(powers))
    for width in (4, 16):
        alone = reading(f"copy_{width}_bytes_1_blocks")
        moving = width / 2 * reading("dram_copy") * EMULATED.multiprocessors
        waves = blocks * np.array([reading(f"copy_{width}_bytes_{n}_blocks") for n in blocks])
        errors += (np.log((alone**powers + (blocks**powers - 1) * moving**powers) ** (1 / powers) / waves) ** 2).sum(1)
    return float(powers[errors.argmin(), 0])


def gpu_for(device: Device | str | None) -> Gpu:
    """One of the profiles, given as itself, by its name or by its architecture."""
    for architecture, profile in PROFILES.items():
        if device in (profile, architecture) or str(device or EMULATED.name).casefold() == profile.name.casefold():
            return Gpu(profile)
    known = ", ".join(repr(profile.name) for profile in PROFILES.values())
    raise ValueError(f"device is {getattr(device, 'name', device)!r}: there are figures only for {known}")
