"""Which of a step's needs a device does not meet."""

from collections.abc import Set
from functools import cache

import numpy as np

from fa_course.hardware import Device
from fa_course.kernels.common.layout_probe import assumed_layout, layout_probe
from fa_course.kernels.step import Launch

from . import driver, gpu, hopper
from .gpu_array import GpuArray


def missing_features(features: Set[str], device: Device, ordinal: int | None = None) -> str | None:
    """What a device lacks of `features`, in words, or None. Only a real GPU is probed.

    Async copies are never missing: before sm_80 they compile to plain ones.
    """
    ordinal = device.ordinal if ordinal is None else ordinal
    if "tensor_cores" in features and not device.has_tensor_cores:
        return "tensor cores"
    if "fragment_layout" in features and ordinal is not None and not fragment_layout_holds(ordinal):
        return "the fragment layout that the course assumes"
    if "hopper" in features and device.compute_capability != (9, 0):
        return "Hopper's instructions"
    if "hopper" in features and ordinal is not None and not hopper.cutlass_headers():
        return hopper.NO_HEADERS
    return None


def fragment_layout_holds(ordinal: int) -> bool:
    """Whether a GPU spreads fragments over lanes as `hardware.tensor_cores` describes. It is probed once."""
    return _probe(ordinal)[0]


@cache
def _probe(ordinal: int) -> tuple[bool, GpuArray]:
    with driver.side_stream(ordinal) as stream:  # its 2 KB are never freed, as that would wait for the caller's work
        host = np.zeros((2, 32, 8), np.float32)
        found = GpuArray.empty(host.shape, host.dtype, ordinal)
        gpu.run([Launch(layout_probe, 1, 32, 0, (found,))], stream, ordinal)
        driver.call("cuMemcpyDtoHAsync", host.ctypes.data, found.pointer, host.nbytes, stream)
    return bool((host == assumed_layout()).all()), found
