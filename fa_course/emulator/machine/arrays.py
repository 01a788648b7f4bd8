"""Global, shared and constant arrays. Every access is checked, counted and then made."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray

from fa_course.emulator.errors import KernelError
from fa_course.emulator.machine import races, shadow
from fa_course.emulator.machine.masks import Mask, at, select
from fa_course.emulator.machine.memory import Label, Memory
from fa_course.emulator.machine.numbers import spread, stack
from fa_course.emulator.machine.patterns import Pattern, Place
from fa_course.emulator.machine.threads import Threads
from fa_course.emulator.machine.views import Index, View, spell

if TYPE_CHECKING:
    from fa_course.emulator.machine.recorder import Site

ALIGNMENT_FIX = (
    "Make the column, the row length and the array's start all multiples of {} bytes (a shared array takes "
    "`alignment=`), or move single elements."
)
SHARED_FIX = "Check the view's start and shape, and the bytes of shared memory given in kernel[grid, block, 0, bytes]."


class Array(View):
    """A view of a `Memory`, in bytes. Shared memory holds all the blocks of a batch, each from its own base."""

    def __init__(self, threads: Threads, memory: Memory, label: Label, bases: ndarray, end: int) -> None:
        super().__init__(threads, label.dtype, label.shape, label.strides, label.dtype.itemsize)
        self.memory, self.label, self.space, self.name = memory, label, memory.space, label.name
        self.offset = label.start
        self.offsets = self.bases = bases
        self.extent = (label.start if self.space == "shared" else 0, end)  # of the allocation
        self.dynamic = False  # all of a block's dynamic shared memory
        self.wants_name = False

    def named(self, name: str) -> View:
        if not self.wants_name:
            return self
        view = self.derive(self.shape, self.strides)
        shape, strides = (tuple(at(n, 0) for n in part) for part in (self.shape, self.strides))
        view.label = Label(name, shape, strides, self.dtype, self.offset + int(self.offsets[0]))
        view.name, view.wants_name = name, False
        return view

    def sub(self, mask: Mask, index: Index) -> View:
        view: Any = super().sub(mask, index)
        view.wants_name, view.dynamic = self.wants_name or self.dynamic, False
        return view

    def carve(self, mask: Mask, index: Index, shape: Index) -> View:
        view: Any = super().carve(mask, index, shape)
        view.dynamic, view.wants_name = False, self.space == "shared"
        return view

    def reinterpret(self, mask: Mask, dtype: np.dtype) -> View:
        """`array.view(dtype)`."""
        self._require_contiguous(mask, "a view as another type")
        length = self.shape[-1] * self.unit // dtype.itemsize
        view = self.derive((*self.shape[:-1], length), (*self.strides[:-1], dtype.itemsize))
        view.dtype, view.unit, view.wants_name = dtype, dtype.itemsize, self.space == "shared"
        return view

    def merge(self, condition: ndarray, other: View) -> View:
        if not isinstance(other, Array) or other.label is not self.label or self.faults or other.faults:
            return super().merge(condition, other)
        view = self.derive(select(condition, self.shape, other.shape), select(condition, self.strides, other.strides))
        view.offset = 0
        view.offsets = np.where(condition, self.offsets + self.offset, other.offsets + other.offset)
        return view

    def place(self, mask: Mask, index: Index, verb: str, count: int = 1) -> Place:
        """Where each thread's `count` elements begin, once bounds and alignment have been checked."""
        offset, offsets = self.locate(mask, index, verb, count)
        key = id(offsets), id(mask), self.space
        found = mask.memo.entries.get(key) or mask.memo.keep(key, Pattern(offsets, self.bases, mask), offsets, mask)
        pattern, width = found[0], count * self.unit
        place = Place(offset + pattern.origin, pattern)
        if offset + pattern.low < self.extent[0] or offset + pattern.high + width > self.extent[1]:
            raise self._outside_allocation(mask, index, verb, place.addresses(), width)
        if count > 1 and mask.simplify(self.strides[-1]) != self.unit:
            message = f"a {width}-byte access needs neighbouring elements, and the last axis of `{self.name}` has gaps."
            raise KernelError("misaligned", message, "Pass np.ascontiguousarray(...) of it, or move single elements.")
        if (place.start | pattern.bits) & (width - 1):
            excess = place.addresses() % width
            thread = mask.first(excess != 0) or 0
            deed = (
                f"{verb} {width} bytes of `{self.name}` at index {spell(index, thread, '[]')}, which is "
                f"{excess[thread]} bytes past a multiple of {width}."
            )
            raise self.threads.error("misaligned", thread, deed, ALIGNMENT_FIX.format(width))
        return place

    def _outside_allocation(self, mask: Mask, index: Index, verb: str, addresses: ndarray, width: int) -> KernelError:
        low, high = self.extent
        positions = addresses - self.bases - low
        thread = mask.first((positions < 0) | (positions + width > high - low)) or 0
        deed = (
            f"{verb} `{self.name}` at index {spell(index, thread, '[]')} of a view. That is byte {positions[thread]} "
            f"of the array behind the view, which has {high - low} bytes."
        )
        fix = SHARED_FIX if self.space == "shared" else "Guard the access: the view reaches outside its array."
        return self.threads.error("out_of_bounds", thread, deed, fix)

    def read(self, site: "Site", mask: Mask, place: Place, count: int) -> ndarray:
        """The elements at a place: a vector, or a row of `count` for each thread."""
        memory, threads, width = self.memory, self.threads, count * self.unit
        start, pattern = place
        if memory.shadow is not None:
            found = shadow.check_read(
                memory.shadow, memory.crowd, start, pattern.steps, pattern.readers, memory.shift, width >> memory.shift,
                threads.time << shadow.TIME_SHIFT | site.stamp,
                self.space == "shared" and not site.recorder.has_undefined,
                threads.identities, threads.clocks, threads.met, threads.fences,
            )  # fmt: skip
            if found[0] == shadow.UNWRITTEN:  # harmless unless the value comes to matter
                site.recorder.has_undefined = True
                return Array.read(self, site, mask, place, count)
            if found[0]:
                raise races.explain(self, site, "reads", place.addresses(), *found)
        pattern.note_read()
        site.record(self, "load", mask, place, width)
        return memory.typed(self.dtype, count)[start // width :].take(pattern.elements(width), 0, None, "clip")

    def write(self, site: "Site", mask: Mask, place: Place, data: ndarray, time: int = 0) -> None:
        """Store each thread's entry or row of `data`."""
        rows = np.ascontiguousarray(data).view(np.uint8).reshape(len(data), -1)
        self.claim(site, mask, place, rows, rows.shape[1], (time or self.threads.time) << shadow.TIME_SHIFT)
        site.record(self, "store", mask, place, rows.shape[1])

    def claim(self, site: "Site", mask: Mask, place: Place, rows: ndarray, width: int, stamp: int) -> None:
        """Check a write against earlier accesses, and make it. An atomic has empty rows."""
        memory, threads, atomic = self.memory, self.threads, rows.shape[1] == 0
        if memory.shadow is None or not memory.data.flags.writeable:
            message = f"the kernel writes to `{self.name}`, which is read-only."
            raise KernelError("launch", message, "Pass a writeable array, such as a copy.")
        found = shadow.check_write(
            memory.shadow, memory.crowd, place.start, place.pattern.steps, mask.lanes, memory.shift,
            width >> memory.shift, stamp | site.stamp, atomic and self.space == "shared",
            threads.identities, threads.clocks, threads.met, threads.fences, memory.data, rows,
        )  # fmt: skip
        if found[0]:
            raise races.explain(self, site, "atomically updates" if atomic else "writes", place.addresses(), *found)

    def load(self, site: "Site", mask: Mask, index: Index) -> Any:
        values = self.read(site, mask, self.place(mask, index, "reads"), 1)
        return values.astype(np.int64, copy=False) if self.dtype.kind in "iu" else values

    def store(self, site: "Site", mask: Mask, index: Index, value: Any) -> None:
        self.write(site, mask, self.place(mask, index, "writes"), spread(value, self.threads.size, self.dtype))

    def load_wide(self, site: "Site", mask: Mask, index: Index, count: int) -> tuple[ndarray, ...]:
        rows = self.read(site, mask, self.place(mask, index, "reads", count), count)
        return tuple(rows.T.astype(np.int64 if self.dtype.kind in "iu" else self.dtype, order="C"))

    def store_wide(self, site: "Site", mask: Mask, index: Index, values: Index) -> None:
        place = self.place(mask, index, "writes", len(values))
        self.write(site, mask, place, stack(values, self.threads.size, self.dtype).T)
