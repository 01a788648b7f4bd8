"""Wide loads and stores, and views with a shape that the compiler knows.

An `index` is an integer for a 1-D array and a full tuple otherwise. It is never negative.
"""

from typing import Any

from . import llvm
from .brain_floats import is_bfloat16, rounded_pair
from .llvm import I16, I32, TypingError, intrinsic, ir, types


def _load(array: Any, index: Any, count: int) -> Any:
    result = types.UniTuple(array.dtype, count)

    def codegen(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        element = context.get_value_type(array.dtype)
        size = count * array.dtype.bitwidth // 8
        moved = ir.VectorType(I32, size // 4) if element == I16 else ir.VectorType(element, count)
        loaded = builder.load(llvm.pointer(context, builder, sig.args, args, moved), align=size)
        items = [builder.extract_element(loaded, I32(i)) for i in range(moved.count)]
        if element == I16:  # halves travel as whole words
            pairs = [builder.bitcast(word, ir.VectorType(I16, 2)) for word in items]
            items = [builder.extract_element(pair, I32(i)) for pair in pairs for i in range(2)]
        return context.make_tuple(builder, result, items)

    return result(array, index), codegen


def _store(context: Any, builder: Any, sig: Any, args: Any, items: list[tuple[Any, Any]]) -> None:
    dtype = sig.args[0].dtype
    if (dtype == types.float16 or is_bfloat16(dtype)) and all(kind == types.float32 for kind, _ in items):
        words = [rounded_pair(context, builder, dtype, items[i][1], items[i + 1][1]) for i in range(0, len(items), 2)]
    else:
        words = [context.cast(builder, value, kind, dtype) for kind, value in items]
        if words[0].type == I16:
            words = [builder.bitcast(llvm.vector(builder, words[i : i + 2]), I32) for i in range(0, len(words), 2)]
    moved = words[0] if len(words) == 1 else llvm.vector(builder, words)
    target = llvm.pointer(context, builder, sig.args, args, moved.type)
    builder.store(moved, target, align=len(items) * dtype.bitwidth // 8)


@intrinsic
def load16(typingctx: Any, array: Any, index: Any) -> Any:
    """`load16(array, index)`: the 16 bytes from `array[index]` on, in one instruction.

    Returns a tuple of 4 float32 values, or 8 of float16 or bfloat16. The address must be a multiple of 16.
    """
    llvm.require_index("load16", array, index)
    return _load(array, index, 128 // array.dtype.bitwidth)


@intrinsic
def load_pair(typingctx: Any, array: Any, index: Any) -> Any:
    """`load_pair(array, index)`: two neighbouring elements in one instruction. The first has an even position."""
    llvm.require_index("load_pair", array, index)
    return _load(array, index, 2)


@intrinsic
def store16(typingctx: Any, array: Any, index: Any, values: Any) -> Any:
    """`store16(array, index, values)`: write 16 bytes from `array[index]` on, in one instruction.

    `values` is a tuple or a 1-D local array, and is cast to the array's type. The address must be a multiple of 16.
    """
    llvm.require_index("store16", array, index)
    count = 128 // array.dtype.bitwidth
    if isinstance(values, types.BaseTuple) and len(values) != count:
        raise TypingError(f"store16 takes {count} values for an array of {array.dtype}, not {len(values)}")

    def codegen(context: Any, builder: Any, sig: Any, args: Any) -> None:
        _store(context, builder, sig, args, llvm.elements(context, builder, values, args[2], count))

    return types.void(array, index, values), codegen


@intrinsic
def store_pair(typingctx: Any, array: Any, index: Any, first: Any, second: Any) -> Any:
    """`store_pair(array, index, first, second)`: write two neighbouring elements, cast to the array's type, at once."""
    llvm.require_index("store_pair", array, index)

    def codegen(context: Any, builder: Any, sig: Any, args: Any) -> None:
        _store(context, builder, sig, args, [(first, args[2]), (second, args[3])])

    return types.void(array, index, first, second), codegen


@intrinsic
def view(typingctx: Any, array: Any, index: Any, shape: Any) -> Any:
    """`view(array, index, shape)`: the memory from `array[index]` on, seen as a C-contiguous array of that shape.

    It moves no data. Use it to carve tiles out of dynamic shared memory, or to tell the compiler the length of a global
    array's rows, so that index arithmetic folds into constants. Of a strided array it gives only a 1-D view, for a row
    whose elements are neighbours.
    """
    llvm.require_index("view", array, index)
    result = array.copy(ndim=len(shape) if isinstance(shape, types.BaseTuple) else 1, layout="C")
    if array.layout != "C" and (result.ndim > 1 or array.ndim == 1):
        raise TypingError("view takes a C-contiguous array, or gives one row of a strided one")

    def codegen(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        sizes = llvm.integers(context, builder, shape, args[2])
        itemsize = context.get_constant(types.intp, array.dtype.bitwidth // 8)
        strides = [itemsize]
        for size in reversed(sizes[1:]):
            strides.insert(0, builder.mul(strides[0], size))
        made = context.make_array(result)(context, builder)
        data = llvm.pointer(context, builder, sig.args, args)
        context.populate_array(made, data=data, shape=sizes, strides=strides, itemsize=itemsize, meminfo=None)
        return made._getvalue()

    return result(array, index, shape), codegen


@intrinsic
def address(typingctx: Any, array: Any, index: Any) -> Any:
    """`address(array, index)`: where `array[index]` lies, for handing to C."""
    llvm.require_index("copy_async", array, index)

    def codegen(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return llvm.pointer(context, builder, sig.args, args, llvm.I8)

    return types.voidptr(array, index), codegen
