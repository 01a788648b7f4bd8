"""GPU or emulator: arrays in and out, compiling and launching.

Compiling many steps at once is `fa_course.ops.precompile`.
"""

from .capabilities import missing_features
from .gpu_array import GpuArray
from .launcher import emulate, launch

__all__ = ["GpuArray", "emulate", "launch", "missing_features"]
