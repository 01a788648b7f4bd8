"""The next tiles travel from global memory while these are multiplied. Two buffers save one of the barriers."""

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
        a_shared = cuda.shared.array((2, depth, padded_rows), float32, alignment=16)  # transposed: a strip is one row
        b_shared = cuda.shared.array((2, depth, columns), float32, alignment=16)
        a_reg = cuda.local.array((a_pieces, VECTOR), float32, alignment=16)  # on their way to shared memory
        b_reg = cuda.local.array((b_pieces, VECTOR), float32, alignment=16)
        a_strip = cuda.local.array(patch_rows, float32)
        b_strip = cuda.local.array(patch_columns, float32)
        out_reg = cuda.local.array((patch_rows, patch_columns), float32)
        i, j = place_of_patch(out_reg, columns)

        clear_patch(out_reg)
        fetch(a_reg, a[batch], first_row, 0, depth, threads)
        fetch(b_reg, b[batch], 0, first_column, columns, threads)
        buffer = 0
        for first_inner in range(0, k, depth):
            stash_transposed(a_shared[buffer], a_reg, depth, threads)
            stash(b_shared[buffer], b_reg, columns, threads)
            cuda.syncthreads()  # both tiles are complete, and everyone is done with the other buffer
            # Nothing waits for these loads until the next turn's stash. Past the end of k, they load nothing.
            fetch(a_reg, a[batch], first_row, first_inner + depth, depth, threads)
            fetch(b_reg, b[batch], first_inner + depth, first_column, columns, threads)
            multiply_tiles(out_reg, a_strip, b_strip, a_shared[buffer], b_shared[buffer], i, j)
            buffer = (buffer + 1) & 1

        write_patch(out[batch], out_reg, first_row + i, first_column + j, aligned)

    return matmul


def plan(a: Array, b: Array, out: Array, device: Device) -> list[Launch]:
    tiling = choose_tiling(out, device)
    aligned = rows_are_aligned(a, b) and a.dtype.itemsize == 4  # float16 is widened an element at a time
    return over_output_tiles(kernel(tiling, aligned), (a, b, out), (tiling.rows, tiling.columns), tiling.threads)
