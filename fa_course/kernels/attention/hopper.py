"""A block stays on its multiprocessor and takes job after job, so the next job's tiles arrive during this one's end."""

from functools import cache

import numpy as np
from numba import cuda, float32, int32, uint32, uint64
from numba.types import float16

from fa_course.hardware import Array, Device, Kernel, view
from fa_course.hardware.hopper import (
    WARPGROUP,
    TensorMap,
    accumulator,
    claim_registers,
    finish_product,
    release_registers,
    wait_tiles_out,
)
from fa_course.kernels.attention.parts.hopper_choices import (
    choose_tiles,
    is_crowded,
    load_queries,
    start_scores_from_registers,
)
from fa_course.kernels.attention.parts.jobs import (
    Job,
    Problem,
    first_key_of,
    from_both_ends,
    job_number,
    job_of,
    key_corner,
    problem_of,
)
from fa_course.kernels.attention.parts.turns import init_turns, pass_turn, wait_for_turn
from fa_course.kernels.attention.parts.warpgroup_softmax import (
    divide_by_sums,
    first_weights,
    hide_scores,
    make_weights,
    store_lse,
    weigh_during_product,
)
from fa_course.kernels.attention.parts.warpgroup_tiles import Tiles, start_scores, start_values
from fa_course.kernels.attention.parts.warpgroup_tiles import obstacle as obstacle
from fa_course.kernels.common.pipeline import Ring, acquire, fill, init_ring, release, warp_number
from fa_course.kernels.common.warp import WARP
from fa_course.kernels.common.warpgroup import WARP_ROWS, store_rows
from fa_course.kernels.step import Launch, ceil_div

PRODUCER_REGISTERS = 24
CONSUMER_REGISTERS = {2: 240, 3: 160}  # for two consumers, and for three
USUAL = Tiles(64, 64, stages=4, query_stages=2)


