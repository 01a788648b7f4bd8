"""The schedule of `masked` on Hopper's instructions: the copy engine brings the tiles, and `wgmma` multiplies them."""

from functools import cache

from numba import cuda, float32, int32, uint32, uint64
from numba.types import float16

from fa_course.hardware import Array, Device, Kernel, view
from fa_course.hardware.hopper import (
    WARPGROUP,
    TensorMap,
    accumulator,
    finish_product,
    wait_tiles_out,
)
from fa_course.kernels.attention.parts.jobs import (
    Problem,
    block_job,
    first_key_of,
    key_corner,
    problem_of,
)
from fa_course.kernels.attention.parts.warpgroup_softmax import (
    divide_by_sums,
    hide_scores,
    make_weights,
    start_softmax,
)
from fa_course.kernels.attention.parts.warpgroup_tiles import Tiles, start_scores, start_values
from fa_course.kernels.attention.parts.warpgroup_tiles import obstacle as obstacle
from fa_course.kernels.common.pipeline import Ring, acquire, fill, init_ring, release, warp_number
from fa_course.kernels.common.warpgroup import WARP_ROWS, store_rows
from fa_course.kernels.step import Launch

GROUPS, KEYS, STAGES = 2, 128, 1
THREADS = GROUPS * WARPGROUP


def tiles_for(head_dim: int) -> Tiles:
    return Tiles(head_dim, head_dim, GROUPS, KEYS, STAGES)


@cache
def kernel(head_dim: int = 64) -> Kernel:
    tiles = tiles_for(head_dim)
    rows, keys, warps, depth, width = tiles.rows, tiles.keys, tiles.warps, tiles.depth, tiles.width
    q_shape, k_shape, v_shape, out_shape = tiles.shapes
    stages, words = tiles.stages, keys // 4

    @cuda.jit(launch_bounds=(THREADS, 1))
    def attention(q_map: TensorMap, k_map: TensorMap, v_map: TensorMap, out_map: TensorMap, problem: Problem) -> None:
        shared = cuda.shared.array(0, float16, alignment=1024)
        barriers = cuda.shared.array((3, 2, stages), uint64)
        q = Ring(view(shared, 0, q_shape), barriers[0])
        k = Ring(view(shared, q.tiles.size, k_shape), barriers[1])
        v = Ring(view(shared, q.tiles.size + k.tiles.size, v_shape), barriers[2])
        out_tiles = view(shared, q.tiles.size + k.tiles.size + v.tiles.size, out_shape)
        if cuda.threadIdx.x == 0:
            init_ring(q, warps)
            init_ring(k, warps)
            init_ring(v, warps)
        cuda.syncthreads()  # the barriers are ready

        job, warp, copies = block_job(problem, rows, keys), warp_number(), cuda.threadIdx.x == 0
        first_row, scale_log2 = int32(job.first_row + warp * WARP_ROWS), problem.scale_log2
        diagonal = int32(first_row + problem.query_offset)  # the last key that the warp's first row sees
        s_reg, o_reg = accumulator(keys), accumulator(width)
        p_reg, stats = cuda.local.array(words, uint32), cuda.local.array((2, 2), float32)
        if copies:
            fill(q, 0, q_map, (job.batch, job.head, job.first_row, 0))
            fill(k, 0, k_map, key_corner(job, 0, keys))
        start_softmax(stats, o_reg)
        q_tile = q.tiles[acquire(q, 0)]
        for tile in range(job.n_tiles):
            if copies:
                fill(v, tile, v_map, key_corner(job, tile, keys))
            start_scores(s_reg, q_tile, warp, k, tile, depth)
            finish_product(s_reg, 0)
            release(k, tile)
            if copies and tile + 1 < job.n_tiles:
                fill(k, tile + 1, k_map, key_corner(job, tile + 1, keys))
            hide_scores(s_reg, first_key_of(job, tile, keys), diagonal, problem.window)
            make_weights(p_reg, s_reg, stats, o_reg, scale_log2, v.tiles)
            start_values(o_reg, p_reg, v, tile, True)
            finish_product(o_reg, 0)
            release(v, tile)
        divide_by_sums(o_reg, stats)
        store_rows(out_map, (job.batch, job.head, first_row, 0), o_reg, out_tiles[warp])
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
) -> list[Launch]:
    tiles = tiles_for(q.shape[-1])
    problem = problem_of(q, k, tiles.rows, scale, causal, query_offset)
    args = (*tiles.maps(q, k, v, out), problem)
    return [Launch(kernel(q.shape[-1]), int(problem.n_jobs), THREADS, tiles.shared_bytes, args)]
