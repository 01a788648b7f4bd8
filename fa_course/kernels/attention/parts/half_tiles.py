"""float16 tiles in shared memory, for the tensor-core steps.

A tile has a whole number of 16-column fragments, plus `PADDING`. Whatever lies outside the source is filled with zeros,
which add nothing to a product.
"""

from collections.abc import Callable

from numba import cuda, int32, uint32

from fa_course.hardware import PROFILES, Array, Device, commit_copies, copy_async, load16, store16, unroll, view
from fa_course.kernels.common.constants import ZERO
from fa_course.kernels.common.half_vectors import LANES_PER_ROW, RUN, VECTOR, ZEROS
from fa_course.kernels.step import round_up

FRAGMENT = 16  # a tensor core multiplies 16 x 16 tiles
PADDING = VECTOR  # shifts each row by 4 banks, so that the 8 rows that a fragment load reads at once never collide


def tile_width(head_dim: int) -> int:
    """The length of a tile's rows in shared memory."""
    return round_up(head_dim, FRAGMENT) + PADDING


def keys_that_fit(keys: int, head_dim: int, shared_bytes: Callable[[int, int], int], device: Device) -> int:
    """Halve a tile's keys until `shared_bytes(head_dim, keys)` is within the device's limit."""
    while keys > FRAGMENT and shared_bytes(head_dim, keys) > device.shared_bytes_per_block:
        keys = round_up(keys // 2, FRAGMENT)
    return keys


def fit_block(
    keys: int, rows_per_warp: int, head_dim: int, shared_bytes: Callable[[int, int], int], device: Device
) -> tuple[int, int]:
    """The keys of a tile, and into how many warps each is split. `keys` was chosen for an H100, which holds two blocks.

    A GPU with less shared memory gets two blocks with fewer keys. If those do not fit either, it gets one block with
    twice the warps, each on half the rows. Either way a multiprocessor has as many warps as the H100's.
    """
    keys = keys_that_fit(keys, head_dim, shared_bytes, device)
    if device.shared_bytes_per_multiprocessor >= PROFILES["sm_90"].shared_bytes_per_multiprocessor:
        return keys, 1
    for fewer in (keys, keys // 2, keys // 4):
        if fewer % (2 * FRAGMENT) == 0 and device.blocks_that_fit(shared_bytes(head_dim, fewer)) >= 2:
            return fewer, 1
    return keys, 2 if rows_per_warp % (2 * FRAGMENT) == 0 else 1


@cuda.jit(device=True, forceinline=True)
def load_tile(tile: Array, source: Array, first_row: int, threads: int) -> None:
    """The block copies rows of `source`, from `first_row` on, into `tile`."""
    copy_tile(tile, source, first_row, threads, False)


@cuda.jit(device=True, forceinline=True)
def fetch_tile(tile: Array, source: Array, first_row: int, threads: int) -> None:
    """`load_tile`, but only started: the tile is complete after `wait_copies` and a barrier."""
    copy_tile(tile, source, first_row, threads, True)
    commit_copies()


@cuda.jit(device=True, forceinline=True)
def copy_tile(tile: Array, source: Array, first_row: int, threads: int, asynchronous: bool) -> None:
    rows, columns = tile.shape[0], tile.shape[1] - PADDING
    if source.shape[1] % VECTOR != 0:  # rows do not start on 16-byte boundaries
        copy_elements(tile, source, first_row, threads)
    elif source.shape[0] - first_row >= rows and source.shape[1] == columns:  # a whole tile needs no checks
        copy_vectors(tile, source, first_row, threads, asynchronous, False)
    else:
        copy_vectors(tile, source, first_row, threads, asynchronous, True)


@cuda.jit(device=True, forceinline=True)
def copy_vectors(tile: Array, source: Array, first_row: int, threads: int, asynchronous: bool, ragged: bool) -> None:
    rows, columns, head_dim = tile.shape[0], tile.shape[1] - PADDING, source.shape[1]
    rows_at_once = threads // LANES_PER_ROW
    row, column = uint32(cuda.threadIdx.x) >> 3, (uint32(cuda.threadIdx.x) & 7) * VECTOR
    rows_left = int32(min(source.shape[0] - first_row, rows) - row)
    mine = view(source, (first_row + row, column), (rows, head_dim))  # from here on, every offset is a constant
    for down in unroll(range(0, rows, rows_at_once)):
        for across in unroll(range(0, columns, RUN)):
            to = (row + down, column + across)
            if column + across < columns and (rows % rows_at_once == 0 or row + down < rows):
                if ragged and (down >= rows_left or column + across >= head_dim):
                    store16(tile, to, ZEROS)
                elif asynchronous:
                    copy_async(tile, to, mine, (down, across))
                else:
                    store16(tile, to, load16(mine, (down, across)))


@cuda.jit(device=True, forceinline=True)
def copy_elements(tile: Array, source: Array, first_row: int, threads: int) -> None:
    rows, columns = tile.shape[0], tile.shape[1] - PADDING
    for element in range(cuda.threadIdx.x, rows * columns, threads):
        row, column = divmod(uint32(element), uint32(columns))
        if first_row + row < source.shape[0] and column < source.shape[1]:
            tile[row, column] = source[first_row + row, column]
        else:
            tile[row, column] = ZERO
