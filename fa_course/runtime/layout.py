"""Where an array's elements lie, with or without memory behind it."""

import math
from collections.abc import Callable, Hashable
from copy import copy
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

Shape = tuple[int, ...]
ALIGNMENT = 16  # bytes, of the widest load


class Spec(NamedTuple):
    """All that a plan may know of an array. `strides` are in bytes, and None for C order."""

    shape: Shape
    dtype: np.dtype
    strides: Shape | None = None
    aligned: bool = True
    on_host: bool = False  # and so free to be converted to any type and layout

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def contiguous_strides(shape: Shape, itemsize: int) -> Shape:
    strides = [itemsize] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


@lru_cache(maxsize=1024)
def _settled(shape: Shape, strides: Shape | None, itemsize: int) -> tuple[Shape, bool]:
    """An array's strides, and whether they are C order's. Those of an axis of length 1 mean nothing."""
    dense = contiguous_strides(shape, itemsize)
    if strides is None or 0 in shape or all(a == b or n == 1 for a, b, n in zip(strides, dense, shape, strict=True)):
        return dense, True
    return strides, False


class View:
    """An address, a shape and strides in bytes, which can be sliced as NumPy's arrays can."""

    __slots__ = ("contiguous", "dtype", "pointer", "shape", "size", "strides")

    def __init__(self, pointer: int, shape: Shape, dtype: np.dtype, strides: Shape | None = None) -> None:
        self.pointer, self.shape, self.dtype, self.size = pointer, shape, dtype, math.prod(shape)
        self.strides, self.contiguous = _settled(shape, strides and tuple(strides), dtype.itemsize)

    @property
    def spec(self) -> Spec:
        fields = self.shape, self.dtype, None if self.contiguous else self.strides, not self.pointer % ALIGNMENT, False
        return tuple.__new__(Spec, fields)  # every call makes these, and `Spec(...)` takes twice as long

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_dense(self) -> bool:
        """Whether a step can take it as it is: contiguous, and 16-byte aligned."""
        return self.contiguous and self.pointer % ALIGNMENT == 0

    @property
    def span(self) -> tuple[int, int]:
        """The lowest address that the array touches, and one past the highest."""
        if self.contiguous:
            return self.pointer, self.pointer + self.nbytes
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        low, high = sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)
        return self.pointer + low, self.pointer + high + self.dtype.itemsize

    def _like(self, pointer: int, shape: Shape, dtype: np.dtype, strides: Shape | None) -> Self:
        other = copy(self)
        View.__init__(other, pointer, shape, dtype, strides)
        return other

    def reshape(self, *shape: Any) -> Self:
        """The same memory in another shape. A strided view can only gain leading axes of length 1."""
        sizes = shape[0] if isinstance(shape[0], tuple) else shape
        if -1 in sizes:
            sizes = tuple(self.size // -math.prod(sizes) if n == -1 else n for n in sizes)
        if not self.contiguous and (new := len(sizes) - self.ndim) >= 0 and sizes == (1,) * new + self.shape:
            return self[(None,) * new]
        if not self.contiguous or math.prod(sizes) != self.size:
            raise ValueError(f"cannot see {self!r} with strides {self.strides} as shape {sizes}")
        return self._like(self.pointer, sizes, self.dtype, None)

    def view(self, dtype: Any) -> Self:
        """The same bits as another type of the same size."""
        if np.dtype(dtype).itemsize != self.dtype.itemsize:
            raise ValueError(f"cannot see {self.dtype} as {np.dtype(dtype)}: their sizes differ")
        return self._like(self.pointer, self.shape, np.dtype(dtype), self.strides)

    def broadcast_to(self, shape: Shape) -> Self:
        """As NumPy's: each new axis, and each of length 1, repeats through a stride of 0."""
        kept = [stride if n > 1 else 0 for n, stride in zip(self.shape, self.strides, strict=True)]
        return self._like(self.pointer, shape, self.dtype, (*[0] * (len(shape) - self.ndim), *kept))

    def __getitem__(self, index: Any) -> Self:
        """NumPy's basic indexing, with integers, slices and None."""
        pointer, shape, strides, axis = self.pointer, [], [], 0
        for part in index if isinstance(index, tuple) else (index,):
            if part is None:
                shape.append(1)
                strides.append(0)
                continue
            picked = range(self.shape[axis])[part]
            if isinstance(picked, range):
                shape.append(len(picked))
                strides.append(picked.step * self.strides[axis])
                picked = picked.start
            pointer += picked * self.strides[axis]
            axis += 1
        return self._like(pointer, (*shape, *self.shape[axis:]), self.dtype, (*strides, *self.strides[axis:]))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape}, dtype={self.dtype})"

    def __len__(self) -> int:
        return self.shape[0]


class Table(NamedTuple):
    """A constant array, known by the call that makes it."""

    make: Callable[..., np.ndarray]
    args: tuple[Hashable, ...]


class Buffer(View):
    """Part of a `region` that has no memory yet: an operand by its name, scratch by its number, or a `Table`.

    `pointer` counts from the region's start. The buffers of one plan share `workspace`, the scratch that it asks for.
    """

    __slots__ = ("region", "workspace")

    def __init__(self, region: str | int | Table, spec: Spec, workspace: list[Spec]) -> None:
        super().__init__(0, spec.shape, spec.dtype, spec.strides)
        self.region, self.workspace = region, workspace

    def new_empty(self, shape: Shape, dtype: np.dtype) -> "Buffer":
        self.workspace.append(Spec(tuple(shape), dtype))
        return Buffer(len(self.workspace) - 1, self.workspace[-1], self.workspace)

    def new_constant(self, make: Callable[..., np.ndarray], *args: Hashable) -> "Buffer":
        return Buffer(Table(make, args), _spec_of_table(make, args), self.workspace)


@lru_cache(maxsize=1024)
def _spec_of_table(make: Callable[..., np.ndarray], args: tuple[Hashable, ...]) -> Spec:
    table = make(*args)
    return Spec(table.shape, table.dtype)


def spec_of(array: np.ndarray | View) -> Spec:
    if isinstance(array, View):
        return array.spec
    strides = None if array.flags.c_contiguous else array.strides
    return Spec(array.shape, array.dtype, strides, not array.ctypes.data % ALIGNMENT, on_host=True)
