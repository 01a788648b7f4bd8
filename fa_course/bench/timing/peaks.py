"""The GPU in use: what it is, and the best rates that it really reaches."""

import platform
import statistics
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from typing import Any

import numpy as np

from fa_course.bench import timing
from fa_course.bench.results.rows import DATE_FORMAT, Ceilings, Environment
from fa_course.hardware import Device
from fa_course.hardware.detect import gpu_device
from fa_course.kernels.step import Launch
from fa_course.runtime import GpuArray, compiler

from . import contenders, probes, stopwatch

PACKAGES = ("fa-course", "numba", "numba-cuda", "numpy", "torch", "nvidia-cudnn-cu12", "nvidia-cudnn-cu13")
TURNS = 512
MATMUL_SIZE = 4096

Candidate = tuple[str, str, float, timing.Stopwatch]  # the ceiling, the source, FLOPs or bytes a call, its stopwatch


@cache
def environment() -> Environment:
    """The GPU and the software of this process."""
    driver = stopwatch.call("cuDriverGetVersion")
    versions = {
        "python": platform.python_version(),
        "cuda-driver": f"{driver // 1000}.{driver % 1000 // 10}",
        "cuda-toolkit": compiler.toolkit_version(),
    }
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    device = gpu_device(0)
    limits = {**asdict(device), "compute_capability": list(device.compute_capability)}
    del limits["ordinal"]
    return Environment(device.name, datetime.now(UTC).strftime(DATE_FORMAT), versions, limits)


def big_copy_size() -> int:
    """How many float32 make a copy far bigger than the L2 cache: 1 GiB of them, where there is room."""
    return min(2**30, 2 ** (stopwatch.free_bytes() // 8).bit_length() // 2) // 4


@cache
def measure_ceilings() -> Ceilings:
    """Time each way of reaching each ceiling, and keep the best."""
    device = gpu_device(0)
    candidates = [*_copies(), *_arithmetic(device), *_cublas(device)]
    best: dict[str, tuple[float, str]] = {}
    times = timing.time_rounds([candidate[-1] for candidate in candidates])
    for (ceiling, source, work, _), rounds in zip(candidates, times, strict=True):
        rate = timing.significant(work / statistics.median(rounds) / (1e6 if ceiling == "copy" else 1e9), 4)
        best[ceiling] = max(best.get(ceiling, (0.0, "")), (rate, source))
    tensor = best["tensor"][0] if "tensor" in best else None
    sources = {ceiling: source for ceiling, (_, source) in best.items()}
    return Ceilings(best["copy"][0], best["fp32"][0], tensor, environment(), sources)


def _copies() -> list[Candidate]:
    x = stopwatch.random_array((big_copy_size(),))
    out = GpuArray.empty(x.shape, x.dtype)

    def by_driver(_: int) -> None:
        stopwatch.call("cuMemcpyDtoDAsync", out.pointer, x.pointer, x.nbytes, stopwatch.stream())

    return [
        ("copy", "a copy kernel", 2 * x.nbytes, stopwatch.stopwatch_of([probes.copying(x, out)])),
        ("copy", "the driver's copy", 2 * x.nbytes, stopwatch.GraphStopwatch(by_driver, _plain_loop)),
    ]


def _plain_loop(queue: stopwatch.Queue, calls: int) -> stopwatch.Replay:
    return lambda: [queue(number) for number in range(calls)]


def arithmetic_launches(device: Device, values: GpuArray) -> dict[str, tuple[Launch, float]]:
    """For each arithmetic ceiling that a device has, a launch that reaches it and the FLOPs in that launch."""
    blocks = device.multiprocessors * 24
    threads = blocks * probes.THREADS
    x, out = values[: 2 * probes.THREADS], values.new_empty((threads,), values.dtype)
    fp32 = Launch(probes.multiply_add, blocks, probes.THREADS, 0, (x, out, np.float32(0.999), TURNS // 4))
    found = {"fp32": (fp32, 2.0 * threads * (TURNS // 4) * probes.CHAINS * probes.FMAS_PER_CHAIN)}
    if device.has_tensor_cores:
        tensor = Launch(probes.multiply_tiles, blocks, probes.THREADS, 0, (x, out, TURNS))
        found["tensor"] = tensor, 2.0 * 16**3 * (threads // 32) * TURNS * probes.ACCUMULATORS
    return found


def _arithmetic(device: Device) -> list[Candidate]:
    sources = {"fp32": "a loop of multiply-adds", "tensor": "a loop of WMMA products"}
    launches = arithmetic_launches(device, stopwatch.random_array((2 * probes.THREADS,)))
    return [
        (name, sources[name], flops, stopwatch.stopwatch_of([launch])) for name, (launch, flops) in launches.items()
    ]


def _cublas(device: Device) -> list[Candidate]:
    def product(dtype: Any) -> timing.Stopwatch:
        arrays = [stopwatch.random_array((MATMUL_SIZE, MATMUL_SIZE), dtype, seed) for seed in range(3)]
        with contenders.torch_ready() as torch:
            a, b, out = (torch.as_tensor(array, device="cuda:0") for array in arrays)
            torch.matmul(a, b, out=out)
        return stopwatch.GraphStopwatch(lambda _: torch.matmul(a, b, out=out), contenders.capture_torch)

    if contenders.torch_problem():
        return []
    kinds = {"fp32": np.float32, "tensor": np.float16} if device.has_tensor_cores else {"fp32": np.float32}
    try:
        return [(ceiling, "cuBLAS", 2.0 * MATMUL_SIZE**3, product(dtype)) for ceiling, dtype in kinds.items()]
    except (RuntimeError, MemoryError):  # no room, or a PyTorch that was not built for this GPU
        return []
