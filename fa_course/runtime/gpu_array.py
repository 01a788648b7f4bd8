"""A light view of GPU memory, whichever library owns it."""

import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from . import driver, tables
from .layout import Buffer, Shape, Spec, View

Allocator = Callable[[Shape, np.dtype], "GpuArray"]


class _Allocation:
    def __init__(self, size: int, ordinal: int) -> None:
        with driver.on_device(ordinal):
            self.pointer = int(driver.call("cuMemAlloc", max(size, 1)))
        weakref.finalize(self, _free, self.pointer, ordinal).atexit = False


def _free(pointer: int, ordinal: int) -> None:
    with driver.on_device(ordinal), driver.outside_capture():  # the garbage collector may call this at any time
        driver.api().cuMemFree(pointer)  # waits for kernels that still use it


class GpuArray(View):
    """`owner` keeps the memory alive, and `allocate` makes more of its kind."""

    __slots__ = ("allocate", "ordinal", "owner")

    def __init__(
        self,
        pointer: int,
        shape: Shape,
        dtype: np.dtype,
        strides: Shape | None = None,
        owner: Any = None,
        allocate: Allocator | None = None,
        ordinal: int = 0,
    ) -> None:
        View.__init__(self, pointer, shape, dtype, strides)
        self.owner, self.allocate, self.ordinal = owner, allocate, ordinal

    @classmethod
    def empty(cls, shape: Shape, dtype: Any, ordinal: int = 0) -> "GpuArray":
        """Fresh memory on a GPU."""
        dtype = np.dtype(dtype)
        memory = _Allocation(math.prod(shape) * dtype.itemsize, ordinal)
        return cls(memory.pointer, tuple(shape), dtype, owner=memory, ordinal=ordinal)

    @staticmethod
    def placeholder(shape: Shape, dtype: Any) -> Buffer:
        """An array with no memory behind it: enough to plan and compile with, on a machine with no GPU."""
        return Buffer("", Spec(tuple(shape), np.dtype(dtype)), [])

    @classmethod
    def from_host(cls, array: np.ndarray, ordinal: int = 0) -> "GpuArray":
        """A contiguous copy of a NumPy array, ready for every stream. Nobody else's work is waited for."""
        dense = np.asarray(array, order="C")
        with driver.side_stream(ordinal) as stream:
            copy = cls.empty(dense.shape, dense.dtype, ordinal)
            if dense.size:
                driver.call("cuMemcpyHtoDAsync", copy.pointer, dense.ctypes.data, dense.nbytes, stream)
        return copy

    def to_host(self) -> np.ndarray:
        """Wait for the GPU, and copy to NumPy. A strided view fetches all the bytes that it spans."""
        first, end = self.span
        raw = np.empty(end - first, np.uint8)
        with driver.on_device(self.ordinal):
            driver.call("cuCtxSynchronize")
            if self.size:
                driver.call("cuMemcpyDtoH", raw.ctypes.data, first, raw.nbytes)
        return np.asarray(np.ndarray(self.shape, self.dtype, raw, self.pointer - first, self.strides), order="C")

    def fill_bytes(self, byte: int, stream: int = 0) -> None:
        """Set every byte of a contiguous array: 0 gives zeros, and 255 gives NaN."""
        if self.size:
            with driver.on_device(self.ordinal):
                driver.call("cuMemsetD8Async", self.pointer, byte, self.nbytes, stream)

    def new_empty(self, shape: Shape, dtype: np.dtype) -> "GpuArray":
        """Fresh memory from the same library, on the same GPU."""
        return self.allocate(shape, dtype) if self.allocate else GpuArray.empty(shape, dtype, self.ordinal)

    def new_constant(self, make: Callable[..., np.ndarray], *args: Any) -> "GpuArray":
        """The table `make(*args)` on the same GPU, uploaded by the first call that asks for it."""
        return tables.kept((self.ordinal, make, args), lambda: GpuArray.from_host(make(*args), self.ordinal))

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {
            "shape": self.shape,
            "strides": None if self.contiguous else self.strides,
            "typestr": self.dtype.str,
            "data": (self.pointer if self.size else 0, False),
            "version": 3,
        }
