"""A course on GPU kernel optimisation: from a naive attention kernel to FlashAttention-2's speed, in Numba."""

import importlib
import sys
from typing import Any

from . import moved
from .sample import sample as sample  # here, so that the function hides the module of the same name

sys.meta_path.append(moved.Finder())

# The public names, and the module that each lives in. None is imported before it is used: that keeps this import quick,
# and lets `fa-course doctor` run on a machine where Numba is set up wrongly.
_ON_FIRST_USE = {
    "FallbackWarning": "kernels.step",
    "GpuUnusable": "hardware",
    "KernelError": "emulator",
    "Step": "kernels.step",
    "Trace": "emulator",
    "attention": "ops.attention",
    "attention_backward": "ops.attention_backward",
    "compare": "comparison",
    "matmul": "ops.matmul",
    "softmax": "ops.softmax",
    "transpose": "ops.transpose",
    "rope": "ops.rope",
    "geglu": "ops.geglu",
    "backend": "hardware",
    "emulate_cuda": "virtual_gpu",
    "error": "ops",
    "estimate": "estimator",
    "Estimate": "estimator",
    "CannotEstimate": "estimator",
    "placeholder": "estimator",
    "exercise": "exercises",
    "Task": "exercises",
    "Budget": "exercises",
    "Wrong": "exercises",
    "launch": "runtime",
    "reference": "ops",
    "register_attention": "huggingface",
    "step": "ops",
    "steps": "ops",
    "trace_step": "ops",
    "trace": "emulator",
    "Ceilings": "bench",
    "Measurement": "bench",
    "Results": "bench",
    "benchmark": "bench",
    "ceilings": "bench",
    "load_results": "bench",
    "recorded_results": "bench.suites.api",
    "time_kernel": "bench",
    "timing_demo": "bench",
    "tune": "bench.suites.tuning",
    "compiler_report": "reports",
}
_PACKAGES = ("hardware", "kernels", "ops", "runtime", "show")

__all__ = ["sample", *_ON_FIRST_USE]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"{__name__}.{_ON_FIRST_USE[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted([*__all__, "show"])
