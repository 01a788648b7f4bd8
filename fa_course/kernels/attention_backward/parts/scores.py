"""From one score to its weight and its gradient, under a call's options."""

import math

import numpy as np
from numba import cuda

from fa_course.hardware import Array, exp2
from fa_course.kernels.attention.parts.score_options import NO_MASK, Options, apply_mask, cap
from fa_course.kernels.attention.parts.visible import band, or_empty
from fa_course.kernels.common.constants import LOG2_E, ONE


def option_arguments(call: Options, q: Array, k: Array) -> tuple:
    """(key_lengths, attn_mask, scale, softcap, lower, upper), as the kernels take them after their arrays."""
    return (
        or_empty(call.key_lengths, q, np.int32),
        or_empty(call.attn_mask, q, np.bool_, 4),
        np.float32(1 / math.sqrt(q.shape[3]) if call.scale is None else call.scale),
        np.float32(call.softcap or 1),
        *band(q.shape[2], k.shape[2], call.causal, call.query_offset, call.window),
    )


@cuda.jit(device=True, forceinline=True)
def weight_and_slope(product: float, shift: float, place: tuple, rules: tuple) -> tuple:
    """The weight of one q . k, as the forward pass had it, and the derivative of the cap there.

    `place` is (batch, head, query, key), and `rules` is (scale, softcap, capped, attn_mask, mask_kind).
    """
    (batch, head, query, key), (scale, softcap, capped, attn_mask, mask_kind) = place, rules
    score, slope = product * scale, ONE
    if capped:
        score = cap(score, softcap)
        fraction = score * (ONE / softcap)
        slope = ONE - fraction * fraction  # the derivative of tanh is 1 - tanh ** 2
    if mask_kind != NO_MASK:
        score = apply_mask(score, attn_mask[batch, head], query, key, mask_kind)
    return exp2((score - shift) * LOG2_E), slope
