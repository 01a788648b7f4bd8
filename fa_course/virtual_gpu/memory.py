"""The functions of `numba.cuda` that allocate and copy. Their parameters have Numba's names."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .arrays import DeviceNDArray, ManagedNDArray, MappedNDArray, Transfers, duplicate, fresh, order_of
from .refusals import refusal


def to_device(obj: Any, stream: Any = 0, copy: bool = True, to: Any = None) -> Any:
    if to is not None:
        if copy:
            to.copy_to_device(obj)
        return to
    if is_cuda_array(obj):
        return as_cuda_array(obj)
    return DeviceNDArray.around(duplicate(np.asarray(obj), copy), stream)


def is_cuda_array(obj: Any) -> bool:
    return isinstance(obj, Transfers) or hasattr(obj, "__cuda_array_interface__")


def as_cuda_array(obj: Any, sync: bool = True) -> Any:
    if isinstance(obj, Transfers):
        return obj
    if is_cuda_array(obj):
        raise refusal("cuda.as_cuda_array", "It cannot reach a real GPU's memory: copy the array to the host first.")
    raise TypeError(f"a {type(obj).__name__} doesn't implement the cuda array interface: use cuda.to_device")


def device_array(shape: Any, dtype: Any = np.float64, strides: Any = None, order: str = "C", stream: Any = 0) -> Any:
    return DeviceNDArray.around(fresh(shape, dtype, strides, order), stream)


def pinned_array(shape: Any, dtype: Any = np.float64, strides: Any = None, order: str = "C") -> np.ndarray:
    return fresh(shape, dtype, strides, order)


def mapped_array(
    shape: Any,
    dtype: Any = np.float64,
    strides: Any = None,
    order: str = "C",
    stream: Any = 0,
    portable: bool = False,
    wc: bool = False,
) -> np.ndarray:
    return fresh(shape, dtype, strides, order).view(MappedNDArray)


def managed_array(
    shape: Any,
    dtype: Any = np.float64,
    strides: Any = None,
    order: str = "C",
    stream: Any = 0,
    attach_global: bool = True,
) -> np.ndarray:
    return fresh(shape, dtype, strides, order).view(ManagedNDArray)


def pinned_array_like(ary: Any) -> np.ndarray:
    """Contiguous, with its axes in the order that they have in `ary`."""
    memory = getattr(ary, "emulated_memory", ary)
    return fresh(ary.shape, ary.dtype, np.empty_like(memory).strides, order_of(ary))


def device_array_like(ary: Any, stream: Any = 0) -> DeviceNDArray:
    return DeviceNDArray.around(pinned_array_like(ary), stream)


def mapped_array_like(ary: Any, stream: Any = 0, portable: bool = False, wc: bool = False) -> np.ndarray:
    return pinned_array_like(ary).view(MappedNDArray)


@contextmanager
def pinned(*arylist: np.ndarray) -> Iterator[None]:
    yield


@contextmanager
def mapped(*arylist: np.ndarray, stream: Any = 0) -> Iterator[Any]:
    views = [DeviceNDArray.around(array, stream) for array in arylist]
    yield views[0] if len(views) == 1 else views


FUNCTIONS = (
    to_device, is_cuda_array, as_cuda_array, device_array, pinned_array, mapped_array, managed_array,
    device_array_like, pinned_array_like, mapped_array_like, pinned, mapped,
)  # fmt: skip
