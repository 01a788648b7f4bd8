"""RoPE in one kernel: x is read once and the result is written once."""

from functools import cache

from numba import cuda, float32

from fa_course.hardware import Array, Device, Kernel, unroll
from fa_course.kernels.common.elementwise import load_vector, over_vectors, store_vector, thread_number, vector_width
from fa_course.kernels.rope.parts.pairs import locate_vectors, pair_members
from fa_course.kernels.rope.parts.table import cos_and_sin, table
from fa_course.kernels.step import Launch


@cache
def kernel(head_dim: int = 128, width: int = 4, interleaved: bool = False) -> Kernel:
    held = 2 * width

    @cuda.jit
    def rope(x: Array, turns: Array, out: Array) -> None:
        left, right = locate_vectors(thread_number(), head_dim, width, interleaved)
        if left < len(x):
            x_reg = cuda.local.array(held, float32)
            turn_reg = cuda.local.array(held, float32)  # a cosine and a sine wherever x_reg has a pair
            load_vector(x_reg[:width], x, left)
            load_vector(x_reg[width:], x, right)
            head_start = left - left % len(turns)  # every head reads the same table, so it stays in the cache
            load_vector(turn_reg[:width], turns, left - head_start)
            load_vector(turn_reg[width:], turns, right - head_start)
            for pair in unroll(range(width)):
                a, b = pair_members(pair, width, interleaved)
                cos, sin = turn_reg[a], turn_reg[b]
                x_reg[a], x_reg[b] = x_reg[a] * cos - x_reg[b] * sin, x_reg[b] * cos + x_reg[a] * sin
            store_vector(out, left, x_reg[:width])
            store_vector(out, right, x_reg[width:])

    return rope


def plan(
    x: Array, out: Array, device: Device, base: float = 10000.0, offset: int = 0, interleaved: bool = False
) -> list[Launch]:
    head_dim = x.shape[2]
    width = vector_width(x, head_dim // 2)
    turns = table(cos_and_sin, x, base, offset, interleaved)
    threads = x.size // (2 * width)
    return [over_vectors(kernel(head_dim, width, interleaved), threads, x.reshape(-1), turns, out.reshape(-1))]
