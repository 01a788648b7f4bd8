"""Compiles the emulator's few per-thread loops for the CPU, where NumPy would need dozens of calls for each."""

from collections.abc import Callable
from typing import Any

import numba


def native(function: Callable[..., Any]) -> Any:
    """`numba.njit`, cached on disk where there is somewhere to write.

    Numba's cache misses edits to other files, so a native function calls only those in its own file.
    """
    try:
        return numba.njit(cache=True, error_model="numpy")(function)
    except RuntimeError:  # no writable cache folder
        return numba.njit(error_model="numpy")(function)
