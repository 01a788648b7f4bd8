"""`fa.softmax`: its arguments, its choice of step, its float64 reference and its benchmarks."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fa_course.hardware import Device
from fa_course.kernels.softmax import STEPS
from fa_course.kernels.step import Step

from . import dispatch
from .accuracy import Tolerance
from .base import AUTO, Benchmark, Case, Operand, Operation, Peer, Shape, SpotCheck

THREAD_COLUMNS = 16  # the longest rows for which a thread is fastest
WARP_COLUMNS = 256  # and a warp


def softmax(x: Any, *, step: str | Step | None = None, out: Any = None) -> Any:
    """exp(x) / sum(exp(x)) over the last axis, without overflow. A row that is all -inf gives zeros.

    `step` is a `Step` or one of `fa.steps("softmax")`; without it the fastest for the row length runs. The result has
    the library of x. It is float16 if x is, and float32 otherwise; the arithmetic is float32 either way.
    """
    return dispatch.call(SOFTMAX, (x,), step, out)


def _torch(x: Any) -> Any:
    return x.softmax(dim=-1)


class Softmax(Operation):
    """A case's shape is that of x."""

    name = "softmax"
    steps = STEPS
    inputs = (Operand("x"),)
    shape_names = ("rows", "columns")
    unit = "GB/s"
    check_cases = (Case((131, 37)), Case((2, 3, 301)), Case((3, 2501)), Case((5, 1)))
    peers = (Peer("torch", "torch.softmax", _torch),)
    benchmarks = (
        Benchmark("ladder", [Case((16384, 4096))], tuple(STEPS), ("torch",)),
        Benchmark("row_length", [Case((2**26 // 4**e, 4**e)) for e in range(1, 11)], tuple(STEPS), ("torch",)),
        Benchmark("half", [Case((16384, 4096))], (AUTO,), ("torch",), "fp16"),
    )

    def validate(self, *shapes: Shape, **options: Any) -> tuple[Shape, dict[str, Any]]:
        if options:
            raise TypeError(f"softmax takes no options: leave out {', '.join(options)}")
        if not shapes[0]:
            raise ValueError("x is a single number: give it at least one axis")
        return shapes[0], {}

    def choose(self, precision: str, shapes: Sequence[Shape], options: Mapping[str, Any], device: Device) -> str:
        n_columns = shapes[0][-1]
        if n_columns <= THREAD_COLUMNS:
            return "naive"
        return "warp_online" if n_columns <= WARP_COLUMNS else "block_online"

    def reference(self, *inputs: Any, **options: Any) -> np.ndarray:
        (x,) = (np.asarray(array, np.float64) for array in inputs)
        self.validate(x.shape, **options)
        with np.errstate(invalid="ignore"):
            weights = np.exp(x - x.max(axis=-1, keepdims=True, initial=np.finfo(np.float64).min))
        return weights / np.maximum(weights.sum(axis=-1, keepdims=True), 1)

    def tolerance(self, precision: str, case: Case) -> Tolerance:
        """With u = 2**-24, an exponential and its share are off by under 16 u. The sum's roundings add up like a random
        walk, to under u * sqrt(n), until terms are so small beside it that they round one way: hence n / 1024.

        No output exceeds 1, nor (as unit normal values stay under 6) 400 / n. Rounding to float16 adds 2**-11 of each
        output, or 2**-25 to those under 2**-14, which is most of a long row: its norm is at least 1 / sqrt(n).
        """
        n = max(case.shape[-1], 1)
        relative, largest = 2**-24 * (16 + math.sqrt(n) + n / 1024), min(1, 400 / n)
        if precision == "fp16":
            return Tolerance(relative + 2**-11 + 2**-25 * n, (relative + 2**-11) * largest + 2**-25)
        return Tolerance(relative, relative * largest)

    def input_shapes(self, shape: Shape) -> tuple[Shape, ...]:
        if len(shape) < 2:
            raise ValueError(f"shape is {shape}: softmax takes (rows, columns)")
        return (shape,)

    def flops(self, case: Case) -> float:
        """For each element: a comparison, a subtraction, an exponential, an addition and a division."""
        return 5.0 * math.prod(case.shape)

    def spot_checks(self, case: Case) -> Iterator[SpotCheck]:
        *batch, n_rows, _ = case.shape
        for part, first in ((0, 0), (0.5, n_rows // 2), (1, max(n_rows - 4, 0))):
            rows: tuple[int | slice, ...] = (*(int(part * (size - 1)) for size in batch), slice(first, first + 4))
            yield SpotCheck((rows,), rows, {})


SOFTMAX = Softmax()
