"""Which elements a thread holds: two vectors of `width` elements, which between them make `width` whole pairs."""

from numba import cuda


@cuda.jit(device=True, forceinline=True)
def locate_vectors(slot: int, head_dim: int, width: int, interleaved: bool) -> tuple[int, int]:
    """Where a thread's two vectors start: half a row apart, so that neighbouring lanes touch neighbouring bytes."""
    if interleaved and width == 1:  # a lone element's partner is next to it
        return 2 * slot, 2 * slot + 1
    row, vector = divmod(slot, head_dim // (2 * width))
    left = row * head_dim + vector * width
    return left, left + head_dim // 2


@cuda.jit(device=True, forceinline=True)
def pair_members(pair: int, width: int, interleaved: bool) -> tuple[int, int]:
    """Where a pair's two members are among the thread's `2 * width` elements."""
    if interleaved:
        return 2 * pair, 2 * pair + 1
    return pair, pair + width
