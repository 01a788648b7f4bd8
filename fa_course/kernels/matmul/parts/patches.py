"""A thread's patch of the output: where it lies, how it grows and how it is written.

A warp's lanes form 4 rows of 8, and each owns a square of 4 x 4 outputs, one `VECTOR` a side: 16 x 32 for the warp. A
bigger patch repeats that pattern downwards and across, so the squares that a warp reads at once lie side by side, in
different banks.
"""

from typing import NamedTuple

from numba import cuda, float32, uint32

from fa_course.hardware import Array, Device, load16, unroll
from fa_course.kernels.common.constants import ZERO
from fa_course.kernels.common.float_vectors import VECTOR
from fa_course.kernels.common.warp import WARP
from fa_course.kernels.matmul.parts.grid import count_tiles
from fa_course.kernels.matmul.parts.pieces import write_piece
from fa_course.kernels.step import round_up

LANE_ROWS, LANE_COLUMNS = 4, 8


class Tiling(NamedTuple):
    """A block's tile of the output, the stretch of k that it holds at one time, and a thread's patch."""

    rows: int
    columns: int
    depth: int
    patch_rows: int
    patch_columns: int

    @property
    def threads(self) -> int:
        return self.rows * self.columns // (self.patch_rows * self.patch_columns)


LARGE = Tiling(64, 256, 16, 8, 16)
SMALL = Tiling(64, 64, 16, 4, 8)


def choose_tiling(out: Array, device: Device) -> Tiling:
    """Large tiles are about a tenth faster, unless ragged edges and a part-empty last wave of blocks waste more."""
    slots = round_up(count_tiles(out, LARGE[:2]), 2 * device.multiprocessors)  # two blocks fit a multiprocessor
    return LARGE if out.size >= 0.89 * slots * LARGE.rows * LARGE.columns else SMALL


@cuda.jit(device=True, forceinline=True)
def place_of_patch(out_reg: Array, tile_columns: int) -> tuple[int, int]:
    """The row and column, in the block's tile, of this thread's first square."""
    warp, lane = uint32(cuda.threadIdx.x) // WARP, uint32(cuda.threadIdx.x) % WARP
    warp_rows, warp_columns = LANE_ROWS * out_reg.shape[0], LANE_COLUMNS * out_reg.shape[1]
    warps_across = tile_columns // warp_columns
    # Each 4 lanes form a 2 x 2, so that they pair up on an address in both tiles.
    lane_row, lane_column = lane // 16 * 2 + lane % 2, lane // 2 % LANE_COLUMNS
    return (
        warp // warps_across * warp_rows + lane_row * VECTOR,
        warp % warps_across * warp_columns + lane_column * VECTOR,
    )


@cuda.jit(device=True, forceinline=True)
def clear_patch(out_reg: Array) -> None:
    for r in unroll(range(out_reg.shape[0])):
        for c in unroll(range(out_reg.shape[1])):
            out_reg[r, c] = ZERO


@cuda.jit(device=True, forceinline=True)
def multiply_tiles(
    out_reg: Array, a_strip: Array, b_strip: Array, a_shared: Array, b_shared: Array, i: int, j: int
) -> None:
    """Add the tiles' product to the patch at (i, j). Both have k along their first axis: a's tile is transposed."""
    for inner in unroll(range(b_shared.shape[0])):
        for r in unroll(range(0, len(a_strip), VECTOR)):
            a_strip[r], a_strip[r + 1], a_strip[r + 2], a_strip[r + 3] = load16(a_shared, (inner, i + r * LANE_ROWS))
        for c in unroll(range(0, len(b_strip), VECTOR)):
            b_strip[c], b_strip[c + 1], b_strip[c + 2], b_strip[c + 3] = load16(b_shared, (inner, j + c * LANE_COLUMNS))
        # Every value of a's strip meets every value of b's: with 8 and 16 of them, 6 loads feed 128 multiply-adds.
        for r in unroll(range(len(a_strip))):
            for c in unroll(range(len(b_strip))):
                out_reg[r, c] += a_strip[r] * b_strip[c]


@cuda.jit(device=True, forceinline=True)
def write_patch(out: Array, out_reg: Array, row: int, column: int, aligned: bool) -> None:
    """Write the patch whose first square starts at `out[row, column]`."""
    values = cuda.local.array(VECTOR, float32)
    for r in unroll(range(out_reg.shape[0])):
        out_row = row + r // VECTOR * VECTOR * LANE_ROWS + r % VECTOR
        for c in unroll(range(0, out_reg.shape[1], VECTOR)):
            for x in unroll(range(VECTOR)):
                values[x] = out_reg[r, c + x]
            write_piece(out, out_row, column + c * LANE_COLUMNS, values, aligned)
