"""The same tiles, with every load and store moving 16 bytes.

Teams of lanes share out the keys to make a tile of scores. Then the threads share out the columns of the output.
"""

from functools import cache

from numba import cuda, float32, uint32

from fa_course.hardware import Array, Device, Kernel, load16, store16, unroll, view
from fa_course.kernels.attention import wide_tiled
from fa_course.kernels.attention.parts.wide_grid import locate_block, over_wide_tiles, visible_keys
from fa_course.kernels.attention.parts.wide_softmax import RESCALE, SUM, start_softmax, update_softmax
from fa_course.kernels.common.constants import ONE, TINY, ZERO
from fa_course.kernels.common.float_vectors import VECTOR
from fa_course.kernels.common.warp import ALL_LANES, WARP
from fa_course.kernels.step import Launch

THREADS = 256
ROWS_PER_BLOCK = 8  # few, because all their output stays in registers, and because one head must fill the GPU
TEAM = 8  # lanes that share the columns of a dot product
KEYS_PER_TEAM = 4
KEYS_PER_TILE = THREADS // TEAM * KEYS_PER_TEAM
KEYS_IN_FLIGHT = 8  # rows of v that a thread asks for before it uses the first


@cuda.jit(device=True, forceinline=True)
def score_tile(s_shared: Array, q_shared: Array, k_tile: Array) -> None:
    """s_shared = q_shared @ k_tile.T. Keys past the end of a short tile repeat its last, and are masked later."""
    last_key, head_dim = uint32(len(k_tile) - 1), k_tile.shape[1]
    team, member = uint32(cuda.threadIdx.x) // TEAM, uint32(cuda.threadIdx.x) % TEAM
    s_reg = cuda.local.array((ROWS_PER_BLOCK, KEYS_PER_TEAM), float32)
    k_reg = cuda.local.array((KEYS_PER_TEAM, VECTOR), float32)
    for row in unroll(range(ROWS_PER_BLOCK)):
        for j in unroll(range(KEYS_PER_TEAM)):
            s_reg[row, j] = ZERO

    for first_column in range(0, head_dim, TEAM * VECTOR):
        column = first_column + member * VECTOR
        if column < head_dim:
            for j in unroll(range(KEYS_PER_TEAM)):
                key = min(uint32(team * KEYS_PER_TEAM + j), last_key)
                k_reg[j, 0], k_reg[j, 1], k_reg[j, 2], k_reg[j, 3] = load16(k_tile, (key, column))
            for row in unroll(range(ROWS_PER_BLOCK)):
                q_values = load16(q_shared, (row, column))
                for i in unroll(range(VECTOR)):
                    for j in unroll(range(KEYS_PER_TEAM)):
                        s_reg[row, j] += q_values[i] * k_reg[j, i]

    for row in unroll(range(ROWS_PER_BLOCK)):
        for j in unroll(range(KEYS_PER_TEAM)):
            for halvings in unroll(range(3)):
                s_reg[row, j] += cuda.shfl_xor_sync(ALL_LANES, s_reg[row, j], TEAM // 2 >> halvings)
            if member == 0:
                s_shared[row, team * KEYS_PER_TEAM + j] = s_reg[row, j]


@cuda.jit(device=True, forceinline=True)
def add_weighted_values(o_reg: Array, p_shared: Array, v_tile: Array) -> None:
    """o_reg += p_shared @ v_tile, for this thread's columns."""
    n_keys, head_dim = v_tile.shape
    column = cuda.threadIdx.x * VECTOR
    if column >= head_dim:
        return
    v_reg = cuda.local.array((KEYS_IN_FLIGHT, VECTOR), float32)
    for key in range(0, n_keys, KEYS_IN_FLIGHT):
        for j in unroll(range(KEYS_IN_FLIGHT)):  # keys past the end repeat the last, with a weight of zero
            values = load16(v_tile, (min(uint32(key + j), uint32(n_keys - 1)), column))
            v_reg[j, 0], v_reg[j, 1], v_reg[j, 2], v_reg[j, 3] = values
        for first in unroll(range(0, KEYS_IN_FLIGHT, VECTOR)):
            for row in unroll(range(ROWS_PER_BLOCK)):
                weights = load16(p_shared, (row, key + first))
                for j in unroll(range(VECTOR)):
                    for i in unroll(range(VECTOR)):
                        o_reg[row, i] += weights[j] * v_reg[first + j, i]


@cache
def kernel(head_dim: int = 1024) -> Kernel:
    @cuda.jit
    def attention(q: Array, k: Array, v: Array, out: Array, scale: float, query_offset: int) -> None:
        head, kv_head, first_row = locate_block(q, k, ROWS_PER_BLOCK)
        column = cuda.threadIdx.x * VECTOR  # the first of this thread's columns
        n_queries, n_keys = q.shape[1], k.shape[1]

        q_shared = cuda.shared.array((ROWS_PER_BLOCK, head_dim), float32, alignment=16)
        s_shared = cuda.shared.array((ROWS_PER_BLOCK, KEYS_PER_TILE), float32)
        p_shared = cuda.shared.array((ROWS_PER_BLOCK, KEYS_PER_TILE), float32, alignment=16)
        stats_shared = cuda.shared.array((3, ROWS_PER_BLOCK), float32)
        o_reg = cuda.local.array((ROWS_PER_BLOCK, VECTOR), float32)
        for row in unroll(range(ROWS_PER_BLOCK)):
            q_row = view(q, (head, min(first_row + row, n_queries - 1), 0), head_dim)
            if column < head_dim:
                store16(q_shared, (row, column), load16(q_row, column))
            for i in unroll(range(VECTOR)):
                o_reg[row, i] = ZERO
        start_softmax(stats_shared)
        cuda.syncthreads()  # the queries are complete before anyone reads them

        for first_key in range(0, visible_keys(first_row + ROWS_PER_BLOCK - 1, n_keys, query_offset), KEYS_PER_TILE):
            tile_shape = (min(KEYS_PER_TILE, n_keys - first_key), head_dim)
            score_tile(s_shared, q_shared, view(k, (kv_head, first_key, 0), tile_shape))
            cuda.syncthreads()  # the scores are complete, and everyone is done with the last tile's weights
            keys_left, offset = n_keys - first_key, first_row + query_offset - first_key
            update_softmax(p_shared, s_shared, stats_shared, KEYS_PER_TILE, THREADS // WARP, keys_left, offset, scale)
            cuda.syncthreads()  # the weights are complete, and everyone is done with the scores
            for row in unroll(range(ROWS_PER_BLOCK)):
                for i in unroll(range(VECTOR)):
                    o_reg[row, i] *= stats_shared[RESCALE, row]
            add_weighted_values(o_reg, p_shared, view(v, (kv_head, first_key, 0), tile_shape))

        for row in unroll(range(ROWS_PER_BLOCK)):
            normaliser = ONE / max(stats_shared[SUM, row], TINY)
            for i in unroll(range(VECTOR)):
                o_reg[row, i] *= normaliser
            if first_row + row < n_queries and column < head_dim:
                store16(out, (head, first_row + row, column), o_reg[row])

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
    if q.shape[2] % VECTOR:  # then rows do not start on 16-byte boundaries
        return wide_tiled.plan(q, k, v, out, device, scale, causal, query_offset)
    return over_wide_tiles(kernel(q.shape[2]), (q, k, v, out), scale, causal, query_offset, ROWS_PER_BLOCK, THREADS)
