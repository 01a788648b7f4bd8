"""What NVIDIA's driver says about this machine, asked without any CUDA package.

`start.py` runs this file before anything is installed, so it imports only the standard library.
"""

import ctypes
import sys
from pathlib import Path
from typing import NamedTuple

STUB_LIBRARY, NO_DEVICE = 34, 100  # the results of cuInit that mean "no GPU", and not "a broken one"
CAPABILITY_MAJOR, CAPABILITY_MINOR = 75, 76  # in CUdevice_attribute
OLDEST_FOR_CUDA_13 = (7, 5)


class Driver(NamedTuple):
    """The driver and its first GPU. If the driver would not start, `error` says why and the GPU is unknown."""

    cuda_version: tuple[int, int]  # the newest toolkit that it was built for
    gpu_name: str = "NVIDIA GPU"
    compute_capability: tuple[int, int] | None = None
    error: str | None = None

    @property
    def extra(self) -> str:
        """The extra of this package, and of numba-cuda, whose compiler suits both the driver and the GPU."""
        old_gpu = self.compute_capability is not None and self.compute_capability < OLDEST_FOR_CUDA_13
        return "cu12" if old_gpu or self.cuda_version < (13, 0) else "cu13"


def ask_driver() -> Driver | None:
    """None where there is no driver, or it shows this process no GPU."""
    try:
        library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    number = ctypes.c_int()
    library.cuDriverGetVersion(ctypes.byref(number))
    version = (number.value // 1000, number.value % 1000 // 10)

    status = library.cuInit(0)
    if status in (STUB_LIBRARY, NO_DEVICE):
        return None
    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    status = status or library.cuDeviceGet(ctypes.byref(device), 0)
    if status:
        error = ctypes.c_char_p()
        library.cuGetErrorName(status, ctypes.byref(error))
        return Driver(version, error=error.value.decode() if error.value else f"error {status}")

    name = ctypes.create_string_buffer(256)
    library.cuDeviceGetName(name, len(name), device)
    library.cuDeviceGetAttribute(ctypes.byref(major), CAPABILITY_MAJOR, device)
    library.cuDeviceGetAttribute(ctypes.byref(minor), CAPABILITY_MINOR, device)
    return Driver(version, name.value.decode(errors="replace").strip(), (major.value, minor.value))


def card_is_plugged_in(bus: Path = Path("/sys/bus/pci/devices")) -> bool:
    """Whether Linux sees an NVIDIA graphics card, with or without a driver for it."""

    def starts_with(file: Path, text: str) -> bool:
        return file.read_text(encoding="ascii").startswith(text)

    try:
        return any(starts_with(d / "vendor", "0x10de") and starts_with(d / "class", "0x03") for d in bus.iterdir())
    except OSError:
        return False
