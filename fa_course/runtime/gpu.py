"""Launching planned kernels on a GPU, straight through the driver: on any stream, with no copy and no wait."""

import struct
from array import array
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from fa_course.hardware import Kernel
from fa_course.hardware.detect import gpu_device
from fa_course.kernels.step import Launch

from . import compiler, driver
from .gpu_array import GpuArray

DEFAULT_SHARED_LIMIT = 48 * 1024


def run(launches: Sequence[Launch], stream: int = 0, ordinal: int = 0) -> None:
    """Queue launches whose arrays are `GpuArray`s."""
    with driver.on_device(ordinal):
        for kernel, grid, block, shared_bytes, args in launches:
            function = _function(kernel, compiler.signature_of(args), ordinal, shared_bytes)
            values = _pack(args)
            first = values.buffer_info()[0]
            pointers = array("q", range(first, first + 8 * len(values), 8))
            shape = (*_three(grid), *_three(block))
            driver.call("cuLaunchKernel", function, *shape, shared_bytes, stream, pointers.buffer_info()[0], 0)


def _three(size: int | tuple[int, ...]) -> tuple[int, ...]:
    return (*size, 1, 1)[:3] if isinstance(size, tuple) else (size, 1, 1)


def _pack(args: Sequence[Any]) -> "array[int]":
    """Each of the kernel's parameters in a slot of 8 bytes. Numba passes an array as its fields, one by one."""
    slots = array("q")
    for arg in args:
        if isinstance(arg, GpuArray):
            slots.extend((0, 0, arg.size, arg.dtype.itemsize, arg.pointer, *arg.shape, *arg.strides))
        elif isinstance(arg, np.generic):
            slots.frombytes(arg.tobytes().ljust(8, b"\0"))
        elif isinstance(arg, float):
            slots.frombytes(struct.pack("d", arg))
        else:
            slots.append(arg)
    return slots


@cache
def _function(kernel: Kernel, signature: compiler.Signature, ordinal: int, shared_bytes: int) -> Any:
    code = compiler.cubin(kernel, signature, gpu_device(ordinal).compute_capability)
    with driver.outside_capture():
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
