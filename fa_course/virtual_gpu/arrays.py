"""Device arrays in the CPU's memory. They offer the host what Numba's do, and no more."""

import copy
import operator
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from .refusals import MissingAttribute, Partial, refusal

RUBBISH = 0xA5  # in each byte of fresh memory, unless it holds floats


def fresh(shape: Any, dtype: Any = np.float64, strides: Any = None, order: Any = "C") -> np.ndarray:
    """Memory that nobody has written. A GPU's often holds zeros by luck, which hides bugs, so this never does."""
    try:
        shape = tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
    except TypeError:
        raise TypeError(f"shape must be an integer or tuple of integers, not {shape!r}") from None
    if order not in ("C", "F"):
        raise ValueError(f"order must be 'C' or 'F', not {order!r}")
    array = np.empty(shape, dtype, order)
    if array.dtype.hasobject:
        raise TypeError("a GPU cannot hold Python objects: give the array a numeric dtype")
    if strides and array.size:
        strides = tuple(np.atleast_1d(strides))
        span = array.itemsize + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        array = np.ndarray(shape, dtype, np.empty(span, np.uint8), strides=strides)
    rubbish = np.full(array.itemsize, RUBBISH, np.uint8).view(array.dtype)[0]
    array[...] = {"f": np.nan, "c": complex(np.nan, np.nan), "b": True}.get(array.dtype.kind, rubbish)
    return array


def _core(array: np.ndarray) -> np.ndarray:
    """An array without the axes along which it is broadcast."""
    return array[(*(0 if stride == 0 else slice(None) for stride in array.strides), ...)] if array.size else array


def _require_one_piece(array: np.ndarray) -> None:
    if not _core(array).flags.forc:
        raise ValueError(
            "Array contains non-contiguous buffer, and a copy to or from a GPU moves one piece of memory: "
            "use np.ascontiguousarray"
        )


def _require_alike(first: np.ndarray, second: np.ndarray) -> None:
    """A copy moves bytes, so it neither casts nor broadcasts."""
    if first.dtype != second.dtype:
        raise TypeError(f"incompatible dtype: {first.dtype} vs. {second.dtype}")
    if first.squeeze().shape != second.squeeze().shape:
        raise ValueError(f"incompatible shape: {first.shape} vs. {second.shape}")
    if first.size and first.squeeze().strides != second.squeeze().strides:
        raise ValueError(f"incompatible strides: {first.strides} vs. {second.strides}")


def duplicate(host: np.ndarray, filled: bool = True) -> np.ndarray:
    """The device's copy of a host array, with the same strides."""
    _require_one_piece(host)
    memory = fresh(host.shape, host.dtype, host.strides if host.flags.forc is False else None, order_of(host))
    if filled:
        memory[...] = host
    return memory


def order_of(array: Any) -> str:
    return "F" if array.flags["F_CONTIGUOUS"] and not array.flags["C_CONTIGUOUS"] else "C"


class MemoryPointer(Partial):
    """An array's `gpu_data`: where its memory starts, from which Numba's ufuncs make broadcast views."""

    def __init__(self, memory: np.ndarray) -> None:
        self.memory = memory

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MemoryPointer) and self.memory.ctypes.data == other.memory.ctypes.data


class Transfers:
    """What device, mapped and managed arrays share."""

    __cuda_ndarray__ = True
    emulated_memory: np.ndarray  # what a kernel sees
    stream: Any = 0

    def __getattr__(self, name: str) -> NoReturn:
        if name in ("__cuda_array_interface__", "device_ctypes_pointer", "get_ipc_handle", "as_cuda_arg"):
            fix = "An emulated array has no address on a GPU. Pass other libraries its .copy_to_host()."
            raise refusal(f"{type(self).__name__}.{name}", fix, MissingAttribute)
        hint = ": call .copy_to_host() first" if hasattr(np.ndarray, name) else ""
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}{hint}")

    def copy_to_device(self, ary: Any, stream: Any = 0) -> None:
        if ary.size == 0:
            return
        _require_one_piece(self.emulated_memory)
        target = _core(self.emulated_memory)
        if isinstance(ary, Transfers):
            _require_one_piece(ary.emulated_memory)
            source = _core(ary.emulated_memory)
        else:
            source = np.asarray(_core(np.asarray(ary)), order="C" if target.flags.c_contiguous else "F")
        _require_alike(target, source)
        target[...] = source.reshape(target.shape)

    def copy_to_host(self, ary: Any = None, stream: Any = 0) -> np.ndarray:
        memory = self.emulated_memory
        if min(memory.strides, default=0) < 0:
            raise NotImplementedError(f"D->H copy not implemented for negative strides: {memory.strides}")
        if ary is None:
            return memory.copy(order="K")
        _require_alike(memory, ary)
        ary[...] = memory.reshape(ary.shape)
        return ary


class MappedNDArray(Transfers, np.ndarray):
    """Memory that the host and kernels both use in place."""

    @property
    def emulated_memory(self) -> np.ndarray:  # type: ignore[override]
        return self.view(np.ndarray)


class ManagedNDArray(MappedNDArray):
    pass


