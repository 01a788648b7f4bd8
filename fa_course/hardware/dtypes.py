"""The precisions that kernels run in.

Numba makes no shared or local arrays of bfloat16. A kernel makes one of float16, and takes its `view(q.dtype)`.
"""

import ml_dtypes
import numpy as np

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)  # the upper half of a float32: all of its range, and 8 of its 24 bits
DTYPES: dict[str, np.dtype] = {"fp32": np.dtype(np.float32), "fp16": np.dtype(np.float16), "bf16": BFLOAT16}
PRECISIONS = {dtype.type: name for name, dtype in DTYPES.items()}  # by scalar type, so in either byte order


def is_float(dtype: np.dtype) -> bool:
    """NumPy does not count bfloat16 among its floats."""
    return dtype.kind == "f" or dtype == BFLOAT16
