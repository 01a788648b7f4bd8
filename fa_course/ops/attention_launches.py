"""What attention does around a step's plan, so that no kernel has to: signs, unseen keys, and the operands' axes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fa_course.hardware import Array, Device
from fa_course.kernels.attention.parts import narrow_lengths
from fa_course.kernels.common import strided_copy
from fa_course.kernels.step import Launch, Step, scratch


def launches(step: Step, arrays: Sequence[Array], device: Device, options: Mapping[str, Any]) -> list[Launch]:
    """A step's launches for a validated call. It gets `key_lengths` as (batch,) int32, `attn_mask` as a view of shape
    (batch, heads, nq, nk) whose strides may be anything, and `lse` in the shape that it gets q in, without d."""
    (q, k, v, out), options, before = arrays, dict(options), list[Launch]()
    options.pop("layout", None)  # the strides say it
    n_queries, n_keys = q.shape[-2], k.shape[-2]
    if "attn_mask" in options:
        options["attn_mask"] = options["attn_mask"].broadcast_to((*q.shape[:-1], n_keys))
        if q.ndim > 4:  # a broadcast view's batch axes cannot be merged
            return [launch for i in range(len(q)) for launch in launches(step, *_element(i, arrays, device, options))]

    seen = min(n_keys, n_queries + options.get("query_offset", n_keys))
    if seen <= 0:
        return strided_copy.fill(out, 0) + (strided_copy.fill(options["lse"], -math.inf) if "lse" in options else [])
    if seen < n_keys:  # the later keys may hold NaN, which even a weight of zero would spread
        k, v = (_first_keys(array, seen, "strides" in step.takes, before) for array in (k, v))

    if (scale := options["scale"]) is not None and scale <= 0:
        # Kernels take the largest score before they scale it, so the sign of the scale goes into q.
        unsigned, q, options["scale"] = q, scratch(q, q.shape), -scale or 1.0
        before += strided_copy.plan(unsigned, q, -1 if scale else 0)

    if "key_lengths" in options:
        lengths = options["key_lengths"]
        lengths = lengths if lengths.ndim else lengths[None]
        if lengths.dtype != np.int32 or not lengths.contiguous:
            given, lengths = lengths, scratch(q, (lengths.size,), np.int32)
            before += narrow_lengths.plan(given, lengths, n_keys)
        options["key_lengths"] = lengths.reshape(-1)
    if "attn_mask" in options:
        options["attn_mask"] = options["attn_mask"][(None,) * (4 - q.ndim)][:, :, :, :seen]
    if "lse" in options:
        heads = ((1, *q.shape)[-3],) if "strides" in step.takes else ()
        options["lse"] = options["lse"].reshape(-1, *heads, n_queries)
    return before + step.launches([q, k, v, out], device, options)


def _element(i: int, arrays: Sequence[Array], device: Device, options: Mapping[str, Any]) -> tuple[Any, ...]:
    """The same call, on one element of the first batch axis."""
    parts = {name: options[name][i] for name in ("attn_mask", "key_lengths", "lse") if name in options}
    return [array[i] for array in arrays], device, {**options, **parts}


def _first_keys(array: Array, count: int, takes_strides: bool, copies: list[Launch]) -> Array:
    part = array[(slice(None),) * (array.ndim - 2) + (slice(count),)]
    if part.contiguous or (takes_strides and part.ndim <= 4):
        return part
    dense = scratch(array, part.shape)
    copies += strided_copy.plan(part, dense)
    return dense
