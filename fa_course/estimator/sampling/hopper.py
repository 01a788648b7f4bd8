"""A sampled block of a kernel that uses Hopper's primitives.

Skipped turns would break an mbarrier's count of phases, so nobody waits here: the roles run one after the other. Copies
are counted and move nothing, and a product gives sums like those of unit normal operands.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np

from fa_course.emulator.machine.batch import Batch, SharedLayout
from fa_course.emulator.machine.hopper.barriers import one_array
from fa_course.emulator.machine.hopper.tiles import tile_of
from fa_course.emulator.machine.masks import Mask, at
from fa_course.emulator.machine.recorder import Recorder
from fa_course.emulator.machine.threads import Threads
from fa_course.emulator.machine.views import Index, View

from .accesses import SampledSite
from .memory import made_up


def _nothing(*_: Any) -> None:
    return None


class UnorderedBlock(Batch):
    def __init__(self, threads: Threads, layout: SharedLayout, recorder: Recorder) -> None:
        super().__init__(threads, layout, recorder)
        self.barriers = SimpleNamespace(init=_nothing, arrive=_nothing, wait=_nothing)
        self.meetings, self.pool = SimpleNamespace(sync_group=_nothing), SimpleNamespace(move=_nothing)
        self.engine = SimpleNamespace(copy_in=self._copy_in, copy_out=self._copy_out, wait_out=_nothing)
        self.products = SimpleNamespace(start=self._product, finish=_nothing)
        self.proxy_fence = _nothing

    def _copy_in(self, site: SampledSite, mask: Mask, view: View, tensor_map: Any, corner: Index, *_: Any) -> None:
        self._copy(site, mask, view, tensor_map[0], corner, "load")

    def _copy_out(self, site: SampledSite, mask: Mask, tensor_map: Any, corner: Index, view: View, *_: Any) -> None:
        self._copy(site, mask, view, tensor_map[0], corner, "store")

    def _copy(self, site: SampledSite, mask: Mask, view: View, source: View, corner: Index, kind: str) -> None:
        for thread in np.flatnonzero(mask.lanes).tolist():
            tile, array = tile_of(view, mask, thread), one_array(source, thread)
            first = np.array([at(i, thread) for i in corner[-2:]]).astype(np.int32)
            inside = np.minimum(first + (tile.rows, tile.columns), array.shape[-2:]) - np.maximum(first, 0)
            site.record_tile(array.name, kind, int(inside.clip(0).prod()) * array.unit)

    def _product(
        self, site: SampledSite, mask: Mask, acc: Any, a: Any, b: View, add: Any, depth: Any = None, *_: Any
    ) -> None:
        first, size = int(mask.lanes.argmax()), self.threads.size
        acc, depth = one_array(acc, first), at(b.shape[1] if depth is None else depth, first)
        count = at(acc.shape[0], first)
        self.recorder.budget.operations += 2 * count
        sums = made_up(np.dtype(np.float32)).view(np.float32)[: count * size].reshape(count, size)
        for element, value in enumerate(sums * np.float32(depth**0.5)):
            acc.store(site, mask, (element,), value)
