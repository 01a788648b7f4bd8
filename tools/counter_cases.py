"""Small kernels whose memory counters are read with Nsight Compute, and the patterns that they are launched with.

Each runs as one warp. `lanes[0]` and `lanes[1]` give every lane's position in global and in shared memory, in units of
the access's own width; a lane whose position is negative sits out. Loading them costs 2 requests of 4 sectors.
"""

import random
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numba import cuda, float32, types

from fa_course import hardware as hw
from fa_course.hardware import Array

FLOATS = 8192
HALVES = 2 * FLOATS
BASE = 64  # more than any counter reaches in one block
float16 = types.float16


@cuda.jit(device=True, forceinline=True)
def my_table() -> int:
    """Table k is used by BASE**k blocks, so each digit of a launch's totals, written in that base, is one table's."""
    block = cuda.blockIdx.x
    return int(block >= 1) + int(block >= 1 + BASE) + int(block >= 1 + BASE + BASE * BASE)


@cuda.jit
def move2(source: Array, out: Array, tables: Array) -> None:
    tile = cuda.shared.array(HALVES, float16)
    lanes = tables[my_table()]
    far, near = lanes[0, cuda.threadIdx.x], lanes[1, cuda.threadIdx.x]
    if far >= 0 and near >= 0:
        tile[near] = source[far]
    cuda.syncthreads()
    if far >= 0 and near >= 0:
        out[far] = tile[near]


@cuda.jit
def move4(source: Array, out: Array, tables: Array) -> None:
    tile = cuda.shared.array(FLOATS, float32)
    lanes = tables[my_table()]
    far, near = lanes[0, cuda.threadIdx.x], lanes[1, cuda.threadIdx.x]
    if far >= 0 and near >= 0:
        tile[near] = source[far]
    cuda.syncthreads()
    if far >= 0 and near >= 0:
        out[far] = tile[near]


@cuda.jit
def move8(source: Array, out: Array, tables: Array) -> None:
    tile = cuda.shared.array(FLOATS, float32, alignment=128)
    lanes = tables[my_table()]
    far, near = lanes[0, cuda.threadIdx.x], lanes[1, cuda.threadIdx.x]
    if far >= 0 and near >= 0:
        first, second = hw.load_pair(source, 2 * far)
        hw.store_pair(tile, 2 * near, first, second)
    cuda.syncthreads()
    if far >= 0 and near >= 0:
        first, second = hw.load_pair(tile, 2 * near)
        hw.store_pair(out, 2 * far, first, second)


@cuda.jit
def move16(source: Array, out: Array, tables: Array) -> None:
    tile = cuda.shared.array(FLOATS, float32, alignment=128)
    lanes = tables[my_table()]
    far, near = lanes[0, cuda.threadIdx.x], lanes[1, cuda.threadIdx.x]
    if far >= 0 and near >= 0:
        hw.store16(tile, 4 * near, hw.load16(source, 4 * far))
    cuda.syncthreads()
    if far >= 0 and near >= 0:
        hw.store16(out, 4 * far, hw.load16(tile, 4 * near))


@cuda.jit
def copy_async(source: Array, out: Array, tables: Array) -> None:
    tile = cuda.shared.array(FLOATS, float32, alignment=128)
    lanes = tables[my_table()]
    far, near = lanes[0, cuda.threadIdx.x], lanes[1, cuda.threadIdx.x]
    if far >= 0 and near >= 0:
        hw.copy_async(tile, 4 * near, source, 4 * far)
    hw.commit_copies()
    hw.wait_copies(0)
    cuda.syncthreads()
    if far >= 0 and near >= 0:
        out[cuda.threadIdx.x] = tile[4 * near]


