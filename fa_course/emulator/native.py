"""Compiles the emulator's few per-thread loops for the CPU, where NumPy would need dozens of calls for each."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core.caching import FunctionCache


class _Cache(FunctionCache):
    """Numba's cache, but a file that a crash or a full disk has cut short only costs a new compilation."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except (EOFError, pickle.UnpicklingError):
            self.flush()
            return None


def native(function: Callable[..., Any]) -> Any:
    """`numba.njit`, cached on disk where there is somewhere to write.

    Numba's cache misses edits to other files, so a native function calls only those in its own file.
    """
    compiled = numba.njit(error_model="numpy")(function)
    with suppress(RuntimeError):  # no writable cache folder
        compiled._cache = _Cache(function)
    return compiled
