"""The kernels of tools/microbenchmarks.py. Each does one thing, many times over."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

from numba import cuda, float32, float64, int32
from numba.types import float16

from fa_course.hardware import Array, Kernel, exp2, load16, load_a, load_b, mma, store16, unroll, view

REPEATS = 8  # in a turn of each loop, so that its counter and branch cost little
CHAINS = 4
FULL = 0xFFFFFFFF

# Each is timed as `x = f(x, c) * a + b`, which keeps x near 1.3. "fma" is that line with no f.
FLOAT_FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "fma": lambda x, c: x,
    "divide": lambda x, c: c / x,
    "sqrt": lambda x, c: math.sqrt(x),
    "exp": lambda x, c: math.exp(x),
    "log": lambda x, c: math.log(x),
    "sin": lambda x, c: math.sin(x),
    "tanh": lambda x, c: math.tanh(x),
    "erf": lambda x, c: math.erf(x),
    "pow": lambda x, c: math.pow(x, c),
}
FLOAT32_FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "special": lambda x, c: exp2(x),
    "max": lambda x, c: max(x, c),
    "convert": lambda x, c: float32(float64(x) + 0.1),  # two conversions and a float64 add
    "shuffle": lambda x, c: cuda.shfl_xor_sync(FULL, x, 1),
}
INTEGER_FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "fma": lambda x, c: x,
    "divide": lambda x, c: x // c,
    "divide_by_constant": lambda x, c: x // 7,
}


@cache
def arithmetic(name: str, dtype: str, chains: int, fastmath: bool = False) -> Kernel:
    functions = INTEGER_FUNCTIONS if dtype == "int64" else FLOAT_FUNCTIONS | FLOAT32_FUNCTIONS
    function = cuda.jit(device=True, fastmath=fastmath)(functions[name])

    @cuda.jit(fastmath=fastmath)
    def kernel(x: Array, a: Any, b: Any, c: Any, turns: int) -> None:
        values = cuda.local.array(chains, x.dtype)
        for chain in unroll(range(chains)):
            values[chain] = x[cuda.threadIdx.x + chain]
        for _turn in range(turns):
            for _repeat in unroll(range(REPEATS)):
                for chain in unroll(range(chains)):
                    values[chain] = function(values[chain], c) * a + b
        for chain in unroll(range(chains)):
            if values[chain] == -1:
                x[chain] = values[chain]

    return kernel


@cuda.jit
def nothing(x: Array, never: int) -> None:
    if never:
        x[0] = 1


@cuda.jit
def copy4(x: Array, out: Array) -> None:
    i = cuda.grid(1)
    out[i] = x[i]


@cuda.jit
def read16(x: Array) -> None:
    a, b, c, d = load16(x, 4 * cuda.grid(1))
    if a + b + c + d == float32(1e30):
        x[0] = a


@cuda.jit
def write16(x: Array, a: float) -> None:
    store16(x, 4 * cuda.grid(1), (a, a, a, a))


@cuda.jit
def read_spaced(x: Array, stride: int) -> None:
    """Four loads in flight in each thread, all threads `stride` elements apart."""
    total = float32(0)
    for part in unroll(range(4)):
        total += x[((4 * cuda.blockIdx.x + part) * cuda.blockDim.x + cuda.threadIdx.x) * stride]
    if total == float32(1e30):
        x[0] = total


@cuda.jit
def write_spaced(x: Array, stride: int) -> None:
    x[cuda.grid(1) * stride] = 1


@cuda.jit
def read_around(x: Array, stride: int, step: int, mask: int, turns: int) -> None:
    """Threads `stride` elements apart move on by `step`, and wrap round so as to stay in a cache."""
    at, total = int32(cuda.grid(1) * stride), float32(0)
    for _turn in range(turns):
        for _repeat in unroll(range(REPEATS)):
            at = int32((at + step) & mask)
            total += x[at]
    if total == float32(1e30):
        x[0] = total


@cuda.jit
def read_cached(x: Array, stride: int, step: int, turns: int) -> None:
    """Every warp reads the same few lines, which stay in L1. `step` is 0, but the compiler cannot know."""
    total = float32(0)
    for turn in range(turns):
        row = view(x, cuda.laneid * stride + turn * step, 1024)
        for repeat in unroll(range(2 * REPEATS)):
            total += row[32 * repeat]
    if total == float32(1e30):
        x[0] = total


@cuda.jit
def write_around(x: Array, stride: int, step: int, mask: int, turns: int) -> None:
    at = int32(cuda.grid(1) * stride)
    for _turn in range(turns):
        for _repeat in unroll(range(REPEATS)):
            at = int32((at + step) & mask)
            x[at] = 1


@cuda.jit
def chase(links: Array, turns: int) -> None:
    """Each load gives the index of the next."""
    at = links[cuda.threadIdx.x]
    for _turn in range(turns):
        for _repeat in unroll(range(REPEATS)):
            at = links[at]
    if at == 0xFFFFFFF:
        links[0] = at


@cuda.jit
def chase_shared(links: Array, turns: int) -> None:
    ring = cuda.shared.array(32, links.dtype)
    ring[cuda.threadIdx.x] = links[cuda.threadIdx.x] & 31
    cuda.syncthreads()
    at = ring[cuda.threadIdx.x]
    for _turn in range(turns):
        for _repeat in unroll(range(REPEATS)):
            at = ring[at]
    links[cuda.threadIdx.x] = at


@cuda.jit
def read_shared(x: Array, stride: int, step: int, turns: int) -> None:
    tile = cuda.shared.array(2048, float32)
    for i in range(cuda.threadIdx.x, 2048, cuda.blockDim.x):
        tile[i] = x[i]
    cuda.syncthreads()
    total = float32(0)
    for turn in range(turns):
        at = (cuda.laneid * stride + turn * step) & 1023
        for repeat in unroll(range(2 * REPEATS)):
            total += tile[at + 33 * repeat]
    if total == float32(1e30):
        x[0] = total


@cuda.jit
def barriers(x: Array, turns: int) -> None:
    for _turn in range(turns):
        for _repeat in unroll(range(REPEATS)):
            cuda.syncthreads()


@cuda.jit
def chain_of_products(x: Array, turns: int) -> None:
    tile = cuda.shared.array((16, 16), float16, alignment=32)
    sums = cuda.local.array(8, float32)
    for e in unroll(range(8)):
        tile[cuda.laneid // 2, cuda.laneid % 2 * 8 + e] = sums[e] = x[cuda.laneid + e]
    cuda.syncthreads()
    a, b = load_a(tile, (0, 0)), load_b(tile, (0, 0))
    for _turn in range(turns):
        for _repeat in unroll(range(REPEATS)):
            mma(sums, a, b)
    for e in unroll(range(8)):
        x[1024 + 8 * cuda.laneid + e] = sums[e]


@cuda.jit
def add_globally(x: Array, places: Array, step: int, mask: int, turns: int) -> None:
    at = places[cuda.grid(1)]
    for turn in range(turns):
        if at >= 0:
            cuda.atomic.add(x, (at + turn * step) & mask, 1)


@cuda.jit
def add_to_first(x: Array, values: Array, turns: int) -> None:
    """The compiler can see that all lanes have one address."""
    value = values[cuda.threadIdx.x]
    for _turn in range(turns):
        cuda.atomic.add(x, 0, value)


@cuda.jit
def add_in_shared(x: Array, places: Array, values: Array, turns: int) -> None:
    bins = cuda.shared.array(1024, x.dtype)
    for i in range(cuda.threadIdx.x, 1024, cuda.blockDim.x):
        bins[i] = 0
    cuda.syncthreads()
    at, value = places[cuda.threadIdx.x], values[cuda.threadIdx.x]
    for _turn in range(turns):
        if at >= 0:
            cuda.atomic.add(bins, at, value)
    cuda.syncthreads()
    if bins[cuda.threadIdx.x] == -1:
        x[0] = 1


@cuda.jit
def count_in_shared(x: Array, places: Array, turns: int) -> None:
    """Adding the constant 1 to an integer has an instruction of its own."""
    bins = cuda.shared.array(1024, x.dtype)
    for i in range(cuda.threadIdx.x, 1024, cuda.blockDim.x):
        bins[i] = 0
    cuda.syncthreads()
    at = places[cuda.threadIdx.x]
    for _turn in range(turns):
        if at >= 0:
            cuda.atomic.add(bins, at, 1)
    cuda.syncthreads()
    if bins[cuda.threadIdx.x] == -1:
        x[0] = 1
