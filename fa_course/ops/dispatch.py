"""The path of every public call: validate it, pick a step, and run that step wherever the arrays are."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fa_course import runtime
from fa_course.emulator import Trace
from fa_course.hardware import EMULATED, Device, backend
from fa_course.hardware.detect import gpu_device
from fa_course.kernels.common import strided_copy
from fa_course.kernels.step import DTYPES, Launch, Step
from fa_course.runtime import GpuArray, gpu, interop

from . import repeats
from .base import AUTO, Case, Operation, Shape


class FallbackWarning(UserWarning):
    """The GPU lacks something that a step needs, so another step ran."""


def pick(
    operation: Operation,
    name: str | None,
    precision: str,
    shapes: Sequence[Shape],
    options: Mapping[str, Any],
    device: Device,
    ordinal: int | None = None,
) -> Step:
    """The step that runs a validated call: the one named or the fastest, unless the device forces its fallback."""
    step = operation.step(operation.choose(precision, shapes, options, device) if name is None else name)
    if refused := operation.refusal(step, shapes, options):
        better = operation.choose(step.precision, shapes, options, device)
        raise ValueError(f"step {step.name!r} does not take {refused}: use step={better!r}, or leave step out")
    wanted = step
    lacking = runtime.missing_features(step.features, device, ordinal)
    while step.fallback and runtime.missing_features(step.features, device, ordinal):
        step = operation.step(step.fallback)
    if lacking:
        message = f"{device.name} lacks {lacking}, so step {step.name!r} runs instead of {wanted.name!r}"
        warnings.warn(message, FallbackWarning, stacklevel=4)
    return step


def plan_case(
    operation: Operation,
    name: str,
    case: Case,
    precision: str,
    device: Device,
    arrays: Sequence[Any] | None = None,
    ordinal: int | None = None,
) -> tuple[Step, list[Launch]]:
    """The step that the public function would run for a case (`name` may be `AUTO`), and its launches.

    `arrays` are the inputs and the output. Without them, the launches are good for compiling only.
    """
    shapes = operation.input_shapes(case.shape)
    out_shape, options = operation.validate(*shapes, **case.options)
    step = pick(operation, None if name == AUTO else name, precision, shapes, options, device, ordinal)
    arrays = arrays or [GpuArray.placeholder(shape, DTYPES[precision]) for shape in (*shapes, out_shape)]
    return step, operation.launches(step, arrays[:-1], arrays[-1], device, options)


def call(operation: Operation, given: Sequence[Any], name: str | None, out: Any, **given_options: Any) -> Any:
    """Run a public function."""
    inputs = [interop.take(*pair) for pair in zip(operation.input_names, given, strict=True)]
    target = None if out is None else interop.take("out", out)
    key = repeats.key_of(operation, name, inputs, target, given, out, given_options)
    if repeat := repeats.recall(key):
        if target is not None:
            _check_out(operation, out, target, inputs, repeat.out_shape, repeat.dtype)
        result = repeat.run(inputs, target, interop.stream_of(given[0]))
        return interop.like_gpu(given[0], result) if out is None else out

    ordinal = _locate(operation, inputs, target)
    shapes = [array.shape for array in inputs]
    out_shape, options = operation.validate(*shapes, **given_options)
    precision = _precision(operation, name, inputs)
    if target is not None:
        _check_out(operation, out, target, inputs, out_shape, DTYPES[precision])
    device = EMULATED if ordinal is None else gpu_device(ordinal)
    step = pick(operation, name, precision, shapes, options, device, ordinal)

    if isinstance(inputs[0], GpuArray):
        streams = [interop.stream_of(array) for array in (*given, out) if array is not None]
        result = _run_on_gpu(operation, step, inputs, target, out_shape, DTYPES[precision], options, streams)
        if key and step.name == (name or operation.choose(precision, shapes, options, device)):  # else it must warn
            repeats.remember(key, operation, step, inputs, out_shape, device, options)
        return interop.like_gpu(given[0], result) if out is None else out

    inputs = _convert(operation, inputs, precision)
    if ordinal is None:
        host_result = _emulate(operation, step, inputs, out_shape, options, device)[0]
    else:
        copies = [GpuArray.from_host(np.asarray(array)) for array in inputs]
        host_result = _run_on_gpu(operation, step, copies, None, out_shape, DTYPES[precision], options, [0]).to_host()
    if not isinstance(target, np.ndarray):
        return interop.like_host(given[0], host_result)
    target[...] = host_result
    return out


def trace_call(
    operation: Operation, name: str, given: Sequence[Any], device: Device = EMULATED, **given_options: Any
) -> tuple[np.ndarray, Trace]:
    """Run a step on the emulator, as planned for `device`, and return its result and its trace."""
    if len(given) != len(operation.input_names):
        raise TypeError(
            f"{operation.name} takes {', '.join(operation.input_names)}, but {len(given)} arrays were given"
        )
    taken = [interop.take(*pair) for pair in zip(operation.input_names, given, strict=True)]
    inputs = [array.to_host() if isinstance(array, GpuArray) else array for array in taken]
    shapes = [array.shape for array in inputs]
    out_shape, options = operation.validate(*shapes, **given_options)
    precision = _precision(operation, name, inputs)
    step = pick(operation, name, precision, shapes, options, device)
    return _emulate(operation, step, _convert(operation, inputs, precision), out_shape, options, device)


def _locate(operation: Operation, inputs: list[Any], target: Any) -> int | None:
    """The number of the GPU that runs a call, or None for the emulator."""
    arrays = inputs if target is None else [*inputs, target]
    places = [array.ordinal if isinstance(array, GpuArray) else None for array in arrays]
    for name, place in zip((*operation.input_names, "out"), places, strict=False):
        if place != places[0]:
            here, there = ("the host" if p is None else f"GPU {p}" for p in (place, places[0]))
            raise ValueError(f"{name} is on {here} and {operation.input_names[0]} on {there}: put them in one place")
    if backend() == "gpu":
        return places[0] or 0
    if places[0] is not None:
        first = operation.input_names[0]
        raise ValueError(f"{first} is on a GPU, but the emulator is in use: unset FA_COURSE_BACKEND, or pass host data")
    return None


def _precision(operation: Operation, name: str | None, inputs: list[Any]) -> str:
    halves = all(array.dtype.kind == "f" and array.dtype.itemsize == 2 for array in inputs)
    precision = "fp16" if halves else "fp32"
    if name is not None and precision not in operation.step(name).precisions:
        precision = operation.step(name).precision
    for label, array in zip(operation.input_names, inputs, strict=True):
        if isinstance(array, GpuArray) and array.dtype != DTYPES[precision]:
            runner = "this call" if name is None else f"step {name!r}"
            raise TypeError(
                f"{label} is {array.dtype} on the GPU, and {runner} runs in {DTYPES[precision]}: convert it first"
            )
    return precision


def _convert(operation: Operation, inputs: list[Any], precision: str) -> list[Any]:
    return [interop.convert(*pair, DTYPES[precision]) for pair in zip(operation.input_names, inputs, strict=True)]


def _check_out(operation: Operation, out: Any, target: Any, inputs: list[Any], shape: Shape, dtype: np.dtype) -> None:
    if isinstance(target, np.ndarray) and not (isinstance(out, np.ndarray) or interop.is_tensor(out)):
        raise TypeError(f"out is a {type(out).__name__}, which cannot be written in place: pass an array")
    if target.shape != shape:
        raise ValueError(f"out has shape {target.shape}: pass one of the result's shape, {shape}")
    if target.dtype != dtype:
        raise TypeError(f"out is {target.dtype}: pass one of the result's type, {dtype}")
    if isinstance(target, np.ndarray) and not target.flags.writeable:
        raise ValueError("out is read-only: pass an array that can be written")
    if target.size and any(n > 1 and stride == 0 for n, stride in zip(shape, target.strides, strict=True)):
        raise ValueError("out is a broadcast view, whose elements share memory: pass an array of its own")
    for name, array in zip(operation.input_names, inputs, strict=True):
        if _overlap(array, target):
            raise ValueError(f"out overlaps {name}, which kernels read while they write: pass an array of its own")


def _overlap(a: Any, b: Any) -> bool:
    if isinstance(a, GpuArray):
        return bool(a.size and b.size) and a.span[0] < b.span[1] and b.span[0] < a.span[1]
    try:
        return np.shares_memory(a, b, max_work=100_000)  # type: ignore[arg-type]  # NumPy takes any number
    except np.exceptions.TooHardError:
        return True


def _emulate(
    operation: Operation, step: Step, inputs: list[Any], shape: Shape, options: Mapping[str, Any], device: Device
) -> tuple[np.ndarray, Trace]:
    if not all(array.size for array in inputs):  # a sum over nothing
        return np.zeros(shape, inputs[0].dtype), Trace()
    result = np.full(shape, np.nan, inputs[0].dtype)
    return result, runtime.emulate(operation.launches(step, inputs, result, device, options), device)


def _run_on_gpu(
    operation: Operation,
    step: Step,
    inputs: list[Any],
    target: Any,
    shape: Shape,
    dtype: np.dtype,
    options: Mapping[str, Any],
    streams: list[int],
) -> GpuArray:
    """Queue a call on the first array's stream. Arrays that are strided or unaligned go through a dense copy."""
    first, stream, others = inputs[0], streams[0], set(streams) - {streams[0]}
    result = target if target is not None and target.is_dense else first.new_empty(shape, dtype)
    if not result.size:
        return result
    for other in others:
        interop.order_streams(other, stream, first.ordinal)
    launches = []
    if all(array.size for array in inputs):
        dense = [array if array.is_dense else first.new_empty(array.shape, dtype) for array in inputs]
        for array, copy in zip(inputs, dense, strict=True):
            if copy is not array:
                launches += strided_copy.plan(array, copy)
        launches += operation.launches(step, dense, result, gpu_device(first.ordinal), options)
    else:  # a sum over nothing
        result.fill_bytes(0, stream)
    if target is not None and result is not target:
        launches += strided_copy.plan(result, target)
    gpu.run(launches, stream, first.ordinal)
    for other in others:
        interop.order_streams(stream, other, first.ordinal)
    return result
