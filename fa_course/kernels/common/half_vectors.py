"""float16, moved 16 bytes at a time."""

from numba import cuda, uint32

from fa_course.hardware import Array, copy_async, store16, unroll, view
from fa_course.kernels.common.constants import ZERO

VECTOR = 8  # float16 values in 16 bytes
LANES_PER_ROW = 8  # that copy one 128-byte run of a row
RUN = LANES_PER_ROW * VECTOR
ZEROS = (ZERO,) * VECTOR


@cuda.jit(device=True, forceinline=True)
def fetch_part(tile: Array, source: Array, corner: tuple, shift: int, part: tuple, threads: int, ragged: bool) -> None:
    """Start copying `part` of a tile: (top, bottom, left, right). The tile starts `shift` rows below `source[corner]`.

    If the tile is `ragged`, what lies outside `source` becomes zeros. Otherwise nothing is tested for an edge.
    """
    top, bottom, left, right = part
    rows, rows_at_once = len(tile), threads // LANES_PER_ROW
    i, j = uint32(uint32(cuda.threadIdx.x) >> 3), uint32((uint32(cuda.threadIdx.x) & 7) * VECTOR)
    row, column = uint32(corner[0] + i), uint32(corner[1] + j)
    mine = view(source, (row, column), source.shape)  # if `corner` is the same for every tile, this is worked out once
    mine = view(mine, (uint32(shift), 0), source.shape)
    for down in unroll(range(0, rows, rows_at_once)):
        for across in unroll(range(left, right, RUN)):
            inside = j + across < right and (rows % rows_at_once == 0 or i + down < rows)
            if top <= down < bottom and inside:
                if ragged and (uint32(row + shift + down) >= len(source) or uint32(column + across) >= source.shape[1]):
                    store16(tile, (i + down, j + across), ZEROS)
                else:
                    copy_async(tile, (i + down, j + across), mine, (down, across))