@cache
def kernel(tiles: Tiles = USUAL) -> Kernel:
    rows, keys, warps, depth, width = tiles.rows, tiles.keys, tiles.warps, tiles.depth, tiles.width
    q_shape, k_shape, v_shape, out_shape = tiles.shapes
    stages, words, query_words, groups = tiles.stages, keys // 4, depth // 4, tiles.groups
    registers, crowded, keeps_queries = CONSUMER_REGISTERS[groups], is_crowded(tiles), depth <= 64 and groups == 2

    @cuda.jit(device=True, forceinline=True)
    def produce(job: Job, turn: int, count: int, q: Ring, k: Ring, v: Ring, maps: tuple) -> None:
        q_map, k_map, v_map = maps
        fill(q, turn, q_map, (job.batch, job.head, job.first_row, 0))
        for tile in range(job.n_tiles):
            fill(k, count + tile, k_map, key_corner(job, tile, keys))
            fill(v, count + tile, v_map, key_corner(job, tile, keys))

    @cuda.jit(device=True, forceinline=True)
    def score(s_reg: Array, q_reg: Array, q_tile: Array, warp: int, k: Ring, count: int) -> None:
        if keeps_queries:
            start_scores_from_registers(s_reg, q_reg, k, count)
        else:
            start_scores(s_reg, q_tile, warp, k, count, depth)

    @cuda.jit(device=True, forceinline=True)
    def consume(
        job: Job,
        turn: int,
        count: int,
        q: Ring,
        k: Ring,
        v: Ring,
        turns: Array,
        warp: int,
        problem: Problem,
        o_reg: Array,
        stats: Array,
    ) -> None:
        diagonal, scale_log2 = int32(job.first_row + warp * WARP_ROWS + problem.query_offset), problem.scale_log2
        s_reg, p_reg, q_reg = accumulator(keys), cuda.local.array(words, uint32), cuda.local.array(query_words, uint32)
        q_tile = q.tiles[acquire(q, turn)]
        if keeps_queries:
            load_queries(q_reg, q_tile, warp)
        score(s_reg, q_reg, q_tile, warp, k, count)
        finish_product(s_reg, 0)
        release(k, count)
        hide_scores(s_reg, job.first_key, diagonal, problem.window)
        first_weights(p_reg, s_reg, stats, scale_log2, v.tiles)
        tile = int32(1)
        while tile < job.n_tiles:
            wait_for_turn(turns, warp, count - turn + tile - 1)
            score(s_reg, q_reg, q_tile, warp, k, count + tile)
            start_values(o_reg, p_reg, v, count + tile - 1, tile > 1)
            pass_turn(turns, warp)
            finish_product(s_reg, 1)  # the scores are ready, and the product with V goes on
            release(k, count + tile)
            hide_scores(s_reg, first_key_of(job, tile, keys), diagonal, problem.window)
            if crowded:  # no registers for a second set of weights
                finish_product(o_reg, 0)
                make_weights(p_reg, s_reg, stats, o_reg, scale_log2, v.tiles)
            else:
                weigh_during_product(p_reg, s_reg, stats, o_reg, scale_log2, v.tiles)
            release(v, count + tile - 1)
            tile = int32(tile + 1)
        release(q, turn)
        start_values(o_reg, p_reg, v, count + tile - 1, tile > 1)
        finish_product(o_reg, 0)
        release(v, count + tile - 1)

    @cuda.jit(device=True, forceinline=True)
    def my_job(turn: int, problem: Problem, key_lengths: Array) -> Job:
        any_head, row_tile = from_both_ends(problem, job_number(turn, problem.in_pairs))
        return job_of(problem, any_head, row_tile, rows, keys, key_lengths)

    @cuda.jit(launch_bounds=((groups + 1) * WARPGROUP, 1))
    def attention(
        q_map: TensorMap,
        k_map: TensorMap,
        v_map: TensorMap,
        out_map: TensorMap,
        problem: Problem,
        key_lengths: Array,
        lse: Array,
        like: Array,
    ) -> None:
        shared = cuda.shared.array(0, float16, alignment=1024).view(like.dtype)  # float16 or bfloat16
        barriers, turns = cuda.shared.array((3, 2, stages), uint64), cuda.shared.array(groups, uint64)
        q = Ring(view(shared, 0, q_shape), barriers[0])
        k = Ring(view(shared, q.tiles.size, k_shape), barriers[1])
        v = Ring(view(shared, q.tiles.size + k.tiles.size, v_shape), barriers[2])
        out_tiles = view(shared, q.tiles.size + k.tiles.size + v.tiles.size, out_shape)
        if cuda.threadIdx.x == 0:
            init_turns(turns)
            init_ring(q, warps)
            init_ring(k, warps)
            init_ring(v, warps)
        cuda.syncthreads()  # the barriers are ready

        warp, turn, count = warp_number(), uint32(0), uint32(0)  # the block's jobs so far, and their tiles of keys
        if warp >= warps:
            release_registers(PRODUCER_REGISTERS)
            while cuda.threadIdx.x == warps * WARP and job_number(turn, problem.in_pairs) < problem.n_jobs:
                job = my_job(turn, problem, key_lengths)
                produce(job, turn, count, q, k, v, (q_map, k_map, v_map))
                turn, count = uint32(turn + 1), uint32(count + job.n_tiles)
        else:
            claim_registers(registers)
            o_reg, stats = accumulator(width), cuda.local.array((2, 2), float32)
            while job_number(turn, problem.in_pairs) < problem.n_jobs:
                job = my_job(turn, problem, key_lengths)
                consume(job, turn, count, q, k, v, turns, warp, problem, o_reg, stats)
                divide_by_sums(o_reg, stats)
                first_row = int32(job.first_row + warp * WARP_ROWS)
                store_rows(out_map, (job.batch, job.head, first_row, 0), o_reg, out_tiles[warp])
                if lse is not None:
                    store_lse(lse[job.batch, job.head], first_row, stats, problem.scale_log2)
                turn, count = uint32(turn + 1), uint32(count + job.n_tiles)
            wait_tiles_out()

    return attention


def plan(
    q: Array,
    k: Array,
    v: Array,
    out: Array,
    device: Device,
    scale: float | None = None,
    causal: bool = False,
    query_offset: int = 0,
    window: int | None = None,
    key_lengths: Array = None,
    lse: Array = None,
    tiles: Tiles | None = None,
) -> list[Launch]:
    (batch, heads, n_queries, head_dim), (n_keys, value_dim) = q.shape, v.shape[2:]
    keys_seen = max(0, min(n_keys, n_queries // 2 + query_offset, window or n_keys)) if causal else None
    sizes = n_queries, n_keys, head_dim, value_dim
    tiles = tiles or choose_tiles(sizes, batch * heads, keys_seen, device.multiprocessors)
    problem = problem_of(q, k, tiles.rows, scale, causal, query_offset, window)
    in_pairs = causal and problem.n_jobs > device.multiprocessors
    blocks = min(device.multiprocessors, ceil_div(int(problem.n_jobs), 2 if in_pairs else 1))
    args = (*tiles.maps(q, k, v, out), problem._replace(in_pairs=np.int32(in_pairs)), key_lengths, lse, q[0, 0, 0])
    return [Launch(kernel(tiles), blocks, (tiles.groups + 1) * WARPGROUP, tiles.shared_bytes, args)]
