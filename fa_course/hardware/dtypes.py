"""The precisions that kernels run in."""

import numpy as np

DTYPES: dict[str, np.dtype] = {"fp32": np.dtype(np.float32), "fp16": np.dtype(np.float16)}
PRECISIONS = {dtype.type: name for name, dtype in DTYPES.items()}  # by scalar type, so in either byte order
