"""`fa.estimate` and `fa.placeholder`."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from fa_course import ops
from fa_course.hardware import Device
from fa_course.kernels.step import Step
from fa_course.ops.prepare import prepare_case
from fa_course.reports.compiling import default_case
from fa_course.runtime import GpuArray
from fa_course.runtime.layout import Buffer

from .errors import CannotEstimate
from .gpus import Gpu, gpu_for
from .launches import estimate_launch
from .result import Estimate
from .steps import estimate_plan


class Estimator:
    """A kernel that waits for its `[grid, block]`."""

    def __init__(self, kernel: Any, gpu: Gpu) -> None:
        self.kernel, self.gpu = kernel, gpu

    def __getitem__(self, configuration: Any) -> Callable[..., Estimate]:
        return partial(self._estimate, configuration)

    def __call__(self, *args: Any) -> Estimate:
        return self._estimate(None, *args)

    def _estimate(self, configuration: Any, *args: Any) -> Estimate:
        found = estimate_launch(self.kernel, configuration, args, self.gpu)
        return Estimate(found.kernel, self.gpu.name, self.gpu.checked, (found,), self.gpu.bandwidths)


def estimate(
    kernel: Any, *, device: Device | str | None = None, shape: Any = None, precision: str | None = None, **options: Any
) -> Any:
    """Predict a time on a GPU, and say what sets it. It needs no GPU and no compiler.

    `estimate(kernel)[grid, block](*args)` takes a `cuda.jit` kernel, and leaves its arguments as they were. An array
    whose values do not matter can be a `placeholder`. `estimate(step, shape=..., **options)` takes a `Step`, by default
    at the first shape of its benchmarks. Both give an `Estimate`, or raise `CannotEstimate` with the reason.

    `device` is "H100", the default, or another of `fa.hardware.PROFILES`.
    """
    gpu = gpu_for(device)
    if isinstance(kernel, Step):
        return _of_step(kernel, gpu, shape, precision, options)
    if not isinstance(getattr(kernel, "py_func", kernel), FunctionType):
        raise TypeError(
            f"kernel is a {type(kernel).__name__}: write fa.estimate(kernel)[grid, block](*args) for a function "
            'decorated with @cuda.jit, or fa.estimate(fa.step("attention", "padded")) for a step'
        )
    if given := [
        name for name, value in {"shape": shape, "precision": precision, **options}.items() if value is not None
    ]:
        raise TypeError(
            f"{given[0]} is for a step. A kernel's arguments follow: fa.estimate(kernel)[grid, block](*args)"
        )
    return Estimator(kernel, gpu)


def _of_step(step: Step, gpu: Gpu, shape: Any, precision: str | None, options: dict[str, Any]) -> Estimate:
    if precision not in (None, *step.precisions):
        raise ValueError(f"precision is {precision!r}: step {step.name!r} runs in {', '.join(step.precisions)}")
    case = ops.Case(default_case(step).shape if shape is None else _sizes(shape, 1), options)
    plan = prepare_case(ops.operation(step.ladder), step, case, precision or step.precision, gpu.device)
    if plan.fallback:
        raise CannotEstimate(f"step {step.name!r} does not run there: {plan.fallback[0]}")
    return replace(estimate_plan(plan, gpu), case=(case.shape, tuple(sorted(options.items()))))


def placeholder(shape: Any, dtype: Any = np.float32) -> Buffer:
    """An array with no memory, for `fa.estimate`. Its floats read as random numbers, and its integers as zero."""
    return GpuArray.placeholder(_sizes(shape, 0), np.dtype(getattr(dtype, "name", dtype)))


def _sizes(shape: Any, least: int) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, shape if isinstance(shape, tuple | list) else (shape,)))
    except TypeError:
        raise TypeError(f"shape is {shape!r}: pass whole numbers") from None
    if any(size < least for size in sizes):
        raise ValueError(f"shape is {shape!r}: pass sizes of {least} or more")
    return sizes
