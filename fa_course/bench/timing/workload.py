"""A problem's arrays on the GPU, and the check of a result against float64."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from fa_course.bench import timing
from fa_course.bench.results.rows import Shape
from fa_course.hardware import Device
from fa_course.kernels.common import strided_copy
from fa_course.kernels.step import DTYPES, Launch, Step, round_up
from fa_course.ops import Case, Error, Operation, dispatch, error
from fa_course.runtime import GpuArray, Plan

from . import probes, sizing, stopwatch

ALIGNMENT = 256  # bytes, as an allocation of its own would have


class WrongResult(RuntimeError):
    """A kernel's result is not the reference's, so its time would mean nothing."""


def rotated(shape: Shape, dtype: Any, copies: int, seed: int) -> list[GpuArray]:
    """Several random arrays of one shape, cut from one allocation."""
    size = math.prod(shape)
    pool = stopwatch.random_array((copies, round_up(size, ALIGNMENT // np.dtype(dtype).itemsize)), dtype, seed)
    return [pool[copy, :size].reshape(shape) for copy in range(copies)]


def fetch(part: GpuArray) -> np.ndarray:
    """Part of an array, on the host. One that is spread out is gathered first, so that only it has to travel."""
    if not part.contiguous:
        dense = GpuArray.empty(part.shape, part.dtype)
        stopwatch.run(*strided_copy.plan(part, dense))
        part = dense
    return part.to_host()


class Workload:
    """Random inputs and an output for a case: as many `sets` of them as it takes to overflow the L2 cache."""

    def __init__(self, operation: Operation, case: Case, precision: str, device: Device) -> None:
        self.operation, self.case, self.precision, self.device = operation, case, precision, device
        copies = timing.copies_to_rotate(operation.bytes_moved(case, precision), device.l2_bytes)
        specs = operation.case_arrays(case, precision).values()
        columns = [rotated(spec.shape, spec.dtype, copies, seed) for seed, spec in enumerate(specs)]
        self.sets = [tuple(map(self._laid_out, arrays)) for arrays in zip(*columns, strict=True)]
        self.count = GpuArray.empty((1,), np.uint64)
        self.n_inputs = len(operation.input_names)
        for arrays in self.sets:
            if launches := operation.derive_inputs(case, arrays[: self.n_inputs], device):
                stopwatch.run(*launches)
                stopwatch.call("cuStreamSynchronize", stopwatch.stream())  # before their workspace is freed

    @property
    def outputs(self) -> tuple[GpuArray, ...]:
        """Those of the first set, which is the one that is checked."""
        return self.sets[0][self.n_inputs :]

    def _laid_out(self, array: GpuArray) -> GpuArray:
        strides = self.operation.strides(self.case, array.shape, array.dtype.itemsize)
        return GpuArray(array.pointer, array.shape, array.dtype, strides, array)

    @property
    def out(self) -> GpuArray:
        return self.outputs[0]

    def bind(self, plan: Plan) -> list[list[Launch]]:
        """A plan's launches on each set. They share one workspace."""
        sets = [dict(zip((*plan.inputs, *plan.outputs), arrays, strict=False)) for arrays in self.sets]
        memory = plan.memory(sets[0])
        return [plan.bind(memory | arrays) for arrays in sets]

    def poison(self, *others: GpuArray) -> None:
        """Fill the output with NaN, so that an element that is never written cannot pass."""
        for array in (*self.outputs, *others):
            array.fill_bytes(255, stopwatch.stream())

    @cached_property
    def expected(self) -> list[list[tuple[Any, np.ndarray]]]:
        """For each output: where it is checked, and the float64 values that belong there."""
        found: list[list[tuple[Any, np.ndarray]]] = [[] for _ in self.outputs]
        for check in self.operation.spot_checks(self.case):
            parts = [fetch(array[index]) for array, index in zip(self.sets[0], check.inputs, strict=False)]
            values = self.operation.reference(*parts, **check.options)
            found[check.which].append((check.output, values[check.which] if isinstance(values, tuple) else values))
        return found

    def scan(self, out: GpuArray, which: int = 0) -> None:
        """Refuse a result that has any NaN or infinity."""
        if out.shape != self.outputs[which].shape:
            raise WrongResult(f"its result has shape {out.shape}, and not {self.outputs[which].shape}")
        self.count.fill_bytes(0, stopwatch.stream())
        elements = GpuArray(out.pointer, (out.size,), out.dtype)  # in whichever order they lie
        stopwatch.run(probes.striding(probes.count_nonfinite, elements, self.count))
        if bad := int(self.count.to_host()[0]):
            raise WrongResult(f"{bad:,} of its {out.size:,} results are NaN, infinite or never written")

    def error_of(self, *results: GpuArray) -> Error:
        """Compare parts of each result with float64, after a scan of all of it. The worst counts."""
        got, wanted = [], []
        for which, (out, spots) in enumerate(zip(results, self.expected, strict=True)):
            self.scan(out, which)
            got.append(np.concatenate([fetch(out[index]).ravel() for index, _ in spots]))
            wanted.append(np.concatenate([values.ravel() for _, values in spots]))
        return error(got, tuple(wanted))

    def check(self, step: Step) -> Error:
        """The error of the first set's output, which must be within the operation's tolerance.

        A step's own reference cannot be asked for part of a result, so that step is checked on a small case.
        """
        case = self.case
        if step.reference is None:
            found = self.error_of(*self.outputs)
        else:
            self.scan(self.out)
            case = sizing.small(self.operation, case)
            inputs = self.operation.make_inputs(case, self.precision)
            result = dispatch.call(self.operation, inputs, step, None, **case.options)
            found = error(result, self.operation.expected(step, case, inputs))
        if not found.within(allowed := self.operation.tolerance(self.precision, case)):
            raise WrongResult(
                f"its error against float64 is {found.relative:.1e} (worst element {found.absolute:.1e}), "
                f"and {allowed.relative:.1e} ({allowed.absolute:.1e}) is allowed"
            )
        return found


def helper_launches(precision: str) -> list[Launch]:
    """What a workload launches, on arrays with no memory: for compiling ahead."""
    array, count = GpuArray.placeholder((4, 4), DTYPES[precision]), GpuArray.placeholder((1,), np.uint64)
    return [probes.striding(probes.fill_normal, array, 0), probes.striding(probes.count_nonfinite, array, count)]
