"""The path of every public call: take its arrays, `prepare` its plan, and run that wherever the arrays are."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fa_course import runtime
from fa_course.emulator import Trace
from fa_course.emulator.launch import admit
from fa_course.hardware import EMULATED, Device, default_device
from fa_course.hardware.detect import gpu_device
from fa_course.kernels.step import FallbackWarning as FallbackWarning
from fa_course.kernels.step import Launch, Step, warn_of_fallback
from fa_course.runtime import GpuArray, Plan, interop
from fa_course.runtime.layout import spec_of

from .base import Case, Operation, Shape
from .prepare import choose_step, prepare, prepare_case

Arrays = dict[str, Any]  # by the name of their operand


def call(operation: Operation, given: Sequence[Any], step: str | Step | None, out: Any, **options: Any) -> Any:
    """Run a public function. It returns its one output, or a tuple of several."""
    originals = _operands(operation, given, out, options)
    arrays: Arrays = {name: interop.take(name, value) for name, value in originals.items()}
    plan = _prepared(operation, step, arrays, options, _locate(arrays))
    if out is not None:
        _check_out(operation.outputs[0].name, out, arrays)
    if isinstance(arrays[operation.input_names[0]], GpuArray):
        memory = _run_on_gpu(plan, arrays, interop.streams_of(originals.values()))
        results = [originals[n] if n in originals else interop.like_gpu(given[0], memory[n]) for n in plan.outputs]
    else:
        memory = _run_from_host(operation, plan, arrays)[0]
        results = [interop.like_host(given[0], memory[name]) for name in plan.outputs]
        if out is not None:
            arrays[operation.outputs[0].name][...], results[0] = memory[operation.outputs[0].name], out
    return results[0] if len(results) == 1 else tuple(results)


def trace_call(
    operation: Operation, name: str | Step | None, given: Sequence[Any], device: Device = EMULATED, **options: Any
) -> tuple[Any, Trace]:
    """Run a step on the emulator, as planned for `device`, and return its result and its trace."""
    taken = {name: interop.take(name, value) for name, value in _operands(operation, given, None, options).items()}
    arrays = {name: array.to_host() if isinstance(array, GpuArray) else array for name, array in taken.items()}
    plan = _prepared(operation, name, arrays, options, replace(device, ordinal=None))
    memory, trace = _run_from_host(operation, plan, arrays)
    results = tuple(memory[name] for name in plan.outputs)
    return results[0] if len(results) == 1 else results, trace


def _operands(operation: Operation, given: Sequence[Any], out: Any, options: dict[str, Any]) -> Arrays:
    """A call's arrays. Those that came as keywords are taken out of `options`."""
    names = operation.input_names
    if len(given) != len(names):
        raise TypeError(f"{operation.name} takes {', '.join(names)}, but {len(given)} arrays were given")
    found = dict(zip(names, given, strict=True))
    for operand in operation.inputs[len(names) :]:
        if (value := options.pop(operand.name, None)) is not None:
            found[operand.name] = operation.accept(operand.name, value, found)
    if out is not None:
        found[operation.outputs[0].name] = out
    return found


def _prepared(operation: Operation, step: Any, arrays: Arrays, options: Mapping[str, Any], device: Device) -> Plan:
    plan = prepare(operation, step, {name: spec_of(array) for name, array in arrays.items()}, options, device)
    if plan.fallback:
        warn_of_fallback(*plan.fallback, stacklevel=4)
    return plan


def _locate(arrays: Arrays) -> Device:
    """The GPU that runs a call, or the emulator's profile."""
    first = next(iter(arrays))
    here = getattr(arrays[first], "ordinal", None)
    for name, array in arrays.items():
        if (place := getattr(array, "ordinal", None)) != here:
            one, other = ("the host" if ordinal is None else f"GPU {ordinal}" for ordinal in (place, here))
            raise ValueError(f"{name} is on {one} and {first} on {other}: put them in one place")
    return default_device() if here is None else gpu_device(here)


