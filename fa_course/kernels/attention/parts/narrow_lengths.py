"""Lengths of any integer type and stride, as the int32 that steps take. PyTorch's own integers are int64."""

from numba import cuda, int64

from fa_course.hardware import Array
from fa_course.kernels.common.elementwise import over_vectors, thread_number
from fa_course.kernels.step import Launch


@cuda.jit
def narrow_lengths(lengths: Array, narrow: Array, n_keys: int) -> None:
    if thread_number() < len(narrow):
        narrow[thread_number()] = min(max(int64(lengths[thread_number()]), 0), n_keys)


def plan(lengths: Array, narrow: Array, n_keys: int) -> list[Launch]:
    if lengths.ndim > 1:
        parts = narrow.reshape(len(lengths), -1)
        return [launch for i in range(len(lengths)) for launch in plan(lengths[i], parts[i], n_keys)]
    return [over_vectors(narrow_lengths, len(narrow), lengths, narrow, n_keys)]
