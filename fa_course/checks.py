"""Every step against float64, on the real sample and on ragged shapes: the work behind `fa-course check`."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from . import ops
from .hardware import backend
from .kernels.step import DTYPES, Step
from .ops import Case, Error, Operation, Tolerance, dispatch
from .runtime import GpuArray
from .sample import sample

# The sample's scores reach 76, where float32 numbers lie 2^-17 apart. That much error in each of two scores moves their
# weights, and so an output by at most 2 * 2^-17 * max|v| = 4.4e-5, with max|v| = 2.9. In fp16 the weights and the
# output are each rounded by up to 2^-11 of their size: 2 * 2^-11 = 9.8e-4 relative, and 2.8e-3 for the largest element.
SAMPLE_TOLERANCE = {"fp32": Tolerance(1e-5, 1e-4), "fp16": Tolerance(1e-3, 4e-3), "bf16": Tolerance(8e-3, 3e-2)}


class Check(NamedTuple):
    """One step on one problem. A `seed` of None means the real sample."""

    step: Step
    precision: str
    case: Case
    seed: int | None

    @property
    def tolerance(self) -> Tolerance:
        if self.seed is None:
            return SAMPLE_TOLERANCE[self.precision]
        return ops.operation(self.step.ladder).tolerance(self.precision, self.case)

    @property
    def problem(self) -> str:
        """The inputs in a few words, such as "1x2x33x21 causal"."""
        options = [name if value is True else f"{name}={value}" for name, value in self.case.options.items()]
        return " ".join(["real sample" if self.seed is None else "x".join(map(str, self.case.shape)), *options])


class Outcome(NamedTuple):
    """`error` is None if the step raised. `notes` then says why; otherwise it holds warnings, as of a fallback."""

    passed: bool
    error: Error | None
    notes: list[str]


def plan_checks(ladder: str | None = None, steps: Sequence[str | Step] = (), seed: int = 0) -> list[Check]:
    """The checks for some steps of a ladder, for a whole ladder, or for everything."""
    checks = []
    for operation in ops.operations().values() if ladder is None else [ops.operation(ladder)]:
        problems: list[tuple[Case, int | None]] = [(case, None) for case in _sample_cases(operation)]
        problems += [(case, seed) for case in (*operation.check_cases, _random_case(operation, seed))]
        for step in map(operation.step, dict.fromkeys(steps or operation.steps)):
            taken = [problem for problem in problems if operation.takes(step, problem[0])]
            if not taken:
                raise ValueError(f"step {step.name!r} takes none of the check_cases of {operation.name}: add one")
            checks += [Check(step, precision, *problem) for precision in step.precisions for problem in taken]
    return checks


def run_check(check: Check) -> Outcome:
    """Run a step as its public function would, and compare it with float64 on the same rounded inputs."""
    operation = ops.operation(check.step.ladder)
    if check.seed is None:
        inputs = tuple(array[None].astype(DTYPES[check.precision]) for array in sample()[:3])
    else:
        inputs = operation.make_inputs(check.case, check.precision, check.seed)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", dispatch.FallbackWarning)
            result = _run(operation, check, inputs)
    except Exception as failure:  # one broken step must not hide how the others fare
        return Outcome(False, None, [f"{type(failure).__name__}: {failure}"])
    error = ops.error(result, operation.expected(check.step, check.case, inputs))
    return Outcome(error.within(check.tolerance), error, [str(warning.message) for warning in caught])


def _run(operation: Operation, check: Check, inputs: Sequence[np.ndarray]) -> Any:
    # The output starts as NaN. Fresh GPU memory might still hold the right answer, from the step before.
    out = np.full(operation.output_shape(check.case), np.nan, DTYPES[check.precision])
    if backend() == "emulator":
        return dispatch.call(operation, inputs, check.step, out, **check.case.options)
    *gpu_inputs, gpu_out = map(GpuArray.from_host, (*inputs, out))
    result = dispatch.call(operation, gpu_inputs, check.step, gpu_out, **check.case.options)
    return tuple(part.to_host() for part in result) if isinstance(result, tuple) else gpu_out.to_host()


def _sample_cases(operation: Operation) -> list[Case]:
    if operation.name != "attention":
        return []
    shape = (1, *sample().q.shape)
    return [Case(shape), Case(shape, {"causal": True})]


def _random_case(operation: Operation, seed: int) -> Case:
    """The operation's first case with each of its long axes cut to a random length: a shape that nobody planned for."""
    rng = np.random.default_rng(seed)
    first = operation.check_cases[0]
    for _ in range(100):
        case = Case(tuple(int(rng.integers(n // 4, n)) if n > 8 else n for n in first.shape), first.options)
        try:
            operation.output_shape(case)
        except ValueError:  # such as an odd length where pairs are needed
            continue
        return case
    return first