def _product(load_right: Any) -> Any:
    @cuda.jit
    def product(source: Array, out: Array, tables: Array) -> None:
        """`lanes` holds the row strides of the left and of the right tile."""
        memory = cuda.shared.array(HALVES, float16, alignment=128)
        lanes, lane = tables[my_table()], cuda.threadIdx.x
        left = hw.view(memory, 0, (16, lanes[0, lane]))
        right = hw.view(memory, FLOATS, (16, lanes[1, lane]))
        hw.store16(left, (lane // 2, lane % 2 * 8), hw.load16(source, 8 * lane))
        hw.store16(right, (lane // 2, lane % 2 * 8), hw.load16(source, 256 + 8 * lane))
        cuda.syncthreads()
        sums = cuda.local.array(8, float32)
        for e in hw.unroll(range(8)):
            sums[e] = 0
        hw.mma(sums, hw.load_a(left, (0, 0)), load_right(right, (0, 0)))
        for e in hw.unroll(range(8)):
            out[32 * e + lane] = sums[e]

    return product


@cuda.jit
def accumulator(source: Array, out: Array, tables: Array) -> None:
    """`lanes[1]` holds the tile's row stride."""
    memory = cuda.shared.array(FLOATS, float32, alignment=128)
    lanes, lane = tables[my_table()], cuda.threadIdx.x
    tile = hw.view(memory, lanes[0, lane], (16, lanes[1, lane]))
    sums = cuda.local.array(8, float32)
    for e in hw.unroll(range(8)):
        sums[e] = source[32 * e + lane]
    hw.store_accumulator(tile, (0, 0), sums)
    cuda.syncthreads()
    hw.load_accumulator(sums, tile, (0, 0))
    for e in hw.unroll(range(8)):
        out[32 * e + lane] = sums[e]


KERNELS = {
    "move2": (move2, np.float16),
    "move4": (move4, np.float32),
    "move8": (move8, np.float32),
    "move16": (move16, np.float32),
    "copy_async": (copy_async, np.float32),
    "product": (_product(hw.load_b), np.float16),
    "product_transposed": (_product(hw.load_b_transposed), np.float16),
    "accumulator": (accumulator, np.float32),
}


class Case(NamedTuple):
    kernel: str
    pattern: str
    lanes: list[list[int]]

    def arguments(self) -> tuple[np.ndarray, ...]:
        dtype = KERNELS[self.kernel][1]
        return np.ones(HALVES, dtype), np.zeros(HALVES, dtype), np.array([self.lanes], np.int32)


LANES = range(32)
Pattern = Callable[[int], int]

STRIDES: dict[str, Pattern] = {f"stride {s}": (lambda i, s=s: i * s) for s in (0, 1, 2, 3, 4, 8, 16, 17, 32, 33, 64)}
STRIDES |= {"offset 1": lambda i: i + 1, "reversed": lambda i: 31 - i}
PARTIAL: dict[str, Pattern] = {f"first {n} lanes": (lambda i, n=n: i if i < n else -1) for n in (1, 8, 9, 16, 17, 24)}
PARTIAL |= {
    "even lanes": lambda i: -1 if i % 2 else i,
    "even lanes, packed": lambda i: -1 if i % 2 else i // 2,
    "every fourth lane, packed": lambda i: -1 if i % 4 else i // 4,
    "last 8 lanes": lambda i: i if i >= 24 else -1,
    "lanes 0-3 and 8-11, packed": lambda i: i % 4 + i // 8 * 4 if i < 16 and i % 8 < 4 else -1,
    "lanes 0-3 and 16-19, packed": lambda i: i % 4 + i // 16 * 4 if i % 16 < 4 else -1,
    "first 8 lanes, stride 16": lambda i: 16 * i if i < 8 else -1,
    "first 2 lanes, stride 16": lambda i: 16 * i if i < 2 else -1,
    "first 3 lanes, stride 16": lambda i: 16 * i if i < 3 else -1,
    "first 16 lanes, stride 2": lambda i: 2 * i if i < 16 else -1,
}
# How the threads of a register tile share rows and columns.
BROADCASTS: dict[str, Pattern] = {
    **{f"lane // {n} * {s}": (lambda i, n=n, s=s: i // n * s) for n in (2, 4, 8, 16) for s in (1, 2, 16, 17)},
    **{f"lane % {n} * {s}": (lambda i, n=n, s=s: i % n * s) for n in (2, 4, 8, 16) for s in (1, 2, 16, 17)},
    "lanes i and i^2 agree": lambda i: i // 4 * 2 + i % 2,
    "lanes i and i^3 agree": lambda i: i // 4 * 2 + (i % 4 in (1, 2)),
    "lanes i and i^4 agree": lambda i: i // 8 * 4 + i % 4,
    "lanes i and i^8 agree": lambda i: i // 16 * 8 + i % 8,
    "i^1 in one half, i^2 in the other": lambda i: i // 2 if i < 16 else i // 4 * 2 + i % 2,
    "i^1 and i^2 in alternate quads": lambda i: i // 2 if i // 4 % 2 else i // 4 * 2 + i % 2,
    "pairs in one half only": lambda i: i // 2 if i < 16 else i,
    "pairs but for the last lane": lambda i: i // 2 if i < 31 else 8,
    "lane // 3": lambda i: i // 3,
    "lane // 2 % 8": lambda i: i // 2 % 8,
}
TILES: dict[str, Pattern] = {
    f"rows of {n}, {n + pad} apart": (lambda i, n=n, pad=pad: i // n * (n + pad) + i % n)
    for n, pads in ((2, (1, 6, 7)), (4, (1, 4, 5, 14)), (8, (1, 8)), (16, (1,)))
    for pad in pads
}


def _random_lanes(seed: int, distinct: bool = False) -> list[int]:
    """Scattered positions; by turns with idle lanes, and with neighbours that agree."""
    rng = random.Random(seed)
    span = rng.choice((40, 64, 512))
    lanes = rng.sample(range(span), 32) if distinct else [rng.randrange(span) for _ in LANES]
    if not distinct and seed % 3:
        lanes = [lanes[i & ~(seed % 3)] for i in LANES]
    return [-1 if seed % 2 and rng.random() < 0.4 else position for position in lanes]


def cases() -> Iterator[Case]:
    for kernel in ("move16", "move8", "move4", "move2"):
        wide = kernel in ("move16", "move8")
        for name, pattern in (STRIDES | PARTIAL | BROADCASTS | TILES if wide else STRIDES).items():
            yield Case(kernel, name, [list(map(pattern, LANES))] * 2)
        for seed in range(18 if wide else 4):
            yield Case(kernel, f"random {seed}", [_random_lanes(seed)] * 2)
    for name, pattern in (STRIDES | TILES).items():
        if name != "stride 0":
            yield Case("copy_async", f"to {name}", [list(LANES), list(map(pattern, LANES))])
        if name != "stride 1":
            yield Case("copy_async", f"from {name}", [list(map(pattern, LANES)), list(LANES)])
    for name, pattern in PARTIAL.items():
        yield Case("copy_async", name, [list(map(pattern, LANES))] * 2)
    for seed in range(6):
        yield Case("copy_async", f"random {seed}", [_random_lanes(seed), _random_lanes(seed + 6, distinct=True)])
    for stride in (16, 24, 32, 40, 48, 64, 72, 80, 128, 136):
        yield Case("product", f"left rows {stride} apart", [[stride] * 32, [72] * 32])
        yield Case("product", f"right rows {stride} apart", [[72] * 32, [stride] * 32])
        yield Case("product_transposed", f"right rows {stride} apart", [[72] * 32, [stride] * 32])
    for stride in (16, 20, 24, 32, 36, 40, 48, 64, 68, 72, 80):
        yield Case("accumulator", f"rows {stride} apart", [[0] * 32, [stride] * 32])
