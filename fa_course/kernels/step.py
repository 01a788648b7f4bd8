"""A step of a ladder, and the launches that it plans.

A step's module has two functions. `kernel(**sizes)` returns its `cuda.jit` kernel for some compile-time sizes.
`plan(*inputs, out, device, **options)` returns its launches. It gets arrays that are C-contiguous, 16-byte aligned, not
empty and in the step's precision, with all leading axes merged into one. They may be NumPy's or on a GPU: a plan uses
only their `shape`, `dtype`, `size`, `reshape` and basic slicing.
"""

import importlib
import inspect
import math
from collections.abc import Callable, Hashable, Iterator, Set
from dataclasses import dataclass, field
from functools import cached_property
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from fa_course.hardware import Array, Device, Kernel, default_device

DTYPES: dict[str, np.dtype] = {"fp32": np.dtype(np.float32), "fp16": np.dtype(np.float16)}
MAX_GRID_YZ = 65535


class Launch(NamedTuple):
    """One launch: `kernel[grid, block, 0, shared_bytes](*args)`."""

    kernel: Kernel
    grid: int | tuple[int, ...]
    block: int | tuple[int, ...]
    shared_bytes: int
    args: tuple[Any, ...]


def ceil_div(a: int, b: int) -> int:
    """How many pieces of size `b` cover `a`."""
    return -(-a // b)


def round_up(a: int, b: int) -> int:
    """The first multiple of `b` from `a` on."""
    return ceil_div(a, b) * b


def chunks(count: int, size: int = MAX_GRID_YZ) -> Iterator[slice]:
    """Slices of at most `size` that cover `count`; by default, as many as fit a grid's y or z axis."""
    return (slice(first, min(first + size, count)) for first in range(0, count, size))


def scratch(like: Array, shape: tuple[int, ...], dtype: Any = None) -> Array:
    """An array for intermediate results, in the same memory as `like`. On the emulator it starts as NaN."""
    dtype = like.dtype if dtype is None else np.dtype(dtype)
    if isinstance(like, np.ndarray):
        return np.full(shape, np.nan if dtype.kind == "f" else -1, dtype)
    return like.new_empty(shape, dtype)


def constant(like: Array, make: Callable[..., np.ndarray], *args: Hashable) -> Array:
    """The table `make(*args)`, for kernels to read, in the same memory as `like`. A GPU gets it once and keeps it."""
    return make(*args) if isinstance(like, np.ndarray) else like.new_constant(make, *args)


@dataclass(frozen=True)
class Step:
    """One kernel of a ladder, and what the course knows about it.

    `predecessor` and `fallback` name steps of the same ladder. `features` says what the step uses ("vectors",
    "async_copy", "tensor_cores", "fragment_layout") and takes ("masks", "wide"). Where a GPU lacks tensor cores or the
    fragment layout, `fallback` runs instead. Steps that share a `file` differ by the `settings` of its `plan`.
    """

    name: str
    lesson: int
    idea: str
    predecessor: str | None = None
    features: Set[str] = frozenset()
    precisions: tuple[str, ...] = ("fp32",)
    fallback: str | None = None
    file: str | None = None
    settings: tuple[tuple[str, Any], ...] = ()
    ladder: str = ""
    axes: int = field(default=2, repr=False)  # how many trailing axes of an array are not merged

    def __post_init__(self) -> None:
        object.__setattr__(self, "features", frozenset(self.features))

    @property
    def precision(self) -> str:
        """The step's "fp32" or "fp16". A step with several `precisions` follows its input, and this is the first."""
        return self.precisions[0]

    @property
    def module_name(self) -> str:
        return f"fa_course.kernels.{self.ladder}.{self.file or self.name}"

    @cached_property
    def module(self) -> ModuleType:
        """The module that holds the step's code."""
        return importlib.import_module(self.module_name)

    @property
    def source(self) -> str:
        """The text of the step's file."""
        return inspect.getsource(importlib.import_module(self.module.plan.__module__))

    def kernel(self, **sizes: Any) -> Kernel:
        """The step's `cuda.jit` kernel. Compile-time sizes, such as `head_dim`, are keywords."""
        return self.module.kernel(**dict(self.settings), **sizes)

    def plan(self, *arrays: Array, device: Device | None = None, **options: Any) -> list[Launch]:
        """The launches that compute the last array from the others, on `device` (by default, the one in use)."""
        dtypes = [DTYPES[precision] for precision in self.precisions]
        merged = []
        for position, array in enumerate(arrays, 1):
            if array.dtype != arrays[0].dtype or array.dtype not in dtypes:
                wanted = " or ".join(f"all {dtype}" for dtype in dtypes)
                raise TypeError(f"array {position} is {array.dtype}, and step {self.name!r} plans for {wanted} arrays")
            if isinstance(array, np.ndarray) and not array.flags.c_contiguous:
                raise ValueError(f"array {position} is not contiguous: pass np.ascontiguousarray(array)")
            merged.append(array.reshape((math.prod(array.shape[: -self.axes]), *array.shape[-self.axes :])))
        if not merged[-1].size:
            return []
        return self.module.plan(*merged, device=device or default_device(), **dict(self.settings), **options)


def ladder(name: str, axes: int, *steps: Step) -> dict[str, Step]:
    """The steps of the folder `name`, by name, in lesson order."""
    for step in steps:
        object.__setattr__(step, "ladder", name)
        object.__setattr__(step, "axes", axes)
    return {step.name: step for step in steps}
