"""Running any kernel wherever kernels run."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from fa_course import emulator
from fa_course.emulator.arguments import check_configuration
from fa_course.hardware import EMULATED, Device, Kernel, backend
from fa_course.hardware.hopper import TensorMap
from fa_course.kernels.step import Launch

from . import gpu, interop
from .gpu_array import GpuArray

Copies = dict[int, GpuArray]  # of a launch's NumPy arrays, by their `id`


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
        if backend() != "gpu":
            emulator.trace(self.kernel)[configuration](*args)
            return
        arrays = [arg.array if isinstance(arg, TensorMap) else arg for arg in args]
        hosts = {id(array): array for array in arrays if isinstance(array, np.ndarray)}
        copies = {key: GpuArray.from_host(host) for key, host in hosts.items()}
        run = _run_with_maps if any(isinstance(arg, TensorMap) for arg in args) else _run_with_numba
        run(self.kernel, configuration, args, copies)
        results = {key: copy.to_host() for key, copy in copies.items()}
        # Arguments may be views of one buffer, so one that the kernel left alone must not be written back.
        for key in [key for key, host in hosts.items() if results[key].tobytes() != host.tobytes()]:
            hosts[key][...] = results[key]


def launch(kernel: Kernel) -> Launcher:
    """`launch(kernel)[grid, block](*args)` runs any `cuda.jit` kernel: on the GPU if there is one, else emulated.

    NumPy arrays and CPU tensors are written in place. `[grid, block, 0, shared_bytes]` asks for dynamic shared memory.
    """
    return Launcher(kernel)


def _run_with_maps(kernel: Kernel, configuration: tuple[Any, ...], args: tuple[Any, ...], copies: Copies) -> None:
    """Numba's own launch knows nothing of tensor maps, so these kernels go the way of the course's steps."""
    streams = []

    def on_gpu(arg: Any) -> Any:
        if isinstance(arg, TensorMap):
            return arg._replace(array=on_gpu(arg.array))
        if interop.is_tensor(arg) or hasattr(arg, "__cuda_array_interface__"):
            streams.append(interop.stream_of(arg))
            return interop.take("an argument", arg)
        return copies.get(id(arg), arg)

    launch = Launch(kernel, *check_configuration(kernel, configuration), tuple(map(on_gpu, args)))
    given = configuration[2] if len(configuration) > 2 else 0
    gpu.run([launch], int(getattr(given, "handle", given)) or next(iter(streams), 0))


def _run_with_numba(kernel: Kernel, configuration: tuple[Any, ...], args: tuple[Any, ...], copies: Copies) -> None:
    from numba import cuda

    on_gpu = [cuda.as_cuda_array(copies[id(arg)]) if id(arg) in copies else arg for arg in args]
    if len(configuration) == 2 and (tensors := [arg for arg in args if interop.is_tensor(arg)]):
        configuration = (*configuration, cuda.external_stream(interop.stream_of(tensors[0])))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*Grid size")  # small grids are what lessons are made of
        if len(configuration) == 4 and configuration[3] > gpu.DEFAULT_SHARED_LIMIT:
            kernel = kernel if kernel.specialized else kernel.specialize(*on_gpu)
            gpu.allow_shared(kernel, configuration[3])
        kernel[configuration](*on_gpu)
