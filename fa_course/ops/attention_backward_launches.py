"""What the backward pass does around a step's plan, so that no kernel has to: unseen keys, and the operands' axes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fa_course.hardware import Array, Device
from fa_course.kernels.attention.parts import narrow_lengths
from fa_course.kernels.attention.parts.score_options import Options
from fa_course.kernels.attention_backward.parts import sunken_rows
from fa_course.kernels.common import strided_copy
from fa_course.kernels.step import Launch, Step, scratch

from .base import Operation
from .prepare import prepare


def launches(step: Step, arrays: Sequence[Array], device: Device, options: Mapping[str, Any]) -> list[Launch]:
    """A step's launches for a validated call. It gets `lse` by name, and the other options as attention's steps do."""
    options, around = dict(options), []
    q, n_keys = arrays[1], arrays[2].shape[-2]
    if "attn_mask" in options:
        options["attn_mask"] = options["attn_mask"].broadcast_to((*q.shape[:-1], n_keys))
        if q.ndim > 4:  # a broadcast view's batch axes cannot be merged
            return [launch for i in range(len(q)) for launch in launches(step, *_element(i, arrays, device, options))]
    d_out, q, k, v, out, dq, dk, dv = map(_with_four_axes, (*arrays[:5], *arrays[6:]))
    options["lse"] = arrays[5]
    for name in sorted(options.keys() & {"lse", "d_lse"}):
        if not (given := options[name]).contiguous:
            options[name] = scratch(given, given.shape)
            around += strided_copy.plan(given, options[name])
        options[name] = options[name].reshape(q.shape[:3])

    seen = min(n_keys, q.shape[2] + options.get("query_offset", n_keys))
    if seen <= 0:
        return _zeros(dq, dk, dv)
    if seen < n_keys:  # the later keys may hold NaN, which even a weight of zero would spread
        around += _zeros(dk[:, :, seen:], dv[:, :, seen:])
        k, v, dk, dv = (array[:, :, :seen] for array in (k, v, dk, dv))

    if "key_lengths" in options:
        lengths = options["key_lengths"]
        lengths = lengths if lengths.ndim else lengths[None]
        if lengths.dtype != np.int32 or not lengths.contiguous:
            given, lengths = lengths, scratch(q, (lengths.size,), np.int32)
            around += narrow_lengths.plan(given, lengths, n_keys)
        options["key_lengths"] = lengths.reshape(-1)
    if "attn_mask" in options:
        mask = options["attn_mask"]
        options["attn_mask"] = mask[(None,) * (4 - mask.ndim)][:, :, :, :seen]
        if mask.dtype != np.bool_:
            d_lse = options.pop("d_lse", None)
            launch, d_out, options["d_lse"] = sunken_rows.plan(d_out, d_lse, q, k, Options(**options))
            around.append(launch)
    around += step.launches([d_out, q, k, v, out, dq, dk, dv], device, options)
    return around + _zeros(dq, dk) if has_lone_keys(n_keys, options) else around


def has_lone_keys(n_keys: int, options: Mapping[str, Any]) -> bool:
    """Whether no query has a choice of keys. Its one weight is then 1 whatever q and k are, so that dq and dk are
    exactly zero, where dP - delta would leave rounding errors."""
    return (n_keys == 1 or options.get("window") == 1) and options.get("d_lse") is None


def forward(attention: Operation, arrays: Sequence[Array], device: Device, options: Mapping[str, Any]) -> list[Launch]:
    """The launches that work out `out` and `lse`, of the GPU arrays (q, k, v, out, lse)."""
    named = dict(zip(("q", "k", "v", "out", "lse"), arrays, strict=True))
    plan = prepare(attention, None, {name: named[name].spec for name in "qkv"}, {**options, "return_lse": True}, device)
    return plan.bind(plan.memory(named))


def _with_four_axes(array: Array) -> Array:
    return array[(None,) * (4 - array.ndim)] if array.ndim <= 4 else array.reshape(-1, *array.shape[-3:])


def _zeros(*arrays: Array) -> list[Launch]:
    return [launch for array in arrays for launch in strided_copy.fill(array, 0)]


def _element(i: int, arrays: Sequence[Array], device: Device, options: Mapping[str, Any]) -> tuple[Any, ...]:
    """The same call, on one element of the first batch axis."""
    parts = {name: options[name][i] for name in ("attn_mask", "key_lengths", "d_lse") if name in options}
    return [array[i] for array in arrays], device, {**options, **parts}
