"""A course on GPU kernel optimisation: from a naive attention kernel to FlashAttention-2's speed, in Numba."""

import importlib
from typing import Any

from .emulator import KernelError, Trace
from .hardware import GpuUnusable, backend
from .kernels.step import Step
from .ops import error, reference, step, steps, trace_step
from .ops.attention import attention
from .ops.dispatch import FallbackWarning
from .runtime import launch
from .sample import sample

__all__ = [
    "FallbackWarning",
    "GpuUnusable",
    "KernelError",
    "Step",
    "Trace",
    "attention",
    "backend",
    "error",
    "launch",
    "reference",
    "sample",
    "step",
    "steps",
    "trace_step",
]

# Names whose modules are slow to import, and where they live.
_ON_FIRST_USE = {
    "trace": "emulator",
}


def __getattr__(name: str) -> Any:
    if name == "show":
        return importlib.import_module(f"{__name__}.show")
    if name in _ON_FIRST_USE:
        return getattr(importlib.import_module(f"{__name__}.{_ON_FIRST_USE[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *_ON_FIRST_USE, "show"})
