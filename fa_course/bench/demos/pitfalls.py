"""`fa.timing_demo`: the ways in which a timing goes wrong, each beside the honest figure."""

import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from fa_course.bench import timing
from fa_course.bench.results.rows import Measurement, Results
from fa_course.bench.suites import recorded
from fa_course.bench.timing import contenders, peaks, probes, stopwatch
from fa_course.bench.timing.kernel_timer import numba_queue
from fa_course.bench.timing.rounds import Rounds
from fa_course.bench.timing.workload import rotated
from fa_course.hardware import backend
from fa_course.hardware.detect import gpu_device
from fa_course.kernels.step import Launch, ceil_div
from fa_course.runtime import GpuArray, driver

from . import duels, gpt2, ragged, training

TINY = 1024  # float32 elements: one block's worth of the copy kernel
DECAY_SIZE = 2**22
LOOP = 100
READINGS = 9


def timing_demo(name: str, *, fresh: bool = False) -> Results:
    """A demonstration, measured on this GPU or else recorded. The first five time a kernel that copies float32.

    - "no_sync": rows "host_clock", "host_clock_synchronised" and "events".
    - "first_call": "first_call", which compiles, and "second_call".
    - "launch_overhead": a tiny kernel by "events_per_launch", "python_loop" and "graph".
    - "l2": "same_arrays", which stay in the cache, and "rotated".
    - "copy_size": a row "copy" for each size.
    - "float64": one arithmetic kernel in "float32", and in "float64" by accident.
    - "ragged": fp16 attention and its peers at n = 4000 and 4096, taking turns in the same rounds.
    - "cudnn", "cublas" and "models": "auto" against one peer alone, on the grid of shapes, on a large product, and on
      real models' calls. "flash" is the same for "tuned", and "backward" for the backward pass's two fast steps.
    - "gpt2": a random model of distilgpt2's size on "eager", "sdpa", "fa_course" and "no_attention".
    - "training": a step of a small GPT's training on "sdpa", "eager" and "fa_course", with `losses` and peak memory.
    """
    if not isinstance(name, str) or name not in DEMOS:
        raise ValueError(f"name is {name!r}: use one of {', '.join(DEMOS)}")
    if backend() != "gpu":
        found = recorded.read(recorded.DEMOS).filter(ladder=name)
        return found or Results(notes=(f"The demonstration {name!r} is {recorded.NOT_RECORDED}.",))
    needs: dict[str, Any] = {recorded.GPT2: gpt2.problem, recorded.TRAINING: contenders.torch_problem}
    if name in needs and (problem := needs[name]()):
        return recorded.read(recorded.DEMOS).filter(ladder=name) + Results(notes=(f"Not measured, as {problem}",))
    if fresh:
        _measured.cache_clear()
    return _measured(name)


@cache
def _measured(name: str) -> Results:
    peaks.measure_ceilings()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*Grid size")
        return Results.of(DEMOS[name]())


def _row(demo: str, name: str, label: str, size: int, rounds: Rounds, **more: Any) -> Measurement:
    more.setdefault("ceiling", "copy")
    return Measurement(
        demo, name, (size,), "fp32", kind="demo", label=label, rounds=rounds, bytes_moved=8 * size,
        code_hash=recorded.demo_hash(), environment=peaks.environment(), ceilings=peaks.measure_ceilings(), **more,
    )  # fmt: skip


def _pairs(size: int, copies: int = 1) -> list[tuple[GpuArray, GpuArray]]:
    return list(zip(*(rotated((size,), np.float32, copies, seed) for seed in (0, 1)), strict=True))


def _rotating_pairs(size: int) -> list[tuple[GpuArray, GpuArray]]:
    return _pairs(size, timing.copies_to_rotate(8 * size, gpu_device(0).l2_bytes))


def _numba_copy(size: int) -> Callable[[], object]:
    """A launch of the copy kernel as a learner would make it, through Numba."""
    launch = probes.copying(*_pairs(size)[0])
    return partial(numba_queue(launch.kernel, (launch.grid, launch.block), [launch.args]), 0)


def _host_ms(work: Callable[[], object], wait: bool) -> float:
    driver.synchronize()
    start = time.perf_counter()
    work()
    if wait:
        driver.synchronize()
    return (time.perf_counter() - start) * 1e3


def _in_turn(*readings: Callable[[], float]) -> list[Rounds]:
    """Rounds of each reading. A round is the median of several, as the host's own timing is noisy."""
    rounds = [
        [timing.significant(statistics.median(reading() for _ in range(READINGS))) for reading in readings]
        for _ in range(timing.ROUNDS)
    ]
    return list(zip(*rounds, strict=True))


