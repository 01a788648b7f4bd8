"""Launching planned kernels on a GPU, straight through the driver: on any stream, with no copy and no wait."""

import threading
from array import array
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import cache
from typing import Any

import numpy as np
from numba import cuda

from fa_course.hardware import Kernel
from fa_course.hardware.detect import gpu_device
from fa_course.hardware.hopper import TensorMap
from fa_course.kernels.step import Launch

from . import compiler, driver, hopper
from .layout import Buffer, View

DEFAULT_SHARED_LIMIT = 48 * 1024
MAP_SLOTS = hopper.MAP_BYTES // 8
DATA_SLOT = 4  # of an array's fields, the one that points to its elements


class Packed:
    """A launch as the driver takes it: a kernel that is compiled and loaded, and the bytes of its parameters."""

    def __init__(self, launch: Launch, ordinal: int) -> None:
        kernel, grid, block, shared_bytes, args = launch
        function = _function(kernel, compiler.signature_of(args), ordinal, shared_bytes)
        self.configuration = function, *_three(grid), *_three(block), shared_bytes
        self.values, self.starts = array("q"), list[int]()  # slots of 8 bytes, and the first of each parameter
        self.arrays: list[tuple[int, Any]] = []  # each array or tensor map, with the slot that depends on its address
        self.bases: dict[int, int] = {}  # the address for which the tensor map in a slot was made
        with driver.on_device(ordinal):  # where a tensor map is encoded
            self._add(tuple(args))
        first = self.values.buffer_info()[0]
        self.pointers, self.lock = array("q", [first + 8 * start for start in self.starts]), threading.Lock()

    def _add(self, arg: Any) -> None:
        """Numba passes an array or a tuple as its fields, one by one."""
        first = len(self.values)
        if isinstance(arg, TensorMap):
            self.arrays.append((first, arg))
            self.starts.append(first)
            self.values.extend([0] * MAP_SLOTS if isinstance(arg.array, Buffer) else _encoded(arg, 0))
        elif isinstance(arg, tuple):
            for item in arg:
                self._add(item)
        else:
            if isinstance(arg, View):
                self.arrays.append((first + DATA_SLOT, arg))
                self.values.extend((0, 0, arg.size, arg.dtype.itemsize, arg.pointer, *arg.shape, *arg.strides))
            else:
                self.values.frombytes(np.asarray(0 if arg is None else arg).tobytes().ljust(8, b"\0"))
            self.starts.extend(range(first, len(self.values)))

    def queue(self, stream: int, memory: Mapping[Any, Any] | None) -> None:
        """Launch it. If it was packed with `Buffer`s, `memory` has the arrays for their regions."""
        with self.lock:  # the driver has copied the parameters by the time that it returns
            if memory:
                for slot, arg in self.arrays:
                    if type(arg) is TensorMap:
                        base = memory[arg.array.region].pointer
                        if self.bases.get(slot) != base:
                            self.values[slot : slot + MAP_SLOTS], self.bases[slot] = _encoded(arg, base), base
                    else:
                        self.values[slot] = memory[arg.region].pointer + arg.pointer
            driver.call("cuLaunchKernel", *self.configuration, stream, self.pointers.buffer_info()[0], 0)


pack = Packed


def run(launches: Sequence[Launch], stream: int = 0, ordinal: int = 0) -> None:
    """Queue launches whose arrays are `GpuArray`s."""
    queue([Packed(launch, ordinal) for launch in launches], stream, ordinal)


def queue(launches: Sequence[Packed], stream: int, ordinal: int, memory: Mapping[Any, Any] | None = None) -> None:
    with nullcontext() if driver.is_current(ordinal) else driver.on_device(ordinal):
        for launch in launches:
            launch.queue(stream, memory)


def _three(size: int | tuple[int, ...]) -> tuple[int, ...]:
    return (*size, 1, 1)[:3] if isinstance(size, tuple) else (size, 1, 1)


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


def allow_shared(kernel: Kernel, shared_bytes: int, ordinal: int | None = None) -> None:
    """Let a kernel that Numba itself has compiled use more than 48 KiB. numba-cuda has no option for it.

    That holds for one GPU: by default, the one that Numba has selected.
    """
    device = driver.call("cuDeviceGet", selected_ordinal() if ordinal is None else ordinal)
    for compiled in kernel.overloads.values():
        handle = compiled._codelibrary.get_cufunc().handle
        driver.call("cuKernelSetAttribute", _dynamic_shared(), shared_bytes, handle, device)


def selected_ordinal() -> int:
    """The GPU that Numba launches on: the first, unless `cuda.select_device` or another library has changed that."""
    return int(cuda.get_current_device().id)
