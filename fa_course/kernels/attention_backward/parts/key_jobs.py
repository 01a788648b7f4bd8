"""The work of the Hopper backward pass, cut into jobs: a tile of keys, against every tile of queries that sees it."""

from typing import NamedTuple

import numpy as np
from numba import cuda, int32, uint32

from fa_course.hardware import Array, Device
from fa_course.kernels.attention.parts.jobs import from_both_ends, job_number
from fa_course.kernels.attention.parts.visible import band, keys_of
from fa_course.kernels.common.constants import LOG2_E
from fa_course.kernels.step import ceil_div

KEYS = 128  # of a job: 64 for each consumer


class Problem(NamedTuple):
    """What every job of a launch shares. Query `i` sees the keys from `i + lower` to `i + upper`."""

    n_jobs: np.uint32
    jobs_per_head: np.uint32
    kv_heads: np.uint32
    heads_per_key: np.uint32
    n_queries: np.int32
    n_keys: np.int32
    lower: np.int32
    upper: np.int32
    in_pairs: np.int32  # whether a block takes two jobs at a time, a long one and a short one
    scale: np.float32
    scale_log2: np.float32


class Job(NamedTuple):
    """Its tiles of queries come from every head that shares its keys, from `first_head` on."""

    batch: int
    kv_head: int
    first_key: int
    n_keys: np.int32  # that this element of the batch has
    first_head: int
    first_query: int
    tiles_per_head: int
    n_tiles: int


def problem_of(
    q: Array, k: Array, scale: float | None, causal: bool, query_offset: int, window: int | None, device: Device
) -> Problem:
    (batch, heads, n_queries, head_dim), (_, kv_heads, n_keys, _) = q.shape, k.shape
    counts = batch * kv_heads * ceil_div(n_keys, KEYS), ceil_div(n_keys, KEYS), kv_heads, heads // kv_heads
    in_pairs = causal and counts[0] > device.multiprocessors
    keys = n_queries, n_keys, *band(n_queries, n_keys, causal, query_offset, window), in_pairs
    factor = np.float32(head_dim**-0.5 if scale is None else scale)
    return Problem(*map(np.uint32, counts), *map(np.int32, keys), factor, factor * LOG2_E)  # type: ignore


@cuda.jit(device=True, forceinline=True)
def job_of(problem: Problem, turn: int, queries: int, key_lengths: Array) -> Job:
    """The job of this block's `turn`. Keys that nobody sees still get one tile, all hidden, for gradients of zero."""
    any_head, key_tile = from_both_ends(problem, job_number(turn, problem.in_pairs))
    batch, kv_head = divmod(uint32(any_head), problem.kv_heads)
    first_key, n_keys = int32(key_tile * KEYS), problem.n_keys
    if key_lengths is not None:
        n_keys = keys_of(key_lengths, batch, n_keys)
    start = int32(uint32(max(int32(first_key - problem.upper), 0)) // uint32(queries) * queries)
    stop = int32(min(int32(first_key + KEYS - problem.lower), problem.n_queries))
    if start >= stop or first_key >= n_keys:
        start, stop = int32(0), int32(1)
    tiles = int32(uint32(stop - start + queries - 1) // uint32(queries))
    first_head, n_tiles = int32(kv_head * problem.heads_per_key), int32(tiles * problem.heads_per_key)
    return Job(int32(batch), int32(kv_head), first_key, n_keys, first_head, start, tiles, n_tiles)


@cuda.jit(device=True, forceinline=True)
def query_corner(job: Job, tile: int, queries: int) -> tuple:
    """Where a job's tile of Q or of dO starts."""
    head, place = divmod(uint32(tile), uint32(job.tiles_per_head))
    return job.batch, int32(job.first_head + head), int32(job.first_query + place * queries), 0
