"""Which keys a query sees, and so which tiles are hidden, crossed or whole.

A causal mask and a window leave a band of the scores: query `i` sees the keys from `i + lower` to `i + upper`. A length
then cuts off the band's right side. With no mask, the band is wider than the matrix.

    keys ->   start   whole_start   whole_stop   stop
    rows    . . # # # # # # # # # # # . . . . . . . .
      of    . . . # # # # # # # # # # # . . . . . . .       # seen
     one    . . . . # # # # # # # # # # # . . . . . .       . hidden
   block    hidden | crossed |  whole  | crossed | hidden
"""

import numpy as np
from numba import cuda, int32, uint32

from fa_course.hardware import Array
from fa_course.kernels.step import constant


def band(n_queries: int, n_keys: int, causal: bool, query_offset: int, window: int | None) -> tuple[np.int32, np.int32]:
    """`lower` and `upper`, for a kernel's arguments."""
    upper = query_offset if causal else n_keys
    lower = -n_queries if window is None else upper - window + 1
    return np.int32(min(max(lower, -n_queries), n_keys)), np.int32(min(max(upper, -n_queries), n_keys))


def or_empty(array: Array | None, like: Array, dtype: type, axes: int = 1) -> Array:
    """A kernel's argument cannot be None. An array with no elements stands for one that the call lacks."""
    return constant(like, np.zeros, (1,) * axes, dtype)[:0] if array is None else array


@cuda.jit(device=True, forceinline=True)
def keys_of(key_lengths: Array, batch: int, n_keys: int) -> int:
    """How many keys one element of the batch has. Nobody has checked a length on the GPU, so it is clamped."""
    if len(key_lengths) == 0:
        return int32(n_keys)
    return int32(min(max(key_lengths[batch], 0), n_keys))


@cuda.jit(device=True, forceinline=True)
def seen_by(query: int, lower: int, upper: int, n_keys: int) -> tuple:
    """The first key that a query sees, and the first after those. It sees none unless start < stop."""
    return max(int32(query + lower), int32(0)), min(int32(query + upper + 1), int32(n_keys))


@cuda.jit(device=True, forceinline=True)
def tiles_seen(first_query: int, last_query: int, lower: int, upper: int, n_keys: int, keys_per_tile: int) -> tuple:
    """(start, whole_start, whole_stop, stop), in keys, for a block's queries. They are in that order or equal.

    Tiles outside `range(start, stop, keys_per_tile)` are hidden. Those in `range(whole_start, whole_stop, ...)` need no
    mask. Only `stop` need not be a multiple of `keys_per_tile`: the keys from there on may hold NaN, so they must not
    reach a product, even with a weight of zero.
    """
    start, all_stop = seen_by(first_query, lower, upper, n_keys)
    all_start, stop = seen_by(last_query, lower, upper, n_keys)
    if start >= stop:
        return int32(0), int32(0), int32(0), int32(0)
    start = int32(start - start % keys_per_tile)
    whole_start = int32((all_start + keys_per_tile - 1) // keys_per_tile * keys_per_tile)
    whole_stop = int32(all_stop // keys_per_tile * keys_per_tile)
    if whole_start >= whole_stop:
        return start, start, start, stop
    return start, whole_start, whole_stop, stop


@cuda.jit(device=True, forceinline=True)
def my_split(start: int, stop: int, keys_per_tile: int) -> tuple:
    """This block's share of `range(start, stop, keys_per_tile)`, which is split along the grid's y axis."""
    tiles = (stop - start + keys_per_tile - 1) // keys_per_tile
    share = uint32(tiles + cuda.gridDim.y - 1) // uint32(cuda.gridDim.y) * keys_per_tile
    start = min(start + cuda.blockIdx.y * share, stop)
    return int32(start), int32(min(start + share, stop))
