"""The grid that most attention steps share: tiles of query rows along x, heads along y."""

import math

import numpy as np

from fa_course.hardware import Array, Kernel
from fa_course.kernels.step import Launch, ceil_div, chunks


def score_scale(scale: float | None, head_dim: int) -> np.float32:
    """What scores are multiplied by. Kernels need it positive; `fa.attention` moves any other sign into q."""
    if scale is not None and not scale > 0:
        raise ValueError(f"scale is {scale}, and a step plans for a positive one: call fa.attention, which takes any")
    return np.float32(1 / math.sqrt(head_dim) if scale is None else scale)


def over_query_tiles(
    kernel: Kernel,
    arrays: tuple[Array, Array, Array, Array],
    scale: float | None,
    rows_per_block: int,
    threads: int,
    shared_bytes: int = 0,
) -> list[Launch]:
    """Launch `kernel(q, k, v, out, scale)` with a block for each tile of query rows of each head.

    That is one launch, unless there are more heads than the grid's y axis holds.
    """
    n_heads, n_queries, head_dim = arrays[0].shape
    return [
        Launch(
            kernel,
            (ceil_div(n_queries, rows_per_block), heads.stop - heads.start),
            threads,
            shared_bytes,
            (*(array[heads] for array in arrays), score_scale(scale, head_dim)),
        )
        for heads in chunks(n_heads)
    ]
