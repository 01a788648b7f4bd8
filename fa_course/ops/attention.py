"""`fa.attention`: its arguments, its choice of step and its float64 reference."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fa_course.hardware import Array, Device
from fa_course.kernels.attention import STEPS
from fa_course.kernels.step import Launch, Step
from fa_course.runtime import interop
from fa_course.runtime.layout import contiguous_strides

from . import attention_arguments, attention_benchmarks, attention_launches, dispatch, wide_choice
from .accuracy import Tolerance
from .attention_arguments import MAX_HEAD_DIM as MAX_HEAD_DIM
from .attention_arguments import SCALE_RANGE as SCALE_RANGE
from .base import Benchmark, Case, Operand, Operation, Shape, SpotCheck
from .prepare import obstacle_to

LADDER_HEAD_DIM = 128
TOLERANCES = {"fp32": Tolerance(1e-5, 1e-4), "fp16": Tolerance(1e-3, 4e-3), "bf16": Tolerance(8e-3, 3e-2)}

# With no `step`, a call gets the first of these that takes it and can run on the device. The last takes every call.
# A step's file may narrow that down with `worthwhile(shapes, device)`. WIDE stands for `wide_choice`'s pick.
WIDE = "wide"
CANDIDATES = (
    "split_keys", "split_keys_fp32", "hopper", "tuned", WIDE, "general", "tensor_cores_fp32", "masked_fp32",
    "general_fp32",
)  # fmt: skip


def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    causal: bool = False,
    query_offset: int = 0,
    scale: float | None = None,
    window: int | None = None,
    key_lengths: Any = None,
    attn_mask: Any = None,
    softcap: float | None = None,
    return_lse: bool = False,
    step: str | Step | None = None,
    out: Any = None,
) -> Any:
    """softmax(q @ k.T * scale) @ v, as PyTorch's `scaled_dot_product_attention` computes it.

    q is (..., heads, nq, d), k is (..., kv_heads, nk, d) and v is (..., kv_heads, nk, dv); plain (n, d) works too.
    Query head `h` reads key head `h // (heads // kv_heads)`. `scale` is 1 / sqrt(d) by default.

    - With `causal`, query `i` sees keys `j <= i + query_offset`, and with `window` only the last so many of those.
    - `key_lengths` has an integer for each element of the batch. Keys from there on are not seen.
    - `attn_mask` broadcasts to (..., heads, nq, nk). It is True where a key is seen, or holds floats to add.
    - `softcap=c` turns a scaled score `s` into `c * tanh(s / c)`, before any mask.
    - `return_lse` gives `(result, lse)`, where `lse` is each row's log(sum(exp(score))) in float32.

    A query that sees no key gives zeros, and an `lse` of minus infinity.

    `step` is a `Step` or one of `fa.steps("attention")`. Without it the fastest runs: in fp16 or bf16 if all inputs
    are, else in fp32. The result has the step's precision and the library of q. It is contiguous; for another layout,
    pass a transposed view as `out`.

    PyTorch tensors work with autograd, autocast and `torch.compile`.
    """
    options = {
        "causal": causal, "query_offset": query_offset, "scale": scale, "window": window, "key_lengths": key_lengths,
        "attn_mask": attn_mask, "softcap": softcap,
    }  # fmt: skip
    if interop.is_followed(q, k, v, attn_mask):
        from . import autograd

        return autograd.attention(q, k, v, step, out, return_lse, options)
    return dispatch.call(ATTENTION, (q, k, v), step, out, return_lse=return_lse, **options)


class Attention(Operation):
    """A case's shape is (batch, heads, n, d), (batch, heads, nq, nk, d) or (batch, heads, kv_heads, nq, nk, d).

    Its options are those of `attention`, and `layout="model"` for arrays that are stored as (batch, n, heads, d).
    """

    name = "attention"
    steps = STEPS
    inputs = (*map(Operand, "qkv"), *(Operand(name, keyword=True, as_is=True) for name in ("key_lengths", "attn_mask")))
    outputs = (Operand("out"), Operand("lse", np.dtype(np.float32), keyword=True, blank=-math.inf))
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

    def accept(self, name: str, value: Any, others: Mapping[str, Any]) -> Any:
        take = attention_arguments.taken_mask if name == "attn_mask" else attention_arguments.taken_lengths
        return take(value, others["q"], others["k"])

    def validate(self, *shapes: Shape, **options: Any) -> tuple[Shape, dict[str, Any]]:
        q, k, v = shapes
        attention_arguments.check_shapes(q, k, v)
        return (*q[:-1], v[-1]), attention_arguments.plan_options(q, k, **options)

    def output_shapes(self, first: Shape, shapes: Sequence[Shape], options: Mapping[str, Any]) -> dict[str, Shape]:
        return {"out": first, "lse": first[:-1]} if "lse" in options else {"out": first}

    def refusal(self, step: Step, shapes: Sequence[Shape], options: Mapping[str, Any]) -> str | None:
        q, k, v = shapes
        if q[-1] != v[-1] and "value_size" not in step.takes:
            return "v with another head size than q and k"
        if max(q[-1], v[-1]) > LADDER_HEAD_DIM and "wide" not in step.takes:
            return f"d = {max(q[-1], v[-1])} (its limit is {LADDER_HEAD_DIM})"
        if refused := super().refusal(step, shapes, {**options, "layout": None}):
            return "return_lse=True" if refused == "lse" else refused
        return "k and v with fewer heads than q" if q[:-2] != k[:-2] and "grouped_heads" not in step.takes else None

    def choose(self, precision: str, shapes: Sequence[Shape], options: Mapping[str, Any], device: Device) -> str:
        if shapes[0][-2] + options.get("query_offset", math.inf) < shapes[1][-2]:  # a step gets a slice of the keys
            return self.choose_strided(precision, shapes, options, device)
        return next(self._candidates(precision, shapes, options, device)).name

    def choose_strided(
        self, precision: str, shapes: Sequence[Shape], options: Mapping[str, Any], device: Device
    ) -> str:
        steps = list(self._candidates(precision, shapes, options, device))
        in_place = next(step for step in steps if "strides" in step.takes)
        # Repacking costs less than doing without tensor cores, or than taking a wide head in turns.
        slower = "tensor_cores" not in in_place.requires and (
            "tensor_cores" in steps[0].requires or shapes[0][-1] > LADDER_HEAD_DIM
        )
        return (steps[0] if slower else in_place).name

    def _candidates(
        self, precision: str, shapes: Sequence[Shape], options: Mapping[str, Any], device: Device
    ) -> Iterator[Step]:
        """The steps that can run a call, the fastest first."""
        for name in CANDIDATES:
            if name == WIDE:
                if shapes[0][-1] <= LADDER_HEAD_DIM:
                    continue
                name = wide_choice.fastest(precision, shapes[0], shapes[1], options, device)
            step = STEPS[name]
            worthwhile = step.beside_plan("worthwhile")
            if precision in step.precisions and not self.refusal(step, shapes, options):
                if (not worthwhile or worthwhile(shapes, device)) and not obstacle_to(step, shapes, device, precision):
                    yield step

    def launches(self, step: Step, arrays: Sequence[Array], device: Device, options: Mapping[str, Any]) -> list[Launch]:
        return attention_launches.launches(step, arrays, device, options)

    def reference(self, *inputs: Any, **options: Any) -> Any:
        q, k, v = (np.asarray(array, np.float64) for array in inputs)
        given, options = options, self.validate(q.shape, k.shape, v.shape, **options)[1]
        scores, _, _, v = scores_of(q, k, v, given, options)
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            largest = scores.max(axis=-1, keepdims=True, initial=np.finfo(np.float64).min)
            weights = np.exp(scores - largest)
            total = weights.sum(axis=-1, keepdims=True)
            result = weights / np.maximum(total, 1) @ v
            return (result, (largest + np.log(total))[..., 0]) if "lse" in options else result

    def tolerance(self, precision: str, case: Case) -> Tolerance:
        return TOLERANCES[precision]

    def input_shapes(self, shape: Shape) -> tuple[Shape, ...]:
        batch, heads, kv_heads, nq, nk, d = dimensions(shape)
        return (batch, heads, nq, d), (batch, kv_heads, nk, d), (batch, kv_heads, nk, d)

    def strides(self, case: Case, shape: Shape, itemsize: int) -> Shape | None:
        if case.options.get("layout") is None:
            return None
        batch, token, head, element = contiguous_strides((shape[0], shape[2], shape[1], shape[3]), itemsize)
        return batch, head, token, element

    def axis_names(self, shape: Shape) -> tuple[str, ...]:
        longer = {5: ("batch", "heads", "nq", "nk", "d"), 6: ("batch", "heads", "kv_heads", "nq", "nk", "d")}
        return longer.get(len(shape), self.shape_names)

    def flops(self, case: Case) -> float:
        """Two products of 2 * d operations for each pair of a query and a key that it sees."""
        batch, heads, _, nq, nk, d = dimensions(case.shape)
        options, pairs = case.options, batch * nq * nk
        if options.get("causal") or options.get("key_lengths") is not None:
            lengths = np.reshape(nk if options.get("key_lengths") is None else options["key_lengths"], (-1, 1))
            stop = np.arange(nq) + 1 + (options.get("query_offset", 0) if options.get("causal") else nk)
            start = stop - options["window"] if options.get("window") else 0
            pairs = int((np.clip(stop, 0, lengths) - np.clip(start, 0, lengths)).sum()) * batch // len(lengths)
        return 4.0 * heads * pairs * d

    def spot_checks(self, case: Case) -> Iterator[SpotCheck]:
        batch, heads, kv_heads, nq, nk, _ = dimensions(case.shape)
        for b, h, first in ((0, 0, 0), (batch // 2, heads // 2, nq // 2), (batch - 1, heads - 1, max(nq - 32, 0))):
            rows, keys = (b, h, slice(first, first + 32)), (b, h // (heads // kv_heads))
            options = dict(case.options)
            if options.get("causal"):
                options["query_offset"] = options.get("query_offset", 0) + first
            if options.get("key_lengths") is not None:
                options["key_lengths"] = options["key_lengths"][b]
            if options.get("attn_mask") is not None:
                options["attn_mask"] = np.broadcast_to(options["attn_mask"], (batch, heads, nq, nk))[rows]
            options.pop("return_lse", None)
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


def scores_of(
    q: np.ndarray, k: np.ndarray, v: np.ndarray, given: Mapping[str, Any], options: Mapping[str, Any]
) -> tuple[np.ndarray, Any, np.ndarray, np.ndarray]:
    """What the softmax gets, its derivative by q . k, and k and v with a head for each of q's.

    `given` are a call's options, and `options` the same once validated.
    """
    if q.ndim > 2 and q.shape[-3] != k.shape[-3]:
        k, v = (np.repeat(array, q.shape[-3] // array.shape[-3], axis=-3) for array in (k, v))
    seen = _band(q.shape[-2], k.shape[-2], options)
    if "key_lengths" in options:
        lengths = np.asarray(given["key_lengths"]).reshape((*q.shape[:-3], 1, 1, 1)[-q.ndim :])
        seen = seen & (np.arange(k.shape[-2]) < lengths)
    used = np.expand_dims(seen.any(axis=-2), -1)  # unseen keys may hold anything
    k, v = np.where(used, k, 0), np.where(used, v, 0)
    slope = max(q.shape[-1], 1) ** -0.5 if options["scale"] is None else options["scale"]
    with np.errstate(invalid="ignore", over="ignore"):
        scores = q @ k.swapaxes(-1, -2) * slope
        if "softcap" in options:
            fraction = np.tanh(scores / options["softcap"])
            scores, slope = options["softcap"] * fraction, slope * (1 - fraction**2)
        if "attn_mask" in options:
            mask = np.asarray(given["attn_mask"])
            scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask.astype(np.float64)
    return np.where(seen, scores, -np.inf), slope, k, v


def _band(nq: int, nk: int, options: Mapping[str, Any]) -> np.ndarray:
    """Where the causal mask and the window let a query see a key."""
    offset = options.get("query_offset", nk)
    return np.tri(nq, nk, offset, bool) & ~np.tri(nq, nk, offset - options.get("window", nq + nk), bool)


ATTENTION = Attention()
