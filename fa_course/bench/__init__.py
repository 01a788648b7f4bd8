"""Timing: honest measurements on a GPU, PyTorch's rivals, and the results that were recorded."""

from .results import Ceilings, Environment, Measurement, Results

__all__ = ["Ceilings", "Environment", "Measurement", "Results"]
