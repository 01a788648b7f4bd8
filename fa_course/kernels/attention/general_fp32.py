"""Any call, on any GPU: `masked_fp32` with strides, every option, every precision and heads of any size."""

from functools import cache
from typing import Any

from numba import cuda, float32, int32, uint32

from fa_course.hardware import Array, Device, Kernel, view, wait_copies
from fa_course.kernels.attention.double_buffered import P_PAD, PAD, shared_bytes
from fa_course.kernels.attention.parts.block_order import longest_first
from fa_course.kernels.attention.parts.general_patches import (
    CHUNK,
    add_later_chunks,
    fetch_share,
    hide_outside_band,
    mask_scores,
    scale_and_cap,
    store_rows,
)
from fa_course.kernels.attention.parts.patches import (
    LANES,
    ROW_STEP,
    THREADS,
    fit_tiles,
    start_softmax,
    tile_width,
    update_softmax,
)
from fa_course.kernels.attention.parts.score_options import NO_MASK, Options
from fa_course.kernels.attention.parts.strided_rows import fetch_queries
from fa_course.kernels.attention.parts.vector_tiles import add_weighted_values16, score_patch16
from fa_course.kernels.attention.parts.visible import keys_of, my_split, tiles_seen
from fa_course.kernels.common.constants import ONE
from fa_course.kernels.step import Launch, ceil_div


@cache
def kernel(
    head_dim: int = 64,
    value_dim: int = 64,
    rows_per_block: int = 64,
    keys_per_tile: int = 32,
    group: int = 1,
    teams: int = 1,
    capped: bool = False,
    mask_kind: int = NO_MASK,
) -> Kernel:
    """The grid is (tiles of packed rows, splits of the keys, chunks of the output's columns).

    A block is (64 threads, `teams`). Each team has its own rows, and they all share the tiles of keys and values.
    """
    key_columns = min(head_dim, CHUNK)
    key_width, value_width = tile_width(key_columns), tile_width(min(value_dim, CHUNK))
    rows_per_team = rows_per_block // teams
    rows_per_thread, keys_per_thread = rows_per_team // ROW_STEP, keys_per_tile // LANES
    columns_per_thread = value_width // LANES

    @cuda.jit(launch_bounds=THREADS * teams)
    def attention(
        q: Array, k: Array, v: Array, out: Array, lse: Array, key_lengths: Array, attn_mask: Array,
        scale: float, softcap: float, lower: int, upper: int,
    ) -> None:  # fmt: skip
        n_queries, n_groups = q.shape[2], uint32(q.shape[1] // group)
        everyone = uint32(len(q) * n_groups)
        owner, tile = longest_first(everyone, (n_queries * group + rows_per_block - 1) // rows_per_block, everyone)
        batch, first_head = uint32(owner // n_groups), uint32(owner % n_groups * group)
        kv_head, first_row = uint32(first_head // (uint32(q.shape[1]) // uint32(k.shape[1]))), tile * rows_per_block
        team = uint32(cuda.threadIdx.y) if teams > 1 else uint32(0)
        rows, k_head, v_head = (
            (first_row + team * rows_per_team, first_head, group),
            k[batch, kv_head],
            v[batch, kv_head],
        )
        q_columns, v_columns = (0, head_dim), (cuda.blockIdx.z * CHUNK if value_dim > CHUNK else 0, value_dim)
        n_keys = keys_of(key_lengths, batch, k.shape[2])
        last_query = min((first_row + rows_per_block - 1) // group, n_queries - 1)
        start, whole, whole_stop, stop = tiles_seen(first_row // group, last_query, lower, upper, n_keys, keys_per_tile)
        start, stop = my_split(start, stop, keys_per_tile)

        shared = cuda.shared.array(0, float32, alignment=16)
        k_shared = view(shared, 0, (keys_per_tile, key_width + PAD))
        v_shared = view(shared, k_shared.size, (keys_per_tile, value_width + PAD))
        mine = k_shared.size + v_shared.size + team * rows_per_team * (key_width + PAD + keys_per_tile + P_PAD)
        q_shared = view(shared, mine, (rows_per_team, key_width + PAD))
        p_shared = view(shared, mine + q_shared.size, (rows_per_team, keys_per_tile + P_PAD))
        s_reg = cuda.local.array((rows_per_thread, keys_per_thread), float32)
        o_reg = cuda.local.array((rows_per_thread, columns_per_thread), float32)
        row_max = cuda.local.array(rows_per_thread, float32)
        row_sum = cuda.local.array(rows_per_thread, float32)

        start_softmax(row_max, row_sum, o_reg)
        if start < stop:
            fetch_queries(q_shared, q[batch], rows, q_columns, THREADS)
            fetch_share(k_shared, k_head, start, stop, q_columns, teams)
        for first_key in range(start, stop, int32(keys_per_tile)):
            wait_copies(0)
            cuda.syncthreads()  # the keys are complete, and everyone is done with the last values
            fetch_share(v_shared, v_head, first_key, stop, v_columns, teams)
            score_patch16(s_reg, q_shared, k_shared, key_columns)
            if head_dim > CHUNK:
                add_later_chunks(s_reg, (q_shared, k_shared), q[batch], k_head, rows, (first_key, stop), head_dim)
            scale_and_cap(s_reg, scale, softcap, capped)
            mask_scores(s_reg, attn_mask, batch, rows, first_key, mask_kind)
            if not whole <= first_key < whole_stop:
                hide_outside_band(s_reg, rows, first_key, lower, upper, n_keys)
            update_softmax(p_shared, s_reg, row_max, row_sum, o_reg, ONE)
            wait_copies(0)
            cuda.syncthreads()  # the values and the weights are complete, and everyone is done with the keys
            if first_key + keys_per_tile < stop:
                if head_dim > CHUNK:
                    fetch_queries(q_shared, q[batch], rows, q_columns, THREADS)
                fetch_share(k_shared, k_head, first_key + keys_per_tile, stop, q_columns, teams)
            add_weighted_values16(o_reg, p_shared, v_shared)
        store_rows(out, lse, batch, rows, v_columns, n_queries, (o_reg, row_max, row_sum))

    return attention


def plan(
    q: Array, k: Array, v: Array, out: Array, device: Device, tiles: tuple[int, int, int] | None = None, **options: Any
) -> list[Launch]:
    """`options` are those of `Options`. `tiles` is (rows_per_block, keys_per_tile, teams)."""
    (batch, n_heads, n_queries, head_dim), value_dim, call = q.shape, v.shape[3], Options(**options)
    widest = min(max(head_dim, value_dim), CHUNK)
    rows, keys, teams = tiles or (*fit_tiles(shared_bytes, widest, device), 1)
    grid = batch * n_heads * ceil_div(n_queries, rows), 1, ceil_div(value_dim, CHUNK)
    attention = kernel(head_dim, value_dim, rows, keys, teams=teams, **call.compiled_in())
    args = (q, k, v, out, *call.arguments(q, k))
    return [Launch(attention, grid, (THREADS, teams), shared_bytes(widest, rows, keys), args)]
