"""Both products on tensor cores. The softmax between them reads and writes shared memory, a lane per row."""

from functools import cache

from numba import cuda, float32, uint32
from numba.types import float16

from fa_course.hardware import (
    Array,
    Device,
    Kernel,
    exp2,
    load16,
    load_a,
    load_accumulator,
    store16,
    store_accumulator,
    unroll,
    view,
)
from fa_course.kernels.attention.parts.fragments import ELEMENTS, WORDS, clear, keep, multiply_values, score_tile
from fa_course.kernels.attention.parts.grid import over_query_tiles
from fa_course.kernels.attention.parts.half_tiles import FRAGMENT, PADDING, VECTOR, fit_block, load_tile, tile_width
from fa_course.kernels.common.constants import LOG2_E, LOWEST, MINUS_INFINITY, ONE, TINY, ZERO
from fa_course.kernels.common.warp import WARP
from fa_course.kernels.step import Launch, ceil_div

THREADS = 128
ROWS_PER_WARP = 32
ROWS_PER_BLOCK = THREADS // WARP * ROWS_PER_WARP
FLOAT_PADDING = 4  # 16 bytes, like PADDING


@cuda.jit(device=True, forceinline=True)
def store_scores(s_shared: Array, warp_row: int, s_reg: Array) -> None:
    for i in unroll(range(s_reg.shape[0])):
        for j in unroll(range(s_reg.shape[1])):
            store_accumulator(s_shared, (warp_row + i * FRAGMENT, j * FRAGMENT), s_reg[i, j])
    cuda.syncwarp()  # a lane's row was written by other lanes


@cuda.jit(device=True, forceinline=True)
def softmax_row(p_row: Array, s_row: Array, scores: Array, n_keys: int, old_max: float, scale_log2: float) -> tuple:
    """One lane turns one row of scores into float16 weights. Returns the row's new maximum and the weights' sum."""
    for key in unroll(range(0, len(scores), 4)):
        scores[key], scores[key + 1], scores[key + 2], scores[key + 3] = load16(s_row, key)
    if n_keys < len(scores):
        for key in unroll(range(len(scores))):
            if key >= n_keys:
                scores[key] = MINUS_INFINITY
    new_max, total = old_max, ZERO
    for key in unroll(range(len(scores))):
        new_max = max(new_max, scores[key])
    for key in unroll(range(len(scores))):
        scores[key] = exp2((scores[key] - new_max) * scale_log2)
        total += scores[key]
    for key in unroll(range(0, len(scores), VECTOR)):
        store16(p_row, key, view(scores, key, VECTOR))
    return new_max, total


@cuda.jit(device=True, forceinline=True)
def scale_rows(o_reg: Array, s_shared: Array, warp_row: int, row: int, factor: float) -> None:
    """Multiply each row of the output by its lane's factor.

    We do not know which rows a lane's accumulator holds, but two accumulators hold the same ones. So each lane fills
    its row of a tile with its factor, and the warp loads that tile as an accumulator.
    """
    factors = cuda.local.array(ELEMENTS, float32)
    cuda.syncwarp()  # everyone has read its scores
    for column in unroll(range(0, FRAGMENT, 4)):
        store16(s_shared, (row, column), (factor, factor, factor, factor))
    cuda.syncwarp()  # the factors and the weights are complete
    for i in unroll(range(o_reg.shape[0])):
        load_accumulator(factors, s_shared, (warp_row + i * FRAGMENT, 0))
        for j in unroll(range(o_reg.shape[1])):
            for e in unroll(range(ELEMENTS)):
                o_reg[i, j, e] *= factors[e]
    cuda.syncwarp()  # everyone has read the factors before the tile is reused


@cuda.jit(device=True, forceinline=True)
def load_weights(p_reg: Array, p_shared: Array, warp_row: int) -> None:
    for i in unroll(range(p_reg.shape[0])):
        for j in unroll(range(p_reg.shape[1])):
            keep(p_reg[i, j], load_a(p_shared, (warp_row + i * FRAGMENT, j * FRAGMENT)))


