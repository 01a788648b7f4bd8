"""Stand-ins for the device functions of `async_pipeline`, each doing without one feature."""

from numba import cuda, float32, uint32

from fa_course.hardware import Array, commit_copies, copy_word_async, load_pair, store_pair, unroll, view
from fa_course.kernels.attention.parts.fragment_softmax import column_of, half_of, row_of
from fa_course.kernels.attention.parts.fragments import ELEMENTS, clear
from fa_course.kernels.attention.parts.half_tiles import PADDING, copy_elements
from fa_course.kernels.common.warp import ALL_LANES

LANES_PER_ROW = 16


@cuda.jit(device=True, forceinline=True)
def load_words(tile: Array, source: Array, first_row: int, threads: int) -> None:
    """`load_tile`, 4 bytes at a time."""
    copy_words(tile, source, first_row, threads, False)


@cuda.jit(device=True, forceinline=True)
def fetch_words(tile: Array, source: Array, first_row: int, threads: int) -> None:
    """`fetch_tile`, 4 bytes at a time."""
    copy_words(tile, source, first_row, threads, True)
    commit_copies()


@cuda.jit(device=True, forceinline=True)
def copy_words(tile: Array, source: Array, first_row: int, threads: int, asynchronous: bool) -> None:
    rows, columns = tile.shape[0], tile.shape[1] - PADDING
    if source.shape[0] - first_row < rows or source.shape[1] != columns or columns % (2 * LANES_PER_ROW):
        copy_elements(tile, source, first_row, threads)
        return
    row, column = divmod(uint32(cuda.threadIdx.x), uint32(LANES_PER_ROW))
    mine = view(source, (first_row + row, 2 * column), (rows, columns))
    for down in unroll(range(0, rows, threads // LANES_PER_ROW)):
        for across in unroll(range(0, columns, 2 * LANES_PER_ROW)):
            if asynchronous:
                copy_word_async(tile, (row + down, 2 * column + across), mine, (down, across))
            else:
                first, second = load_pair(mine, (down, across))
                store_pair(tile, (row + down, 2 * column + across), first, second)


@cuda.jit(device=True, forceinline=True)
def score_with_fmas(s_reg: Array, q_shared: Array, k_shared: Array, warp_row: int) -> None:
    """`score_tile` as a register tile: each lane computes the scores that it would hold of the fragments."""
    clear(s_reg)
    for column in range(0, q_shared.shape[1] - PADDING, 2):
        for j in unroll(range(s_reg.shape[1])):
            for e in unroll(range(ELEMENTS)):
                k0, k1 = load_pair(k_shared, (column_of(j, e), column))
                for i in unroll(range(s_reg.shape[0])):
                    q0, q1 = load_pair(q_shared, (warp_row + row_of(i, half_of(e)), column))
                    s_reg[i, j, e] += float32(q0) * float32(k0)
                    s_reg[i, j, e] += float32(q1) * float32(k1)


@cuda.jit(device=True, forceinline=True)
def add_values_with_fmas(o_reg: Array, s_reg: Array, v_shared: Array) -> None:
    """`add_weighted_values` as a register tile. The lanes of a quad take turns to share their weights."""
    weights = cuda.local.array((2, 2), float32)
    for holder in range(4):
        for keys in unroll(range(s_reg.shape[1])):
            for held in unroll(range(4)):
                key = keys * 16 + held // 2 * 8 + held % 2 + 2 * holder
                for i in unroll(range(2)):
                    for half in unroll(range(2)):
                        weight = s_reg[i, keys, held // 2 * 4 + held % 2 + 2 * half]
                        weights[i, half] = cuda.shfl_sync(ALL_LANES, weight, (cuda.threadIdx.x & 28) + holder)
                for j in unroll(range(o_reg.shape[1])):
                    for e in unroll(range(0, ELEMENTS, 2)):
                        v0, v1 = load_pair(v_shared, (key, column_of(j, e)))
                        for i in unroll(range(2)):
                            o_reg[i, j, e] += weights[i, half_of(e)] * float32(v0)
                            o_reg[i, j, e + 1] += weights[i, half_of(e)] * float32(v1)
