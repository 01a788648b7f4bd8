"""Running any kernel wherever kernels run."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from fa_course import emulator
from fa_course.hardware import EMULATED, Device, Kernel, backend
from fa_course.kernels.step import Launch

from . import direct_launch, gpu, interop
from .gpu_array import GpuArray


def emulate(launches: Sequence[Launch], device: Device = EMULATED, **options: Any) -> emulator.Trace:
    """Run planned launches on the emulator, and add up their traces."""
    total = emulator.Trace()
    for kernel, grid, block, shared_bytes, args in launches:
        total += emulator.trace(kernel, device=device, **options)[grid, block, 0, shared_bytes](*args)
    return total


class Launcher:
    """A kernel that is waiting for its `[grid, block]`."""

    def __init__(self, kernel: Kernel) -> None:
        if not hasattr(kernel, "py_func"):
            raise TypeError(f"kernel is a {type(kernel).__name__}: pass a function decorated with @cuda.jit")
        self.kernel = kernel

    def __getitem__(self, configuration: tuple[Any, ...]) -> Any:
        if not isinstance(configuration, tuple) or not 2 <= len(configuration) <= 4:
            raise ValueError("a launch takes [grid, block] or [grid, block, stream, shared_bytes]")
        return partial(self._run, configuration)

    def __call__(self, *args: Any) -> None:
        raise ValueError("the launch has no grid: write fa.launch(kernel)[grid, block](*args)")

    def _run(self, configuration: tuple[Any, ...], *args: Any) -> None:
        args = tuple(interop.host_array(arg) if interop.is_tensor(arg) and arg.is_cpu else arg for arg in args)
        if backend() == "gpu":
            run = direct_launch.run if direct_launch.is_needed(self.kernel, args) else _run_with_numba
            run(self.kernel, configuration, args, _ordinal_of(args))
        else:
            emulator.trace(self.kernel)[configuration](*args)


def launch(kernel: Kernel) -> Launcher:
    """`launch(kernel)[grid, block](*args)` runs any `cuda.jit` kernel: on the GPU if there is one, else emulated.

    NumPy arrays and CPU tensors are written in place. `[grid, block, 0, shared_bytes]` asks for dynamic shared memory.
    Of several GPUs it uses the one that holds the arrays, or else the one that Numba has selected.
    """
    return Launcher(kernel)


def _ordinal_of(args: tuple[Any, ...]) -> int:
    def places(arg: Any) -> set[int]:
        if isinstance(arg, tuple):
            return set().union(*map(places, arg))
        if interop.is_tensor(arg):
            return {arg.get_device()} if arg.is_cuda else set()
        if isinstance(arg, GpuArray) or getattr(arg, "__cuda_array_interface__", {"data": [0]})["data"][0]:
            return {interop.ordinal_of(arg)}
        return set()

    found = sorted(places(args))
    if len(found) > 1:
        raise ValueError(f"the arrays are on GPU {found[0]} and on GPU {found[1]}: put them in one place")
    return found[0] if found else gpu.selected_ordinal()


def _run_with_numba(kernel: Kernel, configuration: tuple[Any, ...], args: tuple[Any, ...], ordinal: int) -> None:
    from numba import cuda

    hosts = {id(arg): arg for arg in args if isinstance(arg, np.ndarray)}
    copies = {key: GpuArray.from_host(host, ordinal) for key, host in hosts.items()}
    with cuda.gpus[ordinal], warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*Grid size")  # small grids are what lessons are made of
        on_gpu = [cuda.as_cuda_array(copies[id(arg)]) if id(arg) in copies else arg for arg in args]
        if len(configuration) == 2 and (tensors := [arg for arg in args if interop.is_tensor(arg)]):
            configuration = (*configuration, cuda.external_stream(interop.stream_of(tensors[0])))
        if len(configuration) == 4 and configuration[3] > gpu.DEFAULT_SHARED_LIMIT:
            kernel = kernel if kernel.specialized else kernel.specialize(*on_gpu)
            gpu.allow_shared(kernel, configuration[3], ordinal)
        kernel[configuration](*on_gpu)
    results = {key: copy.to_host() for key, copy in copies.items()}
    # Arguments may be views of one buffer, so one that the kernel left alone must not be written back.
    for key in [key for key, host in hosts.items() if results[key].tobytes() != host.tobytes()]:
        hosts[key][...] = results[key]
