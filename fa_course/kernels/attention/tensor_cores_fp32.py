"""float32 on tensor cores: `general`, with each number cut into three bfloat16 pieces on its way to shared memory."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

from numba import cuda, float32, int32, uint32
from numba.types import float16

from fa_course.hardware import Array, Device, Kernel, view
from fa_course.hardware.dtypes import BFLOAT16
from fa_course.kernels.attention.parts.block_order import heads_per_group, longest_first
from fa_course.kernels.attention.parts.fragment_softmax import make_weights, start_softmax, update_maxima
from fa_course.kernels.attention.parts.fragments import ELEMENTS
from fa_course.kernels.attention.parts.general_fragments import (
    hide_outside_band,
    mask_scores,
    scale_and_cap,
    store_rows,
)
from fa_course.kernels.attention.parts.half_tiles import FRAGMENT, PADDING
from fa_course.kernels.attention.parts.pieces import (
    PIECES,
    THREADS,
    VECTOR,
    add_weighted_pieces,
    fetch_floats,
    score_pieces,
    stash_pieces,
)
from fa_course.kernels.attention.parts.score_options import NO_MASK, Options
from fa_course.kernels.attention.parts.visible import keys_of, or_empty, tiles_seen
from fa_course.kernels.common.constants import LOG2_E, ONE
from fa_course.kernels.common.warp import WARP
from fa_course.kernels.step import Launch, ceil_div, round_up

ROWS = THREADS // WARP * FRAGMENT  # a warp has one fragment of rows
MAX_HEAD_DIM = 128
MOST_TURNS = ROWS * MAX_HEAD_DIM // VECTOR // THREADS
DATA_CENTRE = ((8, 0), (9, 0), (10, 0))  # elsewhere, six products on tensor cores take longer than one without them


def tile_width(head_dim: int) -> int:
    return PIECES * round_up(head_dim, FRAGMENT) + PADDING


def shared_bytes(head_dim: int, value_dim: int, keys: int) -> int:
    return 2 * ((ROWS + keys) * tile_width(head_dim) + keys * tile_width(value_dim))


@cache
def kernel(
    head_dim: int = 64, value_dim: int = 64, keys_per_tile: int = 64, capped: bool = False, mask_kind: int = NO_MASK
) -> Kernel:
    key_width, value_width = tile_width(head_dim), tile_width(value_dim)
    keys_across, columns_across = keys_per_tile // FRAGMENT, ceil_div(value_dim, FRAGMENT)

    @cuda.jit(launch_bounds=THREADS)
    def attention(
        q: Array, k: Array, v: Array, out: Array, lse: Array, key_lengths: Array, attn_mask: Array,
        scale: float, softcap: float, lower: int, upper: int, heads_at_once: int, like: Array,
    ) -> None:  # fmt: skip
        n_heads, n_queries = uint32(q.shape[1]), q.shape[2]
        owner, tile = longest_first(len(q) * n_heads, (n_queries + ROWS - 1) // ROWS, heads_at_once)
        batch, head = divmod(owner, n_heads)
        kv_head, first_row = uint32(head // uint32(n_heads // uint32(k.shape[1]))), int32(tile * ROWS)
        warp_row = uint32(cuda.threadIdx.x) // uint32(WARP) * FRAGMENT
        rows, k_head, v_head = (first_row + warp_row, head, 1), k[batch, kv_head], v[batch, kv_head]
        n_keys, last_row = keys_of(key_lengths, batch, k.shape[2]), min(first_row + ROWS, n_queries) - 1
        start, whole_start, whole_stop, stop = tiles_seen(first_row, last_row, lower, upper, n_keys, keys_per_tile)

        shared = cuda.shared.array(0, float16, alignment=32).view(like.dtype)  # bfloat16
        q_shared = view(shared, 0, (ROWS, key_width))
        k_shared = view(shared, q_shared.size, (keys_per_tile, key_width))
        v_shared = view(shared, q_shared.size + k_shared.size, (keys_per_tile, value_width))
        next_reg = cuda.local.array((MOST_TURNS, VECTOR), float32)
        s_reg = cuda.local.array((1, keys_across, ELEMENTS), float32)
        o_reg = cuda.local.array((1, columns_across, ELEMENTS), float32)
        row_max = cuda.local.array((1, 2), float32)
        row_sum = cuda.local.array((1, 2), float32)

        fetch_floats(next_reg, q_shared, q[batch, head], first_row, n_queries, head_dim)
        stash_pieces(q_shared, next_reg)
        fetch_floats(next_reg, k_shared, k_head, start, stop, head_dim)
        start_softmax(row_max, row_sum, o_reg)
        for first_key in range(start, stop, int32(keys_per_tile)):
            stash_pieces(k_shared, next_reg)
            fetch_floats(next_reg, v_shared, v_head, first_key, stop, value_dim)
            cuda.syncthreads()  # K is complete, and everyone is done with the last V
            score_pieces(s_reg, q_shared, k_shared, warp_row)
            scale_and_cap(s_reg, scale, softcap, capped)
            mask_scores(s_reg, attn_mask, batch, rows, first_key, mask_kind)
            if not whole_start <= first_key < whole_stop:
                hide_outside_band(s_reg, rows, first_key, lower, upper, n_keys)
            update_maxima(s_reg, row_max, row_sum, o_reg, LOG2_E)
            make_weights(s_reg, row_max, row_sum, LOG2_E)
            stash_pieces(v_shared, next_reg)
            fetch_floats(next_reg, k_shared, k_head, first_key + keys_per_tile, stop, head_dim)
            cuda.syncthreads()  # V is complete, and everyone is done with K
            add_weighted_pieces(o_reg, s_reg, v_shared)
        store_rows(out, lse, batch, rows, (n_queries, value_dim), (o_reg, row_max, row_sum), ONE)

    return attention


def obstacle(shapes: Sequence[tuple[int, ...]], device: Device) -> str | None:
    sizes = shapes[0][-1], shapes[2][-1]
    if not device.has_bf16_tensor_cores:
        return f"{device.name} lacks tensor cores for bfloat16"
    for size in sizes:
        if size % VECTOR or size > MAX_HEAD_DIM:
            return f"d = {size} is not a multiple of {VECTOR} up to {MAX_HEAD_DIM}"
    return (
        f"{device.name} lacks the shared memory" if shared_bytes(*sizes, 32) > device.shared_bytes_per_block else None
    )


def worthwhile(shapes: Sequence[tuple[int, ...]], device: Device) -> bool:
    """For wide heads, whose patches crowd the other float32 steps' registers, if its large blocks fill the GPU."""
    (*heads, n_queries, head_dim), n_keys = shapes[0], shapes[1][-2]
    fills = 2 * math.prod(heads) * (n_queries // ROWS) >= device.multiprocessors and n_keys >= ROWS
    return fills and head_dim > 64 and device.compute_capability in DATA_CENTRE


def plan(q: Array, k: Array, v: Array, out: Array, device: Device, **options: Any) -> list[Launch]:
    """`options` are those of `Options`."""
    (batch, n_heads, n_queries, head_dim), value_dim, call = q.shape, v.shape[3], Options(**options)
    keys = 64 if shared_bytes(head_dim, value_dim, 64) <= device.shared_bytes_per_block else 32
    args = (
        q,
        k,
        v,
        out,
        *call.arguments(q, k),
        heads_per_group(q, k, call.causal, device),
        or_empty(None, q, BFLOAT16),
    )
    attention, blocks = kernel(head_dim, value_dim, keys, **call.compiled_in()), ceil_div(n_queries, ROWS)
    return [Launch(attention, batch * n_heads * blocks, THREADS, shared_bytes(head_dim, value_dim, keys), args)]
