"""A light view of GPU memory, whichever library owns it."""

import math
import weakref
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from . import driver

Shape = tuple[int, ...]
Allocator = Callable[[Shape, np.dtype], "GpuArray"]


@lru_cache(maxsize=1024)
def contiguous_strides(shape: Shape, itemsize: int) -> Shape:
    strides = [itemsize] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


class _Allocation:
    def __init__(self, size: int, ordinal: int) -> None:
        with driver.on_device(ordinal):
            self.pointer = int(driver.call("cuMemAlloc", max(size, 1)))
        weakref.finalize(self, _free, self.pointer, ordinal).atexit = False


def _free(pointer: int, ordinal: int) -> None:
    with driver.on_device(ordinal), driver.outside_capture():  # the garbage collector may call this at any time
        driver.api().cuMemFree(pointer)  # waits for kernels that still use it


class GpuArray:
    """A pointer, a shape and strides in bytes. `owner` keeps the memory alive; `allocate` makes more of its kind."""

    __slots__ = ("allocate", "contiguous", "dtype", "ordinal", "owner", "pointer", "shape", "size", "strides")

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
        self.pointer, self.shape, self.dtype, self.size = pointer, shape, dtype, math.prod(shape)
        self.owner, self.allocate, self.ordinal = owner, allocate, ordinal
        dense = contiguous_strides(shape, dtype.itemsize)
        self.contiguous = (
            strides is None
            or not self.size
            or all(a == b or n == 1 for a, b, n in zip(strides, dense, shape, strict=True))
        )
        self.strides = dense if strides is None or self.contiguous else strides

    @classmethod
    def empty(cls, shape: Shape, dtype: Any, ordinal: int = 0) -> "GpuArray":
        """Fresh memory on a GPU."""
        dtype = np.dtype(dtype)
        memory = _Allocation(math.prod(shape) * dtype.itemsize, ordinal)
        return cls(memory.pointer, tuple(shape), dtype, owner=memory, ordinal=ordinal)

    @classmethod
    def placeholder(cls, shape: Shape, dtype: Any) -> "GpuArray":
        """An array with no memory behind it: enough to plan and compile with, on a machine with no GPU."""
        return cls(0, tuple(shape), np.dtype(dtype), allocate=cls.placeholder)

    @classmethod
    def from_host(cls, array: np.ndarray) -> "GpuArray":
        """A contiguous copy of a NumPy array, complete when this returns."""
        dense = np.asarray(array, order="C")
        copy = cls.empty(dense.shape, dense.dtype)
        if dense.size:
            with driver.on_device():
                driver.call("cuMemcpyHtoD", copy.pointer, dense.ctypes.data, dense.nbytes)
                driver.call("cuStreamSynchronize", 0)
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
        from . import tables

        if self.allocate == GpuArray.placeholder:
            host = make(*args)
            return GpuArray.placeholder(host.shape, host.dtype)
        return tables.table(self.ordinal, make, *args)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_dense(self) -> bool:
        """Whether a step can take it as it is: contiguous, and 16-byte aligned."""
        return self.contiguous and self.pointer % 16 == 0

    @property
    def span(self) -> tuple[int, int]:
        """The lowest address that the array touches, and one past the highest."""
        if self.contiguous:
            return self.pointer, self.pointer + self.nbytes
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        low, high = sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)
        return self.pointer + low, self.pointer + high + self.dtype.itemsize

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {
            "shape": self.shape,
            "strides": None if self.contiguous else self.strides,
            "typestr": self.dtype.str,
            "data": (self.pointer if self.size else 0, False),
            "version": 3,
        }

    def _like(self, pointer: int, shape: Shape, dtype: np.dtype, strides: Shape | None) -> "GpuArray":
        return GpuArray(pointer, shape, dtype, strides, self.owner, self.allocate, self.ordinal)

    def reshape(self, *shape: Any) -> "GpuArray":
        """The same contiguous memory in another shape."""
        sizes = shape[0] if isinstance(shape[0], tuple) else shape
        if -1 in sizes:
            sizes = tuple(self.size // -math.prod(sizes) if n == -1 else n for n in sizes)
        if not self.contiguous or math.prod(sizes) != self.size:
            raise ValueError(f"cannot see {self!r} with strides {self.strides} as shape {sizes}")
        return self._like(self.pointer, sizes, self.dtype, None)

    def view(self, dtype: Any) -> "GpuArray":
        """The same bits as another type of the same size."""
        if np.dtype(dtype).itemsize != self.dtype.itemsize:
            raise ValueError(f"cannot see {self.dtype} as {np.dtype(dtype)}: their sizes differ")
        return self._like(self.pointer, self.shape, np.dtype(dtype), self.strides)

    def __getitem__(self, index: Any) -> "GpuArray":
        """NumPy's basic indexing, with integers, slices and None."""
        pointer, shape, strides, axis = self.pointer, [], [], 0
        for part in index if isinstance(index, tuple) else (index,):
            if part is None:
                shape.append(1)
                strides.append(0)
                continue
            picked = range(self.shape[axis])[part]
            if isinstance(picked, range):
                shape.append(len(picked))
                strides.append(picked.step * self.strides[axis])
                picked = picked.start
            pointer += picked * self.strides[axis]
            axis += 1
        return self._like(pointer, (*shape, *self.shape[axis:]), self.dtype, (*strides, *self.strides[axis:]))

    def __repr__(self) -> str:
        return f"GpuArray(shape={self.shape}, dtype={self.dtype})"
