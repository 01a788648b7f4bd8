"""The gradients of attention, with each tile of weights recomputed from `lse`.

    P = exp(Q K^T * scale - lse)      dV = P^T dO
    dP = dO V^T                       dK = dS^T Q * scale
    dS = P * (dP - delta)             dQ = dS K * scale

dK and dV sum over queries, and dQ over keys. So there are two passes, and each works out P and dS for itself. Every
element of a gradient has one owner, who sums it in a fixed order.
"""

from functools import cache
from typing import Any

from numba import cuda, float32, int32, uint32

from fa_course.hardware import Array, Device, Kernel, view, wait_copies
from fa_course.kernels.attention.double_buffered import P_PAD, PAD
from fa_course.kernels.attention.parts.patches import LANES, ROW_STEP, THREADS, fill, tile_width
from fa_course.kernels.attention.parts.score_options import NO_MASK, Options
from fa_course.kernels.attention.parts.strided_rows import fetch_keys as fetch_rows
from fa_course.kernels.attention.parts.vector_tiles import add_weighted_values16 as add_product
from fa_course.kernels.attention.parts.vector_tiles import score_patch16 as multiply_rows
from fa_course.kernels.attention.parts.visible import keys_of, tiles_seen
from fa_course.kernels.attention_backward.parts import preprocess
from fa_course.kernels.attention_backward.parts.patches import differentiate, share, store_gradient
from fa_course.kernels.attention_backward.parts.scores import option_arguments
from fa_course.kernels.common.constants import ONE, ZERO
from fa_course.kernels.step import Launch, ceil_div

OWNED = 32  # the keys of a block in the first pass, and its queries in the second
PASSING = 16  # the rows of the other kind in a tile


def shared_bytes(head_dim: int, value_dim: int) -> int:
    columns = tile_width(head_dim) + tile_width(value_dim) + 2 * PAD
    return 4 * ((OWNED + PASSING) * columns + 2 * OWNED * (PASSING + P_PAD))


@cuda.jit(device=True, forceinline=True)
def shared_tiles(key_width: int, value_width: int) -> tuple:
    """Two tiles that the block keeps, two that pass through, and two for P and dS."""
    shared = cuda.shared.array(0, float32, alignment=16)
    narrow = view(shared, 0, (2, OWNED, PASSING + P_PAD))
    keyed = view(shared, narrow.size, (OWNED + PASSING, key_width + PAD))
    valued = view(shared, narrow.size + keyed.size, (OWNED + PASSING, value_width + PAD))
    return keyed[:OWNED], valued[:OWNED], keyed[OWNED:], valued[OWNED:], narrow[0], narrow[1]


