"""The backward pass in one sweep, with its five products on tensor cores.

A block owns some keys, and each of its warps keeps dK and dV for a few of them in registers. Tiles of queries pass
through. The warps work on transposed tiles, so that P^T and dS^T come out of one product as left operands of the next.
Only dS goes through shared memory, for dQ, which all blocks of a head add up with atomics.
"""

from functools import cache
from typing import Any

from numba import cuda, float32, int32, uint32

from fa_course.hardware import Array, Device, Kernel, wait_copies
from fa_course.kernels.attention.parts.block_order import L2_SHARE, longest_first
from fa_course.kernels.attention.parts.fragments import ELEMENTS, clear
from fa_course.kernels.attention.parts.half_tiles import FRAGMENT, tile_width
from fa_course.kernels.attention.parts.score_options import NO_MASK, Options
from fa_course.kernels.attention.parts.strided_rows import fetch_keys
from fa_course.kernels.attention.parts.visible import keys_of, tiles_seen
from fa_course.kernels.attention_backward.parts import preprocess, query_sums
from fa_course.kernels.attention_backward.parts.fragments import (
    add_product,
    fetch_queries,
    hide_weights,
    multiply_rows,
    recompute_weights,
    share_score_gradients,
    shared_tiles,
    store_gradient,
)
from fa_course.kernels.attention_backward.parts.query_sums import add_to_sums
from fa_course.kernels.attention_backward.parts.scores import option_arguments
from fa_course.kernels.attention_backward.parts.tile_choices import NARROW, WARPS, Tiles, fit_tiles
from fa_course.kernels.common.constants import LOG2_E, ONE
from fa_course.kernels.common.warp import WARP
from fa_course.kernels.step import Launch, ceil_div

THREADS = WARPS * WARP


