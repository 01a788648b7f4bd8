"""Estimates a step on a case. Answers are kept on disk, since a benchmark asks for many."""

import hashlib
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from fa_course.fingerprint import fingerprint
from fa_course.kernels.step import Launch
from fa_course.paths import cache_dir, data_dir, write_atomically
from fa_course.runtime import Plan
from fa_course.runtime.layout import Buffer, Table

from .gpus import Gpu
from .launches import estimate_launch
from .result import Estimate, LaunchEstimate
from .sampling.blocks import with_arrays

CONSTANTS = ("microbenchmarks.json", "data_sheets.json")


def estimate_plan(plan: Plan, gpu: Gpu) -> Estimate:
    launches = tuple(_kept(launch, gpu) for launch in plan.launches)
    return Estimate(plan.step.name, gpu.name, gpu.checked, launches, gpu.bandwidths)


def _kept(launch: Launch, gpu: Gpu) -> LaunchEstimate:
    kernel, grid, block, shared_bytes, args = launch
    code = kernel.py_func.__code__
    layouts = with_arrays(args, lambda array: (array.spec, getattr(array.region, "args", None)))
    key = (
        _version(),
        fingerprint(kernel),
        code.co_filename,
        code.co_firstlineno,
        grid,
        block,
        shared_bytes,
        layouts,
        gpu,
    )
    path = cache_dir() / "estimates" / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.json"
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=LaunchEstimate)
    found = estimate_launch(kernel, (grid, block, 0, shared_bytes), with_arrays(args, _filled), gpu)
    with suppress(OSError):
        write_atomically(path, msgspec.json.encode(found))
    return found


def _filled(buffer: Buffer) -> object:
    """A plan's table of integers may steer its kernel, so it gets its values."""
    table = buffer.region
    if (
        isinstance(table, Table)
        and buffer.dtype.kind in "iu"
        and (whole := table.make(*table.args)).shape == buffer.shape
    ):
        return whole
    return buffer


@cache
def _version() -> str:
    """Changes with the model and with its constants."""
    files = sorted([*Path(__file__).parent.rglob("*.py"), *(data_dir() / "estimate" / name for name in CONSTANTS)])
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
