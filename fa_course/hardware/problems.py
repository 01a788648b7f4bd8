"""The known set-up problems, each with its fix. `fa-course doctor` and the lessons both take their words from here."""

import os
from pathlib import Path

import numpy as np
from numba import config

from .driver import OLDEST_FOR_CUDA_13, Driver
from .toolkit import Toolkit

OLDEST_GPU = (6, 0)
OLDEST_DRIVER = (12, 0)

USE_EMULATOR = "To carry on without the GPU, set the environment variable FA_COURSE_BACKEND=emulator."
SIMULATOR_IS_ON = (
    "NUMBA_ENABLE_CUDASIM is set, which swaps numba.cuda for Numba's simulator. The course's kernels cannot run on "
    "that, and do not need it: the course has an emulator of its own.\n"
    "Fix: remove NUMBA_ENABLE_CUDASIM from the environment, then start Jupyter or Python again."
)
NO_DRIVER = (
    "This machine has an NVIDIA card, but no driver offers it to this process, so kernels run on the emulator.\n"
    "Fix: install NVIDIA's driver and reboot; in a container, pass the GPU in (docker run --gpus all). "
    "To choose the emulator and silence this, set FA_COURSE_BACKEND=emulator."
)
COUNTERS_DENIED = (
    "The driver lets only administrators read the GPU's performance counters (ERR_NVGPUCTRPERM), so Nsight Compute "
    "cannot run. Only `fa-course profile` needs them: `fa.trace` counts the same things on the CPU.\n"
    "Fix: on Linux, run it as root, or put `options nvidia NVreg_RestrictProfilingToAdminUsers=0` in a .conf file in "
    "/etc/modprobe.d and reboot; in a container, add --cap-add=SYS_ADMIN. On Windows, allow access in NVIDIA Control "
    "Panel, under Developer > Manage GPU Performance Counters."
)


class GpuUnusable(RuntimeError):
    """A GPU is present or was asked for, but kernels cannot run on it. The message gives the fix."""


def refuse_simulator() -> None:
    """Raise if Numba's simulator is on: no kernel of the course can even be defined then."""
    if config.ENABLE_CUDASIM:
        raise GpuUnusable(SIMULATOR_IS_ON)


def gpu_problems(driver: Driver, toolkit: Toolkit) -> list[str]:
    """Everything that keeps kernels from running on this GPU."""
    hopeless = driver_problem(driver)
    if hopeless:  # no package would help
        return [hopeless]
    return [problem for problem in (numpy_problem(), toolkit_problem(driver, toolkit)) if problem]


def driver_problem(driver: Driver) -> str | None:
    if driver.compute_capability is None:
        return (
            f"NVIDIA's driver is installed but would not start ({driver.error}).\n"
            "Fix: reboot, which a driver update needs. If `nvidia-smi` still fails, install the driver again."
        )
    if driver.compute_capability < OLDEST_GPU:
        return (
            f"The {driver.gpu_name} is too old: it has compute capability {dotted(driver.compute_capability)}, and "
            f"the course needs at least {dotted(OLDEST_GPU)}.\n"
            "Fix: use the emulator, on which every lesson runs, or a newer GPU such as Colab's T4."
        )
    if driver.cuda_version < OLDEST_DRIVER:
        return (
            f"NVIDIA's driver is too old: it runs CUDA {dotted(driver.cuda_version)}, and the course needs 12 or 13.\n"
            "Fix: install driver 525 or newer."
        )
    return None


def numpy_problem() -> str | None:
    """This stops only compiling. The emulator does not mind."""
    if hasattr(np, "row_stack"):
        return None
    return (
        f"numba-cuda cannot compile with NumPy {np.__version__}: it uses np.row_stack, which NumPy 2.5 removed.\n"
        'Fix: run `pip install "numpy<2.5"`, then restart the notebook\'s kernel.'
    )


def compiler_problem(toolkit: Toolkit, extra: str = "cu13") -> str | None:
    if not toolkit.missing:
        return None
    return (
        f"NVIDIA's compiler is not installed, or not all of it: {', '.join(toolkit.missing)} could not be found.\n"
        f"Fix: run `fa-course install {extra}`, then restart the notebook's kernel."
    )


def toolkit_problem(driver: Driver, toolkit: Toolkit) -> str | None:
    """A newer minor version than the driver's is fine, since kernels reach the driver as machine code."""
    if toolkit.version is None or toolkit.version < (13, 0) or driver.extra == "cu13" and toolkit.version < (14, 0):
        return compiler_problem(toolkit, driver.extra)
    if toolkit.version[0] > driver.cuda_version[0]:
        cause = f"does not fit the driver, which runs CUDA {dotted(driver.cuda_version)} at most"
    elif driver.extra == "cu12":
        cause = f"cannot compile for the {driver.gpu_name}, whose compute capability is below "
        cause += dotted(OLDEST_FOR_CUDA_13)
    else:
        cause = "is newer than the course supports"
    return (
        f"The CUDA {dotted(toolkit.version)} toolkit {cause}.\n"
        f"Fix: install the course in a new virtual environment with its `{driver.extra}` extra, as `python3 start.py` "
        "does."
    )


def linker_problem(toolkit: Toolkit) -> str | None:
    """Installing PyTorch can replace the linker with an older one. Only some kernels mind."""
    if toolkit.version is None or toolkit.linker_version is None or toolkit.linker_version >= toolkit.version:
        return None
    package = "nvidia-nvjitlink-cu12" if toolkit.version < (13, 0) else "nvidia-nvjitlink"
    return (
        f"NVIDIA's linker ({dotted(toolkit.linker_version)}) is older than its compiler ({dotted(toolkit.version)}), "
        "so it may refuse the compiler's output.\n"
        f'Fix: run `pip install "{package}=={dotted(toolkit.version)}.*"`.'
    )


def counters_problem(settings: Path = Path("/proc/driver/nvidia/params")) -> str | None:
    """Only Linux tells beforehand. Elsewhere `fa-course profile` finds out, and gives the same message."""
    try:
        restricted = "RmProfilingAdminOnly: 1" in settings.read_text(encoding="ascii", errors="replace")
    except OSError:
        return None
    return COUNTERS_DENIED if restricted and not (hasattr(os, "geteuid") and os.geteuid() == 0) else None


def dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
