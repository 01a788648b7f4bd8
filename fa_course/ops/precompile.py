"""Compiling many steps side by side. Numba compiles one kernel at a time in a process, so each gets its own."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from fa_course.hardware import Device
from fa_course.runtime import compiler

from . import operation
from .base import Case
from .prepare import prepare_case


class Job(NamedTuple):
    """A step of a ladder, or `AUTO`, on a case."""

    ladder: str
    step: str
    case: Case
    precision: str


def precompile(jobs: Iterable[Job], device: Device, done: Callable[[], object] = lambda: None) -> None:
    """Put the kernels of these jobs into the disk cache. A job that fails here fails again, aloud, when it is run."""
    seen: set[tuple[object, ...]] = set()
    needed = []
    for job in jobs:
        plan = prepare_case(operation(job.ladder), job.step, job.case, job.precision, device)
        kernels = {(launch.kernel, compiler.signature_of(launch.args)) for launch in plan.launches} - seen
        seen |= kernels
        if not all(compiler.is_cached(*kernel, device.compute_capability) for kernel in kernels):
            needed.append(job._replace(step=plan.step.name))

    def compile_apart(job: Job) -> None:
        command = [sys.executable, "-c", f"import {__name__}, sys; sys.modules[{__name__!r}].work()"]
        subprocess.run(
            command, input=pickle.dumps((job, replace(device, ordinal=None))), capture_output=True, check=False
        )
        done()

    if len(needed) > 1:
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
            list(pool.map(compile_apart, needed))


def work() -> None:
    """Compile the job that the parent process sends on standard input."""
    job, device = pickle.load(sys.stdin.buffer)
    for launch in prepare_case(operation(job.ladder), job.step, job.case, job.precision, device).launches:
        compiler.cubin(launch.kernel, compiler.signature_of(launch.args), device.compute_capability)
