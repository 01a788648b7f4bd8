"""Which hardware kernels run on: a GPU if there is one, else the emulator."""

import os
import warnings
from functools import cache

from . import problems
from .device import EMULATED, Device
from .driver import ask_driver, card_is_plugged_in
from .no_gpu import advise_in_notebooks
from .problems import GpuUnusable
from .toolkit import find_toolkit


def backend() -> str:
    """Where kernels run: "gpu" or "emulator". The environment variable FA_COURSE_BACKEND forces one.

    A GPU that is present but cannot be used raises `GpuUnusable`: the emulator never stands in for it unannounced.
    """
    forced = os.environ.get("FA_COURSE_BACKEND", "")
    if forced not in ("", "gpu", "emulator"):
        raise ValueError(f"FA_COURSE_BACKEND is {forced!r}: set it to 'gpu' or 'emulator', or leave it unset")
    advise_in_notebooks()
    if forced == "emulator":
        return forced
    if _have_gpu():
        return "gpu"
    if forced:
        raise GpuUnusable("FA_COURSE_BACKEND is 'gpu', but no NVIDIA GPU was found. Unset it to use the emulator.")
    return "emulator"


def default_device() -> Device:
    """The limits that launches are planned for: the GPU's, or the emulator's fixed profile."""
    return gpu_device(0) if backend() == "gpu" else EMULATED


@cache
def _have_gpu() -> bool:
    driver = ask_driver()
    if driver is None:
        # A shared server often hides its cards from a process on purpose, so this one is not an error.
        if "CUDA_VISIBLE_DEVICES" not in os.environ and card_is_plugged_in():
            warnings.warn(problems.NO_DRIVER, stacklevel=3)
        return False
    found = problems.gpu_problems(driver, find_toolkit())
    if found:
        raise GpuUnusable("\n\n".join([*found, problems.USE_EMULATOR]))
    return True


@cache
def gpu_device(ordinal: int) -> Device:
    """Ask the driver for the limits of one GPU."""
    from cuda.bindings import driver

    driver.cuInit(0)
    handle = driver.cuDeviceGet(ordinal)[1]

    def attribute(name: str) -> int:
        return driver.cuDeviceGetAttribute(getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), handle)[1]

    return Device(
        name=driver.cuDeviceGetName(256, handle)[1].split(b"\0")[0].decode().strip(),
        compute_capability=(attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")),
        multiprocessors=attribute("MULTIPROCESSOR_COUNT"),
        shared_bytes_per_block=attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        shared_bytes_per_multiprocessor=attribute("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"),
        threads_per_multiprocessor=attribute("MAX_THREADS_PER_MULTIPROCESSOR"),
        blocks_per_multiprocessor=attribute("MAX_BLOCKS_PER_MULTIPROCESSOR"),
        l2_bytes=attribute("L2_CACHE_SIZE"),
        memory_bytes=driver.cuDeviceTotalMem(handle)[1],
        registers_per_multiprocessor=attribute("MAX_REGISTERS_PER_MULTIPROCESSOR"),
        ordinal=ordinal,
    )
