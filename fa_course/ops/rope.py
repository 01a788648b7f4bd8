"""`fa.rope`: its arguments, its float64 reference, and what it is timed on."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from fa_course.hardware import Device
from fa_course.kernels.rope import STEPS
from fa_course.kernels.rope.parts.table import angles, cos_twice, sin_twice
from fa_course.kernels.step import Step

from . import arguments, dispatch
from .accuracy import Tolerance
from .base import Benchmark, Case, Index, Operand, Operation, Peer, Shape, SpotCheck

MAX_POSITION = 2**31  # beyond it, even a float64 angle is coarser than a float32 result
SHAPES = [(32, 32, n, d) for n in (1024, 2048) for d in (128, 256)]
CASES = [Case(shape, options) for options in ({}, {"interleaved": True}) for shape in SHAPES]


def rope(
    x: Any,
    *,
    base: float = 10000.0,
    offset: int = 0,
    interleaved: bool = False,
    step: str | Step | None = None,
    out: Any = None,
) -> Any:
    """Rotary position embedding of x, which is (..., n, d) with d even.

    Pair `i` of the row at position `p = offset + row` turns by `p * base ** (-2 * i / d)` radians. The pair is
    `(i, i + d/2)`, or `(2i, 2i + 1)` when `interleaved`. The cosines and sines come from a table that is worked out in
    float64 and kept on the GPU between calls.

    `step` is a `Step` or one of `fa.steps("rope")`. The result is float16 or bfloat16 if x is, else float32, in the
    library of x.
    """
    return dispatch.call(ROPE, (x,), step, out, base=base, offset=offset, interleaved=interleaved)


@cache
def _eager_tables(n: int, d: int, base: float, offset: int, interleaved: bool, dtype: Any, device: Any) -> list[Any]:
    import torch

    angle = angles(offset, n, d, base)
    return [torch.from_numpy(make(angle, interleaved)).to(device, dtype) for make in (cos_twice, sin_twice)]


def _eager(x: Any, base: float = 10000.0, offset: int = 0, interleaved: bool = False) -> Any:
    """The formula that most models use, with its tables made beforehand."""
    import torch

    cos, sin = _eager_tables(*x.shape[-2:], base, offset, interleaved, x.dtype, x.device)
    if interleaved:
        rotated = torch.stack((-x[..., 1::2], x[..., ::2]), dim=-1).flatten(-2)
    else:
        firsts, seconds = x.chunk(2, dim=-1)
        rotated = torch.cat((-seconds, firsts), dim=-1)
    return x * cos + rotated * sin


class Rope(Operation):
    """A case's shape is that of x."""

    name = "rope"
    steps = STEPS
    inputs = (Operand("x"),)
    shape_names = ("batch", "heads", "n", "d")
    unit = "GB/s"
    peers = (Peer("eager", "PyTorch eager", _eager),)
    benchmarks = (
        Benchmark("ladder", CASES, tuple(STEPS), ("eager",), "fp32"),
        Benchmark("fp16", CASES, tuple(STEPS), ("eager",), "fp16"),
    )
    check_cases = (
        Case((2, 3, 37, 64)),
        Case((1, 5, 19, 48), {"interleaved": True, "offset": 100_000}),
        Case((1, 2, 33, 22), {"base": 500_000.0, "offset": 1000}),
        Case((1, 2, 7, 10), {"interleaved": True}),
    )

    def validate(self, *shapes: Shape, **options: Any) -> tuple[Shape, dict[str, Any]]:
        (shape,) = shapes
        if len(shape) < 2:
            raise ValueError(f"x has shape {shape}: give it at least two axes, (n, d)")
        if shape[-1] % 2:
            raise ValueError(f"x has d = {shape[-1]}, and RoPE turns pairs: give it an even last axis")
        return shape, _plan_options(shape[-2], **options)

    def choose(self, precision: str, shapes: Sequence[Shape], options: Mapping[str, Any], device: Device) -> str:
        return "fused"

    def reference(self, *inputs: Any, **options: Any) -> np.ndarray:
        (x,) = (np.asarray(array, np.float64) for array in inputs)
        options = self.validate(x.shape, **options)[1]
        n, d = x.shape[-2:]
        angle = (options["offset"] + np.arange(n))[:, None] * options["base"] ** (-2 * np.arange(d // 2) / d)
        a, b = (
            (np.s_[..., ::2], np.s_[..., 1::2])
            if options["interleaved"]
            else (np.s_[..., : d // 2], np.s_[..., d // 2 :])
        )
        turned = np.empty(x.shape)
        with np.errstate(invalid="ignore"):
            turned[a] = x[a] * np.cos(angle) - x[b] * np.sin(angle)
            turned[b] = x[b] * np.cos(angle) + x[a] * np.sin(angle)
        return turned

    def tolerance(self, precision: str, case: Case) -> Tolerance:
        """Up to three roundings of numbers below 8, each by at most 2**-9 in fp16 and 2**-6 in bf16. In fp32 each is
        at most 2**-22, and the table's own rounding adds as much again."""
        return {"fp32": Tolerance(3e-7, 2e-6), "fp16": Tolerance(1e-3, 6e-3), "bf16": Tolerance(8e-3, 4.8e-2)}[
            precision
        ]

    def input_shapes(self, shape: Shape) -> tuple[Shape, ...]:
        if len(shape) < 2:
            raise ValueError(f"shape is {shape}: rope takes (..., n, d), such as (batch, heads, n, d)")
        return (shape,)

    def flops(self, case: Case) -> float:
        """Two products and a sum for each element."""
        return 3.0 * math.prod(case.shape)

    def spot_checks(self, case: Case) -> Iterator[SpotCheck]:
        *leading, n, _ = case.shape
        for part in (0, 0.5, 1):
            first = int(part * max(n - 32, 0))
            rows: Index = (*(int(part * (size - 1)) for size in leading), slice(first, first + 32))
            yield SpotCheck((rows,), rows, {**case.options, "offset": case.options.get("offset", 0) + first})


def _plan_options(
    n: int, base: Any = 10000.0, offset: Any = 0, interleaved: Any = False, **unknown: Any
) -> dict[str, Any]:
    if unknown:
        raise TypeError(f"rope has no argument {min(unknown)!r}: see help(fa.rope)")
    base, offset = arguments.finite("base", base), arguments.integer("offset", offset)
    if base <= 0:
        raise ValueError(f"base is {base}: pass a positive number, such as 10000")
    if not -MAX_POSITION <= offset <= MAX_POSITION - n:
        raise ValueError(f"offset is {offset}, too far for accurate angles: keep every position within 2**31 of zero")
    return {"base": base, "offset": offset, "interleaved": arguments.flag("interleaved", interleaved)}


ROPE = Rope()
