"""Launching planned kernels on a GPU, straight through the driver: on any stream, with no copy and no wait."""

from array import array
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fa_course.hardware import Kernel
from fa_course.hardware.detect import gpu_device
from fa_course.hardware.hopper import TensorMap
from fa_course.kernels.step import Launch

from . import compiler, driver, hopper
from .layout import Buffer, View

DEFAULT_SHARED_LIMIT = 48 * 1024
MAP_SLOTS = hopper.MAP_BYTES // 8
DATA_SLOT = 4  # of an array's fields, the one that points to its elements


class Packed(NamedTuple):
    """A launch as the driver takes it: its parameters lie in `values`, from the byte offsets in `starts` on.

    `arrays` holds its arrays and tensor maps, each with the place in `values` that depends on its address.
    """

    function: Any
    shape: tuple[int, ...]  # the grid, the block and the bytes of shared memory
    values: "array[int]"
    starts: list[int]
    arrays: list[tuple[int, Any]]


def run(launches: Sequence[Launch], stream: int = 0, ordinal: int = 0) -> None:
    """Queue launches whose arrays are `GpuArray`s."""
    queue([pack(launch, ordinal) for launch in launches], stream, ordinal)


def pack(launch: Launch, ordinal: int) -> Packed:
    """Compile and load a launch's kernel if need be, and lay out its arguments."""
    kernel, grid, block, shared_bytes, args = launch
    function = _function(kernel, compiler.signature_of(args), ordinal, shared_bytes)
    packed = Packed(function, (*_three(grid), *_three(block), shared_bytes), array("q"), [], [])
    _lay_out(tuple(args), packed)
    return packed


def moved(launch: Packed, memory: Mapping[Any, Any]) -> Packed:
    """A launch that was packed with `Buffer`s, on the arrays that `memory` has for their regions."""
    values = launch.values[:]
    for slot, arg in launch.arrays:
        if isinstance(arg, TensorMap):
            values[slot : slot + MAP_SLOTS] = _encoded(arg, memory[arg.array.region].pointer)
        else:
            values[slot] += memory[arg.region].pointer
    return Packed(launch.function, launch.shape, values, launch.starts, [])


def queue(launches: Sequence[Packed], stream: int, ordinal: int) -> None:
    with driver.on_device(ordinal):
        for function, shape, values, starts, _ in launches:
            first = values.buffer_info()[0]
            pointers = array("q", [first + start for start in starts])
            driver.call("cuLaunchKernel", function, *shape, stream, pointers.buffer_info()[0], 0)


def _three(size: int | tuple[int, ...]) -> tuple[int, ...]:
    return (*size, 1, 1)[:3] if isinstance(size, tuple) else (size, 1, 1)


def _lay_out(arg: Any, launch: Packed) -> None:
    """Add an argument. Numba passes an array or a tuple as its fields, and each of those gets a slot of 8 bytes."""
    values, first = launch.values, len(launch.values)
    if isinstance(arg, TensorMap):
        launch.arrays.append((first, arg))
        launch.starts.append(8 * first)
        values.extend([0] * MAP_SLOTS if isinstance(arg.array, Buffer) else _encoded(arg, 0))
        return
    if isinstance(arg, tuple):
        for item in arg:
            _lay_out(item, launch)
        return
    if isinstance(arg, View):
        launch.arrays.append((first + DATA_SLOT, arg))
        values.extend((0, 0, arg.size, arg.dtype.itemsize, arg.pointer, *arg.shape, *arg.strides))
    else:
        values.frombytes(np.asarray(0 if arg is None else arg).tobytes().ljust(8, b"\0"))
    launch.starts.extend(range(8 * first, 8 * len(values), 8))


def _encoded(tensor_map: TensorMap, base: int) -> "array[int]":
    view, rows = tensor_map
    return array("q", hopper.encode_map(view.shape, view.strides, view.dtype.itemsize, base + view.pointer, rows))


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
