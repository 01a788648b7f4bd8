"""Predicts a kernel's time with no GPU. docs/estimate.md describes the model.

`code` works out a kernel's instructions, and `sampling` how often they run and what they touch. `model` turns both into
a time, with the constants in `gpus`.
"""

from .api import estimate, placeholder
from .errors import CannotEstimate
from .result import Estimate

__all__ = ["CannotEstimate", "Estimate", "estimate", "placeholder"]
