"""`split_keys` without tensor cores: `general_fp32`'s kernel, with packed rows and the keys split among blocks."""

from typing import Any

from fa_course.hardware import Array, Device
from fa_course.kernels.attention.double_buffered import shared_bytes
from fa_course.kernels.attention.general_fp32 import kernel
from fa_course.kernels.attention.parts.general_patches import CHUNK
from fa_course.kernels.attention.parts.patches import THREADS
from fa_course.kernels.attention.parts.score_options import Options
from fa_course.kernels.attention.parts.splits import count_splits, split_and_merge
from fa_course.kernels.attention.parts.splits import worthwhile as worthwhile
from fa_course.kernels.step import Launch, ceil_div

KEYS_PER_TILE = 16
MOST_RESIDENT = 8  # blocks on a multiprocessor


def plan(
    q: Array, k: Array, v: Array, out: Array, device: Device, splits: int | None = None, **options: Any
) -> list[Launch]:
    """`options` are those of `Options`. By default there are as many `splits` as fill the GPU."""
    (batch, n_heads, n_queries, head_dim), value_dim, call = q.shape, v.shape[3], Options(**options)
    group, chunks = n_heads // k.shape[1], ceil_div(value_dim, CHUNK)
    rows = next((n for n in (8, 16) if n >= n_queries * group), 32)
    shared = shared_bytes(min(max(head_dim, value_dim), CHUNK), rows, KEYS_PER_TILE)
    blocks = batch * k.shape[1] * ceil_div(n_queries * group, rows)
    at_once = min(device.shared_bytes_per_multiprocessor // shared, MOST_RESIDENT) * device.multiprocessors
    splits = splits or count_splits(blocks * chunks, at_once, k, n_queries, call, 4 * KEYS_PER_TILE)
    attention = kernel(head_dim, value_dim, rows, KEYS_PER_TILE, group, **call.compiled_in())

    def attend(target: Array, call: Options) -> Launch:
        return Launch(attention, (blocks, splits, chunks), THREADS, shared, (q, k, v, target, *call.arguments(q, k)))

    return split_and_merge(attend, splits, out, call)
