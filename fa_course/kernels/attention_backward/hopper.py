"""A block keeps 128 keys, and the queries that see them stream past. All five products are a warpgroup's `wgmma`.

Each consumer owns 64 keys, and works on the transposed scores: its rows are keys and its columns are queries. So P and
dS come out as the left operands of dV and dK, in registers. Only dQ needs both consumers' dS, through shared memory.
"""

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
    hold_words,
    release_registers,
    start_product,
    sync_group,
    wait_tiles_out,
)
from fa_course.kernels.attention.parts.jobs import job_number
from fa_course.kernels.attention_backward.parts import preprocess, warp_sums
from fa_course.kernels.attention_backward.parts.key_jobs import (
    KEYS,
    Job,
    Problem,
    job_of,
    problem_of,
    query_corner,
)
from fa_course.kernels.attention_backward.parts.query_stream import Stream, fill_stream, numbers_map
from fa_course.kernels.attention_backward.parts.warp_sums import add_to_sums
from fa_course.kernels.attention_backward.parts.warpgroup_gradients import (
    clear_unseen_keys,
    hide_unseen,
    make_score_gradients,
    recompute_weights,
    round_words,
    scale_all,
    start_by_key,
    start_query_gradients,
)
from fa_course.kernels.common.constants import LOG2_E
from fa_course.kernels.common.pipeline import Ring, acquire, fill, init_ring, release, warp_number
from fa_course.kernels.common.warp import WARP
from fa_course.kernels.common.warpgroup import STRIP, WARP_ROWS, store_rows
from fa_course.kernels.step import Launch, ceil_div, round_up, scratch

WARPS, STAGES = 8, 2  # of the two consumers; of the queries
CONSUMER_THREADS, THREADS = 2 * WARPGROUP, 3 * WARPGROUP
PRODUCER_REGISTERS, CONSUMER_REGISTERS = 24, 240
BOTH_CONSUMERS = 1  # the name of their barrier


def queries_for(width: int) -> int:
    """A tile of queries holds as many elements at either width, so each consumer gets 64 x 64 of its dQ."""
    return 2 * 64 * 64 // width


