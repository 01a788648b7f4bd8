"""What the fused wide steps share: their grid, and which keys a query sees.

Their kernels are called as `kernel(q, k, v, out, scale, query_offset)`, and query `i` always sees keys
`j <= i + query_offset`. A call with no mask gets an offset so large that every key passes.
"""

from numba import cuda

from fa_course.hardware import Array, Kernel
from fa_course.kernels.attention.parts.grid import score_scale
from fa_course.kernels.step import Launch, ceil_div


@cuda.jit(device=True, forceinline=True)
def locate_block(q: Array, k: Array, rows_per_block: int) -> tuple[int, int, int]:
    """This block's query head, the key head that it reads, and its first query row."""
    blocks_per_head = (q.shape[1] + rows_per_block - 1) // rows_per_block
    head = cuda.blockIdx.x // blocks_per_head
    return head, head // (q.shape[0] // k.shape[0]), cuda.blockIdx.x % blocks_per_head * rows_per_block


@cuda.jit(device=True, forceinline=True)
def visible_keys(row: int, n_keys: int, query_offset: int) -> int:
    """How many keys, from the first on, a query row sees."""
    return max(0, min(n_keys, row + query_offset + 1))


def over_wide_tiles(
    kernel: Kernel,
    arrays: tuple[Array, Array, Array, Array],
    scale: float | None,
    causal: bool,
    query_offset: int,
    rows_per_block: int,
    threads: int,
    shared_bytes: int = 0,
) -> list[Launch]:
    """One launch, with a block for each tile of query rows of each head."""
    (n_heads, n_queries, head_dim), n_keys = arrays[0].shape, arrays[1].shape[1]
    args = (*arrays, score_scale(scale, head_dim), query_offset if causal else n_keys)
    return [Launch(kernel, n_heads * ceil_div(n_queries, rows_per_block), threads, shared_bytes, args)]
