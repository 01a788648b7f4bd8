"""The second set. Each family yields a name, a kernel, a grid, a block and the arguments."""

import math
from collections.abc import Iterator

import numpy as np
from numba import cuda, float32, int32, uint32

from fa_course import placeholder
from fa_course.hardware import Array, load16, store16

from .first import FULL, tree_sum, warp_sum


def column_sums() -> Iterator[tuple]:
    @cuda.jit
    def by_threads(x: Array, out: Array) -> None:
        column, value = cuda.grid(1), float32(0)
        for row in range(x.shape[0]):
            value += x[row, column]
        out[column] = value

    @cuda.jit
    def by_warps(x: Array, out: Array) -> None:
        column, value = cuda.grid(1) // 32, float32(0)
        for row in range(cuda.laneid, x.shape[0], 32):
            value += x[row, column]
        value = warp_sum(value)
        if cuda.laneid == 0:
            out[column] = value

    @cuda.jit
    def in_bands(x: Array, out: Array) -> None:
        column, value, height = cuda.grid(1), float32(0), x.shape[0] // cuda.gridDim.y
        for row in range(cuda.blockIdx.y * height, (cuda.blockIdx.y + 1) * height):
            value += x[row, column]
        cuda.atomic.add(out, column, value)

    rows, columns = 16384, 2048
    args = placeholder((rows, columns)), placeholder(columns)
    yield "a thread for each column", by_threads, columns // 128, 128, *args
    yield "a warp for each column", by_warps, columns // 8, 256, *args
    for bands in (8, 256, rows):
        yield f"{bands} bands of rows", in_bands, (columns // 128, bands), 128, *args


def largest_difference() -> Iterator[tuple]:
    @cuda.jit
    def in_runs(a: Array, b: Array, out: Array) -> None:
        length, best = len(a) // cuda.gridsize(1), float32(0)
        for i in range(length):
            at = cuda.grid(1) * length + i
            best = max(best, abs(a[at] - b[at]))
        out[cuda.grid(1)] = best

    @cuda.jit
    def striding(a: Array, b: Array, out: Array) -> None:
        i, best = cuda.grid(1), float32(0)
        while i < len(a):
            best = max(best, abs(a[i] - b[i]))
            i += cuda.gridsize(1)
        for distance in (16, 8, 4, 2, 1):
            best = max(best, cuda.shfl_down_sync(FULL, best, distance))
        if cuda.laneid == 0:
            out[cuda.grid(1) // 32] = best

    @cuda.jit
    def first_thread_finishes(a: Array, b: Array, out: Array) -> None:
        partial, i = cuda.shared.array(256, float32), cuda.grid(1)
        partial[cuda.threadIdx.x] = abs(a[i] - b[i])
        cuda.syncthreads()
        if cuda.threadIdx.x == 0:
            best = float32(0)
            for t in range(cuda.blockDim.x):
                best = max(best, partial[t])
            out[cuda.blockIdx.x] = best

    n = 2**24
    args = placeholder(n), placeholder(n), placeholder(2**17)
    yield "a run for each thread", in_runs, 256, 256, *args
    yield "one thread finishes each block", first_thread_finishes, n // 256, 256, *args
    for blocks in (8, 128, 2048):
        yield f"striding, {blocks} blocks", striding, blocks, 256, *args


def rms_norm() -> Iterator[tuple]:
    @cuda.jit
    def by_elements(x: Array, gain: Array, out: Array) -> None:
        row, column, squares = cuda.blockIdx.x, cuda.threadIdx.x, float32(0)
        for j in range(x.shape[1]):
            squares += x[row, j] * x[row, j]
        out[row, column] = x[row, column] * gain[column] / math.sqrt(squares / float32(x.shape[1]))

    @cuda.jit
    def shared_atomic(x: Array, gain: Array, out: Array) -> None:
        row, column, squares = cuda.blockIdx.x, cuda.threadIdx.x, cuda.shared.array(1, float32)
        if column == 0:
            squares[0] = 0
        cuda.syncthreads()
        value = x[row, column]
        cuda.atomic.add(squares, 0, value * value)
        cuda.syncthreads()
        out[row, column] = value * gain[column] / math.sqrt(squares[0] / float32(x.shape[1]))

    @cuda.jit
    def tree(x: Array, gain: Array, out: Array) -> None:
        row, column = cuda.blockIdx.x, cuda.threadIdx.x
        value = x[row, column]
        squares = tree_sum(cuda.shared.array(256, float32), value * value)
        out[row, column] = value * gain[column] / math.sqrt(squares / float32(x.shape[1]))

    @cuda.jit
    def in_registers(x: Array, gain: Array, out: Array) -> None:
        row, values, squares = cuda.grid(1) // 32, cuda.local.array(8, float32), float32(0)
        for i in range(8):
            values[i] = x[row, 32 * i + cuda.laneid]
            squares += values[i] * values[i]
        scale = float32(1) / math.sqrt(warp_sum(squares) / float32(256))
        for i in range(8):
            out[row, 32 * i + cuda.laneid] = values[i] * gain[32 * i + cuda.laneid] * scale

    @cuda.jit
    def by_threads(x: Array, gain: Array, out: Array) -> None:
        row, squares = cuda.grid(1), float32(0)
        for j in range(0, 256, 4):
            a, b, c, d = load16(x, (row, j))
            squares += a * a + b * b + c * c + d * d
        scale = float32(1) / math.sqrt(squares / float32(256))
        for j in range(0, 256, 4):
            a, b, c, d = load16(x, (row, j))
            e, f, g, h = load16(gain, j)
            store16(out, (row, j), (a * e * scale, b * f * scale, c * g * scale, d * h * scale))

    rows = 32768
    args = placeholder((rows, 256)), placeholder(256), placeholder((rows, 256))
    yield "every thread sums its row", by_elements, rows, 256, *args
    yield "a shared atomic", shared_atomic, rows, 256, *args
    yield "a tree", tree, rows, 256, *args
    yield "a warp's registers", in_registers, rows // 8, 256, *args
    yield "a thread for each row, 16 bytes at a time", by_threads, rows // 64, 64, *args


def heat_in_3d() -> Iterator[tuple]:
    @cuda.jit(device=True)
    def around(u: Array, i: int, j: int, k: int) -> float:
        return u[i, j + 1, k + 1] + u[i + 2, j + 1, k + 1] + in_plane(u, i + 1, j, k)

    @cuda.jit(device=True)
    def in_plane(u: Array, i: int, j: int, k: int) -> float:
        return u[i, j, k + 1] + u[i, j + 2, k + 1] + u[i, j + 1, k] + u[i, j + 1, k + 2]

    @cuda.jit
    def slowest_axis_first(u: Array, out: Array) -> None:
        i, j, k = cuda.grid(3)
        out[i, j, k] = around(u, i, j, k) / 6

    @cuda.jit
    def fastest_axis_first(u: Array, out: Array) -> None:
        k, j, i = cuda.grid(3)
        out[i, j, k] = around(u, i, j, k) * float32(1 / 6)

    @cuda.jit
    def flat(u: Array, out: Array) -> None:
        t, n = cuda.grid(1), out.shape[0]
        i, j, k = t // (n * n), t // n % n, t % n
        out[i, j, k] = around(u, i, j, k) / 6

    @cuda.jit
    def marching(u: Array, out: Array) -> None:
        k, j = cuda.grid(2)
        below, here = u[0, j + 1, k + 1], u[1, j + 1, k + 1]
        for i in range(out.shape[0]):
            above = u[i + 2, j + 1, k + 1]
            out[i, j, k] = (below + above + in_plane(u, i + 1, j, k)) * float32(1 / 6)
            below, here = here, above

    n = 256
    args = placeholder((n + 2,) * 3), placeholder((n,) * 3)
    yield "lanes along the slowest axis", slowest_axis_first, (n // 32, n // 4, n // 2), (32, 4, 2), *args
    yield "lanes along the fastest axis", fastest_axis_first, (n // 32, n // 4, n // 2), (32, 4, 2), *args
    yield "blocks of 2 x 2 x 2", fastest_axis_first, (n // 2,) * 3, (2, 2, 2), *args
    yield "a flat index", flat, n**3 // 256, 256, *args
    yield "marching through the planes", marching, (n // 32, n // 4), (32, 4), *args


def convolution() -> Iterator[tuple]:
    @cuda.jit
    def plain(x: Array, taps: Array, out: Array) -> None:
        i, value = cuda.grid(1), float32(0)
        for t in range(len(taps)):
            value += x[i + t] * taps[t]
        out[i] = value

    @cuda.jit
    def with_atomics(x: Array, taps: Array, out: Array) -> None:
        i = cuda.grid(1)
        for t in range(len(taps)):
            cuda.atomic.add(out, i, x[i + t] * taps[t])

    @cuda.jit
    def unsigned(x: Array, taps: Array, out: Array) -> None:
        i, value = uint32(cuda.grid(1)), float32(0)
        for t in range(32):
            value += x[i + t] * taps[t]
        out[i] = value

    @cuda.jit
    def tiled(x: Array, taps: Array, out: Array) -> None:
        window, weights = cuda.shared.array(288, float32), cuda.shared.array(32, float32)
        i, t, value = cuda.grid(1), uint32(cuda.threadIdx.x), float32(0)
        window[t] = x[i]
        if t < 32:
            window[t + 256], weights[t] = x[i + 256], taps[t]
        cuda.syncthreads()
        for j in range(32):
            value += window[t + j] * weights[j]
        out[i] = value

    n = 2**23
    args = placeholder(n + 32), placeholder(32), placeholder(n)
    yield "a loop over the taps", plain, n // 256, 256, *args
    yield "an atomic for each tap", with_atomics, n // 256, 256, *args
    yield "32 taps, unsigned", unsigned, n // 256, 256, *args
    yield "a shared window", tiled, n // 256, 256, *args


def weighted_histogram() -> Iterator[tuple]:
    @cuda.jit(device=True)
    def bin_of(value: float) -> int:
        return min(max(int32((value + float32(4)) * float32(8)), 0), 63)

    @cuda.jit
    def in_global(x: Array, weights: Array, bins: Array) -> None:
        i = cuda.grid(1)
        cuda.atomic.add(bins, (cuda.blockIdx.x % len(bins), bin_of(x[i])), weights[i])

    @cuda.jit
    def in_shared(x: Array, weights: Array, bins: Array) -> None:
        local, t = cuda.shared.array(64, float32), cuda.threadIdx.x
        if t < 64:
            local[t] = 0
        cuda.syncthreads()
        for i in range(cuda.grid(1), len(x), cuda.gridsize(1)):
            cuda.atomic.add(local, bin_of(x[i]), weights[i])
        cuda.syncthreads()
        if t < 64:
            cuda.atomic.add(bins, (0, t), local[t])

    @cuda.jit
    def a_thread_for_each_bin(x: Array, weights: Array, bins: Array) -> None:
        value = float32(0)
        for i in range(cuda.blockIdx.x, len(x), cuda.gridDim.x):
            if bin_of(x[i]) == cuda.threadIdx.x:
                value += weights[i]
        cuda.atomic.add(bins, (0, cuda.threadIdx.x), value)

    n = 2**22
    args, one = (placeholder(n), placeholder(n)), placeholder((1, 64))
    yield "global atomics", in_global, n // 256, 256, *args, one
    yield "global atomics, 256 copies", in_global, n // 256, 256, *args, placeholder((256, 64))
    yield "shared atomics, 512 blocks", in_shared, 512, 256, *args, one
    yield "shared atomics, 16 blocks", in_shared, 16, 256, *args, one
    yield "a thread for each bin", a_thread_for_each_bin, 4096, 64, *args, one


def few_softmax_rows() -> Iterator[tuple]:
    @cuda.jit
    def by_blocks(x: Array, out: Array) -> None:
        row, value = cuda.blockIdx.x, float32(0)
        for j in range(cuda.threadIdx.x, x.shape[1], cuda.blockDim.x):
            value += math.exp(x[row, j])
        total = tree_sum(cuda.shared.array(1024, float32), value)
        for j in range(cuda.threadIdx.x, x.shape[1], cuda.blockDim.x):
            out[row, j] = math.exp(x[row, j]) / total

    @cuda.jit
    def in_float64(x: Array, out: Array) -> None:
        row, value = cuda.blockIdx.x, 0.0
        for j in range(cuda.laneid, x.shape[1], 32):
            value += math.exp(x[row, j] - 1.0)
        total = warp_sum(value)
        for j in range(cuda.laneid, x.shape[1], 32):
            out[row, j] = math.exp(x[row, j] - 1.0) / total

    rows = 32
    args = placeholder((rows, 65536)), placeholder((rows, 65536))
    yield "a warp for each row, in float64", in_float64, rows, 32, *args
    for threads in (32, 256, 1024):
        yield f"a block of {threads} for each row", by_blocks, rows, threads, *args


def embedding_lookup() -> Iterator[tuple]:
    @cuda.jit
    def by_threads(table: Array, tokens: Array, out: Array) -> None:
        i = cuda.grid(1)
        for j in range(table.shape[1]):
            out[i, j] = table[tokens[i], j]

    @cuda.jit
    def by_blocks(table: Array, tokens: Array, out: Array) -> None:
        out[cuda.blockIdx.x, cuda.threadIdx.x] = table[tokens[cuda.blockIdx.x], cuda.threadIdx.x]

    @cuda.jit
    def in_vectors(table: Array, tokens: Array, out: Array) -> None:
        i, piece = divmod(cuda.grid(1), 16)
        store16(out, (i, 4 * piece), load16(table, (tokens[i], 4 * piece)))

    n, words = 2**18, 2**19
    args = placeholder((words, 64)), np.random.default_rng(0).integers(0, words, n, np.int32), placeholder((n, 64))
    yield "a thread for each token", by_threads, n // 128, 128, *args
    yield "a block for each token", by_blocks, n, 64, *args
    yield "16 bytes for each thread", in_vectors, n // 16, 256, *args


def small_matrices() -> Iterator[tuple]:
    def with_pitch(pitch: int) -> object:
        @cuda.jit
        def gram(x: Array, out: Array) -> None:
            tile, i, j = cuda.shared.array((32, pitch), float32), cuda.threadIdx.y, cuda.threadIdx.x
            tile[i, j] = x[cuda.blockIdx.x, i, j]
            cuda.syncthreads()
            value = float32(0)
            for k in range(32):
                value += tile[i, k] * tile[j, k]
            out[cuda.blockIdx.x, i, j] = value

        return gram

    @cuda.jit
    def direct(x: Array, out: Array) -> None:
        b, i, j, value = cuda.blockIdx.x, cuda.threadIdx.y, cuda.threadIdx.x, float32(0)
        for k in range(32):
            value += x[b, i, k] * x[b, j, k]
        out[b, i, j] = value

    batch = 4096
    args = placeholder((batch, 32, 32)), placeholder((batch, 32, 32))
    yield "from global memory", direct, batch, (32, 32), *args
    yield "a shared tile", with_pitch(32), batch, (32, 32), *args
    yield "a padded tile", with_pitch(33), batch, (32, 32), *args


FAMILIES = (
    column_sums, largest_difference, rms_norm, heat_in_3d, convolution, weighted_histogram, few_softmax_rows,
    embedding_lookup, small_matrices,
)  # fmt: skip