def layout(width: int) -> tuple[list[tuple[int, ...]], list[int]]:
    """The shapes of what lies in shared memory, and where each starts and the last ends, in 16-bit elements."""
    keys, queries = (1, width // STRIP, KEYS, STRIP), (STAGES, width // STRIP, queries_for(width), STRIP)
    gradients, numbers = (2, queries_for(width) // STRIP, KEYS, STRIP), (2, STAGES, 1, 8, STRIP)
    shapes = [keys, keys, queries, queries, gradients, numbers, (WARPS, 2, WARP_ROWS, STRIP)]
    return shapes, np.cumsum([0, *map(np.prod, shapes)]).tolist()


@cache
def kernel(head_dim: int = 64) -> Kernel:
    depth, width = round_up(head_dim, 16), round_up(head_dim, STRIP)
    queries, strips = queries_for(width), width // STRIP
    words = queries // 4
    (k_shape, _, q_shape, _, ds_shape, _, out_shape), starts = layout(width)
    _, v_start, q_start, do_start, ds_start, numbers_start, out_start, _ = starts

    @cuda.jit(device=True, forceinline=True)
    def produce(job: Job, turn: int, count: int, k: Ring, v: Ring, q: Stream, d_out: Stream, maps: tuple) -> None:
        q_map, k_map, v_map, d_out_map, shift_map, delta_map = maps
        for tile in range(job.n_tiles):
            fill_stream(q, count + tile, q_map, shift_map, query_corner(job, tile, queries))
            if tile == 0:  # after the first queries, whose stage is free sooner
                fill(k, turn, k_map, (job.batch, job.kv_head, job.first_key, 0))
                fill(v, turn, v_map, (job.batch, job.kv_head, job.first_key, 0))
            fill_stream(d_out, count + tile, d_out_map, delta_map, query_corner(job, tile, queries))

    @cuda.jit(device=True, forceinline=True)
    def consume(
        job: Job,
        count: int,
        tiles: tuple,
        q: Stream,
        d_out: Stream,
        sums_map: TensorMap,
        warp: int,
        problem: Problem,
        dk_reg: Array,
        dv_reg: Array,
    ) -> None:
        k_tile, v_tile, ds_tiles, dq_tile = tiles
        s_reg, dp_reg, dq_reg = accumulator(queries), accumulator(queries), accumulator(64)
        p_reg, ds_reg = cuda.local.array(words, uint32), cuda.local.array(words, uint32)
        tile = int32(0)
        while tile < job.n_tiles:
            stage, corner = acquire(q, count + tile), query_corner(job, tile, queries)
            ds_tile = ds_tiles[uint32(count + tile) & 1]  # the other consumer may still read the last one
            start_by_key(s_reg, k_tile, q.tiles[stage], warp, depth)  # S.T = K @ Q.T
            acquire(d_out, count + tile)
            start_by_key(dp_reg, v_tile, d_out.tiles[stage], warp, depth)  # dP.T = V @ dO.T
            finish_product(s_reg, 1)
            recompute_weights(s_reg, q.numbers[stage], problem.scale_log2)
            hide_unseen(s_reg, job, corner[2], warp, problem)
            finish_product(dp_reg, 0)
            make_score_gradients(ds_reg, ds_tile, s_reg, dp_reg, d_out.numbers[stage], warp)
            round_words(p_reg, s_reg, k_tile)
            start_product(dv_reg, p_reg, d_out.tiles[stage], tile > 0)  # dV += P.T @ dO
            sync_group(BOTH_CONSUMERS, CONSUMER_THREADS)  # all of dS is in shared memory
            start_query_gradients(dq_reg, ds_tile, k_tile, warp)  # dQ = dS @ K
            start_product(dk_reg, ds_reg, q.tiles[stage], tile > 0)  # dK += dS.T @ Q
            finish_product(dq_reg, 1)  # dQ leaves while the product for dK goes on
            release(d_out, count + tile)
            add_to_sums(sums_map, corner, warp, dq_reg, dq_tile, queries)
            finish_product(dk_reg, 0)
            release(q, count + tile)
            finish_product(dv_reg, 0)  # long done, but the compiler must be told
            hold_words(p_reg)
            hold_words(ds_reg)
            tile = int32(tile + 1)

    @cuda.jit(launch_bounds=(THREADS, 1))
    def backward(
        q_map: TensorMap,
        k_map: TensorMap,
        v_map: TensorMap,
        d_out_map: TensorMap,
        shift_map: TensorMap,
        delta_map: TensorMap,
        sums_map: TensorMap,
        dk_map: TensorMap,
        dv_map: TensorMap,
        problem: Problem,
        key_lengths: Array,
        like: Array,
    ) -> None:
        shared = cuda.shared.array(0, float16, alignment=1024).view(like.dtype)  # float16 or bfloat16
        floats = cuda.shared.array(0, float32, alignment=1024)  # the same bytes
        barriers, numbers = (
            cuda.shared.array((4, 2, STAGES), uint64),
            view(floats, numbers_start // 2, (2, STAGES, 1, 8, 32)),
        )
        k, v = Ring(view(shared, 0, k_shape), barriers[0]), Ring(view(shared, v_start, k_shape), barriers[1])
        q = Stream(view(shared, q_start, q_shape), barriers[2], numbers[0])
        d_out = Stream(view(shared, do_start, q_shape), barriers[3], numbers[1])
        if cuda.threadIdx.x == 0:
            init_ring(k, WARPS)
            init_ring(v, WARPS)
            init_ring(q, WARPS)
            init_ring(d_out, WARPS)
        cuda.syncthreads()  # the barriers are ready

        warp, turn, count = warp_number(), uint32(0), uint32(0)  # the block's jobs so far, and their tiles of queries
        if warp >= WARPS:
            release_registers(PRODUCER_REGISTERS)
            while cuda.threadIdx.x == WARPS * WARP and job_number(turn, problem.in_pairs) < problem.n_jobs:
                job = job_of(problem, turn, queries, key_lengths)
                produce(job, turn, count, k, v, q, d_out, (q_map, k_map, v_map, d_out_map, shift_map, delta_map))
                turn, count = uint32(turn + 1), uint32(count + job.n_tiles)
        else:
            claim_registers(CONSUMER_REGISTERS)
            dk_reg, dv_reg, ds_tiles = accumulator(width), accumulator(width), view(shared, ds_start, ds_shape)
            out_tiles = view(shared, out_start, out_shape)  # a warp's tile carries its dQ out too, as float32
            dq_tiles = view(floats, out_start // 2, (WARPS, 1, WARP, 32))
            while job_number(turn, problem.in_pairs) < problem.n_jobs:
                job = job_of(problem, turn, queries, key_lengths)
                k_tile, v_tile = k.tiles[acquire(k, turn)], v.tiles[acquire(v, turn)]
                if key_lengths is not None and job.first_key + KEYS > job.n_keys:
                    clear_unseen_keys(k_tile, v_tile, job.n_keys - job.first_key)
                    sync_group(BOTH_CONSUMERS, CONSUMER_THREADS)
                tiles = k_tile, v_tile, ds_tiles, dq_tiles[warp]
                consume(job, count, tiles, q, d_out, sums_map, warp, problem, dk_reg, dv_reg)
                release(k, turn)
                release(v, turn)
                corner = job.batch, job.kv_head, int32(job.first_key + warp * WARP_ROWS), 0
                store_rows(dv_map, corner, dv_reg, out_tiles[warp, :strips])
                scale_all(dk_reg, problem.scale)
                store_rows(dk_map, corner, dk_reg, out_tiles[warp, :strips])
                turn, count = uint32(turn + 1), uint32(count + job.n_tiles)
            wait_tiles_out()

    return backward


def obstacle(shapes: list[tuple], device: Device) -> str | None:
    """Why the copy engine cannot take a problem, or None."""
    sizes = [shapes[1][-1], shapes[3][-1]]
    return next((f"d = {size} is not a multiple of 8" for size in sizes if size % 8), None)


def plan(
    d_out: Array,
    q: Array,
    k: Array,
    v: Array,
    out: Array,
    dq: Array,
    dk: Array,
    dv: Array,
    device: Device,
    lse: Array = None,
    scale: float | None = None,
    causal: bool = False,
    query_offset: int = 0,
    window: int | None = None,
    key_lengths: Array = None,
) -> list[Launch]:
    head_dim = max(q.shape[3], v.shape[3])  # the copy engine fills the narrower one up with zeros
    width = round_up(head_dim, STRIP)
    queries = queries_for(width)
    sums = scratch(q, (*q.shape[:2], round_up(q.shape[2], queries), width), np.float32)
    before, shift, delta = preprocess.plan(d_out, out, lse, queries, LOG2_E, sums)
    problem = problem_of(q, k, scale, causal, query_offset, window, device)
    inputs = TensorMap(q, queries), TensorMap(k, KEYS), TensorMap(v, KEYS), TensorMap(d_out, queries)
    outputs = warp_sums.sums_map(sums), TensorMap(dk, WARP_ROWS), TensorMap(dv, WARP_ROWS)
    args = (*inputs, numbers_map(shift), numbers_map(delta), *outputs, problem, key_lengths, q[0, 0, 0])
    blocks = min(device.multiprocessors, ceil_div(int(problem.n_jobs), 2 if problem.in_pairs else 1))
    main = Launch(kernel(head_dim), blocks, THREADS, 2 * layout(width)[1][-1], args)
    return [before, main, warp_sums.plan(sums, dq, problem.scale)]
