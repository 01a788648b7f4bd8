"""A warpgroup makes one tile's weights while the tensor cores multiply the tile before by its values."""

from functools import cache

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
from fa_course.kernels.attention.parts.jobs import (
    Job,
    Problem,
    block_job,
    first_key_of,
    key_corner,
    problem_of,
)
from fa_course.kernels.attention.parts.turns import init_turns, pass_turn, wait_for_turn
from fa_course.kernels.attention.parts.warpgroup_softmax import (
    divide_by_sums,
    first_weights,
    hide_scores,
    weigh_during_product,
)
from fa_course.kernels.attention.parts.warpgroup_tiles import Tiles, start_scores, start_values
from fa_course.kernels.attention.parts.warpgroup_tiles import obstacle as obstacle
from fa_course.kernels.common.pipeline import Ring, acquire, fill, init_ring, release, warp_number
from fa_course.kernels.common.warp import WARP
from fa_course.kernels.common.warpgroup import WARP_ROWS, store_rows
from fa_course.kernels.step import Launch

GROUPS, KEYS, STAGES = 2, 128, 2
THREADS = (GROUPS + 1) * WARPGROUP  # the last warpgroup is the producer's
PRODUCER_REGISTERS, CONSUMER_REGISTERS = 24, 240  # each thread starts with 168


def tiles_for(head_dim: int) -> Tiles:
    return Tiles(head_dim, head_dim, GROUPS, KEYS, STAGES)


@cache
def kernel(head_dim: int = 64) -> Kernel:
    tiles = tiles_for(head_dim)
    rows, keys, warps, depth, width = tiles.rows, tiles.keys, tiles.warps, tiles.depth, tiles.width
    q_shape, k_shape, v_shape, out_shape = tiles.shapes
    stages, words = tiles.stages, keys // 4

    @cuda.jit(device=True, forceinline=True)
    def produce(job: Job, q: Ring, k: Ring, v: Ring, q_map: TensorMap, k_map: TensorMap, v_map: TensorMap) -> None:
        fill(q, 0, q_map, (job.batch, job.head, job.first_row, 0))
        for tile in range(job.n_tiles):
            fill(k, tile, k_map, key_corner(job, tile, keys))
            fill(v, tile, v_map, key_corner(job, tile, keys))

    @cuda.jit(device=True, forceinline=True)
    def consume(
        job: Job,
        problem: Problem,
        warp: int,
        q: Ring,
        k: Ring,
        v: Ring,
        turns: Array,
        out_map: TensorMap,
        out_tile: Array,
    ) -> None:
        first_row, scale_log2 = int32(job.first_row + warp * WARP_ROWS), problem.scale_log2
        diagonal = int32(first_row + problem.query_offset)  # the last key that the warp's first row sees
        s_reg, o_reg = accumulator(keys), accumulator(width)
        p_reg, stats = cuda.local.array(words, uint32), cuda.local.array((2, 2), float32)
        q_tile = q.tiles[acquire(q, 0)]
        start_scores(s_reg, q_tile, warp, k, 0, depth)
        finish_product(s_reg, 0)
        release(k, 0)
        hide_scores(s_reg, job.first_key, diagonal, problem.window)
        first_weights(p_reg, s_reg, stats, scale_log2, v.tiles)
        for tile in range(1, job.n_tiles):
            wait_for_turn(turns, warp, tile - 1)
            start_scores(s_reg, q_tile, warp, k, tile, depth)
            start_values(o_reg, p_reg, v, tile - 1, tile > 1)
            pass_turn(turns, warp)
            finish_product(s_reg, 1)  # the scores are ready, and the product with V goes on
            release(k, tile)
            hide_scores(s_reg, first_key_of(job, tile, keys), diagonal, problem.window)
            weigh_during_product(p_reg, s_reg, stats, o_reg, scale_log2, v.tiles)
            release(v, tile - 1)
        start_values(o_reg, p_reg, v, job.n_tiles - 1, job.n_tiles > 1)
        finish_product(o_reg, 0)
        divide_by_sums(o_reg, stats)
        store_rows(out_map, (job.batch, job.head, first_row, 0), o_reg, out_tile)
        wait_tiles_out()

    @cuda.jit(launch_bounds=(THREADS, 1))
    def attention(q_map: TensorMap, k_map: TensorMap, v_map: TensorMap, out_map: TensorMap, problem: Problem) -> None:
        shared = cuda.shared.array(0, float16, alignment=1024)
        barriers, turns = cuda.shared.array((3, 2, stages), uint64), cuda.shared.array(GROUPS, uint64)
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

        job, warp = block_job(problem, rows, keys), warp_number()
        if warp >= warps:
            release_registers(PRODUCER_REGISTERS)
            if cuda.threadIdx.x == warps * WARP:
                produce(job, q, k, v, q_map, k_map, v_map)
        else:
            claim_registers(CONSUMER_REGISTERS)
            consume(job, problem, warp, q, k, v, turns, out_map, out_tiles[warp])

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
) -> list[Launch]:
    tiles = tiles_for(q.shape[-1])
    problem = problem_of(q, k, tiles.rows, scale, causal, query_offset)
    args = (*tiles.maps(q, k, v, out), problem)
    return [Launch(kernel(q.shape[-1]), int(problem.n_jobs), THREADS, tiles.shared_bytes, args)]
