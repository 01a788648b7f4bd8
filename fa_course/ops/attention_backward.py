"""`fa.attention_backward`: its arguments, its choice of step and its float64 reference."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fa_course.hardware import Array, Device
from fa_course.kernels.attention_backward import STEPS
from fa_course.kernels.attention_backward.parts.sunken_rows import SUNKEN
from fa_course.kernels.step import DTYPES, Launch, Step

from . import attention_backward_benchmarks, attention_backward_launches, dispatch
from .accuracy import Tolerance
from .attention import ATTENTION, LADDER_HEAD_DIM, TOLERANCES, dimensions, scores_of
from .base import Case, Operand, Operation, Shape, SpotCheck
from .prepare import obstacle_to

# With no `step`, a call gets the first of these that takes it and can run on the device. The last takes every call.
CANDIDATES = ("hopper", "tensor_cores", "recomputed")


def attention_backward(
    d_out: Any,
    q: Any,
    k: Any,
    v: Any,
    out: Any,
    lse: Any,
    *,
    causal: bool = False,
    query_offset: int = 0,
    scale: float | None = None,
    window: int | None = None,
    key_lengths: Any = None,
    attn_mask: Any = None,
    softcap: float | None = None,
    d_lse: Any = None,
    step: str | Step | None = None,
) -> Any:
    """The gradients `(dq, dk, dv)` of a loss whose gradient by attention's result is `d_out`.

    `out` and `lse` are what `fa.attention(q, k, v, return_lse=True)` gave, and the options must be that call's. Heads
    have at most 128 columns. `d_lse` is the gradient by `lse`, for a loss that uses that too. PyTorch tensors need no
    call of this: `fa.attention` takes part in autograd.

    `step` is a `Step` or one of `fa.steps("attention_backward")`. Without it the fastest runs. Only "recomputed" gives
    the same bits in every run: the others add up `dq` with atomics, in whichever order their blocks finish.
    """
    return dispatch.call(
        ATTENTION_BACKWARD, (d_out, q, k, v, out, lse), step, None, causal=causal, query_offset=query_offset,
        scale=scale, window=window, key_lengths=key_lengths, attn_mask=attn_mask, softcap=softcap, d_lse=d_lse,
    )  # fmt: skip


def head_size_problem(head_dim: int, value_dim: int) -> str | None:
    if head_dim <= LADDER_HEAD_DIM and value_dim <= LADDER_HEAD_DIM:
        return None
    return (
        f"d is {max(head_dim, value_dim)}, and the backward pass takes at most {LADDER_HEAD_DIM}: use more and "
        "smaller heads, or call fa.attention under torch.no_grad() if you need no gradients"
    )


class AttentionBackward(Operation):
    """A case is one of attention's."""

    name = "attention_backward"
    steps = STEPS
    inputs = (
        *map(Operand, ("d_out", "q", "k", "v", "out")),
        Operand("lse", np.dtype(np.float32)),
        Operand("d_lse", np.dtype(np.float32), keyword=True),
        *ATTENTION.inputs[3:],
    )
    outputs = (Operand("dq"), Operand("dk"), Operand("dv"))
    shape_names = ATTENTION.shape_names
    unit = "TFLOP/s"
    peers = attention_backward_benchmarks.PEERS
    benchmarks = attention_backward_benchmarks.BENCHMARKS
    check_cases: Sequence[Case] = (
        Case((2, 2, 131, 70, 64)),
        Case((1, 2, 33, 133, 21)),
        Case((1, 1, 67, 135, 128)),
        Case((1, 4, 2, 150, 171, 64), {"causal": True, "query_offset": 21}),
        Case((1, 1, 200, 128), {"causal": True, "window": 70, "softcap": 2.0}),
    )

    def accept(self, name: str, value: Any, others: Mapping[str, Any]) -> Any:
        return value if name == "d_lse" else ATTENTION.accept(name, value, others)

    def validate(self, *shapes: Shape, d_lse: Any = None, **options: Any) -> tuple[Shape, dict[str, Any]]:
        d_out, q, k, v, out, lse = shapes
        if "return_lse" in options:
            raise TypeError("attention_backward has no argument 'return_lse': see help(fa.attention_backward)")
        result, options = ATTENTION.validate(q, k, v, **options)
        for name, shape, wanted in (("d_out", d_out, result), ("out", out, result), ("lse", lse, result[:-1])):
            if shape != wanted:
                raise ValueError(f"{name} has shape {shape}, and q has {q}: pass one of shape {wanted}")
        if problem := head_size_problem(q[-1], v[-1]):
            raise ValueError(problem)
        if d_lse is None:
            return q, options
        if d_lse.shape != lse:
            raise ValueError(f"d_lse has shape {d_lse.shape}: pass one of the shape of lse, {lse}")
        return q, {**options, "d_lse": d_lse}

    def output_shapes(self, first: Shape, shapes: Sequence[Shape], options: Mapping[str, Any]) -> dict[str, Shape]:
        return dict(zip(("dq", "dk", "dv"), shapes[1:4], strict=True))

    def refusal(self, step: Step, shapes: Sequence[Shape], options: Mapping[str, Any]) -> str | None:
        if "d_lse" in options and "d_lse" not in step.parameters:
            return "d_lse"
        return ATTENTION.refusal(step, shapes[1:4], options)

    def choose(self, precision: str, shapes: Sequence[Shape], options: Mapping[str, Any], device: Device) -> str:
        return next(
            step.name
            for step in map(self.step, CANDIDATES)
            if precision in step.precisions and not self.refusal(step, shapes, options)
            if not obstacle_to(step, shapes, device, precision)
        )

    def launches(self, step: Step, arrays: Sequence[Array], device: Device, options: Mapping[str, Any]) -> list[Launch]:
        return attention_backward_launches.launches(step, arrays, device, options)

    def reference(self, *inputs: Any, **options: Any) -> Any:
        """It starts from the given `out` and `lse`, as the kernels do, so it can be asked about some keys alone."""
        d_out, q, k, v, out, lse = (np.asarray(array, np.float64) for array in inputs)
        plain = self.validate(d_out.shape, q.shape, k.shape, v.shape, out.shape, lse.shape, **options)[1]
        scores, slope, keys, values = scores_of(q, k, v, options, plain)
        weights = np.exp(scores - np.where(np.isneginf(lse), np.inf, lse)[..., None])
        delta = (d_out * out).sum(axis=-1) - np.asarray(plain.get("d_lse", 0), np.float64)
        sunken = (lse < SUNKEN) & np.isfinite(lse)
        weights[sunken] /= weights[sunken].sum(axis=-1, keepdims=True)
        d_scores = weights * (d_out @ values.mT - delta[..., None]) * slope
        if attention_backward_launches.has_lone_keys(k.shape[-2], plain):
            d_scores[...] = 0

        def by_kv_head(gradient: np.ndarray, like: np.ndarray) -> np.ndarray:
            group = q.shape[-3] // max(k.shape[-3], 1) if q.ndim > 2 else 1
            return gradient.reshape(*like.shape[:-2], group, *like.shape[-2:]).sum(axis=-3)

        return d_scores @ keys, by_kv_head(d_scores.mT @ q, k), by_kv_head(weights.mT @ d_out, v)

    def tolerance(self, precision: str, case: Case) -> Tolerance:
        """Twice attention's. A key that serves many queries has a larger gradient, and so a larger rounding error."""
        _, heads, kv_heads, nq, nk, _ = dimensions(case.shape)
        relative, absolute = TOLERANCES[precision]
        return Tolerance(2 * relative, 2 * absolute * max(1, heads * nq / max(kv_heads * nk, 1)) ** 0.5)

    def input_shapes(self, shape: Shape) -> tuple[Shape, ...]:
        q, k, v = ATTENTION.input_shapes(shape)
        return q, q, k, v, q, q[:-1]

    def axis_names(self, shape: Shape) -> tuple[str, ...]:
        return ATTENTION.axis_names(shape)

    def make_inputs(self, case: Case, precision: str = "fp32", seed: int = 0) -> tuple[np.ndarray, ...]:
        """`out` and `lse` are the forward pass's, rounded."""
        d_out, q, k, v = super().make_inputs(case, precision, seed)[:4]
        out, lse = ATTENTION.reference(q, k, v, return_lse=True, **case.options)
        return d_out, q, k, v, out.astype(DTYPES[precision]), lse.astype(np.float32)

    def derive_inputs(self, case: Case, inputs: Sequence[Any], device: Device) -> list[Launch]:
        return attention_backward_launches.forward(ATTENTION, inputs[1:], device, case.options)

    def flops(self, case: Case) -> float:
        """Five products, where the forward pass has two."""
        return 2.5 * ATTENTION.flops(case)

    def spot_checks(self, case: Case) -> Iterator[SpotCheck]:
        """dq of a few queries, with all their keys; and dk and dv of a few keys, with all their queries."""
        batch, heads, kv_heads, nq, nk, _ = dimensions(case.shape)
        group, everything = heads // kv_heads, slice(None)
        for b, h, share in ((0, 0, 0), (batch // 2, kv_heads // 2, 0.5), (batch - 1, kv_heads - 1, 1)):
            query, key = (int(share * max(n - 32, 0)) for n in (nq, nk))
            for which, rows, keys in ((0, slice(query, query + 32), everything), *_both(slice(key, key + 32))):
                options = dict(case.options)
                if options.get("causal"):
                    options["query_offset"] = options.get("query_offset", 0) + (rows.start or 0) - (keys.start or 0)
                if options.get("key_lengths") is not None:
                    options["key_lengths"] = options["key_lengths"][b] - (keys.start or 0)
                by_query, by_key = (b, slice(h * group, (h + 1) * group), rows), (b, slice(h, h + 1), keys)
                parts = (by_query, by_query, by_key, by_key, by_query, by_query)
                yield SpotCheck(parts, by_key if which else by_query, options, which)


def _both(keys: slice) -> tuple[tuple[int, slice, slice], ...]:
    return (1, slice(None), keys), (2, slice(None), keys)


ATTENTION_BACKWARD = AttentionBackward()
