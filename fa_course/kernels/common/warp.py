"""Reductions over the lanes of a warp."""

from numba import cuda

WARP = 32
ALL_LANES = 0xFFFFFFFF


@cuda.jit(device=True)
def warp_sum(value: float) -> float:
    """The sum of `value` over the warp, in every lane. Each round adds a partner's partial sum: 5 rounds for 32."""
    for halvings in range(5):
        value += cuda.shfl_xor_sync(ALL_LANES, value, 16 >> halvings)
    return value


@cuda.jit(device=True)
def warp_max(value: float) -> float:
    """The largest `value` in the warp, in every lane."""
    for halvings in range(5):
        value = max(value, cuda.shfl_xor_sync(ALL_LANES, value, 16 >> halvings))
    return value
