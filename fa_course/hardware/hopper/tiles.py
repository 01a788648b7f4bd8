"""The copy engine (TMA), which moves whole tiles between global and shared memory while the threads do other things.

A *swizzled tile* is a shared array of shape (strips, rows, LINE // itemsize) that starts on a multiple of 1024 bytes.
Its columns are cut into strips one 128-byte line wide. In each line, the eight 16-byte pieces are shuffled by the
row's number, so that a column is spread over all the banks with no padding. `swizzled` says where an element lies.
"""

from typing import Any, NamedTuple

from numba import cuda, uint32

from .. import llvm
from ..llvm import HAVE_NUMBA_CUDA, I32, TypingError, intrinsic, ir, types
from ..unroll import unroll
from . import shims

LINE, PIECE = 128, 16  # bytes
MOST_ROWS, MOST_AXES = 256, 5
MAP_POINTER = ir.ArrayType(ir.IntType(64), 16).as_pointer()


class TensorMap(NamedTuple):
    """A kernel argument that describes a global array to the copy engine, for tiles of so many `rows`.

    The array has 2 to 5 axes, of which the last two are rows and columns. Its start and the strides of all but its last
    axis are multiples of 16 bytes, and the last axis is dense. A tile has at most 256 rows.
    """

    array: Any
    rows: int


def map_fault(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int, pointer: int, rows: int) -> str | None:
    """Why the copy engine would refuse a tensor map, or None."""
    if not 2 <= len(shape) <= MOST_AXES or not 1 <= rows <= MOST_ROWS:
        return f"it takes 2 to {MOST_AXES} axes and 1 to {MOST_ROWS} rows a tile, not {len(shape)} and {rows}"
    outer = [stride for n, stride in zip(shape[:-1], strides, strict=False) if n > 1]
    if pointer % PIECE or strides[-1] != itemsize or any(stride % PIECE or stride < 0 for stride in outer):
        return f"each row must be dense and start on a multiple of {PIECE} bytes, and the strides are {strides}"
    return None


class TensorMapType(types.Type):
    """What a kernel gets for a `TensorMap`: 128 bytes among its parameters, which only the copy engine reads."""

    def __init__(self, dtype: Any, ndim: int) -> None:
        self.element, self.ndim = dtype, ndim
        super().__init__(f"TensorMap({dtype}, {ndim}d)")


if HAVE_NUMBA_CUDA:
    from numba.cuda.extending import models, register_model

    @register_model(TensorMapType)
    class TensorMapModel(models.PrimitiveModel):
        def __init__(self, manager: Any, kind: Any) -> None:
            super().__init__(manager, kind, MAP_POINTER)


def pass_maps_by_value(kernel: Any) -> None:
    """Mark a kernel's tensor maps as CUDA C++'s `const __grid_constant__` would, so that a launch carries them."""
    places = [n for n, arg in enumerate(kernel.args, 1) if str(arg.type) == str(MAP_POINTER)]
    for place in places:
        attributes = kernel.args[place - 1].attributes
        attributes.add("byval")
        attributes.align, attributes._expand = 64, lambda name, kind: name  # NVVM's LLVM 7 takes no type after byval
    if places:
        module = kernel.module
        note = [kernel, ir.MetaDataString(module, "grid_constant"), module.add_metadata([*map(I32, places)])]
        llvm.cgutils.get_or_insert_named_metadata(module, "nvvm.annotations").add(module.add_metadata(note))


def require_tile(primitive: str, tile: Any) -> None:
    if not isinstance(tile, types.Array) or tile.ndim != 3:
        raise TypingError(f"{primitive} takes a swizzled tile of shape (strips, rows, line), not {tile}")


