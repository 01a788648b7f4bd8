"""`fa.transpose`: its arguments, its float64 reference and its benchmarks."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fa_course.hardware import Device
from fa_course.kernels.step import Step
from fa_course.kernels.transpose import STEPS
from fa_course.kernels.transpose.parts.grid import MAX_SIZE

from . import dispatch
from .accuracy import Tolerance
from .base import AUTO, Benchmark, Case, Operand, Operation, Peer, Shape, SpotCheck


def transpose(x: Any, *, step: str | Step | None = None, out: Any = None) -> Any:
    """x with its last two axes swapped, as a new contiguous array and not a view.

    `step` is a `Step` or one of `fa.steps("transpose", every=True)`; without it the fastest runs. The result has the
    library of x. It is float16 if x is, and float32 otherwise.
    """
    return dispatch.call(TRANSPOSE, (x,), step, out)


def _torch(x: Any) -> Any:
    return x.transpose(-1, -2).contiguous()


class Transpose(Operation):
    """A case's shape is that of x."""

    name = "transpose"
    steps = STEPS
    inputs = (Operand("x"),)
    shape_names = ("rows", "columns")
    unit = "GB/s"
    check_cases = (Case((131, 70)), Case((2, 3, 33, 65)), Case((1, 67)), Case((2, 136, 72)))
    peers = (Peer("torch", "PyTorch, x.T.contiguous()", _torch),)
    benchmarks = (
        Benchmark("ladder", [Case((8192, 8192))], tuple(STEPS), ("torch",)),
        Benchmark("size", [Case((n, n)) for n in (512, 1024, 2048, 4096, 8191, 16384)], tuple(STEPS), ("torch",)),
        Benchmark("half", [Case((8192, 8192))], (AUTO,), ("torch",), "fp16"),
    )

    def validate(self, *shapes: Shape, **options: Any) -> tuple[Shape, dict[str, Any]]:
        if options:
            raise TypeError(f"transpose takes no options: leave out {', '.join(options)}")
        (x,) = shapes
        if len(x) < 2:
            raise ValueError(f"x has shape {x}: give it at least two axes, (rows, columns)")
        if max(x[-2:]) > MAX_SIZE:
            raise ValueError(f"x has shape {x}: split it so that no axis exceeds {MAX_SIZE:,}")
        return (*x[:-2], x[-1], x[-2]), {}

    def choose(self, precision: str, shapes: Sequence[Shape], options: Mapping[str, Any], device: Device) -> str:
        return "padded"

    def reference(self, *inputs: Any, **options: Any) -> np.ndarray:
        (x,) = (np.asarray(array, np.float64) for array in inputs)
        self.validate(x.shape, **options)
        return x.swapaxes(-1, -2).copy()

    def tolerance(self, precision: str, case: Case) -> Tolerance:
        """Values only move, so they are exact."""
        return Tolerance(0, 0)

    def input_shapes(self, shape: Shape) -> tuple[Shape, ...]:
        if len(shape) < 2:
            raise ValueError(f"shape is {shape}: transpose takes (rows, columns)")
        return (shape,)

    def flops(self, case: Case) -> float:
        return 0.0

    def spot_checks(self, case: Case) -> Iterator[SpotCheck]:
        *batch, n_rows, n_columns = case.shape
        for down, across in ((0, 0), (0.5, 0.25), (1, 1)):
            matrix = tuple(int(down * (size - 1)) for size in batch)
            row, column = int(down * max(n_rows - 100, 0)), int(across * max(n_columns - 100, 0))
            rows, columns = slice(row, row + 100), slice(column, column + 100)
            yield SpotCheck(((*matrix, rows, columns),), (*matrix, columns, rows), {})


TRANSPOSE = Transpose()