@cache
def kernel(
    head_dim: int = 64,
    value_dim: int = 64,
    tiles: Tiles = NARROW[0],
    group: int = 1,
    capped: bool = False,
    mask_kind: int = NO_MASK,
) -> Kernel:
    (keys_per_warp, queries_per_tile, at_once), keys_per_block = tiles, tiles.keys_per_block
    key_width, value_width, sizes = tile_width(head_dim), tile_width(value_dim), (head_dim, value_dim, THREADS)
    s_shape, dk_shape, dv_shape = (
        (keys_per_warp // FRAGMENT, ceil_div(n, FRAGMENT), ELEMENTS) for n in (at_once, head_dim, value_dim)
    )
    dq_shape = (*tiles.share_of_dq(head_dim), ELEMENTS)

    @cuda.jit(launch_bounds=THREADS)
    def backward(
        d_out: Array, q: Array, k: Array, v: Array, shift: Array, delta: Array, dq_sums: Array, dk: Array, dv: Array,
        key_lengths: Array, attn_mask: Array, scale: float, softcap: float, lower: int, upper: int, heads_at_once: int,
    ) -> None:  # fmt: skip
        kv_heads, key_tiles = uint32(k.shape[1]), (k.shape[2] + keys_per_block - 1) // keys_per_block
        owner, tile = longest_first(len(k) * kv_heads, key_tiles, heads_at_once)
        batch, kv_head = divmod(owner, kv_heads)
        first_key = int32((key_tiles - 1 - tile) * keys_per_block)  # under a causal mask, the first keys are seen most
        n_queries, n_keys = int32(q.shape[2]), keys_of(key_lengths, batch, k.shape[2])
        last_key = first_key + keys_per_block - 1
        start, whole_start, whole_stop, stop = tiles_seen(
            first_key, last_key, -upper, -lower, n_queries, queries_per_tile
        )
        if last_key >= n_keys:  # the last key's edge crosses every tile
            whole_stop = whole_start
        band, rules = (lower, upper, n_queries, n_keys), (scale, softcap, capped, attn_mask, mask_kind)
        top = uint32(cuda.threadIdx.x) // uint32(WARP) * keys_per_warp  # the warp's first row of K and V

        k_shared, v_shared, ds_shared, q_shared, do_shared, rows_shared = shared_tiles(
            q, keys_per_block, queries_per_tile, key_width, value_width
        )
        passing = (q_shared, do_shared, rows_shared)
        s_reg, dp_reg = cuda.local.array(s_shape, float32), cuda.local.array(s_shape, float32)
        dk_reg, dv_reg = cuda.local.array(dk_shape, float32), cuda.local.array(dv_shape, float32)
        dq_reg = cuda.local.array(dq_shape, float32)

        clear(dk_reg)
        clear(dv_reg)
        if start < stop and first_key < n_keys:
            fetch_keys(k_shared, k[batch, kv_head], first_key, n_keys, (0, head_dim), THREADS)
            fetch_keys(v_shared, v[batch, kv_head], first_key, n_keys, (0, value_dim), THREADS)
            for member in range(int32(group)):  # the query heads that share these keys
                head = uint32(kv_head * group + member)
                sources = (q[batch, head], d_out[batch, head], shift[batch, head], delta[batch, head])
                fetch_queries(passing, sources, start, sizes)
                for first_query in range(start, stop, int32(queries_per_tile)):
                    wait_copies(0)
                    cuda.syncthreads()  # the tiles are complete, and everyone is done with the last dS
                    for row in range(int32(0), int32(queries_per_tile), int32(at_once)):
                        corner = (batch, head, first_query + row, first_key + top)
                        multiply_rows(s_reg, k_shared, top, q_shared, row)  # S^T = K Q^T
                        multiply_rows(dp_reg, v_shared, top, do_shared, row)  # dP^T = V dO^T
                        recompute_weights(s_reg, dp_reg, rows_shared, row, corner, rules)
                        if not whole_start <= first_query < whole_stop:
                            hide_weights(s_reg, first_query + row, first_key + top, band)
                        share_score_gradients(ds_shared, top, row, dp_reg, s_reg)
                        add_product(dv_reg, s_reg, do_shared, row)  # dV += P^T dO
                        add_product(dk_reg, dp_reg, q_shared, row)  # dK += dS^T Q
                    cuda.syncthreads()  # dS is complete, and everyone is done with Q and dO
                    if first_query + queries_per_tile < stop:
                        fetch_queries(passing, sources, first_query + queries_per_tile, sizes)
                    add_to_sums(dq_sums[batch, head], first_query, dq_reg, ds_shared, k_shared)  # dQ += dS K
        store_gradient(dk[batch, kv_head], first_key + top, head_dim, dk_reg, scale)
        store_gradient(dv[batch, kv_head], first_key + top, value_dim, dv_reg, ONE)

    return backward


def plan(
    d_out: Array, q: Array, k: Array, v: Array, out: Array, dq: Array, dk: Array, dv: Array, device: Device,
    tiles: Tiles | None = None, d_lse: Array | None = None, **options: Any,
) -> list[Launch]:  # fmt: skip
    """`options` are those of `Options`, with `lse` among them."""
    call, dims, (batch, kv_heads, n_keys, _) = Options(**options), (q.shape[3], v.shape[3]), k.shape
    tiles, plain = tiles or fit_tiles(*dims, device), call.softcap is None and call.attn_mask is None
    sums = query_sums.new_sums(dq, tiles.queries_per_tile)
    unit = float(LOG2_E) if plain else 1
    first, shift, delta = preprocess.plan(d_out, out, call.lse, tiles.queries_per_tile, unit, sums, d_lse)
    # Causal blocks go longest first, over as many heads as keep their Q, dO and sums in the L2 cache.
    heads_at_once = max(1, device.l2_bytes // L2_SHARE * batch * kv_heads // (8 * sums.size)) if call.causal else 1
    rest = option_arguments(call, q, k)
    args = (d_out, q, k, v, shift, delta, sums, dk, dv, *rest, min(heads_at_once, batch * kv_heads))
    backward = kernel(*dims, tiles, q.shape[1] // kv_heads, **call.compiled_in())
    blocks = batch * kv_heads * ceil_div(n_keys, tiles.keys_per_block)
    sweep = Launch(backward, blocks, THREADS, tiles.shared_bytes(*dims), args)
    return [first, sweep, query_sums.plan(sums, dq, scale=rest[2])]
