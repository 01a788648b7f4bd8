"""Reads a variable out of the machine as NumPy arrays, with no checks and no counting."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from numpy.ma import MaskedArray

from fa_course.emulator.machine import shadow
from fa_course.emulator.machine.arrays import Array
from fa_course.emulator.machine.local import LocalArray
from fa_course.emulator.machine.numbers import spread
from fa_course.emulator.machine.tensor_cores import Fragment
from fa_course.emulator.machine.threads import Threads
from fa_course.emulator.machine.views import Either, View
from fa_course.emulator.translate.kinds import Kind, Scalar, TupleKind


class Piece(NamedTuple):
    """An entry of `values` for each of some threads. If not `per_thread`, each stands for its whole block."""

    threads: ndarray
    values: MaskedArray
    per_thread: bool = True


def pieces(name: str, threads: Threads, lanes: ndarray, value: Any, kind: Kind) -> Iterator[Piece]:
    chosen = np.flatnonzero(lanes)
    if not chosen.size:
        return
    if isinstance(value, Either):
        yield from pieces(name, threads, lanes & value.condition, value.first, kind)
        yield from pieces(name, threads, lanes & ~value.condition, value.second, kind)
    elif isinstance(value, LocalArray):
        yield Piece(chosen, _local(value, chosen))
    elif isinstance(value, Array):
        yield _memory(value, chosen)
    elif isinstance(value, Fragment):
        yield Piece(chosen, MaskedArray(value.matrices[chosen // 32]))
    else:
        yield Piece(chosen, MaskedArray(_numbers(name, threads.size, value, kind)[chosen]))


def _numbers(name: str, size: int, value: Any, kind: Kind) -> ndarray:
    if isinstance(kind, Scalar):
        return spread(value, size, kind.dtype)
    if isinstance(kind, TupleKind) and kind.items:
        return np.stack([_numbers(name, size, *item) for item in zip(value, kind.items, strict=True)], axis=1)
    raise ValueError(f"`{name}` holds {kind}: only numbers, arrays and tuples of numbers can be shown")


def _geometry(view: View) -> ndarray:
    """A column for each thread: the view's start, sizes and strides."""
    parts = (view.offset + view.offsets, *view.shape, *view.strides)
    return np.array([spread(part, view.threads.size, np.int64) for part in parts])


def _places(view: View, chosen: ndarray) -> tuple[ndarray, ndarray]:
    """The place of each element of the chosen threads' views, and whether it lies within the view's own shape."""
    ndim = len(view.shape)
    start, *rest = _geometry(view)[:, chosen].reshape(-1, len(chosen), *[1] * ndim)
    places, inside = start, np.ones(start.shape, bool)
    for axis, index in enumerate(np.indices([int(size.max()) for size in rest[:ndim]], sparse=True)):
        places, inside = places + index * rest[ndim + axis], inside & (index < rest[axis])
    for fault in view.faults:
        inside = inside & ~spread(fault.threads, view.threads.size, bool)[chosen].reshape(start.shape)
    return places, inside


def _local(array: LocalArray, chosen: ndarray) -> MaskedArray:
    size, storage = array.threads.size, array.storage
    cells, written = np.zeros((len(storage.cells), size), array.dtype), np.zeros((len(storage.cells), size), bool)
    for cell, value in enumerate(storage.cells):
        value, written[cell] = storage.partial.get(cell, (0, False)) if value is None else (value, True)
        cells[cell] = spread(value, size, array.dtype)
    places, inside = _places(array, chosen)
    index = places.clip(0, len(cells) - 1), chosen.reshape(-1, *[1] * len(array.shape))
    return MaskedArray(cells[index], ~(inside & (places == index[0]) & written[index]))


def _memory(array: Array, chosen: ndarray) -> Piece:
    """One copy for each block, unless its threads see different parts of the memory."""
    _, firsts, blocks = np.unique(array.threads.slot[chosen], return_index=True, return_inverse=True)
    geometry, memory = _geometry(array)[:, chosen], array.memory
    per_thread = bool((geometry != geometry[:, firsts[blocks]]).any())
    chosen = chosen if per_thread else chosen[firsts]
    places, inside = _places(array, chosen)
    own = places - array.bases[chosen].reshape(-1, *[1] * len(array.shape))
    inside = inside & (own >= array.extent[0]) & (own < array.extent[1])
    places = places[inside]
    values = MaskedArray(np.zeros(inside.shape, array.dtype), True)
    missing: Any = False
    if array.space == "shared" and memory.shadow is not None:
        writers = memory.shadow[places >> memory.shift, shadow.WRITER]
        missing = (writers == 0) | (writers >> shadow.TIME_SHIFT == shadow.IN_FLIGHT)
    values[inside] = MaskedArray(memory.typed(array.dtype)[places // array.unit], missing)
    return Piece(chosen, values, per_thread)
