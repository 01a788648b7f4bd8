"""Casts the arguments and the result of a device function that was given signatures."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from numba import types

from fa_course.emulator import signatures
from fa_course.emulator.translate.kinds import DTYPES, ArrayKind, Kind, Scalar, TupleKind, Value, unsupported


def apply(translator: Any, function: Any, values: list[Value]) -> tuple[list[Value], Callable[[Value], Value]]:
    """The arguments as the function receives them, and what to do to its result."""
    declared = signatures.declared(function)
    if not declared or function.targetoptions.get("inline") in (True, "always"):  # Numba inlines before it types
        return values, lambda result: result

    def cast(value: Value, wanted: Any) -> Value:
        if isinstance(value.kind, Scalar) and wanted.name in DTYPES:
            result = translator.cast(value, wanted.name)
            return Value(result.code, replace(result.kind, chosen=wanted.name in ("float64", "complex128")))
        if isinstance(value.kind, TupleKind) and isinstance(wanted, types.BaseTuple):
            pairs = zip(value.kind.items, wanted, strict=False)
            if any(isinstance(kind, Scalar) and kind.dtype != item.name for kind, item in pairs):
                raise unsupported(f"the emulator cannot cast {value.kind} to {wanted}.", "Cast each item.")
        return value

    for candidate in declared:
        try:
            given = [_numba_type(value.kind, wanted) for value, wanted in zip(values, candidate.args, strict=True)]
            signature = signatures.choose(function, given)
        except (TypeError, ValueError):
            continue
        return list(map(cast, values, signature.args)), partial(cast, wanted=signature.return_type)
    raise unsupported(
        f"no one signature of `{function.__name__}` fits ({', '.join(str(value.kind) for value in values)}).",
        f"It takes {' or '.join(str(signature.args) for signature in declared)}.",
    )


def _numba_type(kind: Kind, wanted: Any) -> Any:
    """The emulator does not know an array's layout while translating, so it takes that to be the wanted one."""
    match kind:
        case Scalar():
            return types.boolean if kind.dtype == "bool" else getattr(types, kind.dtype)
        case ArrayKind():
            return types.Array(_numba_type(kind.element, None), kind.ndim, getattr(wanted, "layout", "A"))
    return wanted
