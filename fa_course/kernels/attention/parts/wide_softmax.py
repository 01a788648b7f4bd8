"""The online softmax of the tiled wide steps.

No thread holds a whole row of a wide output, so every thread needs every row's weights. Scores therefore meet in shared
memory, where each warp looks after the softmax of its own few rows.
"""

from numba import cuda

from fa_course.hardware import Array, exp2, unroll
from fa_course.kernels.attention.parts.wide_grid import visible_keys
from fa_course.kernels.common.constants import LOG2_E, LOWEST, MINUS_INFINITY, ZERO
from fa_course.kernels.common.warp import WARP, warp_max, warp_sum

MAX, SUM, RESCALE = range(3)  # the rows of `stats_shared`, which has a column for each query row


@cuda.jit(device=True, forceinline=True)
def start_softmax(stats_shared: Array) -> None:
    row = cuda.threadIdx.x
    if row < stats_shared.shape[1]:
        stats_shared[MAX, row], stats_shared[SUM, row] = LOWEST, ZERO


@cuda.jit(device=True, forceinline=True)
def update_softmax(
    p_shared: Array,
    s_shared: Array,
    stats_shared: Array,
    keys_per_tile: int,
    warps: int,
    n_keys: int,
    query_offset: int,
    scale: float,
) -> None:
    """Turn a tile of scores into weights, and leave in `stats_shared[RESCALE]` what earlier sums must shrink by.

    `n_keys` and `query_offset` count from the tile's first key and first row.
    """
    warp, lane = cuda.threadIdx.x // WARP, cuda.threadIdx.x % WARP
    for i in unroll(range(s_shared.shape[0] // warps)):
        row = i * warps + warp
        n_visible = visible_keys(row, n_keys, query_offset)
        old_max = new_max = stats_shared[MAX, row]
        for j in unroll(range(keys_per_tile // WARP)):
            key = j * WARP + lane
            new_max = max(new_max, s_shared[row, key] if key < n_visible else MINUS_INFINITY)
        new_max = warp_max(new_max)

        tile_sum = ZERO
        for j in unroll(range(keys_per_tile // WARP)):
            key = j * WARP + lane
            weight = exp2((s_shared[row, key] - new_max) * (scale * LOG2_E)) if key < n_visible else ZERO
            p_shared[row, key] = weight
            tile_sum += weight
        tile_sum = warp_sum(tile_sum)

        cuda.syncwarp()  # every lane has read the old maximum before it is replaced
        if lane == 0:
            rescale = exp2((old_max - new_max) * (scale * LOG2_E))
            stats_shared[MAX, row] = new_max
            stats_shared[SUM, row] = stats_shared[SUM, row] * rescale + tile_sum
            stats_shared[RESCALE, row] = rescale
