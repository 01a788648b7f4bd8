"""The small kernels that benchmarks need: random inputs, a scan for NaN, and loops that reach a GPU's limits."""

import math

import numpy as np
from numba import cuda, float32
from numba.types import float16

from fa_course.hardware import Array, load16, load_a, load_b, mma, store16, unroll
from fa_course.kernels.step import Launch, ceil_div

THREADS = 256
MAX_BLOCKS = 4096  # for the kernels that stride through an array
CHAINS = 16  # independent sums in a thread, so that none waits for the one before
FMAS_PER_CHAIN = 16  # in a turn of the loop, so that its counter and branch cost little
ACCUMULATORS = 4
DECAY_STEPS = 256

GOLDEN, MIX_1, MIX_2 = map(np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


@cuda.jit
def fill_normal(out: Array, seed: int) -> None:
    """Unit normal values: the SplitMix64 hash of each position gives two uniform ones, and Box-Muller turns them."""
    for i in range(cuda.grid(1), out.size, cuda.gridsize(1)):
        bits = np.uint64(i + (seed << 40) + 1) * GOLDEN
        bits = (bits ^ (bits >> np.uint64(30))) * MIX_1
        bits = (bits ^ (bits >> np.uint64(27))) * MIX_2
        bits = bits ^ (bits >> np.uint64(31))
        uniform = (float32(bits >> np.uint64(41)) + float32(0.5)) * float32(2.0**-23)
        angle = float32(bits & np.uint64(0xFFFFFF)) * float32(2 * math.pi * 2.0**-24)
        out[i] = math.sqrt(float32(-2) * math.log(uniform)) * math.sin(angle)


@cuda.jit
def count_nonfinite(x: Array, count: Array) -> None:
    found = 0
    for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
        if not abs(float32(x[i])) < float32(math.inf):
            found += 1
    if found:
        cuda.atomic.add(count, 0, np.uint64(found))


@cuda.jit
def copy(x: Array, out: Array) -> None:
    """16 bytes a thread, of float32 arrays whose length is a multiple of 4."""
    i = 4 * cuda.grid(1)
    if i < x.size:
        store16(out, i, load16(x, i))


@cuda.jit
def multiply_add(x: Array, out: Array, factor: float, turns: int) -> None:
    """Nothing but fp32 multiply-adds, on values that stay in registers."""
    sums = cuda.local.array(CHAINS, float32)
    addend = x[cuda.threadIdx.x]
    for chain in unroll(range(CHAINS)):
        sums[chain] = x[cuda.threadIdx.x + chain]
    for _turn in range(turns):
        for _repeat in unroll(range(FMAS_PER_CHAIN)):
            for chain in unroll(range(CHAINS)):
                sums[chain] = sums[chain] * factor + addend
    total = float32(0)
    for chain in unroll(range(CHAINS)):
        total += sums[chain]
    out[cuda.grid(1)] = total


@cuda.jit
def multiply_tiles(x: Array, out: Array, turns: int) -> None:
    """Nothing but 16 x 16 x 16 tensor-core products, on fragments that stay in registers."""
    tile = cuda.shared.array((16, 16), float16, alignment=32)
    sums = cuda.local.array((ACCUMULATORS, 8), float32)
    thread = cuda.threadIdx.x
    tile[thread // 16, thread % 16] = x[thread]
    cuda.syncthreads()  # the tile is complete before any warp loads it
    a, b = load_a(tile, (0, 0)), load_b(tile, (0, 0))
    for which in unroll(range(ACCUMULATORS)):
        for e in unroll(range(8)):
            sums[which, e] = x[thread + 8 * which + e]
    for _turn in range(turns):
        for which in unroll(range(ACCUMULATORS)):
            mma(sums[which], a, b)
    total = float32(0)
    for which in unroll(range(ACCUMULATORS)):
        for e in unroll(range(8)):
            total += sums[which, e]
    out[cuda.grid(1)] = total


@cuda.jit
def decay_float32(x: Array, out: Array) -> None:
    i = cuda.grid(1)
    if i < x.size:
        value = x[i]
        for _ in unroll(range(DECAY_STEPS)):
            value = value * float32(0.99) + float32(0.01)
        out[i] = value


@cuda.jit
def decay_float64(x: Array, out: Array) -> None:
    i = cuda.grid(1)
    if i < x.size:
        value = x[i]
        for _ in unroll(range(DECAY_STEPS)):
            value = value * 0.99 + 0.01  # Python's numbers are float64, so now all of this is
        out[i] = value


def striding(kernel: Array, array: Array, *args: object) -> Launch:
    """A launch of `fill_normal` or `count_nonfinite` on a contiguous array."""
    return Launch(kernel, min(ceil_div(array.size, THREADS), MAX_BLOCKS), THREADS, 0, (array.reshape(-1), *args))


def copying(x: Array, out: Array) -> Launch:
    return Launch(copy, ceil_div(x.size, 4 * THREADS), THREADS, 0, (x, out))
