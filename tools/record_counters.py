"""Read the counters of the kernels in counter_cases.py with Nsight Compute, into data/counters.json. Needs a GPU.

    python tools/record_counters.py [OUTPUT] [--seconds N]

Nsight Compute takes a good part of a second for each launch, so one launch carries four cases (see `my_table`). Async
copies go one at a time: their counts can vary from run to run, which would blur the digits.
"""

import argparse
import datetime
import json
import random
import subprocess
import sys
import time
from typing import Any

import numpy as np
from counter_cases import BASE, FLOATS, KERNELS, Case, cases

from fa_course.hardware import default_device
from fa_course.kernels.step import Launch
from fa_course.paths import data_dir, write_atomically
from fa_course.reports import nsight
from fa_course.runtime import GpuArray, compiler, driver, gpu

METRICS = nsight.METRICS | {"shared_wavefronts": "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum"}
LATER = {"copy_async": 2, "move8": 1.5, "move4": 2, "move2": 2}


def batches() -> list[list[Case]]:
    """The cases of each launch, in such an order that a run that is cut short has some of every kind."""
    ranked = []
    for kernel in KERNELS:
        own = [case for case in cases() if case.kernel == kernel]
        random.Random(0).shuffle(own)
        size = 1 if kernel == "copy_async" else 4
        ranked += [(i / len(own) * LATER.get(kernel, 1), own[i : i + size]) for i in range(0, len(own), size)]
    return [batch for _, batch in sorted(ranked, key=lambda pair: pair[0])]


def launch_all(deadline: float) -> None:
    # Each block takes all the shared memory, so that it has its multiprocessor to itself and nothing disturbs it.
    ballast = default_device().shared_bytes_per_block - 4 * FLOATS - 1024
    with driver.on_device():
        driver.call("cuProfilerStart")
        for batch in batches():
            arrays = (*batch[0].arguments()[:2], np.array([case.lanes for case in batch], np.int32))
            blocks, args = sum(BASE**k for k in range(len(batch))), tuple(map(GpuArray.from_host, arrays))
            gpu.run([Launch(KERNELS[batch[0].kernel][0], blocks, 32, ballast, args)])
            driver.synchronize()
            if time.time() > deadline:
                break
        driver.call("cuProfilerStop")


def readings_of(launches: list[dict[str, float]]) -> list[dict[str, Any]]:
    """Each case with its own counters. The total over all kinds of shared access is kept only where it fits a digit."""
    found = {}
    for batch, totals in zip(batches(), launches, strict=False):
        for k, case in enumerate(batch):
            if len(batch) == 1:
                counts = {name: int(totals[metric]) for name, metric in METRICS.items()}
            else:
                counts = {name: int(totals[metric]) // BASE**k % BASE for name, metric in nsight.METRICS.items()}
            found[case[:2]] = case._asdict() | counts
    return [found[case[:2]] for case in cases() if case[:2] in found]


def describe_machine() -> dict[str, Any]:
    version = subprocess.check_output([nsight.find_ncu(), "--version"], encoding="utf-8").strip().splitlines()[-1]
    return {
        "gpu": default_device().name,
        "cuda": compiler.toolkit_version(),
        "nsight_compute": version,
        "date": datetime.date.today().isoformat(),
        "metrics": METRICS,
    }


def measure(deadline: float) -> list[dict[str, float]]:
    return nsight.measure([sys.executable, __file__, "--launch-until", str(deadline)], list(METRICS.values()), 3600)


def save(path: str, about: dict[str, Any], readings: list[dict[str, Any]]) -> None:
    rows = ",\n".join(json.dumps(reading, separators=(",", ":")) for reading in readings)
    write_atomically(path, f'{{"about": {json.dumps(about, indent=1)},\n"readings": [\n{rows}\n]}}\n')
    print(f"{len(readings)} of {len(list(cases()))} cases in {path}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", nargs="?", default=str(data_dir() / "counters.json"))
    parser.add_argument("--seconds", type=float, default=600, help="stop launching after this long")
    parser.add_argument("--launch-until", type=float, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.launch_until:
        launch_all(arguments.launch_until)
    else:
        save(arguments.output, describe_machine(), readings_of(measure(time.time() + arguments.seconds)))
