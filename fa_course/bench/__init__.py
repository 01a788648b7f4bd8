"""Timing: honest measurements on a GPU, PyTorch's rivals, and the results that were recorded."""

from fa_course import moved

from .demos.pitfalls import timing_demo
from .results.rows import Ceilings, Environment, Measurement, Results
from .suites.api import benchmark, ceilings
from .suites.recorded import load_results
from .timing.kernel_timer import time_kernel

__all__ = [
    "Ceilings", "Environment", "Measurement", "Results", "benchmark", "ceilings", "load_results", "time_kernel",
    "timing_demo",
]  # fmt: skip

__getattr__ = moved.attributes_of(__name__)
