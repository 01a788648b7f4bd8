"""With no GPU, a right answer's time is estimated, beside that of the course's step or of the solution."""

from typing import Any

import numpy as np

from fa_course import ops
from fa_course.emulator import KernelError
from fa_course.estimator import CannotEstimate, Estimate, estimate, placeholder
from fa_course.estimator.accuracy import known_error
from fa_course.hardware import Kernel

from .task import Sizes, Task, describe
from .trial import LaunchRule, as_tuple, configuration_of

TOO_CLOSE = 1.1  # estimates nearer than this say nothing about the order of two kernels
Shapes = list[tuple[int, ...]]


def compare(task: Task, kernel: Kernel, launch: LaunchRule | None) -> str:
    """Some sentences with both estimates, or with the reason that there are none."""
    if launch is not None and not callable(launch):
        return "No estimate of its time: that takes bigger arrays, so `launch` must be a function of the sizes."
    try:
        return _compare(task, kernel, launch or task.launch)
    except (CannotEstimate, KernelError, ValueError) as error:
        reason = getattr(error, "message", error)
        return f"No estimate of its time for {describe(task.timed)}: {reason}"


def _compare(task: Task, kernel: Kernel, launch: LaunchRule) -> str:
    inputs = _inputs(task, task.timed)
    shapes = _output_shapes(task, inputs)
    dtypes = task.out_dtype if isinstance(task.out_dtype, tuple) else [task.out_dtype] * len(shapes)
    args = task.arguments([*inputs, *map(placeholder, shapes, dtypes)])
    yours: Estimate = estimate(kernel)[configuration_of(launch, task.timed)](*args)
    if task.step:
        rival = f"the course's {task.step.ladder} step `{task.step.step}`"
        theirs = estimate(ops.step(task.step.ladder, task.step.step), shape=task.step.shape)
    else:
        rival = "the solution"
        theirs = estimate(task.load(task.solution))[configuration_of(task.launch, task.timed)](*args)
    close = " That is too close to say which is faster." * (1 / TOO_CLOSE < yours.ms / theirs.ms < TOO_CLOSE)
    return (
        f"{yours.caption}. For {describe(task.timed)}, yours would take ~{yours.ms:.3g} ms, and {rival} "
        f"~{theirs.ms:.3g} ms.{close} The bottleneck of yours: {yours.bottleneck}. {known_error()}"
    )


def _inputs(task: Task, sizes: Sizes) -> tuple[Any, ...]:
    return as_tuple(task.inputs(task.generator(0), **sizes))


def _spec_shapes(task: Task, inputs: tuple[Any, ...]) -> Shapes:
    with np.errstate(all="ignore"):
        return [np.atleast_1d(array).shape for array in as_tuple(task.spec(*inputs))]


def _output_shapes(task: Task, inputs: tuple[Any, ...]) -> Shapes:
    """At full size the spec can take gigabytes. So an axis is matched to an input's, by the small cases."""
    small = [_inputs(task, sizes) for sizes in task.cases]
    *axes, full = ([size for value in arrays for size in np.shape(value)] for arrays in (*small, inputs))
    # An axis that never changed is a constant only if the small cases have varied every size that the full one has.
    untried = any(
        {case.get(name) for case in task.cases} == {task.cases[0].get(name)} != {size}
        for name, size in task.timed.items()
    )
    shapes = []
    for seen in zip(*(_spec_shapes(task, arrays) for arrays in small), strict=True):
        answers = [
            {size for size, along in zip(full, zip(*axes, strict=True), strict=True) if along == lengths}
            or (set() if untried else set(lengths))
            for lengths in zip(*seen, strict=True)
        ]
        if any(len(answer) != 1 for answer in answers):
            return _spec_shapes(task, inputs)
        shapes.append(tuple(answer.pop() for answer in answers))
    return shapes