@cuda.jit(device=True, forceinline=True)
def swizzled(tile: Any, row: int, column: int) -> tuple:
    """The index in a swizzled tile of the element at (row, column)."""
    strip, place = divmod(uint32(column), uint32(tile.shape[2]))
    return uint32(strip), uint32(row), uint32(place ^ uint32((uint32(row) & 7) * (tile.shape[2] // 8)))


@intrinsic
def load_word(typingctx: Any, array: Any, index: Any) -> Any:
    """`load_word(array, index)`: two neighbouring 16-bit elements as one uint32, which is how a product takes them."""
    llvm.require_index("load_word", array, index)

    def codegen(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.load(llvm.pointer(context, builder, sig.args, args, I32), align=4)

    return types.uint32(array, index), codegen


def _copy_strip(primitive: str, call: str, tile: Any, tensor_map: Any, corner: Any, *barrier: Any) -> Any:
    require_tile(primitive, tile)
    if not isinstance(tensor_map, TensorMapType) or tensor_map.element != tile.dtype:
        raise TypingError(f"{primitive} takes a TensorMap of an array of {tile.dtype}, not {tensor_map}")
    if not isinstance(corner, types.BaseTuple) or len(corner) != tensor_map.ndim:
        raise TypingError(f"{primitive} needs a corner of {tensor_map.ndim} integers for this array, not {corner}")

    def codegen(context: Any, builder: Any, sig: Any, args: Any) -> None:
        array = context.make_array(tile)(context, builder, args[0])
        skipped = builder.mul(args[1], builder.extract_value(array.strides, 0))
        start = builder.gep(builder.bitcast(array.data, llvm.I8.as_pointer()), [skipped])
        *outer, column = llvm.integers(context, builder, corner, args[3])
        column = builder.add(column, builder.mul(args[1], column.type(8 * LINE // tile.dtype.bitwidth)))
        at = [builder.trunc(value, I32) for value in (column, *reversed(outer))]  # the engine lists columns first
        told = llvm.pointer(context, builder, barrier, args[4:]) if barrier else start
        body = f"int at[]{{{', '.join('defgh'[: len(at)])}}}; {call}"
        shims.call(context, builder, body, start, args[2], told, *at)

    return types.void(tile, types.intp, tensor_map, corner, *barrier), codegen


@intrinsic
def _strip_in(typingctx: Any, tile: Any, strip: Any, tensor_map: Any, corner: Any, barriers: Any, index: Any) -> Any:
    call = "cp_async_bulk_tensor(space_shared, space_global, a, b, at, (uint64_t*)c)"
    return _copy_strip("copy_tile_in", call, tile, tensor_map, corner, barriers, index)


@intrinsic
def _strip_out(typingctx: Any, tile: Any, strip: Any, tensor_map: Any, corner: Any) -> Any:
    call = "cp_async_bulk_tensor(space_global, space_shared, b, at, a); cp_async_bulk_commit_group()"
    return _copy_strip("copy_tile_out", call, tile, tensor_map, corner)


@intrinsic
def _strip_added(typingctx: Any, tile: Any, strip: Any, tensor_map: Any, corner: Any) -> Any:
    if getattr(tile, "dtype", None) != types.float32:
        raise TypingError(f"add_tile_out takes a tile of float32, not {tile}")
    call = "cp_reduce_async_bulk_tensor(space_global, space_shared, op_add, b, at, a); cp_async_bulk_commit_group()"
    return _copy_strip("add_tile_out", call, tile, tensor_map, corner)


@cuda.jit(device=True, forceinline=True)
def copy_tile_in(tile: Any, tensor_map: Any, corner: tuple, barriers: Any, index: Any) -> None:
    """One thread starts filling a swizzled tile from `array[corner]` on. What lies outside the array reads as zero.

    The tile's bytes are counted on the barrier `barriers[index]` as they land. The corner may be negative.
    """
    for strip in unroll(range(len(tile))):
        _strip_in(tile, strip, tensor_map, corner, barriers, index)


@cuda.jit(device=True, forceinline=True)
def copy_tile_out(tensor_map: Any, corner: tuple, tile: Any) -> None:
    """One thread starts writing a swizzled tile to `array[corner]` on. What lies beyond the array's end is dropped.

    Whoever wrote the tile calls `proxy_fence` first. It may be written again after this thread's `wait_tiles_out`.
    """
    for strip in unroll(range(len(tile))):
        _strip_out(tile, strip, tensor_map, corner)


@cuda.jit(device=True, forceinline=True)
def add_tile_out(tensor_map: Any, corner: tuple, tile: Any) -> None:
    """`copy_tile_out`, except that each float32 is added atomically to the one that is there."""
    for strip in unroll(range(len(tile))):
        _strip_added(tile, strip, tensor_map, corner)


@intrinsic
def wait_tiles_out(typingctx: Any) -> Any:
    """`wait_tiles_out()`: wait until the copy engine has read all the tiles that this thread has sent out."""
    body = "cp_async_bulk_wait_group_read(n32_t<0>())"
    return types.void(), lambda context, builder, sig, args: shims.call(context, builder, body)