class DeviceNDArray(Transfers):
    """An array on the emulated GPU. It has no arithmetic: the host can only index it, view it and copy it."""

    def __init__(self, shape: Any, strides: Any, dtype: Any, stream: Any = 0, gpu_data: Any = None) -> None:
        if gpu_data is None:
            self.emulated_memory = fresh(shape, dtype, strides)
        else:
            start = gpu_data.memory.view(dtype)
            self.emulated_memory = np.lib.stride_tricks.as_strided(start, np.atleast_1d(shape).tolist(), strides)
        self.stream = stream

    @classmethod
    def around(cls, memory: np.ndarray, stream: Any = 0) -> "DeviceNDArray":
        array = cls.__new__(cls)
        array.emulated_memory, array.stream = memory, stream
        return array

    def _view(self, memory: np.ndarray, stream: Any = 0) -> "DeviceNDArray":
        if memory.size and not np.may_share_memory(memory, self.emulated_memory):
            raise NotImplementedError("operation requires copying")
        return self.around(memory, stream or self.stream)

    shape = property(lambda self: self.emulated_memory.shape)
    strides = property(lambda self: self.emulated_memory.strides)
    dtype = property(lambda self: self.emulated_memory.dtype)
    ndim = property(lambda self: self.emulated_memory.ndim)
    size = property(lambda self: self.emulated_memory.size)
    nbytes = property(lambda self: self.emulated_memory.nbytes)
    alloc_size = property(lambda self: _core(self.emulated_memory).nbytes)
    gpu_data = property(lambda self: MemoryPointer(self.emulated_memory))
    T = property(lambda self: self.transpose())

    @property
    def flags(self) -> dict[str, bool]:
        return {"C_CONTIGUOUS": self.is_c_contiguous(), "F_CONTIGUOUS": self.is_f_contiguous()}

    def is_c_contiguous(self) -> bool:
        return _core(self.emulated_memory).flags.c_contiguous

    def is_f_contiguous(self) -> bool:
        return _core(self.emulated_memory).flags.f_contiguous

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("`copy=False` is not supported: a device array is always copied to the host")
        return np.asarray(self.copy_to_host(), dtype)

    def __repr__(self) -> str:
        return f"<emulated DeviceNDArray of shape {self.shape} and dtype {self.dtype}; copy_to_host() gives its values>"

    def _part(self, key: Any) -> np.ndarray:
        items = key if isinstance(key, tuple) else (key,)
        if not all(isinstance(item, int | np.integer | slice) for item in items):
            raise TypeError("a device array takes only integers and slices as indices: call .copy_to_host() first")
        return self.emulated_memory[(*items, ...)]

    def getitem(self, item: Any, stream: Any = 0) -> Any:
        part = self._part(item)
        return self._view(part, stream) if part.ndim else part[()]

    def setitem(self, key: Any, value: Any, stream: Any = 0) -> None:
        part, source = self._part(key), np.asarray(getattr(value, "emulated_memory", value))
        if source.ndim > part.ndim:
            raise ValueError(f"Can't assign {source.ndim}-D array to {part.ndim}-D self")
        for axis, size in enumerate(source.shape, part.ndim - source.ndim):
            if size not in (1, part.shape[axis]):
                raise ValueError(
                    f"Can't copy sequence with size {size} to array axis {axis} with dimension {part.shape[axis]}"
                )
        part[...] = source

    __getitem__, __setitem__ = getitem, setitem

    def bind(self, stream: Any = 0) -> "DeviceNDArray":
        bound = copy.copy(self)
        bound.stream = stream
        return bound

    def reshape(self, *shape: Any, order: Any = "C") -> "DeviceNDArray":
        reshaped = self.emulated_memory.reshape(*shape, order=order)
        if reshaped.shape != self.shape and not self.emulated_memory.flags.forc:
            raise NotImplementedError("reshape on non-contiguous array requires copying")
        return self._view(reshaped)

    def ravel(self, order: Any = "C", stream: Any = 0) -> "DeviceNDArray":
        return self._view(self.emulated_memory if self.ndim == 1 else self.emulated_memory.ravel(order), stream)

    def squeeze(self, axis: Any = None, stream: Any = 0) -> "DeviceNDArray":
        return self._view(self.emulated_memory.squeeze(axis), stream)

    def view(self, dtype: Any) -> "DeviceNDArray":
        if np.dtype(dtype).itemsize != self.dtype.itemsize and not self.is_c_contiguous():
            raise ValueError("To change to a dtype of a different size, the array must be C-contiguous")
        return self._view(self.emulated_memory.view(dtype))

    def transpose(self, axes: Any = None) -> "DeviceNDArray":
        """A copy, as in Numba."""
        if axes and tuple(axes) == tuple(range(self.ndim)):
            return self
        if self.ndim != 2:
            raise NotImplementedError("transposing a non-2D DeviceNDArray isn't supported")
        if axes is not None and set(axes) != {0, 1}:
            raise ValueError(f"invalid axes list {axes!r}")
        return self.around(self.emulated_memory.T.copy(), self.stream)

    def split(self, section: int, stream: Any = 0) -> Iterator["DeviceNDArray"]:
        if self.ndim != 1 or not self.is_c_contiguous():
            raise ValueError("only a contiguous 1-D array can be split")
        return (self.getitem(slice(start, start + section), stream) for start in range(0, self.size, section))


KINDS = ("DeviceNDArray", "MappedNDArray", "ManagedNDArray")  # the names that they have in Numba too
