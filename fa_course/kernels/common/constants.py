"""float32 constants. A plain `0.0` in a kernel is float64, and so is everything that it touches."""

import math

import numpy as np

ZERO = np.float32(0)
ONE = np.float32(1)
MINUS_INFINITY = np.float32(-np.inf)
LOG2_E = np.float32(math.log2(math.e))  # exp(x) == exp2(x * LOG2_E)

# Where a running maximum starts. Minus infinity would not do: if the first scores were minus infinity too, subtracting
# the maximum from them would give NaN.
LOWEST = np.finfo(np.float32).min

# Dividing by `max(row_sum, TINY)` turns a row whose weights are all zero into zeros, and changes no other row.
TINY = np.float32(1e-30)
