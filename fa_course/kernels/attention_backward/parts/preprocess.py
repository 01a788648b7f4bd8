"""The two numbers that the backward pass needs for each query, worked out once.

`shift` turns a score into its weight: P = exp(S - shift). It is the row's `lse`, except that it is plus infinity for a
row that sees no key or lies past the end, so that all its weights are zero. `delta` is the sum of d_out * out, less
the gradient by `lse` if the loss uses that too.
"""

from functools import cache

import numpy as np
from numba import cuda, float32, uint32

from fa_course.hardware import Array, Kernel, load16, store16, unroll, view
from fa_course.kernels.attention.parts.strided_rows import VECTOR_BYTES
from fa_course.kernels.attention.parts.visible import or_empty
from fa_course.kernels.common.constants import MINUS_INFINITY, ZERO
from fa_course.kernels.common.warp import ALL_LANES
from fa_course.kernels.step import Launch, round_up, scratch

LANES = 8  # that share a row
ROWS = 16  # of a block


@cuda.jit(device=True, forceinline=True)
def share_of_dot(a: Array, b: Array, lane: int) -> np.float32:
    """One lane's part of the dot product of two rows."""
    total, vector = ZERO, VECTOR_BYTES // a.itemsize
    if len(a) % vector != 0:  # rows do not start on 16-byte boundaries
        for column in range(lane, len(a), LANES):
            total += float32(a[column]) * float32(b[column])
        return total
    for across in unroll(range(0, len(a), LANES * vector)):
        if across + lane * vector < len(a):
            a_vector, b_vector = load16(a, across + lane * vector), load16(b, across + lane * vector)
            for e in unroll(range(len(a_vector))):
                total += float32(a_vector[e]) * float32(b_vector[e])
    return total


@cache
def kernel(value_dim: int = 64) -> Kernel:
    @cuda.jit
    def preprocess(
        d_out: Array, out: Array, lse: Array, d_lse: Array, shift: Array, delta: Array, sums: Array, unit: float
    ) -> None:
        owner, tile = divmod(uint32(cuda.blockIdx.x), uint32(delta.shape[2] // ROWS))
        batch, head = divmod(owner, uint32(delta.shape[1]))
        row, lane = divmod(uint32(cuda.threadIdx.x), uint32(LANES))
        query, total, row_lse = uint32(tile * ROWS + row), ZERO, MINUS_INFINITY
        if query < out.shape[2]:
            start = (batch, head, query, 0)
            total = share_of_dot(view(d_out, start, value_dim), view(out, start, value_dim), lane)
            row_lse = lse[batch, head, query]
            if len(d_lse) > 0 and lane == 0:
                total -= d_lse[batch, head, query]
        for doublings in unroll(range(3)):
            total += cuda.shfl_xor_sync(ALL_LANES, total, 1 << doublings)
        if lane == 0:
            delta[batch, head, query] = total
            shift[batch, head, query] = -row_lse if row_lse == MINUS_INFINITY else row_lse * unit
        if len(sums) > 0:
            for column in range(4 * lane, sums.shape[3], 4 * LANES):
                store16(sums, (batch, head, query, column), (ZERO, ZERO, ZERO, ZERO))

    return preprocess


def plan(
    d_out: Array, out: Array, lse: Array, tile_rows: int, unit: float | np.float32 = 1, sums: Array | None = None,
    d_lse: Array | None = None,
) -> tuple[Launch, Array, Array]:  # fmt: skip
    """The launch, and the `shift` and `delta` that it writes: float32, (batch, heads, queries in whole tiles).

    `shift` is multiplied by `unit`, which is LOG2_E for a kernel that calls exp2. `sums` is set to zero on the way: a
    float32 array of their shape and one more axis, whose length is a multiple of 4.
    """
    shape = (*lse.shape[:2], round_up(lse.shape[2], tile_rows))
    shift, delta = scratch(out, shape, np.float32), scratch(out, shape, np.float32)
    d_lse, sums = or_empty(d_lse, out, np.float32, 3), or_empty(sums, out, np.float32, 4)
    args = (d_out, out, lse, d_lse, shift, delta, sums, np.float32(unit))
    return Launch(kernel(out.shape[3]), delta.size // ROWS, ROWS * LANES, 0, args), shift, delta