@cuda.jit(device=True, forceinline=True)
def store_output(out: Array, first_row: int, o_reg: Array, s_shared: Array, warp_row: int, lane: int) -> None:
    """The output leaves through shared memory too, 16 columns at a time."""
    for j in unroll(range(o_reg.shape[1])):
        for i in unroll(range(o_reg.shape[0])):
            store_accumulator(s_shared, (warp_row + i * FRAGMENT, 0), o_reg[i, j])
        cuda.syncwarp()  # the columns are complete
        for pair in range(len(o_reg) * FRAGMENT // 2):
            row, column = warp_row + 2 * pair + (lane >> 4), lane & 15
            if first_row + row < out.shape[0] and j * FRAGMENT + column < out.shape[1]:
                out[first_row + row, j * FRAGMENT + column] = s_shared[row, column]
        cuda.syncwarp()  # and have been read before the next ones arrive


def shared_bytes(head_dim: int, keys_per_tile: int) -> int:
    """Dynamic shared memory holds q, k, v and the weights in float16, and the scores in float32."""
    halves = (ROWS_PER_BLOCK + 2 * keys_per_tile) * tile_width(head_dim) + ROWS_PER_BLOCK * (keys_per_tile + PADDING)
    return 2 * halves + 4 * ROWS_PER_BLOCK * (keys_per_tile + FLOAT_PADDING)


@cache
def kernel(head_dim: int = 64, keys_per_tile: int = 64, split: int = 1) -> Kernel:
    threads, rows_per_warp = THREADS * split, ROWS_PER_WARP // split  # split is 2 where only one block fits
    width = tile_width(head_dim)
    down, keys_across, columns_across = (ceil_div(n, FRAGMENT) for n in (rows_per_warp, keys_per_tile, head_dim))

    @cuda.jit(launch_bounds=threads)
    def attention(q: Array, k: Array, v: Array, out: Array, scale: float) -> None:
        head, first_row = cuda.blockIdx.y, cuda.blockIdx.x * ROWS_PER_BLOCK
        warp_row, lane = uint32(cuda.threadIdx.x) // uint32(WARP) * rows_per_warp, uint32(cuda.threadIdx.x) & 31
        row = uint32(warp_row + lane % rows_per_warp)  # in the softmax; lanes beyond the warp's rows repeat them
        n_queries, n_keys = q.shape[1], k.shape[1]
        q_head, out_head = view(q, (head, 0, 0), (n_queries, head_dim)), view(out, (head, 0, 0), (n_queries, head_dim))
        k_head, v_head = view(k, (head, 0, 0), (n_keys, head_dim)), view(v, (head, 0, 0), (n_keys, head_dim))

        floats = cuda.shared.array(0, float32, alignment=32)  # two names for the same memory
        shared = cuda.shared.array(0, float16, alignment=32)
        s_shared = view(floats, 0, (ROWS_PER_BLOCK, keys_per_tile + FLOAT_PADDING))
        p_shared = view(shared, 2 * s_shared.size, (ROWS_PER_BLOCK, keys_per_tile + PADDING))
        q_start = 2 * s_shared.size + p_shared.size
        q_shared = view(shared, q_start, (ROWS_PER_BLOCK, width))
        k_shared = view(shared, q_start + q_shared.size, (keys_per_tile, width))
        v_shared = view(shared, q_start + q_shared.size + k_shared.size, (keys_per_tile, width))
        s_reg = cuda.local.array((down, keys_across, ELEMENTS), float32)
        p_reg = cuda.local.array((down, keys_across, WORDS), uint32)
        o_reg = cuda.local.array((down, columns_across, ELEMENTS), float32)
        scores = cuda.local.array(keys_per_tile, float32)

        load_tile(q_shared, q_head, first_row, threads)
        load_tile(k_shared, k_head, 0, threads)
        clear(o_reg)
        row_max, row_sum, scale_log2 = LOWEST, ZERO, scale * LOG2_E
        for first_key in range(0, n_keys, keys_per_tile):
            cuda.syncthreads()  # K is complete, and everyone is done with the last V
            load_tile(v_shared, v_head, first_key, threads)
            score_tile(s_reg, q_shared, k_shared, warp_row)
            store_scores(s_shared, warp_row, s_reg)
            new_max, total = softmax_row(p_shared[row], s_shared[row], scores, n_keys - first_key, row_max, scale_log2)
            correction = exp2((row_max - new_max) * scale_log2)
            row_max, row_sum = new_max, row_sum * correction + total
            scale_rows(o_reg, s_shared, warp_row, row, correction)
            cuda.syncthreads()  # V is complete, and everyone is done with K
            if first_key + keys_per_tile < n_keys:
                load_tile(k_shared, k_head, first_key + keys_per_tile, threads)
            load_weights(p_reg, p_shared, warp_row)
            multiply_values(o_reg, p_reg, v_shared)
        scale_rows(o_reg, s_shared, warp_row, row, ONE / max(row_sum, TINY))
        store_output(out_head, first_row, o_reg, s_shared, warp_row, lane)

    return attention


def plan(q: Array, k: Array, v: Array, out: Array, device: Device, scale: float | None = None) -> list[Launch]:
    head_dim = q.shape[2]
    most_keys = 64 if head_dim <= 64 else 32  # so that two blocks fit
    keys, split = fit_block(most_keys, ROWS_PER_WARP, head_dim, shared_bytes, device)
    chosen, threads = kernel(head_dim, keys, split), THREADS * split
    return over_query_tiles(chosen, (q, k, v, out), scale, ROWS_PER_BLOCK, threads, shared_bytes(head_dim, keys))
