"""The bytes behind global, shared and constant arrays, and the shadows that watch them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided


class Memory:
    """A run of bytes. `shadow` has a row of stamps for every `1 << shift` of them, or is None if nothing writes."""

    def __init__(self, space: str, data: np.ndarray, shadow: np.ndarray | None = None, shift: int = 0) -> None:
        self.space = space
        self.data = data
        self.shadow = shadow
        self.shift = shift
        self._typed: dict[tuple[np.dtype, int], np.ndarray] = {}
        self.most_updates = 0

    @cached_property
    def crowd(self) -> np.ndarray:
        """Beside each row of the shadow, the other writers that agreed with the last."""
        return new_shadow(len(self.data), self.shift, 2)

    @cached_property
    def updates(self) -> np.ndarray:
        """How many atomics each 4-byte word has had."""
        return np.zeros(len(self.data) // 4 + 1, np.int64)

    def typed(self, dtype: np.dtype, count: int = 1) -> np.ndarray:
        """The bytes as elements, or as rows of `count` elements."""
        found = self._typed.get((dtype, count))
        if found is None:
            width = dtype.itemsize * count
            found = self.data[: len(self.data) // width * width].view(dtype)
            self._typed[dtype, count] = found = found if count == 1 else found.reshape(-1, count)
        return found


@dataclass(frozen=True, eq=False)
class Label:
    """The named array under which an access is counted and drawn. `start` is its address in the first thread."""

    name: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype
    start: int


def new_shadow(size: int, shift: int, columns: int = 4) -> np.ndarray:
    return np.zeros(((size >> shift) + 1, columns), np.int64)


def raw_bytes(array: np.ndarray) -> tuple[np.ndarray, int]:
    """All the bytes from an array's lowest address to its highest, and where among them its first element lies."""
    if array.size == 0:
        return np.zeros(0, np.uint8), 0
    low, high = byte_bounds(array)
    corner: Any = tuple(slice(-1, None) if stride < 0 else slice(0, 1) for stride in array.strides)
    lowest = array[(*corner, np.newaxis)].reshape(1).view(np.uint8)
    return as_strided(lowest, (high - low,), (1,)), array.ctypes.data - low


def overlapping(arrays: dict[Any, np.ndarray]) -> list[tuple[list[Any], int, int]]:
    """The keys of arrays whose bytes interleave, in groups, each with its lowest address and its end."""
    bounds = {key: byte_bounds(array) for key, array in arrays.items()}
    groups: list[tuple[list[Any], int, int]] = []
    for key in sorted(arrays, key=bounds.__getitem__):
        low, high = bounds[key]
        keys, low, end = groups.pop() if groups and low < groups[-1][2] else ([], low, high)
        groups.append(([*keys, key], low, max(end, high)))
    return groups


def global_memories(arrays: dict[str, np.ndarray], written: set[str], finest: int) -> dict[str, tuple[Memory, int]]:
    """A memory and a start for each argument. Arguments that overlap share a shadow, so races between them show.

    `finest` is the smallest item size that the kernel reinterprets any array as.
    """
    bounds = {name: byte_bounds(array) for name, array in arrays.items()}
    memories = {}
    for group, low, high in overlapping(arrays):
        unit = np.gcd.reduce([finest, *(n for name in group for n in (arrays[name].itemsize, bounds[name][0] - low))])
        shift = int(unit).bit_length() - 1
        shadow = new_shadow(high - low, shift) if written.intersection(group) else None
        crowd = None if shadow is None else new_shadow(high - low, shift, 2)
        for name in group:
            (data, start), first = raw_bytes(arrays[name]), (bounds[name][0] - low) >> shift
            memory = Memory("global", data, shift=shift)
            if shadow is not None and crowd is not None:
                memory.shadow, memory.crowd = shadow[first:], crowd[first:]
            memories[name] = memory, start
    return memories
