"""dQ, summed over the blocks with atomics, in float32.

The sums lie in the order of the registers that feed them: (fragments down, fragments across, element, lane). So the 32
lanes of an atomic touch one line of 128 bytes, where rows of dQ would spread them over eight. A last small kernel puts
the sums in rows, scales them and rounds them.
"""

from functools import cache

import numpy as np
from numba import cuda, float32, uint32

from fa_course.hardware import Array, Kernel, load_a_transposed, load_b, mma, unroll, view
from fa_course.kernels.attention.parts.fragments import ELEMENTS, MOST_DOWN, WORDS, clear, keep
from fa_course.kernels.attention.parts.half_tiles import FRAGMENT, PADDING
from fa_course.kernels.attention_backward.parts.fragments import store_gradient
from fa_course.kernels.common.warp import WARP
from fa_course.kernels.step import Launch, ceil_div, round_up, scratch

WARPS = 2  # of a block of the last kernel, each with 16 queries; a tile has a whole number of such blocks


def new_sums(dq: Array, tile_rows: int) -> Array:
    """Room for the sums of whole tiles and whole fragments."""
    batch, heads, n_queries, head_dim = dq.shape
    return scratch(dq, (batch, heads, round_up(n_queries, tile_rows), round_up(head_dim, FRAGMENT)), np.float32)


@cuda.jit(device=True, forceinline=True)
def add_to_sums(sums: Array, first_query: int, dq_reg: Array, ds_shared: Array, k_shared: Array) -> None:
    """sums[first_query:] += dS @ K, over all the block's keys. Each warp takes as many fragments as `dq_reg` has."""
    (down, across, _), columns = dq_reg.shape, (k_shared.shape[1] - PADDING) // FRAGMENT
    warp, lane = divmod(uint32(cuda.threadIdx.x), uint32(WARP))
    top, left = divmod(warp, uint32(columns // across))
    top, left = uint32(top * down), uint32(left * across)
    if top * FRAGMENT < ds_shared.shape[1] - PADDING:
        operands = cuda.local.array((MOST_DOWN, WORDS), uint32)
        clear(dq_reg)
        for key in unroll(range(0, len(k_shared), FRAGMENT)):
            for i in unroll(range(down)):
                keep(operands[i], load_a_transposed(ds_shared, (key, (top + i) * FRAGMENT)))
            for j in unroll(range(across)):
                keys = load_b(k_shared, (key, (left + j) * FRAGMENT))
                for i in unroll(range(down)):
                    mma(dq_reg[i, j], operands[i], keys)
        tile = view(sums, (first_query, 0), (ds_shared.shape[1] // FRAGMENT, columns, ELEMENTS, WARP))
        for i in unroll(range(down)):
            for j in unroll(range(across)):
                for e in unroll(range(ELEMENTS)):
                    cuda.atomic.add(tile, (top + i, left + j, e, lane), dq_reg[i, j, e])


@cache
def kernel(head_dim: int = 64) -> Kernel:
    across = ceil_div(head_dim, FRAGMENT)

    @cuda.jit
    def round_sums(sums: Array, dq: Array, scale: float) -> None:
        warp, lane = divmod(uint32(cuda.threadIdx.x), uint32(WARP))
        owner, row = divmod(uint32(cuda.blockIdx.x * WARPS + warp), uint32(sums.shape[2] // FRAGMENT))
        batch, head = divmod(owner, uint32(sums.shape[1]))
        mine = view(sums, (batch, head, row * FRAGMENT, 0), (across, ELEMENTS, WARP))
        dq_reg = cuda.local.array((1, across, ELEMENTS), float32)
        for j in unroll(range(across)):
            for e in unroll(range(ELEMENTS)):
                dq_reg[0, j, e] = mine[j, e, lane]
        store_gradient(dq[batch, head], row * FRAGMENT, head_dim, dq_reg, scale)

    return round_sums


def plan(sums: Array, dq: Array, scale: np.float32) -> Launch:
    blocks = sums.size // sums.shape[3] // (WARPS * FRAGMENT)
    return Launch(kernel(dq.shape[3]), blocks, WARPS * WARP, 0, (sums, dq, scale))
