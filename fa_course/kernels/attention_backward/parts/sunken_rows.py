"""Rows whose every key an added mask has pushed far down, as a mask of the lowest float does to padding.

Such a row's softmax is still a softmax. But its `lse` is so large that float32 drops the log of the sum from it, and
the recomputed weights add up to more than 1. Every gradient is linear in the row of `d_out`, so that row is divided by
their total, and no step needs to know.
"""

from functools import cache

from numba import cuda, float32, uint32

from fa_course.hardware import Array, Kernel
from fa_course.kernels.attention.parts.score_options import ADDED, Options
from fa_course.kernels.attention.parts.visible import keys_of, or_empty, seen_by
from fa_course.kernels.attention_backward.parts.scores import option_arguments, weight_and_slope
from fa_course.kernels.common.constants import MINUS_INFINITY, ONE, ZERO
from fa_course.kernels.common.warp import WARP, warp_sum
from fa_course.kernels.step import Launch, scratch

SUNKEN = -1024  # an lse above this is exact to 2 ** -14


@cache
def kernel(capped: bool = False) -> Kernel:
    @cuda.jit
    def normalise(
        d_out: Array, q: Array, k: Array, lse: Array, d_lse: Array, new_d_out: Array, new_d_lse: Array,
        key_lengths: Array, attn_mask: Array, scale: float, softcap: float, lower: int, upper: int,
    ) -> None:  # fmt: skip
        owner, query = divmod(uint32(cuda.blockIdx.x), uint32(q.shape[2]))
        (batch, head), lane = divmod(owner, uint32(q.shape[1])), cuda.threadIdx.x
        shift, total = lse[batch, head, query], ONE
        if MINUS_INFINITY < shift < SUNKEN:
            keys, rules = k[batch, head // (q.shape[1] // k.shape[1])], (scale, softcap, capped, attn_mask, ADDED)
            start, stop = seen_by(query, lower, upper, keys_of(key_lengths, batch, len(keys)))
            total = ZERO
            for key in range(start + lane, stop, WARP):
                product = ZERO
                for column in range(q.shape[3]):
                    product += float32(q[batch, head, query, column]) * float32(keys[key, column])
                total += weight_and_slope(product, shift, (batch, head, query, key), rules)[0]
            total = warp_sum(total)
        for column in range(lane, d_out.shape[3], WARP):
            new_d_out[batch, head, query, column] = float32(d_out[batch, head, query, column]) / total
        if lane == 0 and len(d_lse) > 0:
            new_d_lse[batch, head, query] = d_lse[batch, head, query] / total

    return normalise


def plan(d_out: Array, d_lse: Array | None, q: Array, k: Array, call: Options) -> tuple[Launch, Array, Array | None]:
    """The launch, and what it writes in place of `d_out` and `d_lse`."""
    lse: Array = call.lse
    new_d_out, new_d_lse = scratch(q, d_out.shape), None if d_lse is None else scratch(d_lse, d_lse.shape)
    old, new = (or_empty(array, q, lse.dtype.type, 3) for array in (d_lse, new_d_lse))
    args = (d_out, q, k, lse, old, new_d_out, new, *option_arguments(call, q, k))
    return Launch(kernel(call.softcap is not None), lse.size, WARP, 0, args), new_d_out, new_d_lse
