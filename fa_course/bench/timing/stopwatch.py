"""Timing on a GPU: CUDA events around the replay of a graph, so that Python's cost of a launch stays out."""

import gc
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from fa_course.bench import timing
from fa_course.hardware.detect import gpu_device
from fa_course.kernels.step import Launch
from fa_course.runtime import GpuArray, driver, gpu

from . import probes

Queue = Callable[[int], object]  # puts the call of that number on `stream()`
Replay = Callable[[], object]

MIB = 2**20


def call(name: str, *args: Any) -> Any:
    """A driver call on the first GPU."""
    with driver.on_device():
        return driver.call(name, *args)


@cache
def stream() -> int:
    """The stream that all timed work goes on."""
    return int(call("cuStreamCreate", driver.api().CUstream_flags.CU_STREAM_NON_BLOCKING))


def run(*launches: Launch) -> None:
    gpu.run(launches, stream())


def free_bytes() -> int:
    return int(call("cuMemGetInfo")[0])


def has_watchdog() -> bool:
    """Whether the GPU drives a display, whose driver kills any launch that takes more than a few seconds."""
    attribute = driver.api().CUdevice_attribute.CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT
    return bool(call("cuDeviceGetAttribute", attribute, call("cuDeviceGet", 0)))


def random_array(shape: tuple[int, ...], dtype: Any = np.float32, seed: int = 0) -> GpuArray:
    """Unit normal values, made on the GPU. Zeros would hide mistakes, and run faster than real data does."""
    array = GpuArray.empty(shape, dtype)
    run(probes.striding(probes.fill_normal, array, seed))
    return array


@cache
def _eviction() -> Launch:
    ballast = random_array((max(4 * gpu_device(0).l2_bytes, 64 * MIB) // 4,))
    return probes.striding(probes.count_nonfinite, ballast, GpuArray.empty((1,), np.uint64))


@cache
def _events() -> tuple[Any, Any]:
    return call("cuEventCreate", 0), call("cuEventCreate", 0)


def elapsed_ms(work: Replay, lead_in: bool = True) -> float:
    """The time that the GPU takes over what `work` queues.

    The lead-in reads a big array. That empties the L2 cache, and keeps the GPU busy while Python queues the work.
    """
    start, end = _events()
    with driver.on_device():
        if lead_in:
            run(_eviction(), _eviction())
        driver.call("cuEventRecord", start, stream())
        work()
        driver.call("cuEventRecord", end, stream())
        driver.call("cuEventSynchronize", end)
        return float(driver.call("cuEventElapsedTime", start, end))


@contextmanager
def no_collection() -> Iterator[None]:
    """Hold back Python's garbage collector: freeing GPU memory would spoil a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def capture(queue: Queue, calls: int) -> Replay:
    """Record some calls as a CUDA graph, without running them."""
    api = driver.api()
    with driver.on_device(), no_collection():
        driver.call("cuStreamBeginCapture", stream(), api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            for number in range(calls):
                queue(number)
        except BaseException:
            api.cuStreamEndCapture(stream())
            raise
        graph = driver.call("cuStreamEndCapture", stream())
        executable = driver.call("cuGraphInstantiate", graph, 0)
        driver.call("cuGraphDestroy", graph)
        driver.call("cuGraphUpload", executable, stream())

    def replay() -> None:
        driver.call("cuGraphLaunch", executable, stream())

    weakref.finalize(replay, api.cuGraphExecDestroy, executable).atexit = False
    return replay


class GraphStopwatch:
    """A `timing.Stopwatch` for whatever `queue` puts on the stream."""

    def __init__(self, queue: Queue, record: Callable[[Queue, int], Replay] = capture) -> None:
        self.queue, self.record = queue, record
        self.graphs: dict[int, Replay] = {}

    def prepare(self, calls: int) -> Replay:
        """The graph of so many calls. Recording it compiles and loads their kernels."""
        if calls not in self.graphs:
            self.graphs[calls] = self.record(self.queue, calls)
        return self.graphs[calls]

    def __call__(self, calls: int) -> float:
        return elapsed_ms(self.prepare(calls))


def stopwatch_of(*rotation: Sequence[Launch]) -> GraphStopwatch:
    """Time a list of launches; or several that do the same on different arrays, and take turns."""
    return GraphStopwatch(lambda number: run(*rotation[number % len(rotation)]))


def time_launches(*rivals: Sequence[Launch], round_ms: float = timing.ROUND_MS) -> list[timing.Rounds]:
    """The rounds of each list of launches on `GpuArray`s. Arrays that fit in L2 stay there: `Workload` rotates them."""
    driver.synchronize()
    return timing.time_rounds([stopwatch_of(launches) for launches in rivals], round_ms=round_ms)
