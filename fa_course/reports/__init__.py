"""The compiler's report on a kernel: registers, spills, shared memory, occupancy and instructions. It needs no GPU."""

import math
import operator
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fa_course import ops
from fa_course.hardware import EMULATED, PROFILES, Device, default_device
from fa_course.kernels.step import Launch, Step
from fa_course.runtime import interop

from . import compiling, recorded, recorded_kernels
from .compiling import Variant
from .report import Comparison, CompilerReport, MissingReport
from .sass import Loop, Mix, Unreadable

__all__ = ["Comparison", "CompilerReport", "Loop", "MissingReport", "Mix", "compiler_report"]

MAX_THREADS = 1024


def compiler_report(target: Any, *args: Any, architecture: str | Device | None = None, **settings: Any) -> Any:
    """What the compiler makes of a step, of your own kernel, or of a list of them, side by side.

        fa.compiler_report(fa.step("attention", "padded"), head_dim=128)
        fa.compiler_report([step_before, step], architecture="sm_75")
        fa.compiler_report(my_kernel, a, b, out, block=(16, 16))

    A step takes `shape` or `head_dim`, `precision`, and its function's options, such as `causal`; by default, the
    first problem that it is timed on. A kernel takes example arguments, of which only the types matter, `block`, and
    `shared_bytes` for dynamic shared memory. A planned `Launch` takes nothing more. Any of them takes `name`, the
    column's heading, and `architecture`: by default that of the GPU in use, or "sm_90".

    Returns a `CompilerReport`, or for a list a `Comparison`. With no compiler, the report on a step or on a lesson's
    unedited kernel is a recorded one, and says so; anything else gives a `MissingReport`, which is false and explains
    itself.
    """
    if isinstance(target, list | tuple) and not isinstance(target, Launch):
        return Comparison(tuple(compiler_report(one, *args, architecture=architecture, **settings) for one in target))
    device = _device(architecture)
    try:
        return _report(target, args, device, **settings)
    except Unreadable as error:
        if architecture is not None or device.compute_capability >= (7, 5):
            return MissingReport(str(settings.get("name") or device.architecture), f"{error}.")
        warnings.warn(f"This report is for an {EMULATED.name}, and not for your {device.name}. {error}.", stacklevel=2)
        return _report(target, args, EMULATED, **settings)


def _report(target: Any, args: tuple[Any, ...], device: Device, /, name: str | None = None, **settings: Any) -> Any:
    if isinstance(target, Step):
        if args:
            raise TypeError("a step takes no example arguments: pass shape=(...) or head_dim=...")
        variant = _variant(target, device, **settings).runner()
        return _step_report(variant, str(name or variant.step.name))
    if not isinstance(target, Launch):
        target = _launch(target, args, **settings)
    elif args or settings:
        raise TypeError("a Launch already has its arguments and its block: pass it alone")
    name = str(name or target.kernel.py_func.__name__)
    if reason := compiling.unavailable_reason():
        advice = "The course's own kernels have recorded reports, and fa.trace still works."
        return recorded_kernels.find(target, device, name) or MissingReport(name, f"{reason}. {advice}")
    return replace(compiling.report_on(target, device), name=name)


def recorded_reports(steps: Mapping[Step, str], case: ops.Case) -> dict[Step, CompilerReport]:
    """Up-to-date recorded reports on all of some steps, each in its precision, or on none. It saves compiling."""
    found = {}
    for step, precision in steps.items():
        variant = recorded.as_packaged(Variant(step, case, precision, default_device()))
        reports = None if variant.step.own else recorded.find(variant)
        if not reports or reports[0].stale:
            return {}
        found[step] = compiling.as_one(step.name, reports)
    return found


def _device(architecture: str | Device | None) -> Device:
    if isinstance(architecture, Device):
        return architecture
    if isinstance(architecture, str) and architecture in PROFILES:
        return PROFILES[architecture]
    in_use = default_device()
    if architecture not in (None, in_use.architecture):
        raise ValueError(f"architecture is {architecture!r}: use one of {', '.join(PROFILES)}, or leave it out")
    return in_use


def _variant(
    step: Step,
    device: Device,
    shape: Any = None,
    head_dim: int | None = None,
    precision: str | None = None,
    **options: Any,
) -> Variant:
    if precision not in (None, *step.precisions):
        raise ValueError(f"precision is {precision!r}, and step {step.name!r} runs in {' or '.join(step.precisions)}")
    if shape is not None and head_dim is not None:
        raise ValueError("shape already says what head_dim is: pass one of the two")
    case = compiling.default_case(step) if shape is None else ops.Case(_sizes("shape", shape))
    if head_dim is not None:
        case = compiling.with_head_dim(step, case, *_sizes("head_dim", (head_dim,)))
    return Variant(step, ops.Case(case.shape, {**case.options, **options}), precision or step.precision, device)


def _sizes(name: str, given: Any) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, given if isinstance(given, tuple | list) else [given]))
    except TypeError:
        raise TypeError(f"{name} is {given!r}: use whole numbers") from None
    if not sizes or min(sizes) < 1:
        raise ValueError(f"{name} is {given!r}: use sizes of at least 1")
    return sizes


def _step_report(variant: Variant, name: str) -> CompilerReport | MissingReport:
    reason = compiling.unavailable_reason()
    if reason is None:
        return compiling.as_one(name, compiling.compile_variant(variant))
    variant = recorded.as_packaged(variant)
    if variant.step.own:
        return MissingReport(name, f"{reason}. Only the course's own steps have recorded reports.")
    if reports := recorded.find(variant):
        return compiling.as_one(name, reports)
    on_file = "; ".join(recorded.read(variant.step)) or "none"
    return MissingReport(name, f"{reason}. Nothing is recorded for {variant.key}. Recorded: {on_file}.")


def _launch(kernel: Any, args: tuple[Any, ...], block: Any = None, shared_bytes: int = 0, **unknown: Any) -> Launch:
    if not hasattr(kernel, "py_func"):
        raise TypeError(
            f"target is a {type(kernel).__name__}: pass a @cuda.jit kernel, or a step from fa.step(ladder, name)"
        )
    if unknown:
        raise TypeError(f"a kernel's report takes block and shared_bytes, and not {', '.join(unknown)}")
    code = kernel.py_func.__code__
    parameters = code.co_varnames[: code.co_argcount]
    if len(args) != len(parameters) or block is None:
        example = ", ".join([code.co_name, *parameters, "block=128"])
        raise TypeError(f"a kernel's report needs example arguments and a block size: fa.compiler_report({example})")
    block = _sizes("block", block)
    if len(block) > 3 or math.prod(block) > MAX_THREADS:
        raise ValueError(f"block is {block}: a block has at most 3 axes and {MAX_THREADS} threads")
    if not isinstance(shared_bytes, int | np.integer) or shared_bytes < 0:
        raise ValueError(f"shared_bytes is {shared_bytes!r}: use a whole number, 0 or more")
    return Launch(kernel, 1, block, int(shared_bytes), tuple(map(_example, parameters, args)))


def _example(name: str, value: Any) -> Any:
    if isinstance(value, int | float | np.number | np.bool_ | np.ndarray):
        return value
    if isinstance(value, str | list | tuple | type(None)):
        raise TypeError(f"{name} is a {type(value).__name__}: example arguments are arrays and numbers")
    return interop.take(name, value)
