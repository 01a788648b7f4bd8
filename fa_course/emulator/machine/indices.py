"""Indices that translated code works out: from the end, from a flat number, and by broadcasting."""

import math
from typing import Any

from fa_course.emulator.errors import KernelError
from fa_course.emulator.machine.masks import Mask, at, select
from fa_course.emulator.machine.numbers import floor_divide, larger, remainder
from fa_course.emulator.machine.views import Index, spell


def from_end(index: int, size: Any) -> Any:
    """What a negative literal means as an index. One that reaches too far is left for the bounds check."""
    return select(size + index >= 0, size + index, index)


def unravel(number: Any, shape: Index) -> Index:
    """The index of an element, from its number in row-major order."""
    index: Index = ()
    for size in shape[:0:-1]:
        number, index = floor_divide(number, size), (remainder(number, size), *index)
    return (number, *index)[: len(shape)]


def count_indices(shape: Index) -> Any:
    return math.prod(larger(size, 0) for size in shape)


def check_length(mask: Mask, array: Any, length: int) -> None:
    """For an array that is unpacked, or that a tuple is assigned to."""
    if (thread := mask.first(array.shape[0] != length)) is not None:
        message = f"one side of this assignment has {length} items, and the array has {at(array.shape[0], thread)}."
        raise KernelError("out_of_bounds", message, "Slice the array to that length.")


def store_items(site: Any, mask: Mask, array: Any, items: Index) -> None:
    """`array[:] = items`."""
    check_length(mask, array, len(items))
    for position, item in enumerate(items):
        array.store(site, mask, (position,), item)


def broadcast_index(mask: Mask, own: Index, index: Index, shape: Index) -> Index:
    """An index into an array of the shape `own`, from one into the shape that it is broadcast to."""
    extra = len(shape) - len(own)
    for size, wanted in zip(own, shape[extra:], strict=True):
        if (thread := mask.first((size != 1) & (size != wanted))) is not None:
            message = f"the shape {spell(own, thread)} cannot be broadcast to {spell(shape, thread)}."
            raise KernelError("out_of_bounds", message, "Slice the arrays to one shape.")
    return tuple(select(size == 1, 0, i) for size, i in zip(own, index[extra:], strict=True))