def _no_sync() -> Iterator[Measurement]:
    size = peaks.big_copy_size()
    copy = _numba_copy(size)
    times = _in_turn(
        partial(_host_ms, copy, wait=False), partial(_host_ms, copy, wait=True), partial(stopwatch.elapsed_ms, copy)
    )
    yield _row("no_sync", "host_clock", "host clock, no waiting", size, times[0])
    yield _row("no_sync", "host_clock_synchronised", "host clock, after synchronising", size, times[1])
    yield _row("no_sync", "events", "CUDA events", size, times[2])


def _first_call() -> Iterator[Measurement]:
    from numba import cuda

    size = peaks.big_copy_size()
    launch = probes.copying(*_pairs(size)[0])
    arrays = [cuda.as_cuda_array(array, sync=False) for array in launch.args]
    first, second = [], []
    for _ in range(timing.ROUNDS):
        copy = partial(cuda.jit(probes.copy.py_func)[launch.grid, launch.block], *arrays)
        first.append(timing.significant(_host_ms(copy, wait=True)))
        second.append(timing.significant(_host_ms(copy, wait=True)))
    yield _row("first_call", "first_call", "first call, which compiles", size, tuple(first))
    yield _row("first_call", "second_call", "second call", size, tuple(second))


def _launch_overhead() -> Iterator[Measurement]:
    copy = _numba_copy(TINY)
    graph = stopwatch.GraphStopwatch(lambda _: copy())
    times = _in_turn(
        lambda: stopwatch.elapsed_ms(copy, lead_in=False),
        lambda: stopwatch.elapsed_ms(lambda: [copy() for _ in range(LOOP)], lead_in=False) / LOOP,
        lambda: graph(LOOP) / LOOP,
    )
    yield _row("launch_overhead", "events_per_launch", "events around each launch", TINY, times[0])
    yield _row("launch_overhead", "python_loop", f"events around a loop of {LOOP}", TINY, times[1])
    yield _row("launch_overhead", "graph", f"events around a graph of {LOOP}", TINY, times[2])


def _copy_stopwatch(pairs: list[tuple[GpuArray, GpuArray]]) -> timing.Stopwatch:
    return stopwatch.stopwatch_of(*([probes.copying(*pair)] for pair in pairs))


def _l2() -> Iterator[Measurement]:
    size = 2 ** (gpu_device(0).l2_bytes // 32).bit_length()  # both arrays together take at most half of the cache
    pairs = _rotating_pairs(size)
    same, rotating = timing.time_rounds([_copy_stopwatch(pairs[:1]), _copy_stopwatch(pairs)])
    yield _row("l2", "same_arrays", "the same arrays every time", size, same)
    yield _row("l2", "rotated", f"{len(pairs)} pairs of arrays in turn", size, rotating)


def _copy_size() -> Iterator[Measurement]:
    sizes = [TINY * 4**power for power in range(10) if TINY * 4**power <= peaks.big_copy_size()]
    for size in sizes:
        yield _row("copy_size", "copy", "copy", size, timing.time_rounds([_copy_stopwatch(_rotating_pairs(size))])[0])


def _float64() -> Iterator[Measurement]:
    pairs, blocks = _rotating_pairs(DECAY_SIZE), ceil_div(DECAY_SIZE, probes.THREADS)
    watches = [
        stopwatch.stopwatch_of(*([Launch(kernel, blocks, probes.THREADS, 0, pair)] for pair in pairs))
        for kernel in (probes.decay_float32, probes.decay_float64)
    ]
    narrow, wide = timing.time_rounds(watches)
    work = {"flops": 2.0 * DECAY_SIZE * probes.DECAY_STEPS, "ceiling": "fp32"}
    yield _row("float64", "float32", "float32", DECAY_SIZE, narrow, **work)
    yield _row("float64", "float64", "float64 by accident", DECAY_SIZE, wide, **work)


DEMOS = {
    "no_sync": _no_sync,
    "first_call": _first_call,
    "launch_overhead": _launch_overhead,
    "l2": _l2,
    "copy_size": _copy_size,
    "float64": _float64,
    recorded.RAGGED: ragged.measure_lengths,
    recorded.GPT2: gpt2.measure,
    recorded.TRAINING: training.measure,
    "cudnn": duels.against_cudnn,
    "flash": duels.against_flash,
    "cublas": duels.against_cublas,
    "models": duels.on_model_calls,
    "backward": duels.of_backward,
}
