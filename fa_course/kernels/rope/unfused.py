"""RoPE as an array library runs `x * cos + rotate(x) * sin`: four kernels, with their results in global memory.

Each moves 16 bytes at a time, as the fused step does. Only the number of trips through memory differs.
"""

from functools import cache

from numba import cuda, float32

from fa_course.hardware import Array, Device, Kernel, unroll
from fa_course.kernels.common.elementwise import (
    add,
    load_vector,
    over_vectors,
    store_vector,
    thread_number,
    vector_width,
)
from fa_course.kernels.rope.parts.pairs import locate_vectors, pair_members
from fa_course.kernels.rope.parts.table import cos_twice, sin_twice, table
from fa_course.kernels.step import Launch, scratch


@cache
def kernel(head_dim: int = 128, width: int = 4, interleaved: bool = False) -> Kernel:
    held = 2 * width

    @cuda.jit
    def rotate(x: Array, out: Array) -> None:
        """A quarter turn: each pair (a, b) becomes (-b, a)."""
        left, right = locate_vectors(thread_number(), head_dim, width, interleaved)
        if left < len(x):
            x_reg = cuda.local.array(held, float32)
            load_vector(x_reg[:width], x, left)
            load_vector(x_reg[width:], x, right)
            for pair in unroll(range(width)):
                a, b = pair_members(pair, width, interleaved)
                x_reg[a], x_reg[b] = -x_reg[b], x_reg[a]
            store_vector(out, left, x_reg[:width])
            store_vector(out, right, x_reg[width:])

    return rotate


@cache
def multiply_kernel(width: int) -> Kernel:
    @cuda.jit
    def multiply(x: Array, factors: Array, out: Array) -> None:
        """out = x * factors, with the same factors for every head."""
        first = thread_number() * width
        if first < len(x):
            x_reg, factor_reg = cuda.local.array(width, float32), cuda.local.array(width, float32)
            load_vector(x_reg, x, first)
            load_vector(factor_reg, factors, first % len(factors))
            for i in unroll(range(width)):
                x_reg[i] *= factor_reg[i]
            store_vector(out, first, x_reg)

    return multiply


def plan(
    x: Array, out: Array, device: Device, base: float = 10000.0, offset: int = 0, interleaved: bool = False
) -> list[Launch]:
    head_dim = x.shape[2]
    width = vector_width(x, head_dim // 2)
    cos, sin = (table(contents, x, base, offset, interleaved) for contents in (cos_twice, sin_twice))
    x, out = x.reshape(-1), out.reshape(-1)
    rotated, x_cos = scratch(x, x.shape), scratch(x, x.shape)
    return [
        over_vectors(multiply_kernel(width), x.size // width, x, cos, x_cos),
        over_vectors(kernel(head_dim, width, interleaved), x.size // (2 * width), x, rotated),
        over_vectors(multiply_kernel(width), x.size // width, rotated, sin, rotated),
        add(x_cos, rotated, out),
    ]
