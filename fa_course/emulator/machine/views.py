"""What all arrays have in common: shape, strides, slices, and the check of an index against them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy import ndarray

from fa_course.emulator.errors import KernelError
from fa_course.emulator.machine.masks import Mask, at, select
from fa_course.emulator.machine.numbers import floor_divide, larger, smaller
from fa_course.emulator.machine.threads import Threads
from fa_course.emulator.native import native

Index = tuple[Any, ...]
Start = tuple[int, ndarray]  # a part that all threads share, and a part for each
GUARD_FIX = "Check the indices and their order. If the last block or tile reaches past the end, guard it with an `if`."
NEGATIVE_FIX = "Numba would count a negative index from the end, which is seldom meant: guard it, or add the length."


@native
def _advance(offsets: ndarray, index: ndarray, size: int, stride: int, active: ndarray, out: ndarray) -> bool:
    """out = offsets + index * stride. Returns whether any active index is outside the size."""
    outside = False
    for thread in range(len(index)):
        outside |= active[thread] & ((index[thread] < 0) | (index[thread] >= size))
        out[thread] = offsets[thread] + index[thread] * stride
    return outside


class Fault(NamedTuple):
    """Threads that took a sub-array at a bad index. That is harmless until they use it."""

    threads: Any
    where: Index
    shape: Index


def _outside(index: Index, limits: Index) -> Any:
    """The threads in which one of an index's integers is out of bounds."""
    bad = False
    for i, size in zip(index, limits, strict=False):
        if type(i) is not slice:
            bad = bad | (i < 0) | (i >= size)
    return bad


