"""A call's launches before they have arrays, and the ways to give them some."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fa_course.hardware import Array, Device
from fa_course.kernels.step import Launch, Step, constant, scratch

from . import gpu
from .gpu_array import GpuArray
from .layout import Buffer, Spec, Table

Memory = dict[Any, Array]  # an array for each region


@dataclass(frozen=True)
class Plan:
    """Launches whose arrays are `Buffer`s. `inputs` and `outputs` say what arrays they can be bound to."""

    step: Step  # the one that runs
    device: Device
    inputs: Mapping[str, Spec]
    outputs: Mapping[str, Spec]
    workspace: list[Spec]
    launches: list[Launch]
    fallback: tuple[str, str, str] | None = None  # why, the step that was wanted, and the one that runs

    @property
    def workspace_bytes(self) -> int:
        return sum(spec.nbytes for spec in self.workspace)

    def buffers(self) -> Iterator[Buffer]:
        """Every array argument of every launch."""
        found: list[Buffer] = []
        for launch in self.launches:
            _with_arrays(launch.args, found.append)
        return iter(found)

    def memory(self, arrays: Mapping[Any, Array]) -> Memory:
        """`arrays`, and new ones beside the first of them for the outputs, scratch and tables that they lack."""
        memory = dict(arrays)
        like = next(iter(memory.values()))
        for region, spec in self._allocated:
            if region not in memory:
                memory[region] = scratch(like, spec.shape, spec.dtype)
        for table in self._tables:
            memory[table] = constant(like, table.make, *table.args)
        return memory

    def bind(self, memory: Memory) -> list[Launch]:
        """The launches on real arrays, NumPy's or a GPU's."""

        def real(buffer: Buffer) -> Array:
            return _part_of(memory[buffer.region], buffer)

        return [launch._replace(args=_with_arrays(launch.args, real)) for launch in self.launches]

    def queue(self, memory: Memory, stream: int) -> None:
        """`gpu.run(self.bind(memory))`, for a model that calls again and again: only addresses are filled in."""
        gpu.queue(self._packed, stream, self.device.ordinal or 0, memory)

    @cached_property
    def _allocated(self) -> list[tuple[str | int, Spec]]:
        return [*self.outputs.items(), *enumerate(self.workspace)]

    @cached_property
    def _tables(self) -> set[Table]:
        return {buffer.region for buffer in self.buffers() if isinstance(buffer.region, Table)}

    @cached_property
    def _packed(self) -> list[gpu.Packed]:
        return [gpu.Packed(launch, self.device.ordinal or 0) for launch in self.launches]


def _with_arrays(argument: Any, replace: Callable[[Buffer], Any]) -> Any:
    """An argument with each buffer in it replaced. Tuples are looked into, named ones included."""
    if isinstance(argument, tuple | list):
        return getattr(argument, "_make", tuple)([_with_arrays(item, replace) for item in argument])
    return replace(argument) if isinstance(argument, Buffer) else argument


def _part_of(whole: Array, part: Buffer) -> Array:
    if isinstance(whole, GpuArray):
        return GpuArray(whole.pointer + part.pointer, part.shape, part.dtype, part.strides, whole, None, whole.ordinal)
    first, end = np.lib.array_utils.byte_bounds(whole)
    bits = whole.view(f"u{whole.itemsize}")  # NumPy lends no buffer of bfloat16
    flat = np.lib.stride_tricks.as_strided(bits, ((end - first) // whole.itemsize,), (whole.itemsize,))
    return np.ndarray(part.shape, part.dtype, flat, part.pointer, part.strides)