def _check_out(name: str, out: Any, arrays: Arrays) -> None:
    target = arrays[name]
    if isinstance(target, np.ndarray) and not (isinstance(out, np.ndarray) or interop.is_tensor(out)):
        raise TypeError(f"{name} is a {type(out).__name__}, which cannot be written in place: pass an array")
    if not interop.is_writable(out, target):
        raise ValueError(f"{name} is read-only: pass an array that can be written")
    if target.size and any(n > 1 and not stride for n, stride in zip(target.shape, target.strides, strict=True)):
        raise ValueError(f"{name} is a broadcast view, whose elements share memory: pass an array of its own")
    for other, array in arrays.items():
        if other != name and _overlap(array, target):
            raise ValueError(f"{name} overlaps {other}, which kernels read while they write: pass an array of its own")


def _overlap(a: Any, b: Any) -> bool:
    if isinstance(a, GpuArray):
        return bool(a.size and b.size) and a.span[0] < b.span[1] and b.span[0] < a.span[1]
    try:
        return np.shares_memory(a, b, max_work=100_000)  # type: ignore[arg-type]  # NumPy takes any number
    except np.exceptions.TooHardError:
        return True


def _run_on_gpu(plan: Plan, arrays: Arrays, streams: list[int]) -> Arrays:
    """Queue a call on the first array's stream, after the work on the others' streams, which then wait for it."""
    (stream, *others), ordinal, memory = streams, plan.device.ordinal or 0, plan.memory(arrays)
    for other in others:
        interop.order_streams(other, stream, ordinal)
    plan.queue(memory, stream)
    for other in others:
        interop.order_streams(stream, other, ordinal)
    return memory


def _run_from_host(operation: Operation, plan: Plan, arrays: Arrays) -> tuple[Arrays, Trace]:
    """Convert host data to what the plan takes, and run it: on the emulator, or else by way of the GPU's memory."""
    inputs = {
        name: arrays[name] if spec.strides else interop.convert(name, arrays[name], spec.dtype)
        for name, spec in plan.inputs.items()
    }
    if not plan.launches:  # a sum over nothing
        blanks = {one.name: one.blank for one in operation.outputs}
        return {name: np.full(spec.shape, blanks[name], spec.dtype) for name, spec in plan.outputs.items()}, Trace()
    if plan.device.ordinal is None:
        admit(max(math.prod(spec.shape) for spec in (*plan.outputs.values(), *plan.workspace)))
        memory = plan.memory(inputs)
        return memory, runtime.emulate(plan.bind(memory), plan.device)
    memory = _run_on_gpu(plan, {name: GpuArray.from_host(array) for name, array in inputs.items()}, [0])
    return {name: memory[name].to_host() for name in plan.outputs}, Trace()


def pick(
    operation: Operation,
    name: str | Step | None,
    precision: str,
    shapes: Sequence[Shape],
    options: Mapping[str, Any],
    device: Device,
    ordinal: int | None = None,
) -> Step:
    """The step that would run a validated call."""
    wanted = None if name is None else operation.step(name)
    step, fallback = choose_step(operation, wanted, precision, shapes, options, replace(device, ordinal=ordinal))
    if fallback:
        warn_of_fallback(*fallback)
    return step


def plan_case(
    operation: Operation,
    name: str | Step,
    case: Case,
    precision: str,
    device: Device,
    arrays: Sequence[Any] | None = None,
    ordinal: int | None = None,
) -> tuple[Step, list[Launch]]:
    """The step that would run a case (`name` may be `AUTO`), and its launches.

    `arrays` are the inputs and the output. Without them, the launches are good for compiling only.
    """
    plan = prepare_case(operation, name, case, precision, replace(device, ordinal=ordinal))
    if plan.fallback:
        warn_of_fallback(*plan.fallback)
    named = dict(zip((*plan.inputs, *plan.outputs), arrays or (), strict=False))
    return plan.step, plan.bind(plan.memory(named)) if named else plan.launches
