"""Launching planned kernels on a GPU, straight through the driver: on any stream, with no copy and no wait."""

import struct
from array import array
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fa_course.hardware import Kernel
from fa_course.hardware.detect import gpu_device
from fa_course.kernels.step import Launch

from . import compiler, driver
from .layout import View

DEFAULT_SHARED_LIMIT = 48 * 1024
DATA_SLOT = 4  # of an array's fields, the one that points to its elements


class Packed(NamedTuple):
    """A launch as the driver takes it. `arrays` holds its arrays, each with the one of `values` that is its address."""

    function: Any
    shape: tuple[int, ...]  # the grid, the block and the bytes of shared memory
    values: "array[int]"
    arrays: tuple[tuple[int, Any], ...]


def run(launches: Sequence[Launch], stream: int = 0, ordinal: int = 0) -> None:
    """Queue launches whose arrays are `GpuArray`s."""
    queue([pack(launch, ordinal) for launch in launches], stream, ordinal)


def pack(launch: Launch, ordinal: int) -> Packed:
    """Compile and load a launch's kernel if need be, and lay out its arguments."""
    kernel, grid, block, shared_bytes, args = launch
    function = _function(kernel, compiler.signature_of(args), ordinal, shared_bytes)
    return Packed(function, (*_three(grid), *_three(block), shared_bytes), *_pack(args))


def moved(launch: Packed, memory: Mapping[Any, Any]) -> Packed:
    """A launch that was packed with `Buffer`s, on the arrays that `memory` has for their regions."""
    values = launch.values[:]
    for slot, buffer in launch.arrays:
        values[slot] += memory[buffer.region].pointer
    return Packed(launch.function, launch.shape, values, ())


def queue(launches: Sequence[Packed], stream: int, ordinal: int) -> None:
    with driver.on_device(ordinal):
        for function, shape, values, _ in launches:
            first = values.buffer_info()[0]
            pointers = array("q", range(first, first + 8 * len(values), 8))
            driver.call("cuLaunchKernel", function, *shape, stream, pointers.buffer_info()[0], 0)


def _three(size: int | tuple[int, ...]) -> tuple[int, ...]:
    return (*size, 1, 1)[:3] if isinstance(size, tuple) else (size, 1, 1)


def _pack(args: Sequence[Any]) -> tuple["array[int]", tuple[tuple[int, Any], ...]]:
    """Each of the kernel's parameters in a slot of 8 bytes. Numba passes an array as its fields, one by one."""
    slots, arrays = array("q"), []
    for arg in args:
        if isinstance(arg, View):
            arrays.append((len(slots) + DATA_SLOT, arg))
            slots.extend((0, 0, arg.size, arg.dtype.itemsize, arg.pointer, *arg.shape, *arg.strides))
        elif isinstance(arg, np.generic):
            slots.frombytes(arg.tobytes().ljust(8, b"\0"))
        elif isinstance(arg, float):
            slots.frombytes(struct.pack("d", arg))
        else:
            slots.append(arg)
    return slots, tuple(arrays)


@cache
def _function(kernel: Kernel, signature: compiler.Signature, ordinal: int, shared_bytes: int) -> Any:
    with driver.on_device(ordinal), driver.outside_capture():
        # Compiling sets off the garbage collector, and what that frees on the GPU would otherwise spoil a capture.
        code = compiler.cubin(kernel, signature, gpu_device(ordinal).compute_capability)
        module = driver.call("cuModuleLoadData", code)
        function = driver.call("cuModuleGetFunction", module, compiler.entry_name(code))
        if shared_bytes:  # a block gets more than 48 KiB only on request
            driver.call("cuFuncSetAttribute", function, _dynamic_shared(), shared_bytes)
    return function


def _dynamic_shared() -> Any:
    return driver.api().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES


def allow_shared(kernel: Kernel, shared_bytes: int) -> None:
    """Let a kernel that Numba itself has compiled use more than 48 KiB. numba-cuda has no option for it."""
    for compiled in kernel.overloads.values():
        handle = compiled._codelibrary.get_cufunc().handle
        driver.call("cuKernelSetAttribute", _dynamic_shared(), shared_bytes, handle, driver.call("cuDeviceGet", 0))
