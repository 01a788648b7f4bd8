"""Tensor cores: a whole warp multiplies 16 x 16 float16 tiles and adds the product to a float32 accumulator.

From sm_80 on the tiles may be bfloat16. Loads only move bits, so they are the same; the right operand remembers its
type, and `mma` takes the left one to be of that type too.

A fragment is a 16 x 16 tile spread over the registers of a warp's 32 lanes. All lanes make each call together, with the
same tile and index. Tiles lie in shared memory; their corner is 32-byte aligned and their rows are a multiple of 16
bytes apart.

An accumulator is a local array of 8 float32. Element `e` of a lane is row `lane // 4 + 8 * (e // 2 % 2)`, column
`2 * (lane % 4) + e % 2 + 8 * (e // 4)`. NVIDIA leaves that layout unspecified, so the runtime probes it once on each
GPU before it runs a kernel that relies on it.
"""

from collections.abc import Iterable
from typing import Any

from . import brain_floats, llvm
from .brain_floats import is_bfloat16, rounded_pair
from .llvm import F32, HAVE_NUMBA_CUDA, I32, TypingError, intrinsic, ir, types

ROW_MAJOR, COLUMN_MAJOR = 0, 1
WMMA = "llvm.nvvm.hmma.m16n16k16"
LEFT = types.UniTuple(types.uint32, 8)


class RightOperand(types.Type):
    """The type of a B fragment. It remembers how it was loaded, which `mma` must be told."""

    def __init__(self, layout: int, bfloat16: bool = False) -> None:
        self.layout, self.bfloat16 = layout, bfloat16
        super().__init__(f"RightOperand{layout}" + "_bf16" * bfloat16)


if HAVE_NUMBA_CUDA:
    from numba.cuda.extending import models, register_model

    @register_model(RightOperand)
    class RightOperandModel(models.PrimitiveModel):
        def __init__(self, manager: Any, kind: Any) -> None:
            super().__init__(manager, kind, ir.ArrayType(I32, 8))


def _require_tile(primitive: str, tile: Any, index: Any, dtype: Any) -> None:
    llvm.require_index(primitive, tile, index)
    if tile.ndim < 2 or (tile.dtype != dtype and not (dtype == types.float16 and is_bfloat16(tile.dtype))):
        raise TypingError(f"{primitive} takes a shared {dtype} array with at least 2 axes, not {tile}")


def _require_accumulator(primitive: str, acc: Any) -> None:
    if not (isinstance(acc, types.Array) and acc.ndim == 1 and acc.dtype == types.float32):
        raise TypingError(f"{primitive} takes a 1-D local array of 8 float32 as its accumulator, not {acc}")


