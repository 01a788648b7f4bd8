"""GeGLU in one kernel: the activation goes from GELU to the product without leaving its register."""

from functools import cache

from numba import cuda, float32

from fa_course.hardware import Array, Device, Kernel, unroll
from fa_course.kernels.common.elementwise import load_vector, over_vectors, store_vector, thread_number, vector_width
from fa_course.kernels.geglu.parts.gelu import choose_gelu, gelu_exact
from fa_course.kernels.step import Launch


@cache
def kernel(hidden: int = 1280, width: int = 4, gelu: Kernel = gelu_exact) -> Kernel:
    @cuda.jit
    def geglu(x: Array, out: Array) -> None:
        first = thread_number() * width
        if first < len(out):
            value_reg, gate_reg = cuda.local.array(width, float32), cuda.local.array(width, float32)
            first_value = first + first // hidden * hidden  # the rows of x are twice as long as those of out
            load_vector(value_reg, x, first_value)
            load_vector(gate_reg, x, first_value + hidden)
            for i in unroll(range(width)):
                value_reg[i] *= gelu(gate_reg[i])
            store_vector(out, first, value_reg)

    return geglu


def plan(x: Array, out: Array, device: Device, approximate: str = "none") -> list[Launch]:
    hidden = out.shape[1]
    width = vector_width(x, hidden)
    x, out = x.reshape(-1), out.reshape(-1)
    return [over_vectors(kernel(hidden, width, choose_gelu(approximate, x.dtype)), out.size // width, x, out)]
