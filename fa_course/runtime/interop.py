"""Arrays in and out: what each library's arrays look like, where they live and which stream they work on."""

import sys
from collections.abc import Callable, Collection
from functools import cache, partial
from typing import Any

import ml_dtypes
import numpy as np

from fa_course.hardware.dtypes import BFLOAT16

from . import driver
from .gpu_array import GpuArray
from .layout import Shape, View

DLPACK_CPU = 1


def is_tensor(value: Any) -> bool:
    """Whether this is a PyTorch tensor, without importing PyTorch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_followed(first: Any, *others: Any) -> bool:
    """Whether these are tensors that autograd or `torch.compile` has a say over."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(first, torch.Tensor):
        return False
    if torch.is_grad_enabled():
        for one in (first, *others):
            if getattr(one, "requires_grad", False):
                return True
    return torch.compiler.is_compiling() or torch.autograd.forward_ad._current_level >= 0


def take(name: str, value: Any) -> np.ndarray | GpuArray:
    """The argument `name` as a NumPy or GPU array of real numbers, with no copy of an array's data."""
    array: Any
    if is_tensor(value):
        array = _take_tensor(name, value)
    elif isinstance(value, View):
        array = value
    elif hasattr(value, "emulated_memory"):  # a device array, under `emulate_cuda`
        array = value.emulated_memory
    elif hasattr(value, "__cuda_array_interface__"):
        array = _take_interface(value)
    elif hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        array = _take_capsule(value)
    elif np.ma.is_masked(value):
        raise TypeError(f"{name} is a masked array, whose mask would be ignored: pass {name}.filled(value)")
    else:
        try:
            array = np.asarray(value)
        except ValueError as error:
            raise ValueError(f"{name} is not a rectangular array: give all its rows the same length") from error
    if array.dtype.kind not in "fiub" and array.dtype != BFLOAT16:
        held = {"c": "complex numbers", "U": "text", "S": "text"}.get(array.dtype.kind, f"{array.dtype} values")
        raise TypeError(f"{name} holds {held}: pass an array of real numbers")
    return array


def is_writable(value: Any, array: np.ndarray | GpuArray) -> bool:
    """Whether the library of `value`, which was taken as `array`, lets it be written."""
    if isinstance(array, np.ndarray):
        return array.flags.writeable
    if is_tensor(value):
        return True
    interface = getattr(value, "__cuda_array_interface__", None)
    return not (interface["data"][1] if interface else array.owner.readonly)


