"""Splitting a head's keys among blocks, and merging what they find.

Each split leaves its own output, its largest score and its sum of weights. Merging them is the online softmax once
more: a split counts for `sum * exp(largest - the largest of all)`. One that saw no key has a sum of zero.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from numba import cuda, float32, uint32

from fa_course.hardware import Array, Device, Kernel, exp2, reciprocal, unroll, view
from fa_course.kernels.attention.parts.score_options import Options, log_sum_exp
from fa_course.kernels.attention.parts.visible import or_empty
from fa_course.kernels.common.constants import LOG2_E, LOWEST, TINY, ZERO
from fa_course.kernels.common.warp import ALL_LANES, WARP, warp_max, warp_sum
from fa_course.kernels.step import Launch, ceil_div, round_up, scratch

FEW_QUERIES = 16
UNEVEN = 4  # splits at least, where lengths differ: the longest sequence is left to finish alone
WIDEST = 256  # beyond it, a block would take a head's columns in turns, and read the keys again for each


def worthwhile(shapes: Sequence[tuple[int, ...]], device: Device) -> bool:
    """Whether tiles of 128 queries would be nearly empty, or would leave most multiprocessors idle for long."""
    (*heads, n_queries, _), n_keys = shapes[0], shapes[1][-2]
    if max(shape[-1] for shape in shapes) > WIDEST:
        return False
    if n_queries <= FEW_QUERIES:
        return n_keys >= 4 * n_queries
    return 4 * math.prod(heads) * ceil_div(n_queries, 128) <= device.multiprocessors and n_keys >= 16 * max(
        n_queries, 128
    )


def count_splits(blocks: int, wanted: int, k: Array, n_queries: int, call: Options, least_keys: int) -> int:
    """About as many as give `wanted` blocks, with `blocks` for each. More would only leave more to merge.

    It does not read the lengths, which may change between the replays of a CUDA graph.
    """
    n_seen = min(k.shape[2], (call.window or k.shape[2]) + n_queries - 1)
    splits = round(wanted / blocks)
    if call.key_lengths is not None and len(k) > 1 and blocks < UNEVEN * wanted:
        splits = max(splits, UNEVEN)
    splits = max(1, min(splits, n_seen // least_keys))
    return splits - splits % WARP if splits > WARP else splits  # the merge takes a warp's worth at a time


@cache
def merge_kernel(value_dim: int) -> Kernel:
    @cuda.jit(launch_bounds=round_up(value_dim, WARP))
    def merge(parts: Array, sums: Array, out: Array, lse: Array) -> None:
        """`parts` is (rows, splits, d), and `sums` is (heads, largest or sum, n_queries, splits).

        A block has a row, and a thread a column. Each lane works out one split's weight, so a warp takes 32 at a time.
        """
        row, column, n_splits = uint32(cuda.blockIdx.x), uint32(cuda.threadIdx.x), uint32(parts.shape[1])
        owner, query = divmod(row, uint32(out.shape[2]))
        batch, head = divmod(owner, uint32(out.shape[1]))
        values = cuda.local.array(WARP, float32)
        largest, total, value = LOWEST, ZERO, ZERO
        for first in range(uint32(0), n_splits, uint32(WARP)):
            mine = view(parts, (row, first, min(column, uint32(value_dim - 1))), (WARP, value_dim))
            for i in unroll(range(WARP)):  # all these loads are on their way before anything waits for one
                values[i] = mine[i, 0] if i < uint32(n_splits - first) else ZERO
            its_largest, weight, split = LOWEST, ZERO, uint32(first + column % WARP)
            if split < n_splits:
                its_largest, weight = sums[owner, 0, query, split], sums[owner, 1, query, split]
            new_largest = max(largest, warp_max(its_largest))
            correction, largest = exp2((largest - new_largest) * LOG2_E), new_largest
            weight *= exp2((its_largest - largest) * LOG2_E)
            total, value = total * correction + warp_sum(weight), value * correction
            for i in unroll(range(WARP)):
                value += cuda.shfl_sync(ALL_LANES, weight, i) * values[i]
        if column < value_dim:
            out[batch, head, query, column] = value * reciprocal(max(total, TINY))
        if len(lse) > 0 and column == 0:
            lse[batch, head, query] = log_sum_exp(largest, total)

    return merge


def split_and_merge(
    attend: Callable[[Array, Options], Launch], n_splits: int, out: Array, call: Options
) -> list[Launch]:
    """`attend(out, call)` is the launch whose grid has `n_splits` along y. One split has nothing to merge."""
    if n_splits == 1:
        return [attend(out, call)]
    batch, n_heads, n_queries, value_dim = out.shape
    parts = scratch(out, (batch * n_heads * n_queries, n_splits, value_dim), np.float32)
    sums = scratch(out, (batch * n_heads, 2, n_queries, n_splits), np.float32)
    args = parts, sums, out, or_empty(call.lse, out, np.float32, 3)
    return [
        attend(parts.reshape(batch, n_heads, -1, value_dim), call._replace(lse=sums.reshape(batch, n_heads, -1))),
        Launch(merge_kernel(value_dim), len(parts), round_up(value_dim, WARP), 0, args),
    ]
