"""`tensor_cores` with nothing left to wait for: tiles are fetched two turns ahead, and fragments one step ahead."""

from functools import cache
from typing import NamedTuple

from numba import cuda, float32, uint32
from numba.types import float16

from fa_course.hardware import (
    Array,
    Device,
    Kernel,
    commit_copies,
    copy_async,
    load_a,
    load_b,
    mma,
    store16,
    unroll,
    view,
    wait_copies,
)
from fa_course.kernels.common.constants import ZERO
from fa_course.kernels.common.half_vectors import LANES_PER_ROW, RUN, ZEROS
from fa_course.kernels.common.warp import WARP
from fa_course.kernels.matmul import tensor_cores
from fa_course.kernels.matmul.parts.grid import over_output_tiles
from fa_course.kernels.matmul.parts.pieces import fetch_vectors, fetch_whole, stash
from fa_course.kernels.matmul.tensor_cores import FRAGMENT, LARGE, STATIC_BYTES, VECTOR, write_fragment
from fa_course.kernels.step import Launch, warn_of_fallback

ROWS, COLUMNS, DEPTH, PATCH, _ = LARGE
THREADS = LARGE.threads
WARPS, WARPS_ACROSS = THREADS // WARP, COLUMNS // PATCH
A_PIECES = ROWS * DEPTH // (VECTOR * THREADS)
STAGES = 3  # buffers: one being multiplied, one on its way, and one being ordered
SHARED_BYTES = LARGE.shared_bytes // 2 * STAGES
ACROSS = PATCH // FRAGMENT  # accumulators along each side of a warp's patch
ELEMENTS = 8  # of an accumulator, in each lane
LEFT, RIGHT = 0, 1  # the halves of a tile of b


class Operands(NamedTuple):
    """All that a warp's patch needs for one step, which is 16 values of k."""

    lefts: tuple  # a column of fragments of a
    rights: tuple  # a row of fragments of b


@cuda.jit(device=True, forceinline=True)
def load_operands(a: Array, b: Array, inner: int) -> Operands:
    first, second, third, fourth = 0, FRAGMENT, 2 * FRAGMENT, 3 * FRAGMENT
    return Operands(
        (load_a(a, (first, inner)), load_a(a, (second, inner)), load_a(a, (third, inner)), load_a(a, (fourth, inner))),
        (load_b(b, (inner, first)), load_b(b, (inner, second)), load_b(b, (inner, third)), load_b(b, (inner, fourth))),
    )


@cuda.jit(device=True, forceinline=True)
def multiply(out_reg: Array, operands: Operands) -> None:
    lefts, rights = operands
    for c in unroll(range(ACROSS)):
        for r in unroll(range(ACROSS)):
            mma(out_reg[r, c], lefts[r], rights[c])


@cuda.jit(device=True, forceinline=True)
def clear_patch(out_reg: Array) -> None:
    for r in unroll(range(ACROSS)):
        for c in unroll(range(ACROSS)):
            for e in unroll(range(ELEMENTS)):
                out_reg[r, c, e] = ZERO


@cuda.jit(device=True, forceinline=True)
def write_patch(out: Array, row: int, column: int, out_reg: Array, out_shared: Array) -> None:
    for r in unroll(range(ACROSS)):
        for c in unroll(range(ACROSS)):
            write_fragment(out, row + r * FRAGMENT, column + c * FRAGMENT, out_reg[r, c], out_shared, True)


