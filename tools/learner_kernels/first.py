"""The first set. Each family yields a name, a kernel, a grid, a block and the arguments."""

import math
from collections.abc import Iterator

import numpy as np
from numba import cuda, float32, int32

from fa_course import placeholder
from fa_course.hardware import Array

FULL = 0xFFFFFFFF


@cuda.jit(device=True)
def warp_sum(value: float) -> float:
    for distance in (16, 8, 4, 2, 1):
        value += cuda.shfl_xor_sync(FULL, value, distance)
    return value


@cuda.jit(device=True)
def tree_sum(partial: Array, value: float) -> float:
    t, half = cuda.threadIdx.x, cuda.blockDim.x // 2
    partial[t] = value
    cuda.syncthreads()
    while half > 0:
        if t < half:
            partial[t] += partial[t + half]
        cuda.syncthreads()
        half //= 2
    return partial[0]


def total() -> Iterator[tuple]:
    @cuda.jit
    def atomic(x: Array, out: Array) -> None:
        cuda.atomic.add(out, 0, x[cuda.grid(1)])

    @cuda.jit
    def by_warps(x: Array, out: Array) -> None:
        value = warp_sum(x[cuda.grid(1)])
        if cuda.laneid == 0:
            cuda.atomic.add(out, 0, value)

    @cuda.jit
    def interleaved(x: Array, out: Array) -> None:
        partial, t, step = cuda.shared.array(256, float32), cuda.threadIdx.x, 1
        partial[t] = x[cuda.grid(1)]
        cuda.syncthreads()
        while step < cuda.blockDim.x:
            if t % (2 * step) == 0:
                partial[t] += partial[t + step]
            cuda.syncthreads()
            step *= 2
        if t == 0:
            cuda.atomic.add(out, 0, partial[0])

    @cuda.jit
    def striding(x: Array, out: Array) -> None:
        value = float32(0)
        for i in range(cuda.grid(1), len(x), cuda.gridsize(1)):
            value += x[i]
        value = tree_sum(cuda.shared.array(256, float32), value)
        if cuda.threadIdx.x == 0:
            cuda.atomic.add(out, 0, value)

    n = 2**23
    args = placeholder(n), placeholder(1)
    yield "an atomic for each element", atomic, n // 256, 256, *args
    yield "an atomic for each warp", by_warps, n // 256, 256, *args
    yield "an interleaved tree", interleaved, n // 256, 256, *args
    for blocks in (n // 256, 1024, 32, 1):
        yield f"striding, {blocks} blocks", striding, blocks, 256, *args


def layer_norm() -> Iterator[tuple]:
    @cuda.jit
    def by_threads(x: Array, out: Array) -> None:
        row, d = cuda.grid(1), x.shape[1]
        mean = variance = float32(0)
        for j in range(d):
            mean += x[row, j]
        mean /= float32(d)
        for j in range(d):
            variance += (x[row, j] - mean) ** 2
        for j in range(d):
            out[row, j] = (x[row, j] - mean) / math.sqrt(variance / float32(d) + float32(1e-5))

    @cuda.jit
    def by_warps(x: Array, out: Array) -> None:
        row, lane, d = cuda.grid(1) // 32, cuda.laneid, x.shape[1]
        sums = squares = float32(0)
        for j in range(lane, d, 32):
            sums += x[row, j]
            squares += x[row, j] * x[row, j]
        mean = warp_sum(sums) / float32(d)
        scale = float32(1) / math.sqrt(warp_sum(squares) / float32(d) - mean * mean + float32(1e-5))
        for j in range(lane, d, 32):
            out[row, j] = (x[row, j] - mean) * scale

    @cuda.jit
    def in_float64(x: Array, out: Array) -> None:
        row, lane, d = cuda.grid(1) // 32, cuda.laneid, x.shape[1]
        sums = squares = 0.0
        for j in range(lane, d, 32):
            sums += x[row, j]
        mean = warp_sum(sums) / d
        for j in range(lane, d, 32):
            squares += (x[row, j] - mean) ** 2
        deviation = math.sqrt(warp_sum(squares) / d + 1e-5)
        for j in range(lane, d, 32):
            out[row, j] = (x[row, j] - mean) / deviation

    @cuda.jit
    def by_blocks(x: Array, out: Array) -> None:
        row, t, d = cuda.blockIdx.x, cuda.threadIdx.x, x.shape[1]
        sums = squares = float32(0)
        for j in range(t, d, cuda.blockDim.x):
            sums += x[row, j]
            squares += x[row, j] * x[row, j]
        mean = tree_sum(cuda.shared.array(1024, float32), sums) / float32(d)
        square = tree_sum(cuda.shared.array(1024, float32), squares) / float32(d)
        for j in range(t, d, cuda.blockDim.x):
            out[row, j] = (x[row, j] - mean) / math.sqrt(square - mean * mean + float32(1e-5))

    rows = 16384
    args = placeholder((rows, 1024)), placeholder((rows, 1024))
    yield "a thread for each row", by_threads, rows // 128, 128, *args
    yield "a warp for each row", by_warps, rows // 4, 128, *args
    yield "a warp for each row, in float64", in_float64, rows // 4, 128, *args
    for threads in (128, 1024):
        yield f"a block of {threads} for each row", by_blocks, rows, threads, *args


def blur() -> Iterator[tuple]:
    @cuda.jit(device=True)
    def mean_around(x: Array, i: int, j: int) -> float:
        value = float32(0)
        for di in range(5):
            for dj in range(5):
                value += x[i + di, j + dj]
        return value * float32(0.04)

    @cuda.jit
    def down_columns(x: Array, out: Array) -> None:
        i, j = cuda.grid(2)
        out[i, j] = mean_around(x, i, j)

    @cuda.jit
    def along_rows(x: Array, out: Array) -> None:
        j, i = cuda.grid(2)
        out[i, j] = mean_around(x, i, j)

    @cuda.jit
    def tiled(x: Array, out: Array) -> None:
        tile, tx, ty = cuda.shared.array((20, 36), float32), cuda.threadIdx.x, cuda.threadIdx.y
        for i in range(ty, 20, 16):
            for j in range(tx, 36, 32):
                tile[i, j] = x[cuda.blockIdx.y * 16 + i, cuda.blockIdx.x * 32 + j]
        cuda.syncthreads()
        column, row = cuda.grid(2)
        out[row, column] = mean_around(tile, ty, tx)

    @cuda.jit
    def wrapping(x: Array, out: Array) -> None:
        j, i = cuda.grid(2)
        value = float32(0)
        for di in range(-2, 3):
            for dj in range(-2, 3):
                value += x[(i + di) % x.shape[0], (j + dj) % x.shape[1]]
        out[i, j] = value * float32(0.04)

    n = 4096
    args = placeholder((n + 4, n + 4)), placeholder((n, n))
    yield "lanes down a column", down_columns, (n // 32, n // 8), (32, 8), *args
    yield "lanes along a row", along_rows, (n // 32, n // 8), (32, 8), *args
    yield "blocks of 4 x 4", along_rows, (n // 4, n // 4), (4, 4), *args
    yield "a shared tile", tiled, (n // 32, n // 16), (32, 16), *args
    yield "edges that wrap round", wrapping, (n // 32, n // 8), (32, 8), *args


def _histograms(values: Array) -> Iterator[tuple]:
    @cuda.jit
    def in_global(x: Array, counts: Array) -> None:
        cuda.atomic.add(counts, x[cuda.grid(1)], 1)

    @cuda.jit
    def in_shared(x: Array, counts: Array) -> None:
        local, t = cuda.shared.array(256, int32), cuda.threadIdx.x
        local[t] = 0
        cuda.syncthreads()
        for i in range(cuda.grid(1), len(x), cuda.gridsize(1)):
            cuda.atomic.add(local, x[i], 1)
        cuda.syncthreads()
        cuda.atomic.add(counts, t, local[t])

    args = values.astype(np.uint8), placeholder(256, np.int32)
    yield "global atomics", in_global, len(values) // 256, 256, *args
    for blocks in (len(values) // 256, 1024, 64):
        yield f"shared atomics, {blocks} blocks", in_shared, blocks, 256, *args


def even_histogram() -> Iterator[tuple]:
    yield from _histograms(np.random.default_rng(0).integers(0, 256, 2**23))


def peaked_histogram() -> Iterator[tuple]:
    yield from _histograms(np.random.default_rng(0).geometric(0.5, 2**23))


def matrix_times_vector() -> Iterator[tuple]:
    @cuda.jit
    def by_threads(a: Array, x: Array, out: Array) -> None:
        row, value = cuda.grid(1), float32(0)
        for j in range(len(x)):
            value += a[row, j] * x[j]
        out[row] = value

    @cuda.jit
    def into_memory(a: Array, x: Array, out: Array) -> None:
        row = cuda.grid(1)
        out[row] = 0
        for j in range(len(x)):
            out[row] += a[row, j] * x[j]

    @cuda.jit
    def by_warps(a: Array, x: Array, out: Array) -> None:
        row, value = cuda.grid(1) // 32, float32(0)
        for j in range(cuda.laneid, len(x), 32):
            value += a[row, j] * x[j]
        value = warp_sum(value)
        if cuda.laneid == 0:
            out[row] = value

    @cuda.jit
    def by_blocks(a: Array, x: Array, out: Array) -> None:
        row, value = cuda.blockIdx.x, float32(0)
        for j in range(cuda.threadIdx.x, len(x), cuda.blockDim.x):
            value += a[row, j] * x[j]
        value = tree_sum(cuda.shared.array(512, float32), value)
        if cuda.threadIdx.x == 0:
            out[row] = value

    rows = 512
    args = placeholder((rows, 32768)), placeholder(32768), placeholder(rows)
    yield "a thread for each row", by_threads, rows // 256, 256, *args
    yield "a thread for each row, small blocks", by_threads, rows // 32, 32, *args
    yield "sums in global memory", into_memory, rows // 32, 32, *args
    yield "a warp for each row", by_warps, rows // 4, 128, *args
    yield "a block for each row", by_blocks, rows, 512, *args


def potentials() -> Iterator[tuple]:
    @cuda.jit
    def with_power(points: Array, out: Array) -> None:
        i, value = cuda.grid(1), 0.0
        for j in range(len(points)):
            value += ((points[i, 0] - points[j, 0]) ** 2 + (points[i, 1] - points[j, 1]) ** 2 + 0.01) ** -0.5
        out[i] = value

    def with_root(points: Array, out: Array) -> None:
        i, value = cuda.grid(1), float32(0)
        for j in range(len(points)):
            dx, dy = points[i, 0] - points[j, 0], points[i, 1] - points[j, 1]
            value += float32(1) / math.sqrt(dx * dx + dy * dy + float32(0.01))
        out[i] = value

    @cuda.jit(fastmath=True)
    def split(points: Array, out: Array) -> None:
        i, value = cuda.grid(1), float32(0)
        for j in range(cuda.blockIdx.y, len(points), cuda.gridDim.y):
            dx, dy = points[i, 0] - points[j, 0], points[i, 1] - points[j, 1]
            value += float32(1) / math.sqrt(dx * dx + dy * dy + float32(0.01))
        cuda.atomic.add(out, i, value)

    n = 8192
    args = placeholder((n, 2)), placeholder(n)
    yield "a float64 power", with_power, n // 128, 128, *args
    yield "a float32 root", cuda.jit(with_root), n // 128, 128, *args
    yield "fastmath", cuda.jit(fastmath=True)(with_root), n // 128, 128, *args
    yield "fastmath, split 32 ways", split, (n // 128, 32), 128, *args


def scale_and_add() -> Iterator[tuple]:
    @cuda.jit
    def plain(x: Array, y: Array) -> None:
        i = cuda.grid(1)
        if i < len(x):
            y[i] = float32(0.5) * y[i] + x[i]

    @cuda.jit
    def in_runs(x: Array, y: Array) -> None:
        for i in range(32 * cuda.grid(1), 32 * cuda.grid(1) + 32):
            y[i] = float32(0.5) * y[i] + x[i]

    n = 2**24
    args = placeholder(n), placeholder(n)
    for threads in (32, 256):
        yield f"blocks of {threads}", plain, n // threads, threads, *args
    yield "32 neighbours for each thread", in_runs, n // 32 // 256, 256, *args


FAMILIES = total, layer_norm, blur, even_histogram, peaked_histogram, matrix_times_vector, potentials, scale_and_add