def convert(name: str, array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Host data as a contiguous array of `dtype`. A finite value that would become infinite is an error, and so is any
    change to an integer."""
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        converted = np.require(array, dtype, ["C", "A", "E"])
    if dtype.kind in "iub":
        if (changed := array[converted != array]).size:
            raise ValueError(f"{name} holds {changed[0]}, which is no {dtype} value: pass whole numbers in its range")
    elif not np.can_cast(array.dtype, dtype):
        finite = array[np.isfinite(array)]
        worst = max(finite.max(initial=0), finite.min(initial=0), key=lambda value: abs(float(value)))
        limit = float(ml_dtypes.finfo(dtype).max)
        if abs(float(worst)) > limit:
            fix = "scale it down" + (", or use an fp32 step" if dtype == np.float16 else "")
            raise ValueError(f"{name} holds {worst:g}, outside the range of {dtype} (-{limit:g} to {limit:g}): {fix}")
    return converted


def like_host(original: Any, result: np.ndarray) -> Any:
    """A host result in the library of `original`."""
    if not is_tensor(original):
        return result
    return sys.modules["torch"].from_numpy(result.view(f"i{result.itemsize}")).view(_torch_dtype(result.dtype))


def as_tensor(array: GpuArray) -> Any:
    """The same memory as a PyTorch tensor. It travels as integers, as the CUDA array interface lacks bfloat16."""
    bits = array.view(f"i{array.dtype.itemsize}")
    return sys.modules["torch"].as_tensor(bits, device=f"cuda:{array.ordinal}").view(_torch_dtype(array.dtype))


def host_array(tensor: Any) -> np.ndarray:
    """A CPU tensor's memory as a NumPy array. PyTorch will not hand over bfloat16, but it will its bits."""
    torch = sys.modules["torch"]
    if tensor.dtype is torch.bfloat16:
        return tensor.detach().resolve_neg().view(torch.int16).numpy().view(BFLOAT16)
    return tensor.numpy(force=True)


def upload(name: str, array: np.ndarray, beside: GpuArray, original: Any) -> Any:
    """A few host values on the GPU of `original`, which was taken as `beside`, in its library and on its stream."""
    stream, array = stream_of(original), np.asarray(array, order="C")
    with driver.on_device(beside.ordinal):
        if int(driver.call("cuStreamIsCapturing", stream)):
            raise ValueError(f"{name} is on the host, where a CUDA graph cannot read it again: keep it on the GPU")
        copy = beside.new_empty(array.shape, array.dtype)
        if array.size:  # the driver has read the host's bytes by the time that it returns
            driver.call("cuMemcpyHtoDAsync", copy.pointer, array.ctypes.data, array.nbytes, stream)
    return like_gpu(original, copy)


def like_gpu(original: Any, result: GpuArray) -> Any:
    """A result made by `new_empty`, in the library of `original`."""
    return result if isinstance(original, GpuArray) else result.owner


def stream_of(value: Any) -> int:
    """The stream on which work on a GPU array belongs: its library's current one, or else the array's own."""
    if is_tensor(value):
        return _torch_stream()(value.get_device())
    if _is_cupy(value):
        return sys.modules["cupy"].cuda.get_current_stream(value.device.id).ptr
    return getattr(value, "__cuda_array_interface__", {}).get("stream") or 0


def streams_of(values: Collection[Any]) -> list[int]:
    """The streams of some arrays on one GPU, once each. PyTorch's tensors all share its current one."""
    first = next(iter(values))
    if len(set(map(type, values))) == 1 and is_tensor(first):
        return [_torch_stream()(first.get_device())]
    return [*dict.fromkeys(map(stream_of, values))]


def order_streams(first: int, then: int, ordinal: int) -> None:
    """Make later work on the stream `then` wait for the work so far on `first`. The host does not wait."""
    with driver.on_device(ordinal):
        event = driver.call("cuEventCreate", driver.api().CUevent_flags.CU_EVENT_DISABLE_TIMING)
        driver.call("cuEventRecord", event, first)
        driver.call("cuStreamWaitEvent", then, event, 0)
        driver.call("cuEventDestroy", event)


@cache
def _torch_stream() -> Callable[[int], int]:
    torch = sys.modules["torch"]
    quick = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    return quick or (lambda ordinal: torch.cuda.current_stream(ordinal).cuda_stream)


@cache
def _numpy_dtype(torch_dtype: Any) -> np.dtype:
    return np.dtype(str(torch_dtype).removeprefix("torch."))


@cache
def _torch_dtype(dtype: np.dtype) -> Any:
    return getattr(sys.modules["torch"], dtype.name)


def _take_tensor(name: str, tensor: Any) -> np.ndarray | GpuArray:
    torch = sys.modules["torch"]
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ValueError(
            f"{name} needs gradients, which this call cannot give: call under torch.no_grad(), or pass {name}.detach()"
        )
    ordinal = tensor.get_device() if tensor.is_cuda and tensor.layout is torch.strided else None
    if ordinal is None:
        if tensor.is_cpu and tensor.layout is torch.strided:
            return host_array(tensor)
        raise TypeError(f"{name} is a {tensor.layout} tensor on {tensor.device}: pass a dense CPU or CUDA tensor")
    if tensor.is_neg():
        tensor = tensor.resolve_neg()
    dtype = _numpy_dtype(tensor.dtype)
    strides = None if tensor.is_contiguous() else tuple(stride * dtype.itemsize for stride in tensor.stride())
    allocate = partial(_allocate_tensor, tensor, ordinal)
    return GpuArray(tensor.data_ptr(), tuple(tensor.shape), dtype, strides, tensor, allocate, ordinal)


def _allocate_tensor(like: Any, ordinal: int, shape: Shape, dtype: np.dtype) -> GpuArray:
    tensor = like.new_empty(shape, dtype=_torch_dtype(dtype))
    return GpuArray(tensor.data_ptr(), shape, dtype, None, tensor, partial(_allocate_tensor, like, ordinal), ordinal)


def _is_cupy(value: Any) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(value, cupy.ndarray)


def ordinal_of(value: Any) -> int:
    """The GPU that holds an array with the CUDA array interface."""
    return (value if isinstance(value, GpuArray) else _take_interface(value)).ordinal


def _take_interface(value: Any) -> GpuArray:
    interface = value.__cuda_array_interface__
    pointer, ordinal = interface["data"][0], 0
    if pointer:
        with driver.on_device():
            attribute = driver.api().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
            ordinal = int(driver.call("cuPointerGetAttribute", attribute, pointer))
    shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    if dtype.kind == "V" and str(getattr(value, "dtype", "")) == "bfloat16":  # the interface only says "two bytes"
        dtype = BFLOAT16
    return GpuArray(pointer, shape, dtype, interface.get("strides"), value, partial(_allocate, value, ordinal), ordinal)


def _take_capsule(value: Any) -> np.ndarray | GpuArray:
    """An array that speaks only DLPack. One on a GPU is read on the default stream."""
    if value.__dlpack_device__()[0] == DLPACK_CPU:
        return np.from_dlpack(value)
    from cuda.core.utils import StridedMemoryView

    view = StridedMemoryView.from_dlpack(value, stream_ptr=1)
    strides = view.strides and tuple(stride * view.dtype.itemsize for stride in view.strides)
    return GpuArray(
        view.ptr, view.shape, view.dtype, strides, view, partial(_allocate, value, view.device_id), view.device_id
    )


def _allocate(like: Any, ordinal: int, shape: Shape, dtype: np.dtype) -> GpuArray:
    if _is_cupy(like):
        with like.device:
            return _take_interface(sys.modules["cupy"].empty(shape, dtype))
    from numba import cuda

    with cuda.gpus[ordinal]:
        return _take_interface(cuda.device_array(shape, dtype, stream=getattr(like, "stream", 0)))
