"""A block's way through the keys: from the last tile that it sees to the first, through two buffers.

The tiles at the edge and on the diagonal come first. The rest are plain, and get a loop with no tests in it.
"""

from numba import cuda, int32, uint32

from fa_course.hardware import Array
from fa_course.kernels.attention.parts.fragment_softmax import hide_scores
from fa_course.kernels.attention.parts.half_tiles import FRAGMENT


@cuda.jit(device=True, forceinline=True)
def count_tiles(n_keys: int, diagonal: int, n_rows: int, keys_per_tile: int, head_dim: int) -> tuple[int, int]:
    """How many of a block's tiles are plain, and the last tile that it sees. Its first row sees up to key `diagonal`.

    A plain tile has nothing to hide, and its rows are whole fragments. The last tile never counts as one.
    """
    last_key = max(min(n_keys, diagonal + n_rows) - 1, 0)  # that the block's last row sees
    plain_keys = max(min(diagonal + 1, last_key), 0) if head_dim % FRAGMENT == 0 else 0
    return int32(uint32(plain_keys) // keys_per_tile), int32(uint32(last_key) // keys_per_tile)


@cuda.jit(device=True, forceinline=True)
def hide_if_crossed(s_reg: Array, n_keys: int, diagonal: int) -> None:
    """`hide_scores`, unless the warp's first row sees the whole tile. `diagonal` is less than `n_keys`."""
    if int32(diagonal) < s_reg.shape[1] * FRAGMENT - 1:
        hide_scores(s_reg, int32(n_keys), int32(diagonal))


@cuda.jit(device=True, forceinline=True)
def buffers_of(tile: int) -> tuple[int, int]:
    """Which of two buffers a tile lies in, and which its neighbours do."""
    return uint32(tile & 1), uint32((tile + 1) & 1)


@cuda.jit(device=True, forceinline=True)
def first_keys_of(tile: int, keys_per_tile: int) -> tuple[int, int]:
    """Where a tile starts, and where the one that is used next does. Tile 0 has no next, so it is fetched again."""
    return int32(tile * keys_per_tile), int32(max(int32(tile - 1), int32(0)) * keys_per_tile)
