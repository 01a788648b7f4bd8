"""GeGLU as an array library runs it: one kernel writes the activation to global memory, and another reads it back."""

from functools import cache

from numba import cuda, float32

from fa_course.hardware import Array, Device, Kernel, unroll
from fa_course.kernels.common.elementwise import load_vector, over_vectors, store_vector, thread_number, vector_width
from fa_course.kernels.geglu.parts.gelu import choose_gelu, gelu_exact
from fa_course.kernels.step import Launch, scratch


@cache
def kernel(hidden: int = 1280, width: int = 4, gelu: Kernel = gelu_exact) -> Kernel:
    @cuda.jit
    def activate(x: Array, activation: Array) -> None:
        first = thread_number() * width
        if first < len(activation):
            gate_reg = cuda.local.array(width, float32)
            first_value = first + first // hidden * hidden  # the rows of x are twice as long as those of out
            load_vector(gate_reg, x, first_value + hidden)
            for i in unroll(range(width)):
                gate_reg[i] = gelu(gate_reg[i])
            store_vector(activation, first, gate_reg)

    return activate


@cache
def multiply_kernel(hidden: int, width: int) -> Kernel:
    @cuda.jit
    def multiply(x: Array, activation: Array, out: Array) -> None:
        first = thread_number() * width
        if first < len(out):
            value_reg, gate_reg = cuda.local.array(width, float32), cuda.local.array(width, float32)
            load_vector(value_reg, x, first + first // hidden * hidden)
            load_vector(gate_reg, activation, first)
            for i in unroll(range(width)):
                value_reg[i] *= gate_reg[i]
            store_vector(out, first, value_reg)

    return multiply


def plan(x: Array, out: Array, device: Device, approximate: str = "none") -> list[Launch]:
    hidden = out.shape[1]
    width = vector_width(x, hidden)
    x, out = x.reshape(-1), out.reshape(-1)
    activation = scratch(out, out.shape)
    return [
        over_vectors(kernel(hidden, width, choose_gelu(approximate, x.dtype)), out.size // width, x, activation),
        over_vectors(multiply_kernel(hidden, width), out.size // width, x, activation, out),
    ]
