"""The CUDA driver's calls, with errors raised. They use the primary context, as Numba, PyTorch and CuPy do."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any


class DriverError(RuntimeError):
    """The CUDA driver refused a call, or a kernel failed."""


@cache
def api() -> Any:
    """NVIDIA's bindings, imported on first use: a machine with no GPU may not have them."""
    from cuda.bindings import driver

    return driver


def call(name: str, *args: Any) -> Any:
    """Call a driver function, and return its one result, its tuple of several, or None."""
    status, *results = getattr(api(), name)(*args)
    if status:
        if status.name == "CUDA_ERROR_OUT_OF_MEMORY":
            raise MemoryError("the GPU is out of memory: use a smaller shape, or free what other programs hold")
        raise DriverError(f"{name} failed with {status.name}: {api().cuGetErrorString(status)[1].decode()}")
    return tuple(results) if len(results) > 1 else results[0] if results else None


@cache
def _primary_context(ordinal: int) -> Any:
    call("cuInit", 0)
    return call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", ordinal))


def is_current(ordinal: int) -> bool:
    """Whether this thread's driver calls go to that GPU already, as they do after any of PyTorch's."""
    return int(_primary_context(ordinal)) == int(api().cuCtxGetCurrent()[1])


@contextmanager
def on_device(ordinal: int = 0) -> Iterator[None]:
    """Direct this thread's driver calls to one GPU, and put back what was there."""
    call("cuCtxPushCurrent", _primary_context(ordinal))
    try:
        yield
    finally:
        api().cuCtxPopCurrent()


@contextmanager
def outside_capture() -> Iterator[None]:
    """Allow one-off set-up, such as loading a kernel, while the caller is capturing a CUDA graph."""
    mode = call("cuThreadExchangeStreamCaptureMode", api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    try:
        yield
    finally:
        call("cuThreadExchangeStreamCaptureMode", mode)


@contextmanager
def side_stream(ordinal: int) -> Iterator[int]:
    """A stream for one-off set-up, waited for at the end. It neither waits for other work nor spoils a capture."""
    with on_device(ordinal), outside_capture():
        stream = int(call("cuStreamCreate", api().CUstream_flags.CU_STREAM_NON_BLOCKING))
        try:
            yield stream
            call("cuStreamSynchronize", stream)
        finally:
            call("cuStreamDestroy", stream)


def synchronize(ordinal: int = 0) -> None:
    """Wait for all the work on a GPU."""
    with on_device(ordinal):
        call("cuCtxSynchronize")
