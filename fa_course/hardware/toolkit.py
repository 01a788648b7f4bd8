"""Which parts of NVIDIA's compiler numba-cuda can find, in wheels or in a toolkit installed on the machine."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple


class Toolkit(NamedTuple):
    """The versions of the compiler and the linker, and the names of the parts that are missing."""

    version: tuple[int, int] | None
    linker_version: tuple[int, int] | None
    missing: tuple[str, ...]


@cache
def find_toolkit() -> Toolkit:
    """Load each part once. This needs no GPU."""
    try:
        from cuda.bindings import nvjitlink
        from numba.cuda.cudadrv import libs, nvvm, runtime
    except ImportError:
        return Toolkit(None, None, ("numba-cuda",))
    parts = {
        "NVRTC": _found(runtime.get_version),
        "nvJitLink": _found(nvjitlink.version),
        "NVVM": _found(nvvm.is_available),
        "libdevice": _found(libs.get_libdevice),
        "the CUDA headers": _found(libs.get_cuda_include_dir),
    }
    return Toolkit(parts["NVRTC"], parts["nvJitLink"], tuple(name for name, found in parts.items() if not found))


def _found(probe: Callable[[], Any]) -> Any:
    try:
        return probe()
    except Exception:  # each library, and each of its releases, has its own class for "not found"
        return None
