"""Wide heads on tensor cores, in fp16.

Tensor cores read from shared memory, and a tile of whole keys does not fit there. So each tile of keys arrives as
square pieces, first those of K and then those of V, through a ring of two: one is filled while the other is used. Warp
`w` makes the scores of the tile's `w`-th 16 keys, and owns the `w`-th 16 columns of each piece of the output.
"""

from functools import cache

from numba import cuda, float32, int32, uint32
from numba.types import float16

from fa_course.hardware import (
    Array,
    Device,
    Kernel,
    commit_copies,
    copy_async,
    load_a,
    load_b,
    load_b_transposed,
    mma,
    store16,
    store_accumulator,
    unroll,
    view,
    wait_copies,
)
from fa_course.kernels.attention.parts.wide_grid import locate_block, over_wide_tiles, visible_keys
from fa_course.kernels.attention.parts.wide_softmax import RESCALE, SUM, start_softmax, update_softmax
from fa_course.kernels.common.constants import ONE, TINY, ZERO
from fa_course.kernels.common.half_vectors import VECTOR
from fa_course.kernels.common.warp import WARP
from fa_course.kernels.step import Launch, ceil_div

FRAGMENT = 16
ROWS_PER_BLOCK = FRAGMENT
PADDING = 8  # float16 values at the end of each shared row, so that rows start in different banks
SIDES = (128, 64)  # of a piece: the first that fits in shared memory is used
BUFFERS = 2


