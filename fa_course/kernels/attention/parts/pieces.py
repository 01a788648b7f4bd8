"""A float32 as three bfloat16 *pieces*, which hold 8 of its 24 bits each and add up to it exactly.

A tile has the first pieces of a row, then the second, then the third, side by side. Of the nine products between two
numbers' pieces, the three smallest are below float32's own rounding, which leaves six.
"""

from numba import cuda, float32, uint32

from fa_course.hardware import (
    Array,
    as_operand_like,
    load16,
    load_a,
    load_b,
    load_b_transposed,
    mma,
    store16,
    unroll,
    view,
)
from fa_course.kernels.attention.parts.fragments import ELEMENTS, WORDS, clear, keep
from fa_course.kernels.attention.parts.half_tiles import FRAGMENT, PADDING
from fa_course.kernels.common.constants import MINUS_INFINITY, ZERO

PIECES = 3
THREADS = 256
VECTOR = 8  # numbers that a thread fetches and stores together
KEY_FRAGMENTS = 4  # in a tile, at most


@cuda.jit(device=True, forceinline=True)
def take_piece(piece: Array, rest: Array, p: int) -> None:
    """Move piece `p` of each of 8 numbers, which is their leading 8 bits, from `rest` to `piece`.

    An infinity waits for the last piece. That meets only the other number's first, and so no piece of zero.
    """
    for e in unroll(range(ELEMENTS)):
        leading = uint32(float32(rest[e]).view(uint32) & 0xFFFF0000).view(float32)
        piece[e] = rest[e] if p == PIECES - 1 else leading if abs(rest[e]) < -MINUS_INFINITY else ZERO
        rest[e] -= piece[e]


@cuda.jit(device=True, forceinline=True)
def my_vector(turn: int, tile: Array) -> tuple:
    """The row and the column at which a thread's vector starts."""
    row, vector = divmod(uint32(cuda.threadIdx.x + turn * THREADS), uint32(tile.shape[1] // PIECES // VECTOR))
    return uint32(row), uint32(vector * VECTOR)


@cuda.jit(device=True, forceinline=True)
def turns_for(tile: Array) -> int:
    return (len(tile) * (tile.shape[1] // PIECES // VECTOR) + THREADS - 1) // THREADS


@cuda.jit(device=True, forceinline=True)
def fetch_floats(next_reg: Array, tile: Array, matrix: Array, first_row: int, stop: int, row_length: int) -> None:
    """Load this thread's share of what `tile` will hold, with zeros from the row `stop` on and beyond a row's end."""
    for turn in unroll(range(turns_for(tile))):
        row, column = my_vector(turn, tile)
        for half in unroll(range(0, VECTOR, 4)):
            values = ZERO, ZERO, ZERO, ZERO
            if first_row + row < stop and column < row_length:
                values = load16(view(matrix, (uint32(first_row + row), 0), row_length), column + half)
            for e in unroll(range(4)):
                next_reg[turn, half + e] = values[e]


@cuda.jit(device=True, forceinline=True)
def stash_pieces(tile: Array, next_reg: Array) -> None:
    piece, width = cuda.local.array(VECTOR, float32), (tile.shape[1] - PADDING) // PIECES
    for turn in unroll(range(turns_for(tile))):
        row, column = my_vector(turn, tile)
        for p in unroll(range(PIECES)):
            take_piece(piece, next_reg[turn], p)
            if row < len(tile):
                store16(tile, (row, p * width + column), piece)


@cuda.jit(device=True, forceinline=True)
def add_small_products(acc: Array, left: Array, right: object, p: int) -> None:
    """Those of piece `p` on the right, but for the one of two first pieces.

    That one is kept apart: a tensor core rounds towards zero, so a large sum should meet few roundings.
    """
    for other in unroll(range(PIECES - p)):
        if p + other > 0:
            mma(acc, left[other], right)


@cuda.jit(device=True, forceinline=True)
def score_pieces(s_reg: Array, q_shared: Array, k_shared: Array, warp_row: int) -> None:
    """s_reg = the warp's 16 rows of q @ k.T."""
    width, queries = (q_shared.shape[1] - PADDING) // PIECES, cuda.local.array((PIECES, WORDS), uint32)
    clear(s_reg)
    for column in unroll(range(0, width, FRAGMENT)):
        for p in unroll(range(PIECES)):
            keep(queries[p], load_a(q_shared, (warp_row, p * width + column)))
        for p in unroll(range(PIECES)):
            for j in unroll(range(s_reg.shape[1])):
                keys = load_b_transposed(k_shared, (j * FRAGMENT, p * width + column))
                add_small_products(s_reg[0, j], queries, keys, p)
    for column in range(0, width, FRAGMENT):  # rolled, or the compiler keeps the first pieces' fragments from above
        first_pieces = load_a(q_shared, (warp_row, column))
        for j in unroll(range(s_reg.shape[1])):
            mma(s_reg[0, j], first_pieces, load_b_transposed(k_shared, (j * FRAGMENT, column)))


@cuda.jit(device=True, forceinline=True)
def add_weighted_pieces(o_reg: Array, s_reg: Array, v_shared: Array) -> None:
    """o_reg += weights @ v. Each tile's sum starts from zero, or those roundings would add up over a long sequence."""
    width = (v_shared.shape[1] - PADDING) // PIECES
    p_reg, piece = cuda.local.array((KEY_FRAGMENTS, PIECES, WORDS), uint32), cuda.local.array(ELEMENTS, float32)
    sums = cuda.local.array((1, 2, ELEMENTS), float32)
    for key in unroll(range(s_reg.shape[1])):
        for p in unroll(range(PIECES)):
            take_piece(piece, s_reg[0, key], p)
            keep(p_reg[key, p], as_operand_like(piece, v_shared))
    for j in unroll(range(o_reg.shape[1])):
        clear(sums)
        for key in unroll(range(s_reg.shape[1])):
            for p in unroll(range(PIECES)):
                values = load_b(v_shared, (key * FRAGMENT, p * width + j * FRAGMENT))
                add_small_products(sums[0, 1], p_reg[key], values, p)
                if p == 0:
                    mma(sums[0, 0], p_reg[key, 0], values)
        for e in unroll(range(ELEMENTS)):
            o_reg[0, j, e] += sums[0, 0, e] + sums[0, 1, e]