def contiguous_strides(shape: Index, itemsize: int) -> Index:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def slice_bounds(part: slice, size: Any) -> tuple[Any, Any, Any]:
    """Start, length and step of a slice, by Python's rules, in each thread."""
    step = 1 if part.step is None else part.step
    if type(step) is not int or step == 0:
        raise KernelError("unsupported", "a slice's step must be the same in all threads, and not 0.")
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clamp(bound: Any, default: Any) -> Any:
        return default if bound is None else smaller(larger(bound + size * (bound < 0), low), high)

    start, stop = clamp(part.start, low if step > 0 else high), clamp(part.stop, high if step > 0 else low)
    return start, larger(-((start - stop) // step), 0), step


class View:
    """An array as a kernel sees it. Element `index` is at `offset + offsets[thread] + index . strides`."""

    space: str
    name: str

    def __init__(self, threads: Threads, dtype: np.dtype, shape: Index, strides: Index, unit: int) -> None:
        self.threads = threads
        self.dtype = dtype
        self.shape, self.strides = shape, strides
        self.unit = unit  # the stride between neighbouring elements
        self.offset = 0
        self.offsets = threads.zeros
        self.faults: tuple[Fault, ...] = ()

    def load(self, site: Any, mask: Mask, index: Index) -> Any:
        raise NotImplementedError

    def store(self, site: Any, mask: Mask, index: Index, value: Any) -> None:
        raise NotImplementedError

    def derive(self, shape: Index, strides: Index, start: Start | None = None, faults: tuple[Fault, ...] = ()) -> Self:
        """Another view of the same memory."""
        view = object.__new__(type(self))
        view.__dict__ = self.__dict__.copy()
        view.shape, view.strides, view.faults = shape, strides, self.faults + faults
        if start is not None:
            view.offset, view.offsets = start
        return view

    def sub(self, mask: Mask, index: Index) -> "View":
        """`array[index]`, where the index has slices or too few integers."""
        shape, strides, corner, limits = self.shape[len(index) :], self.strides[len(index) :], index, self.shape
        if slice in map(type, index):
            for axis in reversed(range(len(index))):
                if type(index[axis]) is slice:
                    start, length, step = slice_bounds(index[axis], self.shape[axis])
                    shape, strides = (mask.simplify(length), *shape), (self.strides[axis] * step, *strides)
                    corner = (*corner[:axis], start, *corner[axis + 1 :])
        offset, offsets, suspect = self._reach(mask, corner, limits)
        bad = _outside(index, limits) if suspect else False
        faults = (Fault(bad, index, limits),) if suspect and mask.first(bad) is not None else ()
        return self.derive(shape, strides, (offset, offsets), faults)

    def byte_strides(self) -> Index:
        return tuple(stride * (self.dtype.itemsize // self.unit) for stride in self.strides)

    def transpose(self) -> "View":
        return self.derive(self.shape[::-1], self.strides[::-1])

    def _require_contiguous(self, mask: Mask, operation: str) -> None:
        expected = contiguous_strides(self.shape, self.unit)
        for size, stride, wanted in zip(self.shape, self.strides, expected, strict=True):
            wrong = (stride != wanted) & (size > 1) & (wanted != 0)
            if wrong is not False and mask.first(wrong) is not None:
                message = f"{operation} needs a C-contiguous array, and `{self.name}` is not one."
                raise KernelError("unsupported", message, "Pass np.ascontiguousarray(...) of it, or index it directly.")

    def carve(self, mask: Mask, index: Index, shape: Index) -> "View":
        """`hardware.view`: the memory from an element on, with a new shape."""
        if len(shape) > 1 or len(self.shape) == 1 or mask.simplify(self.strides[-1]) != self.unit:  # not just a row
            self._require_contiguous(mask, "view")
        offset, offsets, _ = self._reach(mask, index, self.shape)
        shape = tuple(map(mask.simplify, shape))
        return self.derive(shape, contiguous_strides(shape, self.unit), (offset, offsets))

    def reshape(self, mask: Mask, shape: Index) -> "View":
        size = math.prod(self.shape)
        shape = tuple(select(length == -1, floor_divide(size, -math.prod(shape)), length) for length in shape)
        thread = mask.first(math.prod(shape) != size)
        if thread is not None:
            deed = f"reshapes the {at(size, thread)} elements of `{self.name}` to {spell(shape, thread)}."
            raise self.threads.error("out_of_bounds", thread, deed, "Slice the array to the right length first.")
        return self.carve(mask, (0,) * len(self.shape), shape)

    def merge(self, condition: ndarray, other: "View") -> "View":
        """The array that is this one in some threads and another in the rest."""
        return Either(condition, self, other)

    def named(self, name: str) -> "View":
        """This array, once it has been assigned to a variable."""
        return self

    def locate(self, mask: Mask, index: Index, verb: str, count: int = 1) -> Start:
        """Check an index, for `count` elements along the last axis, and give its place."""
        limits = self.shape if count == 1 else (*self.shape[:-1], self.shape[-1] - count + 1)
        offset, offsets, suspect = self._reach(mask, index, limits)
        if suspect or self.faults:
            self._check_bounds(_outside(index, limits), mask, index, verb, count)
        return offset, offsets

    def _reach(self, mask: Mask, index: Index, limits: Index) -> tuple[int, ndarray, bool]:
        """The place of an element, and whether its index needs a closer look."""
        offset, offsets, suspect = self.offset, self.offsets, False
        for i, size, stride in zip(index, limits, self.strides):  # noqa: B905 (an index may be short)
            if type(size) is not int or type(stride) is not int:
                suspect, offsets = True, offsets + i * stride
            elif type(i) is int:
                offset += i * stride
                if not 0 <= i < size:
                    suspect = True
            else:
                key = id(offsets), id(i), size, stride, id(mask)
                found = mask.memo.entries.get(key)
                if found is None:
                    out = np.empty(len(offsets), np.int64)
                    found = mask.memo.keep(
                        key, out, _advance(offsets, i, size, stride, mask.lanes, out), offsets, i, mask
                    )
                offsets = found[0]
                suspect |= found[1]
        return offset, offsets, suspect

    def _check_bounds(self, bad: Any, mask: Mask, index: Index, verb: str, count: int) -> None:
        for fault in (*self.faults, Fault(bad, index, self.shape)):
            thread = mask.first(fault.threads)
            if thread is None:
                continue
            several = f"{count} elements of " if count > 1 else ""
            deed = (
                f"{verb} {several}`{self.name}` at index {spell(fault.where, thread, '[]')}, "
                f"outside the shape {spell(fault.shape, thread)}."
            )
            negative = any(type(i) is not slice and at(i, thread) < 0 for i in fault.where)
            raise self.threads.error("out_of_bounds", thread, deed, NEGATIVE_FIX if negative else GUARD_FIX)


def spell(index: Index, thread: int, brackets: str = "()") -> str:
    """One thread's index or shape, as text."""
    parts = [":" if type(part) is slice else str(at(part, thread)) for part in index]
    return brackets[0] + ", ".join(parts) + ("," if len(parts) == 1 and brackets == "()" else "") + brackets[1]


class Either(View):
    """One of two arrays, depending on the thread, as after `source = k if block == 0 else v`."""

    def __init__(self, condition: ndarray, first: View, second: View) -> None:
        self.condition, self.first, self.second = condition, first, second
        self.threads, self.dtype, self.name, self.unit = first.threads, first.dtype, first.name, first.unit
        self.space = first.space
        self.shape = select(condition, first.shape, second.shape)
        self.strides = select(condition, first.strides, second.strides)

    def each(self, mask: Mask, action: Callable[[Any, Mask], Any]) -> Any:
        """Do something to the one array in its threads, and to the other in the rest."""
        taken, rest = mask.split(self.condition)
        return select(self.condition, taken and action(self.first, taken), rest and action(self.second, rest))

    def load(self, site: Any, mask: Mask, index: Index) -> Any:
        return self.each(mask, lambda array, part: array.load(site, part, index))

    def store(self, site: Any, mask: Mask, index: Index, value: Any) -> None:
        self.each(mask, lambda array, part: array.store(site, part, index, value))

    def load_wide(self, site: Any, mask: Mask, index: Index, count: int) -> Any:
        return self.each(mask, lambda array, part: array.load_wide(site, part, index, count))

    def store_wide(self, site: Any, mask: Mask, index: Index, values: Index) -> None:
        self.each(mask, lambda array, part: array.store_wide(site, part, index, values))

    def sub(self, mask: Mask, index: Index) -> View:
        return self.each(mask, lambda array, part: array.sub(part, index))

    def carve(self, mask: Mask, index: Index, shape: Index) -> View:
        return self.each(mask, lambda array, part: array.carve(part, index, shape))

    def transpose(self) -> View:
        return Either(self.condition, self.first.transpose(), self.second.transpose())
