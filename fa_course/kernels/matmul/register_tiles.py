"""A thread keeps a patch of the output in registers, and everything moves 16 bytes at a time."""

from functools import cache

from numba import cuda, float32, uint32

from fa_course.hardware import Array, Device, Kernel
from fa_course.kernels.matmul.parts.grid import over_output_tiles
from fa_course.kernels.matmul.parts.patches import (
    LARGE,
    VECTOR,
    Tiling,
    choose_tiling,
    clear_patch,
    multiply_tiles,
    place_of_patch,
    write_patch,
)
from fa_course.kernels.matmul.parts.pieces import (
    fetch_elements,
    fetch_vectors,
    rows_are_aligned,
    stash,
    stash_transposed,
)
from fa_course.kernels.step import Launch


@cache
def kernel(tiling: Tiling = LARGE, aligned: bool = True) -> Kernel:
    rows, columns, depth, patch_rows, patch_columns = tiling
    threads = tiling.threads
    a_pieces, b_pieces = rows * depth // (VECTOR * threads), depth * columns // (VECTOR * threads)
    padded_rows = rows + VECTOR
    fetch = fetch_vectors if aligned else fetch_elements

    @cuda.jit(launch_bounds=(threads, 2))
    def matmul(a: Array, b: Array, out: Array) -> None:
        batch = uint32(cuda.blockIdx.z)
        first_row, first_column = cuda.blockIdx.y * rows, cuda.blockIdx.x * columns
        k = a.shape[2]
        a_shared = cuda.shared.array((depth, padded_rows), float32, alignment=16)  # transposed: a strip is one row
        b_shared = cuda.shared.array((depth, columns), float32, alignment=16)
        a_reg = cuda.local.array((a_pieces, VECTOR), float32, alignment=16)  # on their way to shared memory
        b_reg = cuda.local.array((b_pieces, VECTOR), float32, alignment=16)
        a_strip = cuda.local.array(patch_rows, float32)
        b_strip = cuda.local.array(patch_columns, float32)
        out_reg = cuda.local.array((patch_rows, patch_columns), float32)
        i, j = place_of_patch(out_reg, columns)

        clear_patch(out_reg)
        for first_inner in range(0, k, depth):
            fetch(a_reg, a[batch], first_row, first_inner, depth, threads)
            fetch(b_reg, b[batch], first_inner, first_column, columns, threads)
            stash_transposed(a_shared, a_reg, depth, threads)
            stash(b_shared, b_reg, columns, threads)
            cuda.syncthreads()  # both tiles are complete before anyone reads them
            multiply_tiles(out_reg, a_strip, b_strip, a_shared, b_shared, i, j)
            cuda.syncthreads()  # everyone is done with the tiles before they are overwritten

        write_patch(out[batch], out_reg, first_row + i, first_column + j, aligned)

    return matmul


def plan(a: Array, b: Array, out: Array, device: Device) -> list[Launch]:
    tiling = choose_tiling(out, device)
    aligned = rows_are_aligned(a, b)
    return over_output_tiles(kernel(tiling, aligned), (a, b, out), (tiling.rows, tiling.columns), tiling.threads)
