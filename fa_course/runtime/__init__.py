"""GPU or emulator: arrays in and out, compiling and launching.

Compiling many steps at once is `fa_course.ops.precompile`.
"""

from .capabilities import missing_features
from .gpu_array import GpuArray
from .launcher import emulate, launch
from .layout import Spec
from .plan import Plan

__all__ = ["GpuArray", "Plan", "Spec", "emulate", "launch", "missing_features"]
