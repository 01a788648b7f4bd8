"""`wgmma`: four warps multiply 64 rows by a whole swizzled tile, and carry on while the tensor cores work.

A *warpgroup* is 128 threads, from a multiple of 128 on. All of them make each call together.

Warp `w` of the group holds rows `16 * w` to `16 * w + 15` of an accumulator. Element `e` of a lane is in row
`lane // 4 + 8 * (e // 2 % 2)` of those, and column `2 * (lane % 4) + e % 2 + 8 * (e // 4)`. NVIDIA documents this.
A left operand in registers is laid out alike: word `w` holds the elements `2 * w` and `2 * w + 1`.
"""

from typing import Any

from numba import cuda

from .. import llvm
from ..brain_floats import rounded_pair
from ..llvm import F32, HAVE_NUMBA_CUDA, I32, TypingError, intrinsic, ir, types
from ..unroll import unroll
from . import shims
from .tiles import LINE, require_tile

WARPGROUP = 128  # threads
PRODUCT_ROWS = 64
DEPTH = 16  # of one instruction
WIDTHS = (8, 16, 32, 64, 96, 128, 192, 256)
I64 = ir.IntType(64)
SWIZZLED_ROWS = 8 * LINE // 16 << 32 | 1 << 62  # a descriptor's upper half: groups of 8 lines, swizzled by 128 bytes


class Accumulator(types.Array):
    """A local float32 array that knows its width, which picks the instruction."""

    def __init__(self, columns: int) -> None:
        self.columns = columns
        super().__init__(types.float32, 1, "C", name=f"Accumulator({columns})")

    @property
    def key(self) -> Any:
        return self.columns


if HAVE_NUMBA_CUDA:
    from numba.cuda.datamodel.models import ArrayModel
    from numba.cuda.extending import register_model

    register_model(Accumulator)(ArrayModel)


