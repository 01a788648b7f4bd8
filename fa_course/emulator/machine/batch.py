"""The services that translated code asks of the blocks that it is running: arrays, loops and printing."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from fa_course.emulator.errors import KernelError
from fa_course.emulator.machine.arrays import Array
from fa_course.emulator.machine.copies import Copies
from fa_course.emulator.machine.masks import Mask, at
from fa_course.emulator.machine.memory import Label, Memory, new_shadow, raw_bytes
from fa_course.emulator.machine.numbers import floor_divide, larger
from fa_course.emulator.machine.recorder import Recorder, Site
from fa_course.emulator.machine.threads import Threads
from fa_course.emulator.machine.views import Index, View, contiguous_strides

SHORT_LOOPS = [[(turn, None) for turn in range(count)] for count in range(9)]  # too short to be worth watching


@dataclass(frozen=True)
class SharedLayout:
    """A block's shared memory: static arrays, then `dynamic_bytes` from `dynamic_start` on."""

    dynamic_start: int
    dynamic_bytes: int
    shift: int  # log2 of the smallest element

    @property
    def block_bytes(self) -> int:
        """Rounded up so that every block starts in bank 0."""
        return -(-(self.dynamic_start + self.dynamic_bytes) // 128) * 128


def range_length(bounds: Index) -> Any:
    start, stop, step = bounds
    return larger(-floor_divide(start - stop, step), 0)


class Batch:
    """Blocks that run together, with their shared memory."""

    def __init__(self, threads: Threads, layout: SharedLayout, recorder: Recorder) -> None:
        self.threads, self.layout, self.recorder = threads, layout, recorder
        size = threads.blocks * layout.block_bytes
        self.memory = Memory("shared", np.zeros(size, np.uint8), new_shadow(size, layout.shift), layout.shift)
        self.bases = threads.slot * layout.block_bytes
        self.copies = Copies(threads)
        self.new_array: Callable[..., Array] = Array
        self.stacks: list[list[Any]] = [recorder.budget.loops]  # that grow with the calls and loops under way

    def run(self, namespace: dict[str, Any], kernel: Callable[..., None], values: list[Any]) -> None:
        kernel(self.threads.everyone, *values)

    def shared(self, start: int, shape: Index, dtype: np.dtype) -> Array:
        label = Label("shared memory", shape, contiguous_strides(shape, dtype.itemsize), dtype, start)
        array = self.new_array(self.threads, self.memory, label, self.bases, start + math.prod(shape) * dtype.itemsize)
        array.wants_name = True
        return array

    def dynamic_shared(self, dtype: np.dtype) -> Array:
        array = self.shared(self.layout.dynamic_start, (self.layout.dynamic_bytes // dtype.itemsize,), dtype)
        array.dynamic = True
        return array

    def name_fields(self, items: tuple[Any, ...], name: str, fields: dict[int, str]) -> tuple[Any, ...]:
        """A named tuple that has been assigned to a variable, with names such as `k.tiles` for its new arrays."""
        return tuple(item.named(f"{name}.{fields[i]}") if i in fields else item for i, item in enumerate(items))

    def argument(self, name: str, host: ndarray, memory: Memory, start: int) -> Array:
        label = Label(name, host.shape, host.strides, host.dtype, start)
        return self.new_array(self.threads, memory, label, self.threads.zeros, len(memory.data))

    def constant(self, name: str, host: ndarray) -> Array:
        data, start = raw_bytes(host)
        return self.argument(name, host, Memory("constant", data), start)

    def unset(self, zero: Any, name: str) -> Any:
        """The value of a variable in threads that come by a path on which it was never assigned."""
        self.recorder.has_unset = True
        return zero

    def turns(self, mask: Mask, count: Any, exact: bool) -> Iterable[tuple[int, Any]]:
        """The turns of a loop that runs `count` times, each with the threads still inside it (None for all)."""
        if type(count) is int and count < len(SHORT_LOOPS) and not self.recorder.budget.is_due():
            return SHORT_LOOPS[count]
        return self._paced_turns(mask, count, exact)

    def _paced_turns(self, mask: Mask, count: Any, exact: bool) -> Iterator[tuple[int, Any]]:
        fewest = most = count
        if type(count) is ndarray:
            counts = count[mask.lanes]
            fewest, most = int(counts.min()), int(counts.max())
        for turn in self.recorder.budget.pace(most, exact):
            yield turn, None if turn < fewest else mask.memo.apply(operator.gt, count, turn)

    def fill(self, site: Site, mask: Mask, array: View, value: Any) -> None:
        """`array[:] = value`, for a scalar or an array of the same shape."""
        shape = tuple(map(mask.simplify, array.shape))
        if uneven := [size for size in shape if type(size) is not int]:  # the threads go one length at a time
            for length in np.unique(uneven[0][mask.lanes]):
                self.fill(site, mask.split(uneven[0] == length)[0] or mask, array, value)
            return
        if (
            isinstance(value, View)
            and mask.first(np.any([a != b for a, b in zip(shape, value.shape, strict=True)], 0)) is not None
        ):
            raise KernelError("out_of_bounds", "the two sides of this assignment have different shapes.")
        for turn in self.recorder.budget.pace(math.prod(shape), True):
            index = tuple(map(int, np.unravel_index(turn, shape)))
            self.recorder.budget.operations += 10
            array.store(site, mask, index, value.load(site, mask, index) if isinstance(value, View) else value)

    def print(self, mask: Mask, *values: Any) -> None:
        """A line for each thread, with numbers as a GPU formats them."""
        self.recorder.budget.operations += 100
        self.recorder.budget.print(mask.count)
        lines = (
            " ".join(_format(value, thread) for value in values) + "\n"
            for thread in np.flatnonzero(mask.lanes).tolist()
        )
        self.recorder.output.append("".join(lines))


def _format(value: Any, thread: int) -> str:
    if type(value) is tuple:
        return f"({', '.join(_format(item, thread) for item in value)}{',' * (len(value) == 1)})"
    value = at(value, thread)
    return f"{float(value):f}" if "float" in type(value).__name__ else str(value)  # bfloat16 is no np.floating
