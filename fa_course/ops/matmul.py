"""`fa.matmul`: its arguments, its choice of step, its float64 reference and its benchmarks."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fa_course.hardware import Device
from fa_course.kernels.matmul import STEPS, async_pipeline, tensor_cores, wgmma
from fa_course.kernels.matmul.parts.grid import MAX_SIZE
from fa_course.kernels.step import Step
from fa_course.runtime import GpuArray

from . import dispatch
from .accuracy import Tolerance
from .base import AUTO, Benchmark, Case, Operand, Operation, Peer, Shape, SpotCheck
from .prepare import obstacle_to

FP32_LADDER = tuple(name for name, step in STEPS.items() if step.precision == "fp32")
FP16_LADDER = ("tensor_cores", "async_pipeline", "wgmma")
FEWEST_TILES = 32  # of `wgmma`'s large ones, for it to beat the steps whose smaller tiles fill more of the GPU
LONG_K = 512  # from here on, a deep pipeline has the turns to repay its filling


def matmul(a: Any, b: Any, *, step: str | Step | None = None, out: Any = None) -> Any:
    """a @ b, where a is (..., m, k) and b is (..., k, n), with equal leading axes.

    `step` is a `Step` or one of `fa.steps("matmul")`. Without it the fastest for the shape runs: in fp16 or bf16 if
    both inputs are, else in fp32. Sums are always float32. The result has the step's precision and the library of a.
    """
    return dispatch.call(MATMUL, (a, b), step, out)


def _cublas(a: Any, b: Any) -> Any:
    return a @ b


def _cubes(*sizes: int) -> list[Case]:
    return [Case((size, size, size)) for size in sizes]


class Matmul(Operation):
    """A case's shape is (m, k, n), after any batch axes."""

    name = "matmul"
    steps = STEPS
    inputs = (Operand("a"), Operand("b"))
    shape_names = ("m", "k", "n")
    unit = "TFLOP/s"
    check_cases = (Case((67, 37, 45)), Case((2, 70, 72, 88)), Case((1, 3, 1)), Case((40, 392, 24)))
    peers = (Peer("cublas", "cuBLAS", _cublas),)
    benchmarks = (
        Benchmark("ladder", _cubes(4096), tuple(STEPS), ("cublas",)),
        Benchmark("size", _cubes(256, 512, 1024, 2048), FP32_LADDER, ("cublas",)),
        Benchmark("large", _cubes(3072, 4000, 4095, 8192), ("register_tiles", "double_buffered"), ("cublas",)),
        Benchmark("half", _cubes(256, 512, 1024, 2048, 4096, 8192), FP16_LADDER, ("cublas",)),
        Benchmark("bf16", _cubes(4096), (AUTO,), ("cublas",), "bf16"),
    )

    def validate(self, *shapes: Shape, **options: Any) -> tuple[Shape, dict[str, Any]]:
        if options:
            raise TypeError(f"matmul takes no options: leave out {', '.join(options)}")
        a, b = shapes
        for name, shape, axes in (("a", a, "(m, k)"), ("b", b, "(k, n)")):
            if len(shape) < 2:
                raise ValueError(f"{name} has shape {shape}: give it at least two axes, {axes}")
        if a[-1] != b[-2]:
            raise ValueError(f"b has shape {b} and a has {a}: give b as many rows as a has columns")
        if a[:-2] != b[:-2]:
            raise ValueError(f"b has shape {b} and a has {a}: give them the same batch axes, which are not broadcast")
        if max(*a[-2:], b[-1]) > MAX_SIZE:
            raise ValueError(f"a has shape {a} and b has {b}: split them so that no axis exceeds {MAX_SIZE:,}")
        return (*a[:-1], b[-1]), {}

    def choose(self, precision: str, shapes: Sequence[Shape], options: Mapping[str, Any], device: Device) -> str:
        if precision == "fp32" or (precision == "bf16" and not device.has_bf16_tensor_cores):
            return "double_buffered"
        if precision not in STEPS["async_pipeline"].precisions:
            return "tensor_cores"
        (*batch, m, k), n = shapes[0], shapes[1][-1]
        enough = math.prod(batch) * m * n >= FEWEST_TILES * wgmma.ROWS * wgmma.COLUMNS
        if enough and not obstacle_to(STEPS["wgmma"], shapes, device):
            return "wgmma"
        out = GpuArray.placeholder((math.prod(batch), m, n), np.float16)
        large = tensor_cores.choose_tiling(out, device) == tensor_cores.LARGE  # the deep pipeline has no other tiles
        return "async_pipeline" if large and k >= LONG_K and async_pipeline.fits(k, n, device) else "tensor_cores"

    def reference(self, *inputs: Any, **options: Any) -> np.ndarray:
        a, b = (np.asarray(array, np.float64) for array in inputs)
        self.validate(a.shape, b.shape, **options)
        with np.errstate(invalid="ignore"):
            return a @ b

    def tolerance(self, precision: str, case: Case) -> Tolerance:
        """Outputs are about sqrt(k) in size, and none is over 8 times that. With u = 2**-24, each of the k additions
        is off by up to u of its sum, and those errors add up like a random walk: under u * sqrt(k) of a typical output.
        The 16 is room for a tiny output whose few sums happen to cancel.

        Rounding to float16 adds 2**-11 of each output, and to bfloat16 2**-8. Tensor cores round their sums towards
        zero, so there the errors of the k / 16 products add up in full.
        """
        k = case.shape[-2]
        relative = 2**-24 * (16 + math.sqrt(k))
        if precision != "fp32":
            relative += (2**-11 if precision == "fp16" else 2**-8) + 2**-23 * k / 16
        return Tolerance(relative, relative * 8 * math.sqrt(k))

    def input_shapes(self, shape: Shape) -> tuple[Shape, ...]:
        if len(shape) < 3:
            raise ValueError(f"shape is {shape}: matmul takes (m, k, n) or (batch, m, k, n)")
        *batch, m, k, n = shape
        return (*batch, m, k), (*batch, k, n)

    def flops(self, case: Case) -> float:
        """A multiplication and an addition for each k of each output."""
        return 2.0 * math.prod(case.shape)

    def spot_checks(self, case: Case) -> Iterator[SpotCheck]:
        *batch, m, _, n = case.shape
        for down, across in ((0, 0), (0.5, 0.25), (1, 1)):
            matrix = tuple(int(down * (size - 1)) for size in batch)
            row, column = int(down * max(m - 64, 0)), int(across * max(n - 64, 0))
            rows, columns = slice(row, row + 64), slice(column, column + 64)
            yield SpotCheck(((*matrix, rows), (*matrix, slice(None), columns)), (*matrix, rows, columns), {})


MATMUL = Matmul()
