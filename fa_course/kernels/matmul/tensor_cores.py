"""A warp keeps a patch of 16 x 16 accumulators, and tensor cores multiply: float16 in and out, float32 sums."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numba import cuda, float32, uint32
from numba.types import float16

from fa_course.hardware import Array, Device, Kernel, load16, load_a, load_b, mma, store_accumulator, unroll, view
from fa_course.kernels.common.constants import ZERO
from fa_course.kernels.common.half_vectors import VECTOR
from fa_course.kernels.common.warp import WARP
from fa_course.kernels.matmul.parts.grid import count_tiles, over_output_tiles
from fa_course.kernels.matmul.parts.pieces import (
    fetch_elements,
    fetch_vectors,
    fetch_whole,
    rows_are_aligned,
    stash,
    write_piece,
)
from fa_course.kernels.step import Launch

FRAGMENT = 16
FLOAT16 = np.dtype(np.float16)


class Tiling(NamedTuple):
    """A block's tile of the output, the stretch of k that it holds at one time, and a warp's patch."""

    rows: int
    columns: int
    depth: int
    patch_rows: int
    patch_columns: int

    @property
    def threads(self) -> int:
        return self.rows * self.columns // (self.patch_rows * self.patch_columns) * WARP

    @property
    def shared_bytes(self) -> int:
        """Two buffers, each with a padded tile of a and of b."""
        return 2 * 2 * (self.rows * (self.depth + VECTOR) + self.depth * (self.columns + VECTOR))


LARGE = Tiling(128, 256, 64, 64, 64)
SHALLOW = LARGE._replace(depth=32)  # fits in 64 KiB
SMALL = Tiling(64, 64, 64, 32, 32)
STATIC_BYTES = LARGE.threads // WARP * FRAGMENT * FRAGMENT * 4  # out_shared


@cuda.jit(device=True, forceinline=True)
def multiply_tiles(out_reg: Array, a_fragments: Array, a_shared: Array, b_shared: Array, i: int, j: int) -> None:
    """Add the tiles' product to the warp's patch at (i, j). Each fragment is loaded once, for a whole row or column."""
    for inner in unroll(range(0, b_shared.shape[0], FRAGMENT)):
        for r in unroll(range(out_reg.shape[0])):
            words = load_a(a_shared, (i + r * FRAGMENT, inner))
            for e in unroll(range(8)):
                a_fragments[r, e] = words[e]
        for c in unroll(range(out_reg.shape[1])):
            b_fragment = load_b(b_shared, (inner, j + c * FRAGMENT))
            for r in unroll(range(out_reg.shape[0])):
                mma(out_reg[r, c], a_fragments[r], b_fragment)


@cuda.jit(device=True, forceinline=True)
def write_fragment(out: Array, row: int, column: int, sums: Array, out_shared: Array, aligned: bool) -> None:
    """Write an accumulator at `out[row, column]`. Shared memory puts its sums in order: each lane takes half a row."""
    lane = uint32(cuda.threadIdx.x) % WARP
    i, j = lane // 2, lane % 2 * VECTOR
    values = cuda.local.array(VECTOR, float32)
    store_accumulator(out_shared, (0, 0), sums)
    cuda.syncwarp()  # lanes are about to read what others wrote
    values[0], values[1], values[2], values[3] = load16(out_shared, (i, j))
    values[4], values[5], values[6], values[7] = load16(out_shared, (i, j + 4))
    cuda.syncwarp()  # every lane has its sums before the next accumulator overwrites them
    write_piece(out, row + i, column + j, values, aligned)


@cache
def kernel(tiling: Tiling = LARGE, aligned: bool = True, whole: bool = False, element: np.dtype = FLOAT16) -> Kernel:
    rows, columns, depth, patch_rows, patch_columns = tiling
    threads = tiling.threads
    warps, warps_across = threads // WARP, columns // patch_columns
    a_pieces, b_pieces = rows * depth // (VECTOR * threads), depth * columns // (VECTOR * threads)
    fragment_rows, fragment_columns = patch_rows // FRAGMENT, patch_columns // FRAGMENT
    fetch = fetch_whole if whole else fetch_vectors if aligned else fetch_elements

    @cuda.jit(launch_bounds=(threads, 1))
    def matmul(a: Array, b: Array, out: Array) -> None:
        batch = uint32(cuda.blockIdx.z)
        warp = uint32(cuda.threadIdx.x) // WARP
        first_row, first_column = cuda.blockIdx.y * rows, cuda.blockIdx.x * columns
        k = a.shape[2]
        shared = cuda.shared.array(0, float16, alignment=32)
        a_shared = view(shared, 0, (2, rows, depth + VECTOR))  # padded against bank conflicts
        b_shared = view(shared, a_shared.size, (2, depth, columns + VECTOR))
        b_typed = view(shared.view(element), a_shared.size, b_shared.shape)  # `mma` follows its right operand's type
        out_shared = cuda.shared.array((warps, FRAGMENT, FRAGMENT), float32, alignment=32)
        a_reg = cuda.local.array((a_pieces, VECTOR), float16, alignment=16)  # on their way to shared memory
        b_reg = cuda.local.array((b_pieces, VECTOR), float16, alignment=16)
        a_fragments = cuda.local.array((fragment_rows, 8), uint32)
        out_reg = cuda.local.array((fragment_rows, fragment_columns, 8), float32)
        i, j = warp // warps_across * patch_rows, warp % warps_across * patch_columns

        for r in unroll(range(fragment_rows)):
            for c in unroll(range(fragment_columns)):
                for e in unroll(range(8)):
                    out_reg[r, c, e] = ZERO
        fetch(a_reg, a[batch], first_row, 0, depth, threads)
        fetch(b_reg, b[batch], 0, first_column, columns, threads)
        buffer = 0
        for first_inner in range(0, k, depth):
            stash(a_shared[buffer], a_reg, depth, threads)
            stash(b_shared[buffer], b_reg, columns, threads)
            cuda.syncthreads()  # both tiles are complete, and everyone is done with the other buffer
            # Nothing waits for these loads until the next turn's stash. The last turn's are never used.
            fetch(a_reg, a[batch], first_row, first_inner + depth, depth, threads)
            fetch(b_reg, b[batch], first_inner + depth, first_column, columns, threads)
            multiply_tiles(out_reg, a_fragments, a_shared[buffer], b_typed[buffer], i, j)
            buffer = (buffer + 1) & 1

        for r in unroll(range(fragment_rows)):
            for c in unroll(range(fragment_columns)):
                row, column = first_row + i + r * FRAGMENT, first_column + j + c * FRAGMENT
                write_fragment(out[batch], row, column, out_reg[r, c], out_shared[warp], aligned)

    return matmul


def choose_tiling(out: Array, device: Device) -> Tiling:
    """Large tiles reuse more, but small ones win when there would be too few to keep every multiprocessor busy."""
    if count_tiles(out, LARGE[:2]) < 0.5 * device.multiprocessors:
        return SMALL
    return LARGE if LARGE.shared_bytes + STATIC_BYTES <= device.shared_bytes_per_block else SHALLOW


def plan(a: Array, b: Array, out: Array, device: Device) -> list[Launch]:
    aligned = rows_are_aligned(a, b)
    tiling = choose_tiling(out, device) if aligned else SMALL  # or single elements would spill registers
    tile = (tiling.rows, tiling.columns)
    whole = not (a.shape[1] % tiling.rows or a.shape[2] % tiling.depth or b.shape[2] % tiling.columns)
    matmul = kernel(tiling, aligned, whole, a.dtype)
    a, b = a.view(np.float16), b.view(np.float16)  # bfloat16 is only bits until it is multiplied
    return over_output_tiles(matmul, (a, b, out), tile, tiling.threads, tiling.shared_bytes)
