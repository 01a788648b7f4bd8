"""A model makes the same call in every layer, and while it decodes, the GPU waits for Python between them.

So a call with no mask goes through `fa.attention` once. Later ones on tensors that are laid out alike only fill in
their addresses.
"""

from collections.abc import Hashable
from itertools import accumulate
from types import SimpleNamespace
from typing import Any

from fa_course.hardware.detect import gpu_device
from fa_course.kernels.step import round_up
from fa_course.ops.attention import ATTENTION
from fa_course.ops.prepare import MOST_PLANS, prepare
from fa_course.runtime import interop
from fa_course.runtime.layout import ALIGNMENT, Table, spec_of

known: dict[Hashable, "Repeat"] = {}


def kind_of(q: Any, k: Any, v: Any, *options: Hashable) -> Hashable:
    """All that decides the launches of a call on CUDA tensors of one type."""
    return (
        q.shape, q.stride(), q.get_device(), q.data_ptr() % ALIGNMENT,
        k.shape, k.stride(), k.get_device(), k.data_ptr() % ALIGNMENT,
        v.shape, v.stride(), v.get_device(), v.data_ptr() % ALIGNMENT,
        v.dtype, options,
    )  # fmt: skip


def remember(kind: Hashable, q: Any, k: Any, v: Any, out: Any, options: dict[str, Any]) -> None:
    """`fa.attention` has just taken this call. `out` is (batch, n, heads, d)."""
    if len(known) >= MOST_PLANS:
        known.clear()
    known[kind] = Repeat({"q": q, "k": k, "v": v, "out": out.transpose(1, 2)}, options)


class Repeat:
    def __init__(self, tensors: dict[str, Any], options: dict[str, Any]) -> None:
        arrays = {name: interop.take(name, tensor) for name, tensor in tensors.items()}
        specs = {name: spec_of(array) for name, array in arrays.items()}
        self.plan = prepare(ATTENTION, None, specs, options, gpu_device(tensors["q"].get_device()))
        memory = self.plan.memory(arrays)
        self.tables: dict[Any, Any] = {region: memory[region] for region in memory if isinstance(region, Table)}
        *self.starts, end = accumulate((round_up(spec.nbytes, ALIGNMENT) for spec in self.plan.workspace), initial=0)
        (batch, heads, n, d), itemsize = specs["out"].shape, specs["out"].dtype.itemsize
        self.shape, self.scratch_size = (batch, n, heads, d), end // itemsize

    def __call__(self, q: Any, k: Any, v: Any) -> Any:
        out, memory = v.new_empty(self.shape), self.tables.copy()
        for name, tensor in (("q", q), ("k", k), ("v", v), ("out", out)):
            memory[name] = SimpleNamespace(pointer=tensor.data_ptr())
        if self.starts:
            scratch = v.new_empty(self.scratch_size)  # PyTorch hands it out again only to later work on this stream
            for region, start in enumerate(self.starts):
                memory[region] = SimpleNamespace(pointer=scratch.data_ptr() + start)
        self.plan.queue(memory, interop.stream_of(q))
        return out
