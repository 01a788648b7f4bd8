"""What a call may do to a score between the product and the softmax: cap it, and mask it."""

import math
from typing import NamedTuple

import numpy as np
from numba import cuda, float32, uint32

from fa_course.hardware import Array
from fa_course.kernels.attention.parts.grid import score_scale
from fa_course.kernels.attention.parts.visible import band, or_empty
from fa_course.kernels.common.constants import MINUS_INFINITY, ZERO

NO_MASK, BOOLEAN, ADDED = range(3)


class Options(NamedTuple):
    """A call's options, with the names and the defaults that a plan takes."""

    scale: float | None = None
    causal: bool = False
    query_offset: int = 0
    window: int | None = None
    softcap: float | None = None
    key_lengths: Array | None = None
    attn_mask: Array | None = None
    lse: Array | None = None

    def compiled_in(self) -> dict[str, int]:
        """What changes the kernel's code. The rest only changes its arguments."""
        mask_kind = NO_MASK if self.attn_mask is None else BOOLEAN if self.attn_mask.dtype == np.bool_ else ADDED
        return {"capped": self.softcap is not None, "mask_kind": mask_kind}

    def arguments(self, q: Array, k: Array) -> tuple:
        """(lse, key_lengths, attn_mask, scale, softcap, lower, upper), as a kernel takes them after its output."""
        return (
            or_empty(self.lse, q, np.float32, 3),
            or_empty(self.key_lengths, q, np.int32),
            or_empty(self.attn_mask, q, np.bool_, 4),
            score_scale(self.scale, q.shape[3]),
            np.float32(self.softcap or 1),
            *band(q.shape[2], k.shape[2], self.causal, self.query_offset, self.window),
        )


@cuda.jit(device=True, forceinline=True)
def cap(score: float, softcap: float) -> float:
    """Nearly `score` while that is small, and never beyond `softcap` on either side."""
    return softcap * math.tanh(score * (float32(1) / softcap))


@cuda.jit(device=True, forceinline=True)
def apply_mask(score: float, mask: Array, query: int, key: int, mask_kind: int) -> float:
    """`mask` is one head's. The rows and columns that fill up a ragged tile read its last ones."""
    last_query, last_key = uint32(mask.shape[0] - 1), uint32(mask.shape[1] - 1)
    entry = float32(mask[min(uint32(query), last_query), min(uint32(key), last_key)])
    if mask_kind == BOOLEAN:
        return score if entry != ZERO else MINUS_INFINITY  # type: ignore[return-value]
    return score + entry


@cuda.jit(device=True, forceinline=True)
def log_sum_exp(largest: float, total: float) -> float:
    """From a row's largest scaled score, and its sum of exp(score - largest). With no keys it is minus infinity."""
    return MINUS_INFINITY if total == ZERO else largest + math.log(total)  # type: ignore[return-value]


@cuda.jit(device=True, forceinline=True)
def store_lse(lse: Array, place: int, largest: float, total: float) -> None:
    """Write a row's entry of one head's `lse`. A split keeps the two parts, as a huge score would swallow the sum."""
    if cuda.gridDim.y == 1:
        lse[place] = log_sum_exp(largest, total)
    else:
        lse[place], lse[place + len(lse) // 2] = largest, total
