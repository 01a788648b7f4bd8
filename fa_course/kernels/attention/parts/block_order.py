"""The order in which blocks take their work.

Under a causal mask the last rows see the most keys. A long block that starts late leaves the GPU nearly idle at the
end, so the longest go first. Doing that over all heads at once would push their keys and values out of the L2 cache, so
the heads go in groups that fit it.
"""

import math

from numba import cuda, uint32

from fa_course.hardware import Array, Device

L2_SHARE = 4  # a group's keys and values take a quarter of the cache


def heads_per_group(q: Array, k: Array, causal: bool, device: Device) -> int:
    """With no mask all blocks are as long, and a head at a time is kindest to the cache."""
    kv_heads = device.l2_bytes // L2_SHARE // (2 * k.shape[-2] * k.shape[-1] * k.dtype.itemsize)
    return max(1, min(math.prod(q.shape[:-2]), kv_heads * (q.shape[-3] // k.shape[-3]))) if causal else 1


@cuda.jit(device=True, forceinline=True)
def longest_first(n_heads: int, n_tiles: int, group_size: int) -> tuple:
    """This block's head, and its tile of query rows."""
    group, place = divmod(uint32(cuda.blockIdx.x), uint32(group_size * n_tiles))
    first_head = uint32(group * group_size)
    turn, member = divmod(place, uint32(min(group_size, n_heads - first_head)))
    return uint32(first_head + member), uint32(n_tiles - 1 - turn)
