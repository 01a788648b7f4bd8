"""A launch's arguments as they were before it ran."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.lib.array_utils import byte_bounds

from fa_course.emulator.machine.memory import overlapping, raw_bytes

LARGEST_INPUT = 1 << 24  # bytes; a bigger array that the kernel only reads is not copied


def with_arrays(value: Any, change: Callable[[Any], Any]) -> Any:
    """An argument with `change` applied to it, or to each item if it is a tuple."""
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)([with_arrays(item, change) for item in value])
    return change(value)


def saved(args: tuple[Any, ...], written: Iterable[ndarray] = ()) -> tuple[Any, ...]:
    """Copies with the same strides, which overlap as the originals do."""
    arrays, outputs = {id(array): array for array in _arrays(args) if array.size}, list(written)
    copies: dict[int, ndarray] = {}
    for group, low, high in overlapping(arrays):
        if high - low > LARGEST_INPUT and not any(np.may_share_memory(arrays[k], o) for k in group for o in outputs):
            continue
        buffer = np.empty(high - low, np.uint8)
        for key in group:
            array = arrays[key]
            (data, start), offset = raw_bytes(np.asarray(array)), byte_bounds(array)[0] - low
            buffer[offset : offset + len(data)] = data
            copies[key] = np.ndarray(array.shape, array.dtype, buffer, offset + start, array.strides)
            copies[key].flags.writeable = array.flags.writeable
    return with_arrays(args, lambda value: copies.get(id(value), value))


def counterparts(args: tuple[Any, ...], copies: tuple[Any, ...], written: list[ndarray]) -> list[tuple[ndarray, ...]]:
    """The arguments that a launch can change, each with its copy."""
    pairs = zip(_arrays(args), _arrays(copies), strict=True)
    return [pair for pair in pairs if any(np.may_share_memory(pair[0], output) for output in written)]


def _arrays(args: tuple[Any, ...]) -> list[ndarray]:
    found: list[Any] = []
    with_arrays(args, found.append)
    return [value for value in found if isinstance(value, ndarray)]
