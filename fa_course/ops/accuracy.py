"""How far a result is from its float64 reference, and how far it may be."""

import math
from typing import Any, NamedTuple

import numpy as np


class Tolerance(NamedTuple):
    """Bounds on the relative L2 error and on the worst element. The norm alone would hide one wrong element."""

    relative: float
    absolute: float


class Error(NamedTuple):
    """The relative L2 error of a result, and the absolute error of its worst element. NaN counts as infinite."""

    relative: float
    absolute: float

    def within(self, tolerance: Tolerance) -> bool:
        return self.relative <= tolerance.relative and self.absolute <= tolerance.absolute

    def __repr__(self) -> str:
        return f"Error(relative={self.relative:.1e}, absolute={self.absolute:.1e})"


def error(result: Any, expected: Any) -> Error:
    """Measure a result against what was expected of it. Of a tuple of arrays, as of gradients, the worst counts."""
    if isinstance(expected, tuple) and expected and all(isinstance(part, np.ndarray) for part in expected):
        if len(result) != len(expected):
            raise ValueError(f"result has {len(result)} parts, and expected has {len(expected)}: they must agree")
        return Error(*map(max, zip(*map(error, result, expected), strict=True)))
    result, expected = np.asarray(result, np.float64), np.asarray(expected, np.float64)
    if result.shape != expected.shape:
        raise ValueError(f"result has shape {result.shape}, and expected has {expected.shape}: they must agree")
    with np.errstate(invalid="ignore"):
        difference = np.where(result == expected, 0, np.abs(result - expected))
    if not np.isfinite(difference).all():
        return Error(math.inf, math.inf)
    size = np.linalg.norm(expected[np.isfinite(expected)])
    return Error(float(np.linalg.norm(difference) / (size or 1)), float(difference.max(initial=0)))
