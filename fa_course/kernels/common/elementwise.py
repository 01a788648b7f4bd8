"""What element-by-element kernels share: a thread moves 16 bytes at a time, or one element if they are unaligned."""

from functools import cache

import numpy as np
from numba import cuda, float32

from fa_course.hardware import Array, Kernel, load16, store16, unroll
from fa_course.kernels.step import Launch, ceil_div

THREADS = 256


def vector_width(array: Array, run: int) -> int:
    """How many elements one instruction may move, if the array is made of runs of `run` elements."""
    width = 16 // array.dtype.itemsize
    return width if run % width == 0 else 1


def over_vectors(kernel: Kernel, count: int, *args: object) -> Launch:
    """A launch with at least `count` threads."""
    return Launch(kernel, ceil_div(count, THREADS), THREADS, 0, args)


@cuda.jit(device=True, forceinline=True)
def thread_number() -> int:
    return cuda.blockIdx.x * THREADS + cuda.threadIdx.x


@cuda.jit(device=True, forceinline=True)
def load_vector(reg: Array, array: Array, first: int) -> None:
    """Fill a local float32 array from a 1-D array's elements, `first` onwards."""
    if len(reg) == 1:
        reg[0] = array[first]
    else:
        values = load16(array, first)
        for i in unroll(range(len(values))):
            reg[i] = values[i]
        if len(reg) > len(values):  # 8 float32 take two loads
            values = load16(array, first + len(values))
            for i in unroll(range(len(values))):
                reg[len(values) + i] = values[i]


@cuda.jit(device=True, forceinline=True)
def store_vector(array: Array, first: int, reg: Array) -> None:
    """Write a local array of one element or of 16 bytes' worth to a 1-D array, `first` onwards."""
    if len(reg) == 1:
        array[first] = reg[0]
    else:
        store16(array, first, reg)


@cache
def _add_kernel(width: int) -> Kernel:
    @cuda.jit
    def add(a: Array, b: Array, out: Array) -> None:
        first = thread_number() * width
        if first < len(out):
            a_reg, b_reg = cuda.local.array(width, float32), cuda.local.array(width, float32)
            load_vector(a_reg, a, first)
            load_vector(b_reg, b, first)
            for i in unroll(range(width)):
                a_reg[i] += b_reg[i]
            store_vector(out, first, a_reg)

    return add


def add(a: Array, b: Array, out: Array) -> Launch:
    """The launch that sets out = a + b."""
    width = vector_width(out, out.size)
    return over_vectors(_add_kernel(width), out.size // width, a.reshape(-1), b.reshape(-1), out.reshape(-1))


@cuda.jit
def _scale(x: Array, factor: float, out: Array) -> None:
    position = thread_number()
    if position < len(out):
        out[position] = x[position] * factor


def scale(x: Array, factor: float, out: Array) -> Launch:
    """The launch that sets out = x * factor, where x is float32."""
    return over_vectors(_scale, out.size, x.reshape(-1), np.float32(factor), out.reshape(-1))
