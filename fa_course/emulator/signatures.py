"""The signatures given to `cuda.jit`: which one a call takes, and what that does to its arguments.

Numba compiles such a function at once, which needs a GPU. `fa.emulate_cuda` notes the signatures on it instead.
"""

import inspect
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import types
from numba.core.errors import NumbaError
from numba.np.numpy_support import as_dtype

from fa_course.emulator.errors import KernelError


def declared(function: Any) -> list[Any]:
    return getattr(function, "declared_signatures", [])


def choose(function: Any, given: Sequence[Any]) -> Any:
    """The signature that Numba's own rules pick for arguments of these Numba types."""
    function.typingctx.refresh()
    resolve = function.typingctx.resolve_overload
    found = resolve(function.py_func, declared(function), tuple(given), {}, allow_ambiguous=False)
    if found is None:
        raise TypeError(f"No matching definition for argument type(s) {', '.join(map(str, given))}")
    return found


def cast_arguments(kernel: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """A launch's arguments as the kernel receives them."""
    signatures = declared(kernel)
    if not any(len(signature.args) == len(args) for signature in signatures):
        return args
    signature = signatures[0] if kernel.specialized else choose(kernel, [kernel.typeof_pyval(arg) for arg in args])
    names = [*inspect.signature(kernel.py_func).parameters, *["*args"] * len(args)]
    return tuple(map(_cast, names, args, signature.args))


def example(wanted: Any) -> Any:
    """Some argument of a Numba type."""
    if isinstance(wanted, types.BaseTuple):
        items = tuple(map(example, wanted))
        return wanted.instance_class(*items) if isinstance(wanted, types.BaseNamedTuple) else items
    if isinstance(wanted, types.Array):
        return np.zeros((1,) * wanted.ndim, _dtype(wanted.dtype))
    return None if wanted == types.none else np.zeros((), _dtype(wanted))[()]


def _dtype(wanted: Any) -> np.dtype:
    try:
        return np.dtype(np.float16) if wanted.name == "float16" else as_dtype(wanted)
    except NumbaError:
        raise KernelError("unsupported", f"the emulator has no type `{wanted}`.", "Use numbers and arrays.") from None


def _cast(name: str, value: Any, wanted: Any) -> Any:
    if isinstance(wanted, types.Array):
        return _as_array(name, value, wanted)
    if isinstance(wanted, types.BaseTuple) and isinstance(value, tuple) and len(value) == len(wanted):
        items = [_cast(name, item, kind) for item, kind in zip(value, wanted, strict=True)]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if wanted == types.none or (dtype := _dtype(wanted)).kind not in "biufc":
        return value
    if dtype.kind in "iu" and isinstance(value, int | np.integer):
        return np.uint64(operator.index(value) % 2**64).astype(dtype)  # it wraps round
    if dtype.kind not in "iu" and isinstance(value, int | float | complex | np.number | np.bool_):
        if dtype.kind == "c" or not np.iscomplexobj(value):
            with np.errstate(over="ignore"):
                return dtype.type(value)
    raise TypeError(f"argument `{name}` is a {type(value).__name__}, where the kernel's signature says {wanted}")


def _as_array(name: str, value: Any, wanted: Any) -> np.ndarray:
    """Numba does not look at the arrays that it passes to a kernel with one signature, so this does."""
    found = f"a {type(value).__name__}"
    if isinstance(value, np.ndarray):
        dtype = _dtype(wanted.dtype)
        same_bits = {dtype.kind, value.dtype.kind} == {"i", "u"} and dtype.itemsize == value.itemsize
        in_order = {"A": True, "C": value.flags.c_contiguous, "F": value.flags.f_contiguous}[wanted.layout]
        if (value.dtype == dtype or same_bits) and value.ndim == wanted.ndim and in_order:
            return value.view(dtype)
        found = f"a {value.ndim}-D {value.dtype} array{'' if in_order else ' in another order'}"
    message = f"argument `{name}` is {found}, where the signature says {wanted}. A GPU would misread its bytes."
    raise KernelError("launch", message, "Convert the array, or change the signature.")
