"""A model makes the same call again and again with new tensors. Such a call needs new addresses, and no new plan."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fa_course.hardware import Device
from fa_course.kernels.step import Step
from fa_course.runtime import GpuArray, gpu, interop

from .base import Operation, Shape

MOST_REMEMBERED = 1024
PLAIN_OPTIONS = (bool, int, float, str, type(None))


class Repeat(NamedTuple):
    """A call's launches, planned as if each of its arrays were at address 0.

    `sources` gives, for each array argument of each launch, which of the call's arrays it is part of.
    """

    out_shape: Shape
    dtype: np.dtype
    launches: list[gpu.Packed]
    sources: list[list[int]]

    def run(self, inputs: Sequence[Any], target: Any, stream: int) -> GpuArray:
        result = inputs[0].new_empty(self.out_shape, self.dtype) if target is None else target
        arrays, moved = (*inputs, result), []
        for (function, shape, values, slots), sources in zip(self.launches, self.sources, strict=True):
            values = values[:]
            for slot, source in zip(slots, sources, strict=True):
                values[slot] += arrays[source].pointer
            moved.append(gpu.Packed(function, shape, values, slots))
        gpu.queue(moved, stream, result.ordinal)
        return result


_repeats: dict[Hashable, Repeat | None] = {}


def key_of(
    operation: Operation,
    step: Any,
    inputs: Sequence[Any],
    target: Any,
    given: Sequence[Any],
    out: Any,
    options: Mapping[str, Any],
) -> Hashable:
    """All that a call's checks and plan depend on; None unless its arrays are dense CUDA tensors, none empty."""
    key: list[Any] = [operation.name, target is None]
    for array, original in zip((*inputs, target), (*given, out), strict=True):
        if array is not None:
            if not (isinstance(array, GpuArray) and array.size and array.is_dense and interop.is_tensor(original)):
                return None
            key += array.shape, array.dtype, array.ordinal
    for value in (step, *options.values()):
        if type(value) not in PLAIN_OPTIONS:
            return None
        key += type(value), value
    return tuple(key)


def recall(key: Hashable) -> Repeat | None:
    return _repeats.get(key)


def remember(
    key: Hashable,
    operation: Operation,
    step: Step,
    inputs: Sequence[Any],
    out_shape: Shape,
    device: Device,
    options: Mapping[str, Any],
) -> None:
    """Keep the launches of a call that has just worked, unless they use memory beyond its own arrays."""
    if key in _repeats:
        return
    if len(_repeats) >= MOST_REMEMBERED:
        forget()
    dtype = inputs[0].dtype
    arrays = [GpuArray.placeholder(shape, dtype) for shape in (*(array.shape for array in inputs), out_shape)]
    for position, array in enumerate(arrays):
        array.owner = position
    launches = operation.launches(step, arrays[:-1], arrays[-1], device, options)
    sources = [[arg.owner for arg in launch.args if isinstance(arg, GpuArray)] for launch in launches]
    if any(None in owners for owners in sources):
        _repeats[key] = None
    else:
        _repeats[key] = Repeat(out_shape, dtype, [gpu.pack(launch, inputs[0].ordinal) for launch in launches], sources)


def forget() -> None:
    _repeats.clear()
