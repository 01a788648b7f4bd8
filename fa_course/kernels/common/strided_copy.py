"""A copy between any two layouts. It lets the steps assume contiguous, aligned arrays."""

import numpy as np
from numba import cuda

from fa_course.hardware import Array
from fa_course.kernels.step import Launch, ceil_div

THREADS = 256


@cuda.jit
def strided_copy(source: Array, target: Array, keep: int, flip: int) -> None:
    """target = (source & keep) ^ flip, on the bits of arrays with 4 axes."""
    position = cuda.blockIdx.x * np.int64(THREADS) + cuda.threadIdx.x
    if position < source.size:
        rest, d = divmod(position, source.shape[3])
        rest, c = divmod(rest, source.shape[2])
        a, b = divmod(rest, source.shape[1])
        target[a, b, c, d] = (source[a, b, c, d] & keep) ^ flip


def fill(target: Array, value: float) -> list[Launch]:
    """The launches that set every element of `target` to `value`."""
    bits = int(np.array(value, target.dtype).view(f"i{target.dtype.itemsize}"))
    return [launch._replace(args=(*launch.args[:3], bits)) for launch in plan(target, target, 0)]


def plan(source: Array, target: Array, sign: int = 1) -> list[Launch]:
    """The launches that set `target` to `source` times `sign`, which is 1, 0 or -1."""
    if source.ndim > 4:
        return [launch for i in range(source.shape[0]) for launch in plan(source[i], target[i], sign)]
    itemsize = source.dtype.itemsize
    source, target = (array.view(f"i{itemsize}")[(None,) * (4 - array.ndim)] for array in (source, target))
    keep, flip = -abs(sign), -(1 << (8 * itemsize - 1)) if sign < 0 else 0
    return [Launch(strided_copy, ceil_div(source.size, THREADS), THREADS, 0, (source, target, keep, flip))]
