"""Atomic updates, made one thread after another in the order of their numbers."""

from typing import Any

import numpy as np
from numpy import ndarray

from fa_course.emulator import traffic
from fa_course.emulator.errors import KernelError
from fa_course.emulator.machine import shadow, waiting
from fa_course.emulator.machine.arrays import Array
from fa_course.emulator.machine.masks import Mask
from fa_course.emulator.machine.numbers import from_memory, spread
from fa_course.emulator.machine.patterns import Place
from fa_course.emulator.machine.recorder import Site
from fa_course.emulator.machine.views import Either, Index, View
from fa_course.emulator.native import native

OPERATIONS = ("add", "sub", "max", "min", "nanmax", "nanmin", "exch", "cas", "inc", "dec", "and_", "or_", "xor")
ADD, SUB, MAX, MIN, NANMAX, NANMIN, EXCH, CAS, INC, DEC, AND, OR, XOR = range(len(OPERATIONS))


@native
def _update(
    memory: ndarray, elements: ndarray, active: ndarray, how: int, values: ndarray, expected: ndarray, before: ndarray
) -> None:
    for thread in range(len(elements)):
        if not active[thread]:
            continue
        element, value = elements[thread], values[thread]
        old = before[thread] = memory[element]
        if how == ADD:
            memory[element] = old + value
        elif how == SUB:
            memory[element] = old - value
        elif how == INC:
            memory[element] = 0 if old >= value else np.int64(old) + 1
        elif how == DEC and old != 0 and old <= value:
            memory[element] = np.int64(old) - 1
        elif how >= AND:
            a, b = np.int64(old), np.int64(value)
            memory[element] = a & b if how == AND else a | b if how == OR else a ^ b
        elif (
            how in (EXCH, DEC)
            or (how == CAS and old == expected[thread])
            or (how in (MAX, NANMAX) and value > old)
            or (how in (MIN, NANMIN) and value < old)
            or (how in (NANMAX, NANMIN) and old != old)
        ):
            memory[element] = value


def _count(site: Site, mask: Mask, array: Array, place: Place) -> None:
    addresses, width, memory = place.addresses(), array.dtype.itemsize, array.memory
    collisions, wavefronts = traffic.count_contention(addresses, mask.lanes, width)
    numbers = {"requests": mask.warps, "bytes": mask.count * width, "collisions": collisions}
    if array.space == "shared":
        numbers["wavefronts"] = wavefronts
    else:
        updates, words = memory.updates, addresses[mask.lanes] >> 2
        np.add.at(updates, words, 1)
        longer = max(int(updates[words].max()) - memory.most_updates, 0)
        memory.most_updates += longer
        numbers |= {"sectors": traffic.count_sectors(addresses, mask.lanes), "chain": longer}
    site.count("atomics", mask.count, array.name)
    for counter, number in numbers.items():
        site.count(f"{array.space}_atomic_{counter}", number, array.name)


def atomic(site: Site, mask: Mask, how: str, array: View, index: Index, value: Any, expected: Any = 0) -> Any:
    """Update an element, and give what it held before."""
    if isinstance(array, Either):
        return array.each(mask, lambda one, part: atomic(site, part, how, one, index, value, expected))
    if not isinstance(array, Array):
        raise KernelError("unsupported", "atomics work only on global and shared arrays.")
    threads, dtype = array.threads, array.dtype
    place = array.place(mask, index, "atomically updates")
    stamp = threads.time << shadow.TIME_SHIFT | 1 << shadow.ATOMIC_SHIFT
    array.claim(site, mask, place, np.empty((threads.size, 0), np.uint8), dtype.itemsize, stamp)
    threads.clocks[np.isin(threads.slot[::32], threads.slot[mask.lanes]), shadow.USED_ATOMIC] = 1
    _count(site, mask, array, place)
    site.recorder.budget.operations += 100
    before = np.zeros(threads.size, dtype)
    operands = spread(value, threads.size, dtype), spread(expected, threads.size, dtype)
    _update(
        array.memory.typed(dtype),
        place.addresses() // dtype.itemsize,
        mask.lanes,
        OPERATIONS.index(how),
        *operands,
        before,
    )
    after = array.memory.typed(dtype)[place.addresses() // dtype.itemsize]
    waiting.note_atomic(site, array, mask.first(after != before) is None)
    return from_memory(before)
