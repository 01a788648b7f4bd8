"""Attention as four separate stages: transpose, matmul, softmax, matmul. The scores pass through global memory.

All the scores of a long sequence would not fit there, so the queries go in chunks that share one scratch array.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fa_course.hardware import Array, Device
from fa_course.kernels.attention.parts.grid import score_scale
from fa_course.kernels.common import elementwise
from fa_course.kernels.step import Launch, ceil_div, chunks, round_up, scratch

SCRATCH_BYTES = 256 * 1024**2  # one head's transposed keys, and one row of scores, are allowed even if they are larger
ROW_TILE = 128  # a chunk of rows is a whole number of the matmul's tiles

# Weights are about 1 / n_keys, and float16 loses digits below 2**-14. So with many keys they are stored GAIN times too
# large, and a fifth kernel scales the result back.
MANY_KEYS = 2**13
GAIN = 2**15


class Stages(NamedTuple):
    """The plans of the stages. `softmax` takes the arguments of its kernel."""

    transpose: Callable[..., list[Launch]]
    matmul: Callable[..., list[Launch]]
    softmax: Callable[..., Launch]


def four_stages(
    stages: Stages,
    arrays: tuple[Array, Array, Array, Array],
    device: Device,
    scale: float | None,
    causal: bool,
    query_offset: int,
) -> list[Launch]:
    """The launches for all the chunks."""
    q, k, v, out = arrays
    n_queries, (n_heads, n_keys, head_dim) = q.shape[1], k.shape
    q, out = (array.reshape(n_heads, -1, head_dim) for array in (q, out))  # heads that share keys become more rows
    halves = q.dtype == np.float16
    gain = GAIN if halves and n_keys > MANY_KEYS else 1
    settings = (n_queries, query_offset if causal else n_keys, score_scale(scale, head_dim), np.float32(gain))

    row_bytes = n_keys * (4 + 2 * halves) + head_dim * 4 * (gain > 1)
    most_heads, most_rows = _chunk_shape(n_heads, q.shape[1], row_bytes, n_keys * head_dim * k.dtype.itemsize)
    all_k_transposed = scratch(k, (most_heads, head_dim, n_keys))
    all_scores = scratch(q, (most_heads, most_rows, n_keys), np.float32)  # in float16 they could overflow
    all_weights = scratch(q, all_scores.shape) if halves else all_scores
    all_sums = scratch(q, (most_heads, most_rows, head_dim), np.float32) if gain > 1 else None

    launches = []
    for heads in chunks(n_heads, most_heads):
        k_transposed = all_k_transposed[: heads.stop - heads.start]
        launches += stages.transpose(k[heads], k_transposed, device)
        for rows in chunks(q.shape[1], most_rows):
            used = np.s_[: heads.stop - heads.start, : rows.stop - rows.start]
            scores, weights = all_scores[used], all_weights[used]
            launches += stages.matmul(q[heads, rows], k_transposed, scores, device)
            launches += [stages.softmax(scores.reshape(-1, n_keys), weights.reshape(-1, n_keys), rows.start, *settings)]
            if all_sums is None:
                launches += stages.matmul(weights, v[heads], out[heads, rows], device)
            else:
                launches += stages.matmul(weights, v[heads], all_sums[used], device)
                launches += [elementwise.scale(all_sums[used], 1 / gain, out[heads, rows])]
    return launches


def _chunk_shape(n_heads: int, n_rows: int, row_bytes: int, key_bytes: int) -> tuple[int, int]:
    """The heads and rows in a chunk: several whole heads, or some rows of one. Either way it is contiguous."""
    heads = SCRATCH_BYTES // (n_rows * row_bytes + key_bytes)
    if heads:
        return _even_share(n_heads, heads), n_rows
    rows = max(1, max(SCRATCH_BYTES - key_bytes, SCRATCH_BYTES // 2) // row_bytes)
    tile = ROW_TILE if rows >= ROW_TILE else 1
    return 1, min(n_rows, round_up(_even_share(n_rows, rows // tile * tile), tile))


def _even_share(count: int, most: int) -> int:
    """A chunk size of at most `most` that does not leave a tiny last chunk."""
    return ceil_div(count, ceil_div(count, most))
