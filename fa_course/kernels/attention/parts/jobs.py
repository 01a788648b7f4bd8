"""The work of the Hopper steps, cut into jobs: some query rows of one head, against the tiles of keys that they see.

A job's tiles count back from the last key that it sees. So the diagonal always crosses the first, nothing beyond that
key is ever read, and only the last tile can be ragged: it starts before key 0, where the copy engine gives zeros.
"""

from typing import NamedTuple

import numpy as np
from numba import cuda, int32, uint32

from fa_course.hardware import Array
from fa_course.kernels.attention.parts.grid import score_scale
from fa_course.kernels.attention.parts.visible import keys_of
from fa_course.kernels.common.constants import LOG2_E
from fa_course.kernels.step import ceil_div

NO_WINDOW = 2**30


class Problem(NamedTuple):
    """What every job of a launch shares. With no mask, `query_offset` puts the diagonal beyond the last key."""

    n_jobs: np.uint32
    jobs_per_head: np.uint32
    heads: np.uint32
    heads_per_key: np.uint32
    n_queries: np.int32
    n_keys: np.int32
    query_offset: np.int32
    window: np.int32
    scale_log2: np.float32
    in_pairs: np.int32 = np.int32(0)  # whether a persistent block takes two jobs at a time


class Job(NamedTuple):
    batch: int
    head: int
    kv_head: int
    first_row: int
    first_key: int  # of its first tile
    n_tiles: int


def problem_of(
    q: Array, k: Array, rows: int, scale: float | None, causal: bool, query_offset: int, window: int | None = None
) -> Problem:
    """q and k are (batch, heads, n, d), and a job has so many `rows`."""
    (batch, heads, n_queries, head_dim), (_, kv_heads, n_keys, _) = q.shape, k.shape
    counts = batch * heads * ceil_div(n_queries, rows), ceil_div(n_queries, rows), heads, heads // kv_heads
    keys = n_queries, n_keys, query_offset if causal else n_keys, min(window or NO_WINDOW, NO_WINDOW)
    return Problem(*map(np.uint32, counts), *map(np.int32, keys), score_scale(scale, head_dim) * LOG2_E)  # type: ignore


@cuda.jit(device=True, forceinline=True)
def job_of(problem: Problem, any_head: int, row_tile: int, rows: int, keys: int, key_lengths: Array) -> Job:
    """One tile of rows of a head, which is counted through the whole batch. `key_lengths` may be None."""
    batch, head = divmod(uint32(any_head), problem.heads)
    first_row, n_keys = int32(row_tile * rows), problem.n_keys
    if key_lengths is not None:
        n_keys = keys_of(key_lengths, batch, n_keys)
    stop = int32(max(min(n_keys, int32(min(first_row + rows, problem.n_queries) + problem.query_offset)), 0))
    start = int32(max(int32(first_row + problem.query_offset - problem.window + 1), 0))
    n_tiles = int32(uint32(max(int32(stop - start), 1) + keys - 1) // uint32(keys))
    return Job(int32(batch), int32(head), int32(head // problem.heads_per_key), first_row, int32(stop - keys), n_tiles)


@cuda.jit(device=True, forceinline=True)
def block_job(problem: Problem, rows: int, keys: int) -> Job:
    """The job of this block, in a grid with a block for each. A head's longest goes first."""
    any_head, place = divmod(uint32(cuda.blockIdx.x), problem.jobs_per_head)
    return job_of(problem, any_head, problem.jobs_per_head - 1 - place, rows, keys, None)


@cuda.jit(device=True, forceinline=True)
def first_key_of(job: Job, tile: int, keys: int) -> int:
    return int32(job.first_key - int32(tile * keys))


@cuda.jit(device=True, forceinline=True)
def key_corner(job: Job, tile: int, keys: int) -> tuple:
    """Where a job's tile of K or V starts."""
    return job.batch, job.kv_head, first_key_of(job, tile, keys), 0


@cuda.jit(device=True, forceinline=True)
def job_number(turn: int, in_pairs: bool) -> int:
    """The job that a persistent block takes in its `turn`. `in_pairs`, it takes two neighbours before it moves on."""
    if in_pairs:
        return uint32(2 * (cuda.blockIdx.x + uint32(turn >> 1) * cuda.gridDim.x) + uint32(turn & 1))
    return uint32(cuda.blockIdx.x + turn * cuda.gridDim.x)


@cuda.jit(device=True, forceinline=True)
def from_both_ends(problem: Problem, number: int) -> tuple:
    """A job's head and tile of rows. Jobs come in turn from the end of the list and from its start, so under a causal
    mask a long one is followed by a short one, and every such pair sees as many keys."""
    from_start = uint32(number >> 1)
    return divmod(from_start if number & 1 else uint32(problem.n_jobs - 1 - from_start), problem.jobs_per_head)
