"""`fa.attention`: its arguments, its choice of step and its float64 reference."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fa_course.hardware import Array, Device
from fa_course.kernels.attention import STEPS
from fa_course.kernels.common import strided_copy
from fa_course.kernels.step import Launch, Step, scratch

from . import arguments, attention_benchmarks, dispatch, wide_choice
from .accuracy import Tolerance
from .base import Benchmark, Case, Operand, Operation, Shape, SpotCheck

LADDER_HEAD_DIM = 128
MAX_HEAD_DIM = 1024
SCALE_RANGE = (1e-30, 1e30)


def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    causal: bool = False,
    query_offset: int = 0,
    scale: float | None = None,
    step: str | Step | None = None,
    out: Any = None,
) -> Any:
    """softmax(q @ k.T * scale) @ v, as PyTorch's `scaled_dot_product_attention` computes it. Forward only.

    q is (..., heads, nq, d), and k and v are (..., kv_heads, nk, d); plain (n, d) works too. Query head `h` reads key
    head `h // (heads // kv_heads)`. With `causal`, query `i` sees keys `j <= i + query_offset`, and a query that sees
    no key gives zeros. `scale` is 1 / sqrt(d) by default.

    `step` is a `Step` or one of `fa.steps("attention")`. Without it the fastest runs: in fp16 for float16 input, else
    in fp32. The result has the step's precision and the library of q.
    """
    return dispatch.call(ATTENTION, (q, k, v), step, out, causal=causal, query_offset=query_offset, scale=scale)


class Attention(Operation):
    """A case's shape is (batch, heads, n, d), (batch, heads, nq, nk, d) or (batch, heads, kv_heads, nq, nk, d)."""

    name = "attention"
    steps = STEPS
    inputs = (Operand("q"), Operand("k"), Operand("v"))
    shape_names = ("batch", "heads", "n", "d")
    unit = "TFLOP/s"
    peers = attention_benchmarks.PEERS
    benchmarks: Sequence[Benchmark] = attention_benchmarks.BENCHMARKS
    check_cases: Sequence[Case] = (
        Case((2, 2, 131, 70, 64)),
        Case((1, 2, 33, 133, 21)),
        Case((1, 1, 67, 35, 128)),
        Case((1, 4, 2, 150, 171, 64), {"causal": True, "query_offset": 21}),
        Case((1, 1, 19, 37, 200)),
    )

    def validate(self, *shapes: Shape, **options: Any) -> tuple[Shape, dict[str, Any]]:
        _check_shapes(*shapes)
        return shapes[0], _plan_options(shapes[0][-2], shapes[1][-2], **options)

    def refusal(self, step: Step, shapes: Sequence[Shape], options: Mapping[str, Any]) -> str | None:
        q, k, _ = shapes
        if q[-1] > LADDER_HEAD_DIM and "wide" not in step.takes:
            return f"d = {q[-1]} (its limit is {LADDER_HEAD_DIM})"
        if refused := super().refusal(step, shapes, options):
            return refused
        return "k and v with fewer heads than q" if q[:-2] != k[:-2] and "grouped_heads" not in step.takes else None

    def choose(self, precision: str, shapes: Sequence[Shape], options: Mapping[str, Any], device: Device) -> str:
        if shapes[0][-1] > LADDER_HEAD_DIM:
            return wide_choice.fastest(precision, shapes[0], shapes[1], options, device)
        return "tuned" if precision == "fp16" else "masked_fp32"

    def launches(self, step: Step, arrays: Sequence[Array], device: Device, options: Mapping[str, Any]) -> list[Launch]:
        scale = options["scale"]
        if scale is None or scale > 0:
            return step.launches(arrays, device, options)
        # Kernels take the largest score before they scale it, so the sign of the scale goes into q.
        q, *others = arrays
        signed_q = scratch(q, q.shape)
        signing = strided_copy.plan(q, signed_q, -1 if scale else 0)
        return signing + step.launches([signed_q, *others], device, {**options, "scale": -scale or 1.0})

    def reference(self, *inputs: Any, **options: Any) -> np.ndarray:
        q, k, v = (np.asarray(array, np.float64) for array in inputs)
        options = self.validate(q.shape, k.shape, v.shape, **options)[1]
        if not q.size or not k.size:
            return np.zeros(q.shape)
        if q.ndim > 2:
            k, v = (np.repeat(array, q.shape[-3] // array.shape[-3], axis=-3) for array in (k, v))
        with np.errstate(invalid="ignore"):
            scores = q @ k.swapaxes(-1, -2) * (q.shape[-1] ** -0.5 if options["scale"] is None else options["scale"])
        if options.get("causal"):
            scores = np.where(np.tri(q.shape[-2], k.shape[-2], options["query_offset"], dtype=bool), scores, -np.inf)
        weights = np.exp(scores - scores.max(axis=-1, keepdims=True, initial=np.finfo(np.float64).min))
        return weights / np.maximum(weights.sum(axis=-1, keepdims=True), 1) @ v

    def tolerance(self, precision: str, case: Case) -> Tolerance:
        return Tolerance(1e-3, 4e-3) if precision == "fp16" else Tolerance(1e-5, 1e-4)

    def input_shapes(self, shape: Shape) -> tuple[Shape, ...]:
        batch, heads, kv_heads, nq, nk, d = dimensions(shape)
        return (batch, heads, nq, d), (batch, kv_heads, nk, d), (batch, kv_heads, nk, d)

    def axis_names(self, shape: Shape) -> tuple[str, ...]:
        longer = {5: ("batch", "heads", "nq", "nk", "d"), 6: ("batch", "heads", "kv_heads", "nq", "nk", "d")}
        return longer.get(len(shape), self.shape_names)

    def flops(self, case: Case) -> float:
        """Two products of 2 * d operations for each pair of a query and a key that it sees."""
        batch, heads, _, nq, nk, d = dimensions(case.shape)
        pairs = nq * nk
        if case.options.get("causal"):
            pairs = int(np.clip(np.arange(nq) + case.options.get("query_offset", 0) + 1, 0, nk).sum())
        return 4.0 * batch * heads * pairs * d

    def spot_checks(self, case: Case) -> Iterator[SpotCheck]:
        batch, heads, kv_heads, nq, _, _ = dimensions(case.shape)
        for b, h, first in ((0, 0, 0), (batch // 2, heads // 2, nq // 2), (batch - 1, heads - 1, max(nq - 32, 0))):
            rows, keys = (b, h, slice(first, first + 32)), (b, h // (heads // kv_heads))
            options = dict(case.options)
            if options.get("causal"):
                options["query_offset"] = options.get("query_offset", 0) + first
            yield SpotCheck((rows, keys, keys), rows, options)


def dimensions(shape: Shape) -> Shape:
    """A case's shape in full: (batch, heads, kv_heads, nq, nk, d)."""
    match shape:
        case (batch, heads, n, d):
            return batch, heads, heads, n, n, d
        case (batch, heads, nq, nk, d):
            return batch, heads, heads, nq, nk, d
        case (_, _, _, _, _, _):
            return shape
    raise ValueError(
        f"shape is {shape}: attention takes (batch, heads, n, d), (batch, heads, nq, nk, d) or "
        "(batch, heads, kv_heads, nq, nk, d)"
    )


def _check_shapes(q: Shape, k: Shape, v: Shape) -> None:
    for name, shape in (("q", q), ("k", k), ("v", v)):
        if len(shape) < 2:
            raise ValueError(f"{name} has shape {shape}: give it at least two axes, (n, d)")
    if v != k:
        raise ValueError(f"v has shape {v} and k has {k}: give them the same shape")
    if k[-1] != q[-1]:
        raise ValueError(f"k has shape {k} and q has {q}: give them the same last axis, d")
    if len(k) != len(q) or k[:-3] != q[:-3]:
        raise ValueError(f"k has shape {k} and q has {q}: give them the same number of axes and the same batch axes")
    if len(q) > 2 and q[-3] != k[-3] and (not k[-3] or q[-3] % k[-3]):
        raise ValueError(f"q has {q[-3]} heads and k has {k[-3]}: the heads of q must be a multiple of those of k")
    if q[-1] > MAX_HEAD_DIM:
        raise ValueError(f"q has d = {q[-1]}, and no step takes more than {MAX_HEAD_DIM}: split it into more heads")


def _plan_options(nq: int, nk: int, causal: Any = False, query_offset: Any = 0, scale: Any = None) -> dict[str, Any]:
    query_offset = arguments.integer("query_offset", query_offset)
    if scale is not None:
        scale = arguments.finite("scale", scale)
        if scale and not SCALE_RANGE[0] <= math.fabs(scale) <= SCALE_RANGE[1]:
            raise ValueError(f"scale is {scale}, too extreme for float32: pass 0 or a size from 1e-30 to 1e30")
    if arguments.flag("causal", causal):
        return {"scale": scale, "causal": True, "query_offset": max(-nq, min(query_offset, nk))}
    if query_offset:
        raise ValueError(f"query_offset is {query_offset}, which means nothing without a mask: pass causal=True too")
    return {"scale": scale}


ATTENTION = Attention()
