"""Timing: honest measurements on a GPU, PyTorch's rivals, and the results that were recorded."""

from .api import benchmark, ceilings
from .demos import timing_demo
from .kernel_timer import time_kernel
from .recorded import load_results
from .results import Ceilings, Environment, Measurement, Results

__all__ = [
    "Ceilings", "Environment", "Measurement", "Results", "benchmark", "ceilings", "load_results", "time_kernel",
    "timing_demo",
]  # fmt: skip
