"""Small helpers for writing LLVM IR, shared by the primitives. Only a compiler ever runs them."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba.cuda.extending import intrinsic as _intrinsic

from .problems import refuse_simulator

refuse_simulator()  # every primitive imports this file first, and under the simulator defining one fails obscurely

try:
    from numba.cuda import cgutils, types
    from numba.cuda.core.errors import TypingError

    HAVE_NUMBA_CUDA = True
except ImportError:  # plain Numba, as on a Mac: the primitives exist, and only the emulator runs them
    from numba import types
    from numba.core import cgutils
    from numba.core.errors import TypingError

    HAVE_NUMBA_CUDA = False

__all__ = ["HAVE_NUMBA_CUDA", "TypingError", "cgutils", "ir", "types"]

I8, I16, I32, F16, F32 = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.HalfType(), ir.FloatType()
SHARED_SPACE = 3

intrinsic: Callable[[Callable[..., Any]], Any] = _intrinsic


def call(builder: Any, name: str, result: Any, args: Sequence[Any]) -> Any:
    """Call one of NVVM's intrinsics by name."""
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def require_index(primitive: str, array: Any, index: Any) -> None:
    """Refuse, at compile time, anything but an array with one integer for each of its axes."""
    if not isinstance(array, types.Array):
        raise TypingError(f"{primitive} takes an array, not {array}")
    parts = tuple(index) if isinstance(index, types.BaseTuple) else (index,)
    if len(parts) != array.ndim or not all(isinstance(part, types.Integer) for part in parts):
        raise TypingError(f"{primitive} needs {array.ndim} integer indices for this array, not {index}")


def integers(context: Any, builder: Any, kind: Any, value: Any) -> list[Any]:
    """An integer, or a tuple of them, as a list of 64-bit values."""
    if not isinstance(kind, types.BaseTuple):
        return [context.cast(builder, value, kind, types.intp)]
    parts = cgutils.unpack_tuple(builder, value)
    return [context.cast(builder, part, part_kind, types.intp) for part, part_kind in zip(parts, kind, strict=True)]


def pointer(context: Any, builder: Any, kinds: Sequence[Any], values: Sequence[Any], pointee: Any = None) -> Any:
    """The address of `array[index]`, given the types and values of (array, index). Negative indices do not wrap."""
    array = context.make_array(kinds[0])(context, builder, values[0])
    index = integers(context, builder, kinds[1], values[1])
    element = cgutils.get_item_pointer(context, builder, kinds[0], array, index, wraparound=False)
    return element if pointee is None else builder.bitcast(element, pointee.as_pointer())


def slots(context: Any, builder: Any, kind: Any, value: Any, count: int) -> list[Any]:
    """The addresses of the first `count` elements of a 1-D array."""
    return [pointer(context, builder, (kind, types.intp), (value, ir.IntType(64)(i))) for i in range(count)]


def elements(context: Any, builder: Any, kind: Any, value: Any, count: int) -> list[tuple[Any, Any]]:
    """The (type, value) of each item of a tuple, or of the first `count` elements of a 1-D array."""
    if isinstance(kind, types.BaseTuple):
        return list(zip(kind, cgutils.unpack_tuple(builder, value), strict=True))
    return [(kind.dtype, builder.load(slot)) for slot in slots(context, builder, kind, value, count)]


def vector(builder: Any, items: Sequence[Any]) -> Any:
    """Gather scalars of one type into an LLVM vector."""
    result = ir.Constant(ir.VectorType(items[0].type, len(items)), ir.Undefined)
    for i, item in enumerate(items):
        result = builder.insert_element(result, item, I32(i))
    return result


def half_pair(builder: Any, first: Any, second: Any) -> Any:
    """Round two float32 values to float16 and pack them into one word: a single instruction from sm_80 on."""
    return builder.bitcast(vector(builder, [builder.fptrunc(first, F16), builder.fptrunc(second, F16)]), I32)