@cuda.jit(device=True, forceinline=True)
def fetch(tile: Array, source: Array, first_row: int, first_column: int, threads: int) -> None:
    """Start to fill a tile from that corner of `source`. What lies outside `source` becomes zeros."""
    head_dim, vectors_per_row = source.shape[1], (tile.shape[1] - PADDING) // VECTOR
    n_rows = int32(min(len(source) - first_row, len(tile)))
    corner = view(source, (first_row, 0), (n_rows, head_dim))
    thread = uint32(cuda.threadIdx.x)
    column = thread % vectors_per_row * VECTOR
    for first in unroll(range(0, len(tile), threads // vectors_per_row)):
        row = first + thread // vectors_per_row
        if int32(row) >= n_rows or first_column + column >= head_dim:
            store16(tile, (row, column), (ZERO, ZERO, ZERO, ZERO, ZERO, ZERO, ZERO, ZERO))
        elif head_dim % VECTOR == 0:
            copy_async(tile, (row, column), corner, (row, first_column + column))
        else:  # rows do not start on 16-byte boundaries
            for e in range(column, column + VECTOR):
                tile[row, e] = float32(corner[row, first_column + e]) if first_column + e < head_dim else ZERO


@cache
def kernel(head_dim: int = 1024, side: int = 128) -> Kernel:
    warps, pieces = side // FRAGMENT, ceil_div(head_dim, side)
    threads = warps * WARP
    q_shape, ring_shape = (pieces, ROWS_PER_BLOCK, side + PADDING), (BUFFERS, side, side + PADDING)
    scores_shape = (ROWS_PER_BLOCK, side + PADDING)

    @cuda.jit(device=True, forceinline=True)
    def fetch_piece(ring: Array, k: Array, v: Array, turn: int, n_turns: int) -> None:
        """Start to fetch the piece that is used at this turn."""
        if turn < n_turns:
            first_key, first_column = turn // (2 * pieces) * side, turn % pieces * side
            fetch(ring[turn % BUFFERS], v if turn // pieces % 2 else k, first_key, first_column, threads)
        commit_copies()

    @cuda.jit(device=True, forceinline=True)
    def next_piece(ring: Array, k: Array, v: Array, turn: int, n_turns: int) -> int:
        """Wait for this turn's piece, start to refill the buffer that is free, and return the piece's buffer."""
        wait_copies(0)
        cuda.syncthreads()  # this turn's piece is complete, and everyone is done with the last turn's
        fetch_piece(ring, k, v, turn + 1, n_turns)
        return turn % BUFFERS

    @cuda.jit(launch_bounds=threads)
    def attention(q: Array, k: Array, v: Array, out: Array, scale: float, query_offset: int) -> None:
        head, kv_head, first_row = locate_block(q, k, ROWS_PER_BLOCK)
        warp, lane = cuda.threadIdx.x // WARP, cuda.threadIdx.x % WARP
        n_queries, n_keys = q.shape[1], k.shape[1]
        k_head, v_head = view(k, (kv_head, 0, 0), (n_keys, head_dim)), view(v, (kv_head, 0, 0), (n_keys, head_dim))
        n_tiles = max(1, (visible_keys(first_row + ROWS_PER_BLOCK - 1, n_keys, query_offset) + side - 1) // side)
        n_turns = n_tiles * 2 * pieces

        shared = cuda.shared.array(0, float16, alignment=32)
        q_shared = view(shared, 0, q_shape)
        ring = view(shared, q_shared.size, ring_shape)
        s_shared = cuda.shared.array(scores_shape, float32, alignment=32)
        p_shared = cuda.shared.array(scores_shape, float16, alignment=32)
        stats_shared = cuda.shared.array((3, ROWS_PER_BLOCK), float32)
        s_reg = cuda.local.array(8, float32)
        o_reg = cuda.local.array((pieces, 8), float32)  # element e lies in row lane // 4 + 8 * (e // 2 % 2)
        for piece in unroll(range(pieces)):
            for e in unroll(range(8)):
                o_reg[piece, e] = ZERO
        start_softmax(stats_shared)
        for piece in range(pieces):
            fetch(q_shared[piece], view(q, (head, 0, 0), (n_queries, head_dim)), first_row, piece * side, threads)
        fetch_piece(ring, k_head, v_head, 0, n_turns)

        for tile in range(n_tiles):
            for e in unroll(range(8)):
                s_reg[e] = ZERO
            for piece in range(pieces):
                k_shared = ring[next_piece(ring, k_head, v_head, 2 * tile * pieces + piece, n_turns)]
                for column in unroll(range(0, side, FRAGMENT)):
                    queries = load_a(q_shared, (piece, 0, column))
                    mma(s_reg, queries, load_b_transposed(k_shared, (warp * FRAGMENT, column)))
            store_accumulator(s_shared, (0, warp * FRAGMENT), s_reg)
            cuda.syncthreads()  # the scores are complete
            keys_left, offset = n_keys - tile * side, first_row + query_offset - tile * side
            update_softmax(p_shared, s_shared, stats_shared, side, warps, keys_left, offset, scale)

            for piece in unroll(range(pieces)):  # the barrier in next_piece also completes the weights
                v_shared = ring[next_piece(ring, k_head, v_head, (2 * tile + 1) * pieces + piece, n_turns)]
                for e in unroll(range(8)):
                    o_reg[piece, e] *= stats_shared[RESCALE, lane // 4 + 8 * (e // 2 % 2)]
                for key in unroll(range(0, side, FRAGMENT)):
                    mma(o_reg[piece], load_a(p_shared, (0, key)), load_b(v_shared, (key, warp * FRAGMENT)))

        for e in unroll(range(8)):
            row = lane // 4 + 8 * (e // 2 % 2)
            normaliser = ONE / max(stats_shared[SUM, row], TINY)
            for piece in unroll(range(pieces)):
                column = piece * side + warp * FRAGMENT + 2 * (lane % 4) + e % 2 + 8 * (e // 4)
                if first_row + row < n_queries and column < head_dim:
                    out[head, first_row + row, column] = o_reg[piece, e] * normaliser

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
    head_dim = q.shape[2]
    for side in SIDES:
        dynamic_bytes = 2 * (ceil_div(head_dim, side) * ROWS_PER_BLOCK + BUFFERS * side) * (side + PADDING)
        static_bytes = ROWS_PER_BLOCK * ((4 + 2) * (side + PADDING) + 3 * 4)
        if dynamic_bytes + static_bytes <= device.shared_bytes_per_block:
            break
    chosen, threads = kernel(head_dim, side), side // FRAGMENT * WARP
    return over_wide_tiles(chosen, (q, k, v, out), scale, causal, query_offset, ROWS_PER_BLOCK, threads, dynamic_bytes)
