"""One step on one small problem, counted twice: by the GPU under Nsight Compute, and by the emulator."""

import json
import sys
from typing import NamedTuple

from fa_course import ops
from fa_course.emulator import Trace
from fa_course.hardware import backend, default_device, problems
from fa_course.kernels.step import DTYPES, Step
from fa_course.ops.dispatch import plan_case
from fa_course.runtime import GpuArray, driver, gpu

from . import compiling, nsight

NO_GPU = (
    "Nsight Compute reads a GPU's counters, and no NVIDIA GPU is in use here.\n"
    "Fix: run this on a machine with one, with FA_COURSE_BACKEND unset; or add --emulator-only for the emulator's "
    "counts of the same things."
)
SMALL_SIZE = 128
OUTER_AXES = ("batch", "heads")


class Row(NamedTuple):
    """One counter. `gpu` is None where Nsight Compute did not read it."""

    counter: str
    emulator: int
    gpu: int | None


def small_case(step: Step) -> ops.Case:
    """The step's usual problem, cut down to what the emulator runs in seconds."""
    names, usual = ops.operation(step.ladder).shape_names, compiling.default_case(step)
    shape = [min(size, SMALL_SIZE) for size in usual.shape]
    for axis, name in enumerate(names):
        if name in OUTER_AXES:
            shape[axis] = 1
    return ops.Case(tuple(shape), usual.options)


def require_profiler() -> None:
    """Raise, with the fix, unless there is a GPU, Nsight Compute, and leave to read counters."""
    if backend() != "gpu":
        raise RuntimeError(NO_GPU)
    nsight.find_ncu()
    if denied := problems.counters_problem():
        raise RuntimeError(denied)


def step_that_runs(step: Step, case: ops.Case, precision: str) -> Step:
    """The step itself, or its fallback where this GPU lacks what it needs."""
    return plan_case(
        ops.operation(step.ladder), step, case, precision, default_device(), None, default_device().ordinal
    )[0]


def emulate(step: Step, case: ops.Case, precision: str) -> Trace:
    """Trace the launches that the step plans for the GPU in use."""
    inputs = ops.operation(step.ladder).make_inputs(case, precision)
    return ops.trace_step(step, *inputs, device=default_device(), **case.options)


def read_gpu(step: Step, case: ops.Case, precision: str) -> dict[str, int]:
    """The GPU's counters under the emulator's names, summed over the step's launches."""
    job = json.dumps([step.ladder, step.name, case.shape, dict(case.options), precision])
    command = [sys.executable, "-c", f"from {__name__} import launch; import sys; launch(sys.argv[1])", job]
    return nsight.as_counters(nsight.measure(command, nsight.ALL_METRICS))


def compare(trace: Trace, readings: dict[str, int]) -> list[Row]:
    return [Row(name, getattr(trace, name), readings.get(name)) for name in nsight.METRICS]


def launch(job: str) -> None:
    """What Nsight Compute runs: the step once, on the inputs that the emulator had."""
    ladder, name, shape, options, precision = json.loads(job)
    operation, case = ops.operation(ladder), ops.Case(tuple(shape), options)
    arrays = [GpuArray.from_host(array) for array in operation.make_inputs(case, precision)]
    arrays.append(GpuArray.empty(operation.output_shape(case), DTYPES[precision]))
    launches = plan_case(operation, name, case, precision, default_device(), arrays, 0)[1]
    with driver.on_device():
        driver.call("cuProfilerStart")
        gpu.run(launches)
        driver.synchronize()
        driver.call("cuProfilerStop")