@cuda.jit(device=True, forceinline=True)
def copy_half(b_shared: Array, b: Array, top: int, first_column: int, half: int, ragged: bool) -> None:
    i, j = uint32(cuda.threadIdx.x) >> 3, (uint32(cuda.threadIdx.x) & 7) * VECTOR
    row, column = uint32(top + i), uint32(first_column + j)
    to, mine = view(b_shared, (i, j), b_shared.shape), view(b, (row, column), b.shape)
    for across in unroll(range(half * COLUMNS // 2, (half + 1) * COLUMNS // 2, RUN)):
        for down in unroll(range(0, DEPTH, THREADS // LANES_PER_ROW)):
            if ragged and (uint32(row + down) >= b.shape[0] or uint32(column + across) >= b.shape[1]):
                store16(to, (down, across), ZEROS)
            else:
                copy_async(to, (down, across), mine, (down, across))


@cuda.jit(device=True, forceinline=True)
def fetch_half(b_shared: Array, b: Array, first_inner: int, first_column: int, half: int, whole: bool) -> None:
    """Start copying the left or right half of a tile of b. Past the edge are zeros, or the last `whole` tile again."""
    k, n = uint32(b.shape[0]), uint32(b.shape[1])
    b = view(b, (0, 0), (k, n))  # 32-bit sizes make addresses cheaper
    top = min(uint32(first_inner), uint32(k - DEPTH)) if whole else uint32(first_inner)
    if whole or (uint32(top + DEPTH) <= k and uint32(first_column + COLUMNS) <= n):
        copy_half(b_shared, b, top, first_column, half, False)
    else:
        copy_half(b_shared, b, top, first_column, half, True)


@cache
def kernel(whole: bool = False) -> Kernel:
    fetch = fetch_whole if whole else fetch_vectors

    @cuda.jit(launch_bounds=(THREADS, 1))
    def matmul(a: Array, b: Array, out: Array) -> None:
        batch = uint32(cuda.blockIdx.z)
        warp = uint32(cuda.threadIdx.x) // WARP
        first_row, first_column = cuda.blockIdx.y * ROWS, cuda.blockIdx.x * COLUMNS
        shared = cuda.shared.array(0, float16, alignment=32)
        a_shared = view(shared, 0, (STAGES, ROWS, DEPTH + VECTOR))
        b_shared = view(shared, a_shared.size, (STAGES, DEPTH, COLUMNS + VECTOR))
        out_shared = cuda.shared.array((WARPS, FRAGMENT, FRAGMENT), float32, alignment=32)
        a_reg = cuda.local.array((A_PIECES, VECTOR), float16, alignment=16)
        out_reg = cuda.local.array((ACROSS, ACROSS, ELEMENTS), float32)
        i, j = uint32(warp // WARPS_ACROSS * PATCH), uint32(warp % WARPS_ACROSS * PATCH)
        a_mine, b_mine = view(a_shared, (0, i, 0), a_shared.shape), view(b_shared, (0, 0, j), b_shared.shape)

        clear_patch(out_reg)
        fetch(a_reg, a[batch], first_row, 0, DEPTH, THREADS)
        for stage in unroll(range(STAGES - 1)):  # fill the pipeline: a goes by way of registers, and b directly
            fetch_half(b_shared[stage], b[batch], stage * DEPTH, first_column, LEFT, whole)
            fetch_half(b_shared[stage], b[batch], stage * DEPTH, first_column, RIGHT, whole)
            commit_copies()
            stash(a_shared[stage], a_reg, DEPTH, THREADS)
            fetch(a_reg, a[batch], first_row, (stage + 1) * DEPTH, DEPTH, THREADS)
        wait_copies(1)
        cuda.syncthreads()  # the first tiles are complete
        now, free = uint32(0), uint32(STAGES - 1)
        step_0 = load_operands(a_mine[now], b_mine[now], 0)

        # A tile is four steps. Each loads the next step's operands, does a share of the fetching, and multiplies.
        for first_inner in range(0, a.shape[2], DEPTH):
            ahead = first_inner + (STAGES - 1) * DEPTH  # where the tiles for the free stage start
            step_1 = load_operands(a_mine[now], b_mine[now], FRAGMENT)
            stash(a_shared[free], a_reg, DEPTH, THREADS)
            fetch(a_reg, a[batch], first_row, ahead + DEPTH, DEPTH, THREADS)
            multiply(out_reg, step_0)

            step_2 = load_operands(a_mine[now], b_mine[now], 2 * FRAGMENT)
            fetch_half(b_shared[free], b[batch], ahead, first_column, LEFT, whole)
            multiply(out_reg, step_1)

            step_3 = load_operands(a_mine[now], b_mine[now], 3 * FRAGMENT)
            fetch_half(b_shared[free], b[batch], ahead, first_column, RIGHT, whole)
            commit_copies()
            multiply(out_reg, step_2)

            wait_copies(1)
            cuda.syncthreads()  # the next tiles are complete, and everyone has loaded all it needs of these
            now, free = uint32(0 if now == STAGES - 1 else now + 1), now
            step_0 = load_operands(a_mine[now], b_mine[now], 0)
            multiply(out_reg, step_3)

        wait_copies(0)
        write_patch(out[batch], first_row + i, first_column + j, out_reg, out_shared[warp])

    return matmul


def fits(k: int, n: int, device: Device) -> bool:
    """Async copies need rows of whole vectors, and three stages need the shared memory of an A100 or an H100."""
    return k % VECTOR == n % VECTOR == 0 and device.shared_bytes_per_block >= SHARED_BYTES + STATIC_BYTES


def obstacle(shapes: list[tuple], device: Device) -> str | None:
    k, n = shapes[1][-2:]
    if not fits(0, 0, device):
        return f"{device.name} lacks the shared memory for {STAGES} stages"
    return None if fits(k, n, device) else f"rows of {k} and {n} values are not both whole vectors of {VECTOR}"


def plan(a: Array, b: Array, out: Array, device: Device) -> list[Launch]:
    if why := obstacle([a.shape, b.shape], device):  # only when planned by hand: `fa.matmul` has fallen back by now
        warn_of_fallback(why, "async_pipeline", "tensor_cores")
        return tensor_cores.plan(a, b, out, device)
    whole = not (a.shape[1] % ROWS or a.shape[2] % DEPTH or b.shape[2] % COLUMNS)
    return over_output_tiles(kernel(whole), (a, b, out), (ROWS, COLUMNS), THREADS, SHARED_BYTES)
