"""Global and shared arrays that remember the marks of what is stored in them. See `origins.py`."""

from typing import Any

import numpy as np
from numpy import ndarray

from fa_course.emulator.debug.origins import Origins, is_float
from fa_course.emulator.errors import KernelError
from fa_course.emulator.machine import races, shadow
from fa_course.emulator.machine.arrays import Array
from fa_course.emulator.machine.masks import Mask
from fa_course.emulator.machine.memory import Memory
from fa_course.emulator.machine.numbers import stack
from fa_course.emulator.machine.patterns import Place
from fa_course.emulator.machine.recorder import Site
from fa_course.emulator.machine.views import Index


class Stored:
    """The codes in memory, and those on their way to or from it: a row for each thread, or 0."""

    def __init__(self, origins: Origins) -> None:
        self.origins = origins
        self.tables: dict[Memory, ndarray] = {}  # a code for each row of the memory's shadow
        self.just_read: Any = 0

    def take(self) -> Any:
        """The codes of the last read. Whoever takes them must mark what it makes of the data."""
        codes, self.just_read = self.just_read, 0
        return codes


class TrackedArray(Array):
    def __init__(self, stored: Stored, *args: Any) -> None:
        super().__init__(*args)
        self.stored, self.origins = stored, stored.origins

    def _units(self, place: Place, count: int) -> ndarray:
        """Rows of the shadow, as (thread, element, part of the element)."""
        shift = self.memory.shift
        within = np.arange(count * self.unit >> shift).reshape(count, -1)
        return (place.addresses() >> shift)[:, None, None] + within

    def codes_at(self, place: Place, count: int) -> Any:
        table = self.stored.tables.get(self.memory)
        return 0 if table is None else table[self._units(place, count)].max(axis=2)

    def remember(self, mask: Mask, place: Place, codes: Any, count: int, merge: bool = False) -> None:
        if self.space == "global":
            self.origins.require(mask, codes, f"reaches `{self.name}`")
        tables, memory = self.stored.tables, self.memory
        if memory not in tables and type(codes) is not int:
            tables[memory] = np.zeros((len(memory.data) >> memory.shift) + 1, np.int64)
        if memory in tables:
            units = self._units(place, count)[mask.lanes]
            codes = codes if type(codes) is int else codes[mask.lanes].reshape(len(units), count, 1)
            if merge:
                np.maximum.at(tables[memory], units, codes)
            else:
                tables[memory][units] = codes

    def read(self, site: Site, mask: Mask, place: Place, count: int) -> ndarray:
        data, codes = super().read(site, mask, place, count), self.codes_at(place, count)
        stamps, active = self.memory.shadow, mask.lanes[:, None]
        if self.space == "shared" and stamps is not None:
            unwritten = active & (stamps[self._units(place, count), shadow.WRITER] == 0).any(axis=2)
            if unwritten.any():

                def explain(thread: int) -> KernelError:
                    addresses = place.addresses() + self.unit * unwritten.argmax(axis=1)
                    return races.explain(self, site, "reads", addresses, shadow.UNWRITTEN, thread, 0)

                codes = np.where(unwritten, self.origins.new_undefined(explain)[:, None], codes)
        elif is_float(data) and (given := active & np.isnan(data).reshape(-1, count) & (codes == 0)).any():
            if stamps is not None:  # one that this kernel stored was meant
                given &= stamps[self._units(place, count)[:, :, 0], shadow.WRITER] == 0
            what = f"This line reads a NaN that `{self.name}` held before the launch"
            codes = np.where(given, self.origins.new_not_finite(what), codes)
        self.stored.just_read = codes if np.any(codes) else 0
        return data

    def write(self, site: Site, mask: Mask, place: Place, data: ndarray, *args: Any) -> None:
        """What is written is what was last read, unless `store` or `store_wide` says otherwise."""
        codes, count = self.stored.take(), data[0].nbytes // self.unit
        super().write(site, mask, place, data, *args)
        if type(codes) is not int and (codes := codes.reshape(len(data), -1)).shape[1] != count:
            codes = codes.max(axis=1, keepdims=True).repeat(count, axis=1)
        self.remember(mask, place, codes, count)

    def load(self, site: Site, mask: Mask, index: Index) -> Any:
        value, codes = super().load(site, mask, index), self.stored.take()
        return value if type(codes) is int else self.origins.mark(value, codes[:, 0])

    def load_wide(self, site: Site, mask: Mask, index: Index, count: int) -> tuple[ndarray, ...]:
        values, codes = super().load_wide(site, mask, index, count), self.stored.take()
        return values if type(codes) is int else tuple(map(self.origins.mark, values, codes.T))

    def store(self, site: Site, mask: Mask, index: Index, value: Any) -> None:
        self.stored.just_read = self.origins.codes(value)
        super().store(site, mask, index, value)

    def store_wide(self, site: Site, mask: Mask, index: Index, values: Index) -> None:
        codes = stack([self.origins.codes(value) for value in values], self.threads.size, np.int64)
        self.stored.just_read = codes.T if codes.any() else 0
        super().store_wide(site, mask, index, values)
