"""`fa.launch` by the driver, for what Numba's own launch cannot do: Hopper's primitives, and arrays of bfloat16."""

import inspect
from functools import lru_cache
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from fa_course.emulator.arguments import check_configuration
from fa_course.emulator.debug.saved import with_arrays
from fa_course.emulator.machine.memory import raw_bytes
from fa_course.hardware import Kernel, hopper
from fa_course.hardware.detect import gpu_device
from fa_course.kernels.step import Launch

from . import gpu, interop
from .gpu_array import GpuArray


@lru_cache(maxsize=256)
def uses_hopper(kernel: Kernel) -> bool:
    """Whether a kernel, or a device function that it names, names one of Hopper's primitives."""
    primitives = {id(value) for name in hopper.__all__ if callable(value := getattr(hopper, name))}
    pending, seen = [kernel], set()
    while pending:
        value = pending.pop()
        if id(value) in primitives:
            return True
        function = getattr(value, "py_func", None)
        if isinstance(function, FunctionType) and function not in seen:
            seen.add(function)
            outer = inspect.getclosurevars(function)
            named = [*outer.globals.values(), *outer.nonlocals.values()]
            modules = [item for item in named if isinstance(item, ModuleType)]
            pending += [*named, *(vars(module).get(name) for module in modules for name in function.__code__.co_names)]
    return False


def is_needed(kernel: Kernel, args: tuple[Any, ...]) -> bool:
    """NumPy and PyTorch both end the name of the type in "bfloat16"."""
    return uses_hopper(kernel) or any(str(getattr(arg, "dtype", "")).endswith("bfloat16") for arg in args)


def run(kernel: Kernel, configuration: tuple[Any, ...], args: tuple[Any, ...], ordinal: int) -> None:
    """Host arrays go to the GPU with their strides, which a tensor map depends on, and come back if they changed."""
    device = gpu_device(ordinal)
    if uses_hopper(kernel) and device.compute_capability != (9, 0):
        raise RuntimeError(
            f"The {device.name} lacks Hopper's primitives. Run this kernel with fa.trace, which emulates them."
        )
    grid, block, shared_bytes = check_configuration(kernel, configuration)
    copies: dict[int, tuple[np.ndarray, GpuArray]] = {}
    streams = []

    def on_gpu(value: Any) -> Any:
        if value is None or np.isscalar(value):
            return value
        array = interop.take("an argument", value)
        if not isinstance(array, np.ndarray):
            streams.append(interop.stream_of(value))
            return array
        if id(value) not in copies:
            data, start = raw_bytes(array)
            flat = GpuArray.from_host(data, ordinal)
            copies[id(value)] = array, flat._like(flat.pointer + start, array.shape, array.dtype, array.strides)
        return copies[id(value)][1]

    launch = Launch(kernel, grid, block, shared_bytes, with_arrays(args, on_gpu))
    given = configuration[2] if len(configuration) > 2 else 0
    gpu.run([launch], int(getattr(given, "handle", given)) or next(iter(streams), 0), ordinal)
    results = [(host, copy.to_host()) for host, copy in copies.values()]
    for host, result in [(host, result) for host, result in results if result.tobytes() != host.tobytes()]:
        host[...] = result
