"""Which blocks are emulated, and how many blocks each of them stands for."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from fa_course.emulator.arguments import GENERATOR_STATE
from fa_course.emulator.errors import KernelError
from fa_course.emulator.launch import Launch, Tracer
from fa_course.emulator.machine.batch import Batch
from fa_course.emulator.machine.local import LocalArray
from fa_course.emulator.machine.masks import Mask
from fa_course.emulator.machine.memory import Label, raw_bytes
from fa_course.emulator.machine.threads import BLOCK_BITS, Dim3, Threads
from fa_course.hardware.hopper import TensorMap
from fa_course.runtime.layout import View

from .. import translated
from . import turns
from .accesses import Accesses, Key, SampledSite
from .hopper import UnorderedBlock
from .memory import Sectors, Unchecked, made_up

LAUNCH_WORK = 2_500_000  # the emulator's operations, after which no finer sample is begun


@dataclass
class Block:
    """What a sampled block did. `tallies` has how often each statement ran, and in how many warps altogether."""

    number: int
    tallies: ndarray
    accesses: dict[tuple[Key, str], Accesses]
    stands_for: float = 1


def _adapt(batch: Batch) -> None:
    batch.new_array = Unchecked
    batch.turns = batch._paced_turns  # type: ignore[method-assign]
    batch.print = lambda mask, *values: None  # type: ignore[method-assign]


class _Zeroed(LocalArray):
    """A local array whose elements may be read, though the turn that would have written them was skipped."""

    def __init__(self, threads: Threads, mask: Mask, shape: tuple[int, ...], dtype: np.dtype) -> None:
        super().__init__(threads, mask, shape, dtype)
        self.cells[:] = [0 if dtype.kind in "iu" else dtype.type(0)] * len(self.cells)


def with_arrays(value: Any, change: Any) -> Any:
    """An argument with each array in it changed."""
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)([with_arrays(item, change) for item in value])
    return change(value) if isinstance(value, ndarray | View) else value


class SampledLaunch(Launch):
    """A launch that never touches its arguments. An array is NumPy's, or a `View` with no memory."""

    def __init__(self, tracer: Tracer, grid: Dim3, block: Dim3, dynamic_bytes: int, args: tuple[Any, ...]) -> None:
        self.originals: dict[int, ndarray | View] = {}

        mapped = {id(arg.array) for arg in args if isinstance(arg, TensorMap)}  # these need dense rows

        def stand_in(array: ndarray | View) -> ndarray:
            if array.dtype == GENERATOR_STATE:  # the emulator sees these as pairs of words
                return np.random.default_rng(0).integers(1, 2**63, 2 * array.size).view(GENERATOR_STATE)
            empty = np.broadcast_to(np.zeros(array.shape[-1] if id(array) in mapped else (), array.dtype), array.shape)
            self.originals[id(empty)] = array
            return empty

        super().__init__(tracer, grid, block, dynamic_bytes, with_arrays(args, stand_in))
        # The copy engine shares no sectors between turns, so a few turns say enough.
        loop_work = turns.LOOP_WORK // (20 if self.program.hopper_primitives else 1)
        for array in self.arrays.values():
            self.originals.setdefault(id(array), array)
        self.budget = self.recorder.budget = self.sampler = turns.Sampler(self.tallies, loop_work)
        self.namespace.update(budget=self.sampler, tally=turns.tally, LocalArray=_Zeroed)
        self.observers.append(_adapt)

    def layout_of(self, stand_in: ndarray) -> View:
        if stand_in.dtype == GENERATOR_STATE:
            return View(0, (len(stand_in), 2), np.dtype(np.uint64), (16, 8))
        array = self.originals[id(stand_in)]
        return array if isinstance(array, View) else View(0, array.shape, array.dtype, array.strides)

    def is_placeholder(self, name: str) -> bool:
        return isinstance(self.originals[id(self.arrays[name])], View)

    def _new_batch(self, threads: Threads) -> Batch:
        return (UnorderedBlock if self.program.hopper_primitives else Batch)(threads, self.layout, self.recorder)

    def _value(self, batch: Batch, name: str, value: Any) -> Any:
        if not isinstance(value, ndarray):
            return super()._value(batch, name, value)
        array, layout = self.originals[id(self.arrays[name])], self.layout_of(self.arrays[name])
        low, high = layout.span
        source = made_up(array.dtype) if isinstance(array, View) else raw_bytes(array)[0]
        label = Label(name, layout.shape, layout.strides, layout.dtype, layout.pointer - low)
        return Unchecked(batch.threads, Sectors(source), label, batch.threads.zeros, high - low)

    def sample(self, widths: dict[Key, int]) -> list[Block]:
        """The first block and the last, and the middles of 3 equal parts of the grid; of 9 or 27 if those differ."""
        for number in self.program.sites.values():
            site = self.namespace[f"s{number}"]
            site.__class__, site.number, site.widths = SampledSite, number, widths
        exec(translated.rewritten(translated.text_of(self.program), turns.Rewriter), self.namespace)
        count, done = math.prod(self.grid), dict[int, Block]()
        try:
            ends = {0, count - 1}
            for parts in (3, 9, 27):
                chosen = list(range(count)) if count <= parts + 2 else list(_middles(self.grid, parts))
                for number in sorted({*ends, *chosen} - done.keys()):
                    done[number] = self._run_block(number)
                work = [block.tallies[:, 1].sum() for block in done.values()]
                if len(done) == count or max(work) <= 1.05 * min(work) or 3 * self.sampler.earlier > LAUNCH_WORK:
                    break
        except KernelError as error:
            raise self._locate(error) from None
        finally:
            self.namespace.clear()
        for number, block in done.items():
            block.stands_for = (number in ends and number not in chosen) + chosen.count(number) * (
                count - len(ends - set(chosen))
            ) / len(chosen)
        return [done[number] for number in sorted(done)]

    def _run_block(self, number: int) -> Block:
        found: dict[tuple[Key, str], Accesses] = {}
        for site in self.recorder.sites:
            site.found = found  # type: ignore[attr-defined]
        self.sampler.begin()
        fences = np.zeros(min(math.prod(self.grid), BLOCK_BITS + 1), np.int64)
        with np.errstate(all="ignore"):
            self._run_batch(Threads(self.grid, self.block, number, 1, fences))
        self.sampler.weigh(1)
        self.sampler.earlier += self.sampler.operations
        return Block(number, self.sampler.totals, found)


def _middles(grid: Dim3, parts: int) -> Iterator[int]:
    """Blocks that lie evenly along each axis. Those for 3 parts are among those for 9, and so on."""
    for part in range(parts):
        odd = 2 * part + 1
        x, y, z = (size * (odd * step % (2 * parts)) // (2 * parts) for size, step in zip(grid, (1, 5, 7), strict=True))
        yield x + grid[0] * (y + grid[1] * z)