def _corner_and_stride(context: Any, builder: Any, kinds: Any, values: Any, pointee: Any) -> list[Any]:
    corner = llvm.pointer(context, builder, kinds, values, pointee)
    strides = context.make_array(kinds[0])(context, builder, values[0]).strides
    row_bytes = builder.trunc(builder.extract_value(strides, kinds[0].ndim - 2), I32)
    stride = builder.udiv(row_bytes, I32(kinds[0].dtype.bitwidth // 8))
    return [builder.addrspacecast(corner, pointee.as_pointer(llvm.SHARED_SPACE)), stride]


def _load_operand(primitive: str, operand: str, layout: int, tile: Any, index: Any) -> Any:
    _require_tile(primitive, tile, index, types.float16)
    result = LEFT if operand == "a" else RightOperand(layout, is_bfloat16(tile.dtype))

    def codegen(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        where = _corner_and_stride(context, builder, sig.args, args, I32)
        words = llvm.call(builder, f"{WMMA}.ld.{operand}.p3i32", ir.LiteralStructType([I32] * 8), [*where, I32(layout)])
        return llvm.cgutils.pack_array(builder, [builder.extract_value(words, i) for i in range(8)])

    return result(tile, index), codegen


@intrinsic
def load_a(typingctx: Any, tile: Any, index: Any) -> Any:
    """`load_a(tile, (row, column))`: the 16 x 16 tile with that corner, as a left operand: 8 words a lane."""
    return _load_operand("load_a", "a", ROW_MAJOR, tile, index)


@intrinsic
def load_a_transposed(typingctx: Any, tile: Any, index: Any) -> Any:
    """`load_a_transposed(tile, (row, column))`: the transpose of that 16 x 16 tile, as a left operand."""
    return _load_operand("load_a_transposed", "a", COLUMN_MAJOR, tile, index)


@intrinsic
def load_b(typingctx: Any, tile: Any, index: Any) -> Any:
    """`load_b(tile, (row, column))`: the 16 x 16 tile with that corner, as a right operand."""
    return _load_operand("load_b", "b", ROW_MAJOR, tile, index)


@intrinsic
def load_b_transposed(typingctx: Any, tile: Any, index: Any) -> Any:
    """`load_b_transposed(tile, (row, column))`: the transpose of that 16 x 16 tile, as a right operand."""
    return _load_operand("load_b_transposed", "b", COLUMN_MAJOR, tile, index)


@intrinsic
def mma(typingctx: Any, acc: Any, a: Any, b: Any) -> Any:
    """`mma(acc, a, b)`: acc += a @ b. `a` may also be a local array that holds the 8 words of a left operand."""
    _require_accumulator("mma", acc)
    if not (a == LEFT or (isinstance(a, types.Array) and a.ndim == 1 and a.dtype == types.uint32)):
        raise TypingError("mma takes its left operand from load_a or as_operand")
    if not isinstance(b, RightOperand):
        raise TypingError("mma takes its right operand from load_b or load_b_transposed")

    def codegen(context: Any, builder: Any, sig: Any, args: Any) -> None:
        sums = llvm.slots(context, builder, acc, args[0], 8)
        left = [word for _, word in llvm.elements(context, builder, a, args[1], 8)]
        right = llvm.cgutils.unpack_tuple(builder, args[2], 8)
        before = [builder.load(slot) for slot in sums]
        if b.bfloat16:  # an operand's 8 words are its 4, twice
            after: Iterable[Any] = brain_floats.multiply(context, builder, before, left[:4], right[:4])
        else:
            operands = [I32(b.layout), I32(0), *left, *right, *before]
            result = llvm.call(builder, f"{WMMA}.mma.f32.f32", ir.LiteralStructType([F32] * 8), operands)
            after = (builder.extract_value(result, i) for i in range(8))
        for value, slot in zip(after, sums, strict=True):
            builder.store(value, slot)

    return types.void(acc, a, b), codegen


def _rounding(acc: Any, dtype: Any) -> Any:
    _require_accumulator("as_operand", acc)

    def codegen(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        values = [value for _, value in llvm.elements(context, builder, acc, args[0], 8)]
        words = [rounded_pair(context, builder, dtype, values[i], values[i + 1]) for i in range(0, 8, 2)]
        return context.make_tuple(builder, LEFT, words * 2)  # the interface has room for 8 words, and repeats the 4

    return codegen


@intrinsic
def as_operand(typingctx: Any, acc: Any) -> Any:
    """`as_operand(acc)`: an accumulator rounded to float16, as a left operand, without leaving its registers."""
    return LEFT(acc), _rounding(acc, types.float16)


@intrinsic
def as_operand_like(typingctx: Any, acc: Any, tile: Any) -> Any:
    """`as_operand_like(acc, tile)`: `as_operand`, rounded to the type of `tile`, which is float16 or bfloat16."""
    _require_tile("as_operand_like", tile, types.UniTuple(types.intp, getattr(tile, "ndim", 1)), types.float16)
    return LEFT(acc, tile), _rounding(acc, tile.dtype)


@intrinsic
def store_accumulator(typingctx: Any, tile: Any, index: Any, acc: Any) -> Any:
    """`store_accumulator(tile, (row, column), acc)`: write the warp's 16 x 16 sums to a shared float32 tile."""
    _require_tile("store_accumulator", tile, index, types.float32)
    _require_accumulator("store_accumulator", acc)

    def codegen(context: Any, builder: Any, sig: Any, args: Any) -> None:
        where = _corner_and_stride(context, builder, sig.args, args, F32)
        values = [value for _, value in llvm.elements(context, builder, acc, args[2], 8)]
        llvm.call(builder, f"{WMMA}.st.c.f32.p3f32", ir.VoidType(), [*where, I32(ROW_MAJOR), *values])

    return types.void(tile, index, acc), codegen


@intrinsic
def load_accumulator(typingctx: Any, acc: Any, tile: Any, index: Any) -> Any:
    """`load_accumulator(acc, tile, (row, column))`: read the warp's 16 x 16 sums from a shared float32 tile."""
    _require_tile("load_accumulator", tile, index, types.float32)
    _require_accumulator("load_accumulator", acc)

    def codegen(context: Any, builder: Any, sig: Any, args: Any) -> None:
        where = _corner_and_stride(context, builder, sig.args[1:], args[1:], F32)
        values = llvm.call(builder, f"{WMMA}.ld.c.f32.p3f32", ir.LiteralStructType([F32] * 8), [*where, I32(ROW_MAJOR)])
        for i, slot in enumerate(llvm.slots(context, builder, acc, args[0], 8)):
            builder.store(builder.extract_value(values, i), slot)

    return types.void(acc, tile, index), codegen
