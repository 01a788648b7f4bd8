"""RoPE in one kernel: x is read once and the result is written once."""

from functools import cache

from numba import cuda, float32

from fa_course.hardware import Array, Device, Kernel, unroll
from fa_course.kernels.elementwise import load_vector, over_vectors, store_vector, thread_number, vector_width
from fa_course.kernels.rope.pairs import locate_vectors, pair_members
from fa_course.kernels.rope.table import cos_and_sin, table
from fa_course.kernels.step import Launch, ceil_div

HEADS_PER_THREAD = 4  # every head turns by the same angles, so one read of the table serves several


@cache
def kernel(head_dim: int = 128, width: int = 4, interleaved: bool = False) -> Kernel:
    held = 2 * width

    @cuda.jit
    def rope(x: Array, turns: Array, out: Array) -> None:
        head_size = len(turns)
        group, slot = divmod(thread_number(), head_size // held)
        left, right = locate_vectors(slot, head_dim, width, interleaved)

        turn_reg = cuda.local.array(held, float32)  # a cosine and a sine wherever x_reg has a pair
        x_reg = cuda.local.array(held, float32)
        load_vector(turn_reg[:width], turns, left)
        load_vector(turn_reg[width:], turns, right)

        for i in unroll(range(HEADS_PER_THREAD)):
            start = (group * HEADS_PER_THREAD + i) * head_size
            if start < len(x):
                load_vector(x_reg[:width], x, start + left)
                load_vector(x_reg[width:], x, start + right)
                for pair in unroll(range(width)):
                    a, b = pair_members(pair, width, interleaved)
                    cos, sin = turn_reg[a], turn_reg[b]
                    x_reg[a], x_reg[b] = x_reg[a] * cos - x_reg[b] * sin, x_reg[b] * cos + x_reg[a] * sin
                store_vector(out, start + left, x_reg[:width])
                store_vector(out, start + right, x_reg[width:])

    return rope


def plan(
    x: Array, out: Array, device: Device, base: float = 10000.0, offset: int = 0, interleaved: bool = False
) -> list[Launch]:
    n_heads, n, head_dim = x.shape
    width = vector_width(x, head_dim // 2)
    turns = table(cos_and_sin, x, base, offset, interleaved)
    threads = ceil_div(n_heads, HEADS_PER_THREAD) * n * head_dim // (2 * width)
    return [over_vectors(kernel(head_dim, width, interleaved), threads, x.reshape(-1), turns, out.reshape(-1))]
