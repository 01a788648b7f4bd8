"""Times a set of tools/learner_kernels on the GPU, for tools/score_estimate.py.

    python tools/time_learner_kernels.py first                 renews that set in data/estimate/learner_kernels.json
    python tools/time_learner_kernels.py first --compile-only  fills the cache of machine code, with no GPU

A time is the median of five rounds, on copies of the arrays that together overflow the L2 cache.
"""

import argparse
import json
import statistics
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import learner_kernels
import numpy as np
from learner_kernels import Variant

from fa_course.bench import timing
from fa_course.bench.timing import peaks, stopwatch
from fa_course.hardware.detect import gpu_device
from fa_course.kernels.step import Launch
from fa_course.runtime import GpuArray, compiler, driver
from fa_course.runtime.layout import View

MOST_COPIES = 8


def on_gpu(arg: Any) -> Any:
    """A placeholder gets the kind of values that `fa.estimate` takes it to have."""
    if isinstance(arg, View):
        floats = arg.dtype.kind == "f"
        return stopwatch.random_array(arg.shape, arg.dtype) if floats else on_gpu(np.zeros(arg.shape, arg.dtype))
    return GpuArray.from_host(arg) if isinstance(arg, np.ndarray) else arg


def milliseconds(variant: Variant) -> float:
    size = sum(getattr(arg, "nbytes", 0) for arg in variant.args)
    copies = min(timing.copies_to_rotate(size, gpu_device(0).l2_bytes), MOST_COPIES)
    sets = [tuple(map(on_gpu, variant.args)) for _ in range(copies)]
    driver.synchronize()
    watch = stopwatch.stopwatch_of(*([Launch(variant.kernel, variant.grid, variant.block, 0, args)] for args in sets))
    return statistics.median(timing.time_rounds([watch], round_ms=5)[0])


@cache
def _variants(title: str) -> list[Variant]:
    return list(learner_kernels.variants(title))


def _compile(title: str, number: int) -> None:
    variant = _variants(title)[number]
    args = [GpuArray.placeholder(a.shape, a.dtype) if isinstance(a, np.ndarray) else a for a in variant.args]
    compiler.cubin(variant.kernel, compiler.signature_of(args), (9, 0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("set", choices=learner_kernels.SETS)
    parser.add_argument("--compile-only", action="store_true")
    parser.add_argument("--out", type=Path, default=learner_kernels.TIMES)
    arguments = parser.parse_args()
    variants = _variants(arguments.set)
    if arguments.compile_only:
        with ProcessPoolExecutor(4, get_context("spawn")) as pool:
            list(pool.map(partial(_compile, arguments.set), range(len(variants)), chunksize=3))
        return
    environment, times = peaks.environment(), {}
    for variant in variants:
        times[variant.key] = milliseconds(variant)
        print(variant.key, times[variant.key], flush=True)
    run = {"gpu": environment.gpu, "date": environment.date, "versions": environment.versions, "ms": times}
    arguments.out.write_text(json.dumps(learner_kernels.read_times() | {arguments.set: run}, indent=1) + "\n")


if __name__ == "__main__":
    main()
