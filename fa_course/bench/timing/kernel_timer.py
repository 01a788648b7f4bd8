"""`fa.time_kernel`: any `cuda.jit` kernel, timed as the course's own steps are."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fa_course.bench import timing
from fa_course.bench.results.rows import Measurement
from fa_course.hardware import Kernel, backend
from fa_course.hardware.detect import gpu_device
from fa_course.hardware.hopper import TensorMap
from fa_course.kernels.step import Launch
from fa_course.runtime import GpuArray, direct_launch, driver, gpu, interop

from . import peaks, stopwatch


class KernelTimer:
    """A kernel that is waiting for its `[grid, block]`."""

    def __init__(self, kernel: Kernel, flops: float, bytes_moved: int) -> None:
        if not hasattr(kernel, "py_func"):
            raise TypeError(f"kernel is a {type(kernel).__name__}: pass a function decorated with @cuda.jit")
        for name, amount in (("flops", flops), ("bytes_moved", bytes_moved)):
            if not isinstance(amount, int | float | np.number) or not 0 <= float(amount) < np.inf:
                raise ValueError(f"{name} is {amount!r}: pass the amount for one launch, as a number")
        self.kernel, self.flops, self.bytes_moved = kernel, float(flops), int(bytes_moved)

    def __getitem__(self, configuration: tuple[Any, ...]) -> Callable[..., Measurement]:
        if not isinstance(configuration, tuple) or not 2 <= len(configuration) <= 4:
            raise ValueError("a launch takes [grid, block] or [grid, block, stream, shared_bytes]")
        return partial(self._time, configuration)

    def __call__(self, *args: Any) -> None:
        raise ValueError("the launch has no grid: write fa.time_kernel(kernel)[grid, block](*args)")

    def _time(self, configuration: tuple[Any, ...], *args: Any) -> Measurement:
        name = self.kernel.py_func.__name__
        shape = next((tuple(arg.shape) for arg in map(_unmapped, args) if _is_array(arg)), ())
        row = Measurement("kernel", name, shape, "", kind="kernel", label=name)
        if backend() != "gpu":
            print(f"Cannot time {name} without a GPU: the emulator's speed says nothing of a GPU's. Try fa.trace.")
            return replace(row, note="there is no GPU")
        ceilings = peaks.measure_ceilings() if self.flops or self.bytes_moved else None
        row = replace(row, flops=self.flops, bytes_moved=self.bytes_moved, ceilings=ceilings)
        if ceilings:
            by_memory = self.bytes_moved / ceilings.copy_gbs > self.flops / ceilings.fp32_tflops / 1e3
            row = replace(row, ceiling="copy" if by_memory else "fp32")
        queue = _direct_queue if direct_launch.is_needed(self.kernel, args) else numba_queue
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*Grid size")
            watch = stopwatch.GraphStopwatch(queue(self.kernel, configuration, _rotated_copies(args)))
            return replace(row, rounds=timing.time_rounds([watch])[0], environment=peaks.environment())


def time_kernel(kernel: Kernel, *, flops: float = 0, bytes_moved: int = 0) -> KernelTimer:
    """`time_kernel(kernel)[grid, block](*args)` times a kernel on the GPU, and returns a `Measurement`.

    The kernel runs many times on copies of the arguments, which are left as they were. Give the `flops` or the
    `bytes_moved` of one launch to get a rate too. With no GPU, it says so and `ms` is NaN.
    """
    return KernelTimer(kernel, flops, bytes_moved)


def numba_queue(kernel: Kernel, configuration: tuple[Any, ...], sets: Sequence[Sequence[Any]]) -> stopwatch.Queue:
    """Launches by Numba itself on the timed stream, on each set of arguments in turn. The kernel is compiled first."""
    from numba import cuda

    grid, block, _, shared_bytes = (*configuration, 0, 0)[:4]
    views = [[cuda.as_cuda_array(a, sync=False) if isinstance(a, GpuArray) else a for a in args] for args in sets]
    if shared_bytes > gpu.DEFAULT_SHARED_LIMIT:
        kernel = kernel if kernel.specialized else kernel.specialize(*views[0])
        with driver.on_device():
            gpu.allow_shared(kernel, shared_bytes, 0)
    launch = kernel[grid, block, cuda.external_stream(stopwatch.stream()), shared_bytes]
    launch(*views[0])
    driver.synchronize()
    return lambda number: launch(*views[number % len(views)])


def _direct_queue(kernel: Kernel, configuration: tuple[Any, ...], sets: Sequence[Sequence[Any]]) -> stopwatch.Queue:
    """`numba_queue` for a kernel that Numba cannot launch by itself."""
    grid, block, _, shared_bytes = (*configuration, 0, 0)[:4]
    launches = [gpu.Packed(Launch(kernel, grid, block, shared_bytes, tuple(args)), 0) for args in sets]
    return lambda number: gpu.queue([launches[number % len(launches)]], stopwatch.stream(), 0)


def _unmapped(arg: Any) -> Any:
    return arg.array if isinstance(arg, TensorMap) else arg


def _is_array(arg: Any) -> bool:
    return isinstance(arg, np.ndarray) or interop.is_tensor(arg) or hasattr(arg, "__cuda_array_interface__")


def _rotated_copies(args: Sequence[Any]) -> list[list[Any]]:
    """The arguments, with their arrays copied on the GPU as often as it takes to overflow the L2 cache."""
    taken = {
        id(arg): interop.take(f"argument {n}", arg) for n, arg in enumerate(map(_unmapped, args), 1) if _is_array(arg)
    }
    arrays = {key: a if isinstance(a, GpuArray) else GpuArray.from_host(a) for key, a in taken.items()}
    driver.synchronize()
    copies = timing.copies_to_rotate(sum(array.nbytes for array in arrays.values()), gpu_device(0).l2_bytes)
    sets = [{key: _copy(array) for key, array in arrays.items()} for _ in range(copies)]

    def swapped(arg: Any, chosen: dict[int, GpuArray]) -> Any:
        return arg._replace(array=chosen[id(arg.array)]) if isinstance(arg, TensorMap) else chosen.get(id(arg), arg)

    return [[swapped(arg, chosen) for arg in args] for chosen in sets]


def _copy(array: GpuArray) -> GpuArray:
    """A copy with the same strides and the same alignment, since a kernel's speed depends on both."""
    first, end = array.span
    memory = GpuArray.empty((first % 256 + end - first,), np.uint8)
    start = memory.pointer + first % 256
    if array.size:
        stopwatch.call("cuMemcpyDtoDAsync", start, first, end - first, stopwatch.stream())
    return GpuArray(start + array.pointer - first, array.shape, array.dtype, array.strides, memory)
