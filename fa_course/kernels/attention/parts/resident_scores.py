"""The first product, a step of 16 columns at a time, with Q in registers and the next tiles' copies between the steps.

`q_shared` is the warp's own rows. `q_reg` is a grid of left operands: (steps, fragments down, words). Where registers
are short it has room for one step only, and each step loads its queries again.

Fragment loads and copies queue for the same unit, and the compiler does not move one past the other. A tile's copies,
started together, would hold up the loads behind them while the tensor cores run dry.
"""

from numba import cuda, int32, uint32

from fa_course.hardware import Array, copy_async, load_a, load_b_transposed, mma, unroll, view
from fa_course.kernels.attention.parts.fragment_softmax import hide_scores
from fa_course.kernels.attention.parts.fragments import clear, keep
from fa_course.kernels.attention.parts.half_tiles import FRAGMENT
from fa_course.kernels.common.half_vectors import LANES_PER_ROW, RUN, VECTOR


@cuda.jit(device=True, forceinline=True)
def load_step(operands: Array, q_shared: Array, step: int) -> None:
    """Load one step's 16 columns of the warp's queries."""
    for i in unroll(range(len(operands))):
        keep(operands[i], load_a(q_shared, (i * FRAGMENT, step * FRAGMENT)))


@cuda.jit(device=True, forceinline=True)
def keep_queries(q_reg: Array, q_shared: Array) -> None:
    """Load all of the warp's queries, if `q_reg` has room for them."""
    if len(q_reg) == q_shared.shape[1] // FRAGMENT:
        for step in unroll(range(len(q_reg))):
            load_step(q_reg[step], q_shared, step)


@cuda.jit(device=True, forceinline=True)
def score_step(s_reg: Array, q_reg: Array, q_shared: Array, k_shared: Array, step: int) -> None:
    """Add the share of `q @ k.T` that comes from one step's 16 columns."""
    queries = q_reg[step % len(q_reg)]
    if len(q_reg) < q_shared.shape[1] // FRAGMENT:  # there was no room to keep them
        load_step(queries, q_shared, step)
    for j in unroll(range(s_reg.shape[1])):
        keys = load_b_transposed(k_shared, (j * FRAGMENT, step * FRAGMENT))
        for i in unroll(range(s_reg.shape[0])):
            mma(s_reg[i, j], queries[i], keys)


@cuda.jit(device=True, forceinline=True)
def score_steps(s_reg: Array, q_reg: Array, q_shared: Array, k_shared: Array) -> None:
    """s_reg = the warp's rows of q @ k.T."""
    clear(s_reg)
    for step in unroll(range(q_shared.shape[1] // FRAGMENT)):
        score_step(s_reg, q_reg, q_shared, k_shared, step)


@cuda.jit(device=True, forceinline=True)
def fetch_share(tile: Array, source: Array, first_row: int, share: int, shares: int, threads: int) -> None:
    """Start one of `shares` equal shares of the copies of a whole tile. Nothing is tested for an edge."""
    rows, head_dim, rows_at_once = len(tile), source.shape[1], threads // LANES_PER_ROW
    downs, runs = (rows + rows_at_once - 1) // rows_at_once, (head_dim + RUN - 1) // RUN
    row, column = uint32(uint32(cuda.threadIdx.x) >> 3), uint32((uint32(cuda.threadIdx.x) & 7) * VECTOR)
    mine = view(source, (row, column), source.shape)  # the same for every tile, so it is worked out once
    mine = view(mine, (uint32(first_row), 0), source.shape)
    to = view(tile, (row, column), tile.shape)
    for copy in unroll(range(downs * runs)):
        down, across = copy // runs * rows_at_once, copy % runs * RUN
        inside = column + across < head_dim and (rows % rows_at_once == 0 or row + down < rows)
        if copy * shares // (downs * runs) == share and inside:
            copy_async(to, (down, across), mine, (down, across))


@cuda.jit(device=True, forceinline=True)
def count_tiles(n_keys: int, diagonal: int, n_rows: int, keys_per_tile: int, head_dim: int) -> tuple[int, int]:
    """How many of a block's tiles are plain, and the last tile that it sees. Its first row sees up to key `diagonal`.

    A plain tile has nothing to hide, and its rows are whole fragments. The last tile never counts as one.
    """
    last_key = max(min(n_keys, diagonal + n_rows) - 1, 0)  # that the block's last row sees
    plain_keys = max(min(diagonal + 1, last_key), 0) if head_dim % FRAGMENT == 0 else 0
    return int32(uint32(plain_keys) // keys_per_tile), int32(uint32(last_key) // keys_per_tile)


@cuda.jit(device=True, forceinline=True)
def hide_if_crossed(s_reg: Array, n_keys: int, diagonal: int) -> None:
    """`hide_scores`, unless the warp's first row sees the whole tile. `diagonal` is less than `n_keys`."""
    if int32(diagonal) < s_reg.shape[1] * FRAGMENT - 1:
        hide_scores(s_reg, int32(n_keys), int32(diagonal))


@cuda.jit(device=True, forceinline=True)
def buffers_of(tile: int) -> tuple[int, int]:
    """Which of two buffers a tile lies in, and which its neighbours do."""
    return uint32(tile & 1), uint32((tile + 1) & 1)


@cuda.jit(device=True, forceinline=True)
def first_keys_of(tile: int, keys_per_tile: int) -> tuple[int, int]:
    """Where a tile starts, and where the one that is used next does. Tile 0 has no next, so it is fetched again."""
    return int32(tile * keys_per_tile), int32(max(int32(tile - 1), int32(0)) * keys_per_tile)
