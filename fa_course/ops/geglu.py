"""`fa.geglu`: its arguments, its float64 reference, and what it is timed on."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fa_course.hardware import Device
from fa_course.kernels.geglu import STEPS
from fa_course.kernels.step import Step

from . import dispatch
from .accuracy import Tolerance
from .base import Benchmark, Case, Operand, Operation, Peer, Shape, SpotCheck

SHAPES = [(32, n, width) for n in (1024, 2048) for width in (2560, 5120)]
CASES = [Case(shape, options) for options in ({}, {"approximate": "tanh"}) for shape in SHAPES]


def geglu(x: Any, *, approximate: str = "none", step: str | Step | None = None, out: Any = None) -> Any:
    """`x[..., :h] * gelu(x[..., h:])`, where the last axis of x has length 2h.

    `approximate` is "none" for the exact GELU or "tanh" for its approximation, as in PyTorch. `step` names one of
    `fa.steps("geglu")`. The result is float16 or bfloat16 if x is, else float32, in the library of x.
    """
    return dispatch.call(GEGLU, (x,), step, out, approximate=approximate)


def _eager(x: Any, approximate: str = "none") -> Any:
    from torch.nn.functional import gelu

    values, gates = x.chunk(2, dim=-1)
    return values * gelu(gates, approximate=approximate)


class Geglu(Operation):
    """A case's shape is that of x."""

    name = "geglu"
    steps = STEPS
    inputs = (Operand("x"),)
    shape_names = ("batch", "n", "2h")
    unit = "GB/s"
    peers = (Peer("eager", "PyTorch eager", _eager),)
    benchmarks = (
        Benchmark("ladder", CASES, tuple(STEPS), ("eager",), "fp32"),
        Benchmark("fp16", CASES, tuple(STEPS), ("eager",), "fp16"),
    )
    check_cases = (
        Case((2, 37, 80)),
        Case((2, 37, 80), {"approximate": "tanh"}),
        Case((1, 19, 42)),
        Case((3, 1, 2), {"approximate": "tanh"}),
    )

    def validate(self, *shapes: Shape, **options: Any) -> tuple[Shape, dict[str, Any]]:
        (shape,) = shapes
        if not shape or shape[-1] % 2:
            raise ValueError(f"x has shape {shape}: give it a last axis of even length, h values and then h gates")
        return (*shape[:-1], shape[-1] // 2), _plan_options(**options)

    def choose(self, precision: str, shapes: Sequence[Shape], options: Mapping[str, Any], device: Device) -> str:
        return "fused"

    def reference(self, *inputs: Any, **options: Any) -> np.ndarray:
        (x,) = (np.asarray(array, np.float64) for array in inputs)
        options = self.validate(x.shape, **options)[1]
        values, gates = np.split(x, 2, axis=-1)
        with np.errstate(over="ignore", invalid="ignore"):
            if options["approximate"] == "tanh":
                chance = 1 / (1 + np.exp(-2 * math.sqrt(2 / math.pi) * (gates + 0.044715 * gates**3)))
            else:
                chance = np.vectorize(math.erfc, [np.float64])(-gates / math.sqrt(2)) / 2
            return values * np.where(chance == 0, 0, gates * chance)

    def tolerance(self, precision: str, case: Case) -> Tolerance:
        """Results stay below 32. In fp16, the activation and the product are each rounded by at most 2**-11 of their
        size, and in bf16 by 2**-8; in fp32, GELU and the product together err by under 8 times 2**-24 of the larger
        results."""
        if precision == "bf16":
            return Tolerance(8e-3, 32 * 2**-7)
        return Tolerance(1e-3, 32 * 2**-10) if precision == "fp16" else Tolerance(5e-7, 32 * 2**-21)

    def input_shapes(self, shape: Shape) -> tuple[Shape, ...]:
        if not shape:
            raise ValueError(f"shape is {shape}: geglu takes (..., 2h), such as (batch, n, 2h)")
        return (shape,)

    def flops(self, case: Case) -> float:
        """For each result, the 9 operations of the tanh form, with tanh as one, and the product."""
        return 10.0 * math.prod(case.shape) / 2

    def spot_checks(self, case: Case) -> Iterator[SpotCheck]:
        for part in (0, 0.5, 1):
            row = tuple(int(part * (size - 1)) for size in case.shape[:-1])
            yield SpotCheck((row,), row, case.options)


def _plan_options(approximate: Any = "none", **unknown: Any) -> dict[str, Any]:
    if unknown:
        raise TypeError(f"geglu has no argument {min(unknown)!r}: see help(fa.geglu)")
    if not isinstance(approximate, str) or approximate not in ("none", "tanh"):
        raise ValueError(f'approximate is {approximate!r}: pass "none" for the exact GELU, or "tanh"')
    return {"approximate": approximate}


GEGLU = Geglu()
