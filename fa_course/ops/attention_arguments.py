"""The checks of `fa.attention`'s arguments."""

import math
from typing import Any

import numpy as np

from fa_course.hardware.dtypes import is_float
from fa_course.runtime import GpuArray, Spec, interop

from . import arguments
from .base import Shape

MAX_HEAD_DIM = 1024
SCALE_RANGE = (1e-30, 1e30)


def check_shapes(q: Shape, k: Shape, v: Shape) -> None:
    for name, shape in (("q", q), ("k", k), ("v", v)):
        if len(shape) < 2:
            raise ValueError(f"{name} has shape {shape}: give it at least two axes, (n, d)")
    if v[:-1] != k[:-1] or bool(v[-1]) != bool(k[-1]):
        raise ValueError(f"v has shape {v} and k has {k}: give them the same shape, but for the size of a head")
    if k[-1] != q[-1]:
        raise ValueError(f"k has shape {k} and q has {q}: give them the same last axis, d")
    if len(k) != len(q) or k[:-3] != q[:-3]:
        raise ValueError(f"k has shape {k} and q has {q}: give them the same number of axes and the same batch axes")
    if len(q) > 2 and q[-3] != k[-3] and (not k[-3] or q[-3] % k[-3]):
        raise ValueError(f"q has {q[-3]} heads and k has {k[-3]}: the heads of q must be a multiple of those of k")
    for name, shape in (("q", q), ("v", v)):
        if shape[-1] > MAX_HEAD_DIM:
            fix = "split it into more heads"
            raise ValueError(f"{name} has d = {shape[-1]}, and no step takes more than {MAX_HEAD_DIM}: {fix}")


def plan_options(
    q: Shape,
    k: Shape,
    causal: Any = False,
    query_offset: Any = 0,
    scale: Any = None,
    window: Any = None,
    key_lengths: Any = None,
    attn_mask: Any = None,
    softcap: Any = None,
    return_lse: Any = False,
    layout: Any = None,
    **unknown: Any,
) -> dict[str, Any]:
    """What a plan receives: `scale`, and whatever else the call has. Here an array is only a shape and a dtype."""
    if unknown:
        raise TypeError(f"fa.attention has no option {min(unknown)!r}: see help(fa.attention)")
    options = {"scale": _factor("scale", scale), **_band(q[-2], k[-2], causal, query_offset, window)}
    if softcap is not None:
        options["softcap"] = _factor("softcap", softcap)
        if options["softcap"] <= 0:
            raise ValueError(f"softcap is {softcap}: pass a positive number, or None for no cap")
    if key_lengths is not None:
        options["key_lengths"] = _checked_lengths(_spec(key_lengths), q)
    if attn_mask is not None:
        options["attn_mask"] = _checked_mask(_spec(attn_mask), (*q[:-1], k[-2]))
    if arguments.flag("return_lse", return_lse):
        options["lse"] = Spec(q[:-1], np.dtype(np.float32))
    if layout is not None:  # only a benchmark's case has one
        if layout != "model":
            raise ValueError(f'layout is {layout!r}: pass "model" for (batch, n, heads, d), or leave it out')
        options["layout"] = layout
    return options


def taken_lengths(key_lengths: Any, q: Any, k: Any) -> Any:
    """`key_lengths` beside q. Those from the host are checked, which a GPU's cannot be without waiting for it."""
    lengths = interop.take("key_lengths", key_lengths)
    if isinstance(lengths, GpuArray):
        return key_lengths
    queries, keys = interop.take("q", q), interop.take("k", k)
    if lengths.size and keys.ndim > 1:
        _checked_lengths(_spec(lengths), queries.shape)
        if (wrong := lengths[(lengths < 0) | (lengths > keys.shape[-2])]).size:
            raise ValueError(f"key_lengths holds {wrong[0]}: pass lengths from 0 to k's {keys.shape[-2]} keys")
    lengths = lengths.astype(np.int32)
    return interop.upload("key_lengths", lengths, queries, q) if isinstance(queries, GpuArray) else lengths


def taken_mask(attn_mask: Any, q: Any, k: Any) -> Any:
    """A host's mask in a type that kernels read, with each broadcast axis cut to length 1 so that it stays small."""
    mask = interop.take("attn_mask", attn_mask)
    if isinstance(mask, GpuArray):
        return attn_mask
    if len(queries := interop.take("q", q).shape) > 1 and len(keys := interop.take("k", k).shape) > 1:
        _checked_mask(_spec(mask), (*queries[:-1], keys[-2]))
    mask = mask[(*(slice(None) if stride else slice(1) for stride in mask.strides), ...)]
    if is_float(mask.dtype) and (mask.itemsize > 4 or not mask.dtype.isnative):
        lowest = np.finfo(np.float32).min  # stands for the lowest value of a wider type
        with np.errstate(over="ignore"):
            return np.where(np.isfinite(mask), np.maximum(mask, lowest), mask).astype(np.float32)
    return mask


def _spec(array: Any) -> Spec:
    return array if isinstance(array, Spec) else Spec(np.shape(array), np.asarray(array).dtype)


def _factor(name: str, value: Any) -> float | None:
    if value is None:
        return None
    value = arguments.finite(name, value)
    if value and not SCALE_RANGE[0] <= math.fabs(value) <= SCALE_RANGE[1]:
        zero = "0 or " * (name == "scale")
        raise ValueError(f"{name} is {value}, too extreme for float32: pass {zero}a size from 1e-30 to 1e30")
    return value


def _band(nq: int, nk: int, causal: Any, query_offset: Any, window: Any) -> dict[str, Any]:
    """The same mask in numbers no bigger than the problem. A window that hides nothing is left out."""
    query_offset = arguments.integer("query_offset", query_offset)
    if window is not None and (window := arguments.integer("window", window)) < 1:
        raise ValueError(f"window is {window}: pass 1 or more, as a query's window includes itself, or None")
    if not arguments.flag("causal", causal):
        for name, value in (("query_offset", query_offset), ("window", window)):
            if value:
                raise ValueError(f"{name} is {value}, which means nothing without a mask: pass causal=True too")
        return {}
    offset = max(-nq, min(query_offset, nk))
    if window is None or window >= nq + query_offset:
        return {"causal": True, "query_offset": offset}
    window -= query_offset - offset
    return {"causal": True, "query_offset": offset, "window": window} if window > 0 else _band(nq, nk, True, -nq, None)


def _checked_lengths(lengths: Spec, q: Shape) -> Spec:
    if lengths.dtype.kind not in "iu":
        raise TypeError(f"key_lengths holds {lengths.dtype} values: pass integers, such as mask.sum(-1)")
    if lengths.shape not in (q[:-3], q[:-3] or (1,)):
        raise ValueError(
            f"key_lengths has shape {lengths.shape}, and q has {q}: pass one length for each element of the batch, "
            f"in shape {q[:-3] or (1,)}"
        )
    return lengths


def _checked_mask(mask: Spec, scores: Shape) -> Spec:
    if mask.dtype != np.bool_ and not is_float(mask.dtype):
        raise TypeError(f"attn_mask holds {mask.dtype} values: pass booleans (True where seen), or floats to add")
    sizes = zip(reversed(mask.shape), reversed(scores), strict=False)
    if len(mask.shape) > len(scores) or any(size not in (1, wanted) for size, wanted in sizes):
        raise ValueError(f"attn_mask has shape {mask.shape}: pass one that broadcasts to the scores' shape, {scores}")
    return mask
