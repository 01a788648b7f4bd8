"""A block's way through the keys: from the last tile that it sees to the first, through two buffers.

The tiles at the edge and on the diagonal come first. The rest are plain, and get a loop with no tests in it.
"""

from numba import cuda, int32, uint32

from fa_course.hardware import Array
from fa_course.kernels.attention.parts.fragment_softmax import hide_scores
from fa_course.kernels.attention.parts.half_tiles import FRAGMENT


@cuda.jit(device=True, forceinline=True)
def find_tiles(n_keys: int, diagonal: int, n_rows: int, keys_per_tile: int, head_dim: int) -> tuple[int, int]:
    """Where a block's plain tiles end, and where its last tile starts. Its first row sees up to key `diagonal`.

    A plain tile has nothing to hide, and its rows are whole fragments. The last tile never counts as one.
    """
    last_key = max(min(n_keys, diagonal + n_rows) - 1, 0)  # that the block's last row sees
    plain_keys = max(min(diagonal + 1, last_key), 0) if head_dim % FRAGMENT == 0 else 0
    return int32(plain_keys - uint32(plain_keys) % keys_per_tile), int32(last_key - uint32(last_key) % keys_per_tile)


@cuda.jit(device=True, forceinline=True)
def hide_if_crossed(s_reg: Array, n_keys: int, diagonal: int) -> None:
    """`hide_scores`, unless the warp's first row sees the whole tile. `diagonal` is less than `n_keys`."""
    if int32(diagonal) < s_reg.shape[1] * FRAGMENT - 1:
        hide_scores(s_reg, int32(n_keys), int32(diagonal))