@cuda.jit(device=True, forceinline=True)
def my_tile(array: Array) -> tuple:
    """This block's element of the batch, its head and its first row, of an array with a block for every OWNED rows."""
    owner, tile = divmod(uint32(cuda.blockIdx.x), uint32((array.shape[2] + OWNED - 1) // OWNED))
    batch, head = divmod(owner, uint32(array.shape[1]))
    return batch, head, int32(tile * OWNED)


@cache
def kernel(head_dim: int = 64, value_dim: int = 64, capped: bool = False, mask_kind: int = NO_MASK) -> Kernel:
    """The first pass: a block owns some keys, and sums dK and dV over the queries. Its tiles are transposed."""
    key_width, value_width = tile_width(head_dim), tile_width(value_dim)
    patch = (OWNED // ROW_STEP, PASSING // LANES)
    dk_patch, dv_patch = (patch[0], key_width // LANES), (patch[0], value_width // LANES)

    @cuda.jit(launch_bounds=THREADS)
    def keys_and_values(
        d_out: Array, q: Array, k: Array, v: Array, shift: Array, delta: Array, dk: Array, dv: Array,
        key_lengths: Array, attn_mask: Array, scale: float, softcap: float, lower: int, upper: int,
    ) -> None:  # fmt: skip
        batch, kv_head, first_key = my_tile(k)
        n_queries, n_keys, group = q.shape[2], keys_of(key_lengths, batch, k.shape[2]), q.shape[1] // k.shape[1]
        start, _, _, stop = tiles_seen(first_key, first_key + OWNED - 1, -upper, -lower, n_queries, PASSING)
        band, rules = (lower, upper, n_keys), (scale, softcap, capped, attn_mask, mask_kind)
        k_shared, v_shared, q_shared, do_shared, p_shared, ds_shared = shared_tiles(key_width, value_width)
        s_reg, dp_reg = cuda.local.array(patch, float32), cuda.local.array(patch, float32)
        dk_reg, dv_reg = cuda.local.array(dk_patch, float32), cuda.local.array(dv_patch, float32)

        fill(dk_reg, ZERO)
        fill(dv_reg, ZERO)
        if start < stop and first_key < n_keys:
            fetch_rows(k_shared, k[batch, kv_head], first_key, n_keys, (0, head_dim), THREADS)
            fetch_rows(v_shared, v[batch, kv_head], first_key, n_keys, (0, value_dim), THREADS)
            for head in range(kv_head * group, (kv_head + 1) * group):  # the query heads that share these keys
                for first_query in range(start, stop, int32(PASSING)):
                    fetch_rows(q_shared, q[batch, head], first_query, n_queries, (0, head_dim), THREADS)
                    fetch_rows(do_shared, d_out[batch, head], first_query, n_queries, (0, value_dim), THREADS)
                    wait_copies(0)
                    cuda.syncthreads()  # the tiles are complete
                    multiply_rows(s_reg, k_shared, q_shared, head_dim)  # S^T = K Q^T
                    multiply_rows(dp_reg, v_shared, do_shared, value_dim)  # dP^T = V dO^T
                    corner = (batch, head, first_query, first_key, True)
                    differentiate(s_reg, dp_reg, corner, (shift, delta), band, rules)
                    share(p_shared, s_reg)
                    share(ds_shared, dp_reg)
                    cuda.syncwarp()  # the lanes of a row are in one warp
                    add_product(dv_reg, p_shared, do_shared)  # dV += P^T dO
                    add_product(dk_reg, ds_shared, q_shared)  # dK += dS^T Q
                    cuda.syncthreads()  # everyone is done with the tiles
        store_gradient(dk[batch, kv_head], first_key, head_dim, dk_reg, scale)
        store_gradient(dv[batch, kv_head], first_key, value_dim, dv_reg, ONE)

    return keys_and_values


@cache
def query_kernel(head_dim: int = 64, value_dim: int = 64, capped: bool = False, mask_kind: int = NO_MASK) -> Kernel:
    """The second pass: a block owns some queries, as in the forward pass, and sums dQ over the keys."""
    key_width, value_width = tile_width(head_dim), tile_width(value_dim)
    patch, dq_patch = (OWNED // ROW_STEP, PASSING // LANES), (OWNED // ROW_STEP, key_width // LANES)

    @cuda.jit(launch_bounds=THREADS)
    def queries(
        d_out: Array, q: Array, k: Array, v: Array, shift: Array, delta: Array, dq: Array,
        key_lengths: Array, attn_mask: Array, scale: float, softcap: float, lower: int, upper: int,
    ) -> None:  # fmt: skip
        batch, head, first_query = my_tile(q)
        n_queries, n_keys = q.shape[2], keys_of(key_lengths, batch, k.shape[2])
        kv_head = head // (q.shape[1] // k.shape[1])
        start, _, _, stop = tiles_seen(first_query, first_query + OWNED - 1, lower, upper, n_keys, PASSING)
        band, rules = (lower, upper, n_keys), (scale, softcap, capped, attn_mask, mask_kind)
        q_shared, do_shared, k_shared, v_shared, _p_shared, ds_shared = shared_tiles(key_width, value_width)
        s_reg, dp_reg = cuda.local.array(patch, float32), cuda.local.array(patch, float32)
        dq_reg = cuda.local.array(dq_patch, float32)

        fill(dq_reg, ZERO)
        if start < stop:
            fetch_rows(q_shared, q[batch, head], first_query, n_queries, (0, head_dim), THREADS)
            fetch_rows(do_shared, d_out[batch, head], first_query, n_queries, (0, value_dim), THREADS)
        for first_key in range(start, stop, int32(PASSING)):
            fetch_rows(k_shared, k[batch, kv_head], first_key, n_keys, (0, head_dim), THREADS)
            fetch_rows(v_shared, v[batch, kv_head], first_key, n_keys, (0, value_dim), THREADS)
            wait_copies(0)
            cuda.syncthreads()  # the tiles are complete
            multiply_rows(s_reg, q_shared, k_shared, head_dim)  # S = Q K^T
            multiply_rows(dp_reg, do_shared, v_shared, value_dim)  # dP = dO V^T
            differentiate(s_reg, dp_reg, (batch, head, first_query, first_key, False), (shift, delta), band, rules)
            share(ds_shared, dp_reg)
            cuda.syncwarp()  # the lanes of a row are in one warp
            add_product(dq_reg, ds_shared, k_shared)  # dQ += dS K
            cuda.syncthreads()  # everyone is done with the tiles
        store_gradient(dq[batch, head], first_query, head_dim, dq_reg, scale)

    return queries


def plan(
    d_out: Array, q: Array, k: Array, v: Array, out: Array, dq: Array, dk: Array, dv: Array, device: Device,
    d_lse: Array | None = None, **options: Any,
) -> list[Launch]:  # fmt: skip
    """`options` are those of `Options`, with `lse` among them."""
    call, dims = Options(**options), (q.shape[3], v.shape[3])
    first, shift, delta = preprocess.plan(d_out, out, call.lse, OWNED, d_lse=d_lse)

    def launch(make: Any, *gradients: Array) -> Launch:
        batch, heads, rows, _ = gradients[0].shape
        args = (d_out, q, k, v, shift, delta, *gradients, *option_arguments(call, q, k))
        blocks = batch * heads * ceil_div(rows, OWNED)
        return Launch(make(*dims, **call.compiled_in()), blocks, THREADS, shared_bytes(*dims), args)

    return [first, launch(kernel, dk, dv), launch(query_kernel, dq)]
