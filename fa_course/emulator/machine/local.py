"""Local arrays: a list with one value for each element, so that using an element costs no more than a variable."""

import math
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy import ndarray

from fa_course.emulator.errors import KernelError
from fa_course.emulator.machine.masks import Mask, at, select
from fa_course.emulator.machine.numbers import from_memory
from fa_course.emulator.machine.threads import Threads
from fa_course.emulator.machine.views import GUARD_FIX, Fault, Index, Start, View, contiguous_strides, spell

UNINITIALISED_FIX = "A local array starts with whatever was in the registers: set each element before you use it."


@lru_cache(maxsize=4096)
def _slots(size: int, offset: int, shape: Index, strides: Index) -> dict[Index, int]:
    """The table of checked indices for all views with this geometry."""
    return {}


class Storage:
    """The elements of one local array. A cell is None until every thread that can see the array has written it."""

    __slots__ = ("cells", "name", "owners", "partial")

    def __init__(self, size: int, owners: Mask) -> None:
        self.cells: list[Any] = [None] * size
        self.owners = owners
        self.partial: dict[int, tuple[Any, ndarray]] = {}  # cell -> its value, and the threads that have written it
        self.name = ""


class LocalArray(View):
    """A view of a local array. `slots` remembers the cell of each index that was the same in all threads."""

    space = "local"

    def __init__(self, threads: Threads, mask: Mask, shape: Index, dtype: np.dtype) -> None:
        super().__init__(threads, dtype, shape, contiguous_strides(shape, 1), 1)
        self.storage = Storage(math.prod(shape), mask)
        self.cells = self.storage.cells
        self.slots = _slots(len(self.cells), 0, shape, self.strides)
        self.rows: dict[Index, View] = {}

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.storage.name or "a local array"

    def named(self, name: str) -> View:
        self.storage.name = self.storage.name or name
        return self

    def derive(self, shape: Index, strides: Index, start: Start | None = None, faults: tuple[Fault, ...] = ()) -> Self:
        view = super().derive(shape, strides, start, faults)
        view.rows = {}
        view.slots = _slots(len(self.cells), view.offset, shape, strides) if view._is_plain() else {}
        return view

    def _is_plain(self) -> bool:
        """Whether all threads see the same cells."""
        uniform = all(type(size) is int for size in self.shape + self.strides)
        return uniform and self.offsets is self.threads.zeros and not self.faults

    def sub(self, mask: Mask, index: Index) -> View:
        if not all([type(i) is int for i in index]):
            return super().sub(mask, index)
        row = self.rows.get(index)
        if row is None:
            row = self.rows[index] = super().sub(mask, index)
        return row

    def load(self, site: Any, mask: Mask, index: Index) -> Any:
        try:
            value = self.cells[self.slots[index]]
            if value is not None:
                return value
        except (KeyError, TypeError):  # a new index, or one that differs between threads
            pass
        result = None
        for cell, lanes in self._cells(mask, index, "reads"):
            value = self.cells[cell]
            if value is None:
                value, written = self.storage.partial.get(cell, (None, np.False_))
                if mask.first(lanes & ~written) is not None:
                    value = self._undefined(site, index, value, lanes & ~written)
            result = select(lanes, value, result)
        return result

    def _undefined(self, site: Any, index: Index, value: Any, lanes: ndarray) -> Any:
        """An element that some threads have not written. That is harmless unless the value comes to matter."""

        def explain(thread: int) -> KernelError:
            deed = f"reads `{self.name}` at index {spell(index, thread, '[]')}, which it has not written."
            return self.threads.error("uninitialized", thread, deed, UNINITIALISED_FIX)

        recorder = site.recorder
        recorder.has_undefined = True
        value = select(lanes, from_memory(np.zeros(self.threads.size, self.dtype)), value)
        return recorder.mark_undefined(value, lanes, explain) if recorder.mark_undefined else value

    def store(self, site: Any, mask: Mask, index: Index, value: Any) -> None:
        storage = self.storage
        if mask is storage.owners:
            try:
                self.cells[self.slots[index]] = value
                return
            except (KeyError, TypeError):
                pass
        elif mask.count == self.threads.alive_count:  # the other threads have exited
            storage.owners = mask
        for cell, lanes in self._cells(mask, index, "writes"):
            if lanes is storage.owners.lanes:
                self.cells[cell] = value
            elif self.cells[cell] is not None:
                self.cells[cell] = select(lanes, value, self.cells[cell])
            else:
                old, written = storage.partial.get(cell, (None, np.False_))
                storage.partial[cell] = merged, written = select(lanes, value, old), written | lanes
                if storage.owners.first(~written) is None:
                    self.cells[cell] = merged

    def load_wide(self, site: Any, mask: Mask, index: Index, count: int) -> Index:
        return tuple([self.load(site, mask, one) for one in self._run(mask, index, count, "reads")])

    def store_wide(self, site: Any, mask: Mask, index: Index, values: Index) -> None:
        for one, value in zip(self._run(mask, index, len(values), "writes"), values, strict=True):
            self.store(site, mask, one, value)

    def _run(self, mask: Mask, index: Index, count: int, verb: str) -> list[Index]:
        """The indices of the elements of a wide access."""
        for cell, lanes in self._cells(mask, index, verb):
            if cell % count or self.strides[-1] != 1:
                deed = f"{verb} {count} elements of `{self.name}` at once, from element {cell}."
                fix = f"They must be neighbours, and start at a multiple of {count}."
                raise self.threads.error("misaligned", int(lanes.argmax()), deed, fix)
        return [(*index[:-1], index[-1] + i) for i in range(count)]

    def _cells(self, mask: Mask, index: Index, verb: str) -> list[tuple[int, ndarray]]:
        """Each cell that an index means, with the threads in which it does."""
        try:
            return [(self.slots[index], mask.lanes)]
        except (KeyError, TypeError):
            offset, offsets = self.locate(mask, index, verb)
        cells = offset if offsets is self.threads.zeros else mask.simplify(offsets + offset)
        outside = (cells < 0) | (cells >= len(self.cells))
        if outside is not False and (thread := mask.first(outside)) is not None:
            deed = f"{verb} element {at(cells, thread)} of `{self.name}`, which has {len(self.cells)}."
            raise self.threads.error("out_of_bounds", thread, deed, GUARD_FIX)
        if type(cells) is ndarray:
            return [(cell, mask.lanes & (cells == cell)) for cell in np.unique(cells[mask.lanes]).tolist()]
        if offsets is self.threads.zeros and self._is_plain():
            self.slots[index] = cells
        return [(cells, mask.lanes)]
