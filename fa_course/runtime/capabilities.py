"""Which of a step's needs a device does not meet."""

from collections.abc import Set
from functools import cache

import numpy as np

from fa_course.hardware import Device
from fa_course.kernels.step import Launch

from . import driver, gpu
from .gpu_array import GpuArray


def missing_features(features: Set[str], device: Device, ordinal: int | None) -> str | None:
    """What a device lacks of `features`, in words, or None. `ordinal` numbers the GPU, and is None for the emulator.

    Async copies are never missing: before sm_80 they compile to plain ones.
    """
    if "tensor_cores" in features and not device.has_tensor_cores:
        return "tensor cores"
    if "fragment_layout" in features and ordinal is not None and not fragment_layout_holds(ordinal):
        return "the fragment layout that the course assumes"
    return None


def fragment_layout_holds(ordinal: int) -> bool:
    """Whether a GPU spreads fragments over lanes as `hardware.tensor_cores` describes. It is probed once."""
    return _probe(ordinal)[0]


@cache
def _probe(ordinal: int) -> tuple[bool, GpuArray]:
    from fa_course.kernels.common.layout_probe import assumed_layout, layout_probe

    # On a stream of its own, and never freeing its 2 KB, so that the caller's work is not waited for.
    with driver.on_device(ordinal), driver.outside_capture():
        stream = int(driver.call("cuStreamCreate", driver.api().CUstream_flags.CU_STREAM_NON_BLOCKING))
        host = np.zeros((2, 32, 8), np.float32)
        found = GpuArray.empty(host.shape, host.dtype, ordinal)
        gpu.run([Launch(layout_probe, 1, 32, 0, (found,))], stream, ordinal)
        driver.call("cuMemcpyDtoHAsync", host.ctypes.data, found.pointer, host.nbytes, stream)
        driver.call("cuStreamSynchronize", stream)
        driver.call("cuStreamDestroy", stream)
    return bool((host == assumed_layout()).all()), found
