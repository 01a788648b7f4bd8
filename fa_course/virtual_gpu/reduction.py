"""The kernel behind `cuda.reduce`. Numba's has two lanes call `syncwarp` for the whole warp, which the checks stop."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numba import cuda

MOST_THREADS = 128  # in a block that `cuda.reduce` launches. It gives every thread at least one element.


def compile_reduction(reduction: Any, dtype: np.dtype) -> Any:
    return _kernel(getattr(reduction._functor, "py_func", reduction._functor), dtype)


@lru_cache(maxsize=64)
def _kernel(function: Callable[..., Any], dtype: np.dtype) -> Any:
    combine, element = cuda.jit(function, device=True), dtype.type

    @cuda.jit
    def reduce(values, results, first, with_first):  # type: ignore[no-untyped-def]
        totals = cuda.shared.array(MOST_THREADS, element)
        thread, start, step = cuda.threadIdx.x, cuda.grid(1), cuda.gridsize(1)
        total = values[start]
        for i in range(start + step, values.size, step):
            total = combine(total, values[i])
        totals[thread] = combine(total, first) if with_first and start == 0 else total
        distance = MOST_THREADS // 2
        while distance > 0:
            cuda.syncthreads()
            if thread < distance and thread + distance < cuda.blockDim.x:
                totals[thread] = combine(totals[thread], totals[thread + distance])
            distance //= 2
        if thread == 0:
            results[cuda.blockIdx.x] = totals[0]

    return reduce