@intrinsic
def accumulator(typingctx: Any, columns: Any) -> Any:
    """`accumulator(columns)`: this thread's share of 64 x `columns` sums: a local array of `columns // 2` float32."""
    if not isinstance(columns, types.IntegerLiteral) or columns.literal_value not in WIDTHS:
        raise TypingError(f"accumulator takes a constant, one of {WIDTHS}, not {columns}")
    kind, count = Accumulator(columns.literal_value), columns.literal_value // 2

    def codegen(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        data = builder.bitcast(llvm.cgutils.alloca_once(builder, ir.ArrayType(F32, count)), F32.as_pointer())
        made = context.make_array(kind)(context, builder)
        context.populate_array(made, data=data, shape=[I64(count)], strides=[I64(4)], itemsize=I64(4), meminfo=None)
        return made._getvalue()

    return kind(columns), codegen


@intrinsic
def round_pair(typingctx: Any, like: Any, first: Any, second: Any) -> Any:
    """`round_pair(like, first, second)`: two float32 as one word of a left operand, in the type of the array `like`."""

    def codegen(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return rounded_pair(context, builder, like.dtype, *args[1:])

    return types.uint32(like, types.float32, types.float32), codegen


def _descriptor(context: Any, builder: Any, kind: Any, value: Any, step: Any, along_rows: bool) -> Any:
    """Where one instruction's part of a tile starts, and how it goes on, in units of 16 bytes."""
    tile = context.make_array(kind)(context, builder, value)
    start = builder.ptrtoint(
        builder.addrspacecast(tile.data, tile.data.type.pointee.as_pointer(llvm.SHARED_SPACE)), I32
    )
    strip = builder.trunc(builder.lshr(builder.extract_value(tile.strides, 0), I64(4)), I32)
    if along_rows:  # four steps cross a strip
        ahead = builder.add(
            builder.mul(builder.lshr(step, I32(2)), strip), builder.mul(builder.and_(step, I32(3)), I32(2))
        )
    else:  # a step goes 16 lines down, and its columns go on in the next strip
        ahead = builder.add(builder.mul(step, I32(DEPTH * LINE // 16)), builder.shl(strip, I32(16)))
    return builder.or_(builder.zext(builder.add(builder.lshr(start, I32(4)), ahead), I64), I64(SWIZZLED_ROWS))


def _instruction(primitive: str, transposed: bool, acc: Any, a: Any, b: Any, left_transposed: bool = False) -> Any:
    if not isinstance(acc, Accumulator):
        raise TypingError(f"{primitive} takes its sums from accumulator(columns), not {acc}")
    require_tile(primitive, b)
    in_words = isinstance(a, types.Array) and (a.ndim, a.dtype) == (1, types.uint32)
    if left_transposed or not in_words:
        require_tile(primitive, a)
    if b.dtype.bitwidth != 16 or not (in_words or a.dtype == b.dtype):
        raise TypingError(f"{primitive} multiplies float16 or bfloat16 tiles of one type, not {a} and {b}")
    element = "F16" if b.dtype == types.float16 else "BF16"
    name = f"MMA_64x{acc.columns}x16_F32{element}{element}_{'RS' if in_words else 'SS'}"
    operation = f"{name}<Major::{'MN' if left_transposed else 'K'}, Major::{'K' if transposed else 'MN'}>"
    call = f"from_words<{operation}>((float*)a, (uint32_t*)b" if in_words else f"from_shared<{operation}>((float*)a, b"

    def codegen(context: Any, builder: Any, sig: Any, args: Any) -> None:
        step, add = args[3:]
        if in_words:
            left = llvm.pointer(context, builder, (a, types.int32), (args[1], builder.mul(step, I32(4))))
        else:
            left = _descriptor(context, builder, a, args[1], step, not left_transposed)
        sums, right = (
            llvm.slots(context, builder, acc, args[0], 1)[0],
            _descriptor(context, builder, b, args[2], step, transposed),
        )
        shims.call(
            context, builder, f"{call}, c, d, make_index_sequence<{acc.columns // 2}>())", sums, left, right, add
        )

    return types.void(acc, a, b, types.int32, types.int32), codegen


@intrinsic
def _multiply(typingctx: Any, acc: Any, a: Any, b: Any, step: Any, add: Any) -> Any:
    return _instruction("start_product", False, acc, a, b)


@intrinsic
def _multiply_transposed(typingctx: Any, acc: Any, a: Any, b: Any, step: Any, add: Any) -> Any:
    return _instruction("start_product_transposed", True, acc, a, b)


@intrinsic
def _multiply_left_transposed(typingctx: Any, acc: Any, a: Any, b: Any, step: Any, add: Any) -> Any:
    return _instruction("start_product_left_transposed", False, acc, a, b, True)


def _around(acc: Any, before: str, after: str) -> Any:
    """Two calls, with the compiler told between them that it may not move any use of the sums across."""

    def codegen(context: Any, builder: Any, sig: Any, args: Any) -> None:
        if before:
            shims.call(context, builder, before)
        for slot in llvm.slots(context, builder, acc, args[0], acc.columns // 2):
            shims.call(context, builder, "cute::warpgroup_fence_operand(*(float*)a)", slot)
        if after:
            shims.call(context, builder, after)

    return (types.void(acc), codegen) if isinstance(acc, Accumulator) else None


@intrinsic
def _open(typingctx: Any, acc: Any) -> Any:
    return _around(acc, "", "cute::warpgroup_arrive()")


@intrinsic
def _close(typingctx: Any) -> Any:
    return types.void(), lambda context, builder, sig, args: shims.call(
        context, builder, "cute::warpgroup_commit_batch()"
    )


@intrinsic
def _wait_all(typingctx: Any, acc: Any) -> Any:
    return _around(acc, "cute::warpgroup_wait<0>()", "")


@intrinsic
def _wait_older(typingctx: Any, acc: Any) -> Any:
    return _around(acc, "cute::warpgroup_wait<1>()", "")


@intrinsic
def _hold(typingctx: Any, words: Any, index: Any) -> Any:
    def codegen(context: Any, builder: Any, sig: Any, args: Any) -> None:
        word = llvm.pointer(context, builder, sig.args, args)
        shims.call(context, builder, "cute::warpgroup_fence_operand(*(uint32_t*)a)", word)

    return types.void(words, index), codegen


@cuda.jit(device=True, forceinline=True)
def hold_words(words: Any) -> None:
    """Tell the compiler that a left operand was in use up to here. It takes a product for done once it has started,
    and may put new values in those registers too early; the assembler then makes every product wait."""
    for word in unroll(range(len(words))):
        _hold(words, word)


@cuda.jit(device=True, forceinline=True)
def start_product(acc: Any, a: Any, b: Any, add: bool) -> None:
    """Start `acc = a @ b`, or with `add`, `acc += a @ b`. `b` is a swizzled tile, and all its rows count.

    `a` is 64 rows of a swizzled tile, as in `tile[:, 64:128]`, or a local uint32 array of words. Until
    `finish_product`, nothing may read or write `acc` but another product, and nothing may write `a` or `b`.
    """
    _open(acc)
    for step in unroll(range(b.shape[1] // DEPTH)):
        _multiply(acc, a, b, step, add or step > 0)
    _close()


@cuda.jit(device=True, forceinline=True)
def start_product_transposed(acc: Any, a: Any, b: Any, add: bool, depth: int) -> None:
    """`start_product` for `a[:, :depth] @ b[:, :depth].T`. `depth` is a multiple of 16."""
    _open(acc)
    for step in unroll(range(depth // DEPTH)):
        _multiply_transposed(acc, a, b, step, add or step > 0)
    _close()


@cuda.jit(device=True, forceinline=True)
def start_product_left_transposed(acc: Any, a: Any, b: Any, add: bool) -> None:
    """`start_product` for `a[:, :64].T @ b`. Both are swizzled tiles, with as many rows."""
    _open(acc)
    for step in unroll(range(b.shape[1] // DEPTH)):
        _multiply_left_transposed(acc, a, b, step, add or step > 0)
    _close()


@cuda.jit(device=True, forceinline=True)
def finish_product(acc: Any, pending: int) -> None:
    """Wait for the warpgroup's products, but for the newest if `pending` is 1 and not 0. `acc` may then be used."""
    if pending:
        _wait_older(acc)
    else:
        _wait_all(acc)
