"""Recognises the Python objects that a kernel refers to: types, and the functions that the emulator implements."""

import builtins
import cmath
import math
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import cuda

from fa_course import hardware
from fa_course.emulator.translate.kinds import DTYPES, Builtin, DType, Scalar, Value

Rule = Callable[..., Value]  # takes the translator and the call's arguments
RULES: dict[str, Rule] = {}
VALUES = [f"cuda.{name}" for name in ("threadIdx", "blockIdx", "blockDim", "gridDim", "laneid", "warpsize")]
ROOTS = {"cuda": cuda, "math": math, "cmath": cmath, "operator": operator, "np": np, "hardware": hardware}


def rule(*names: str) -> Callable[[Rule], Rule]:
    """Register how calls to these dotted names are translated."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


@cache
def _known_names() -> frozenset[str]:
    """Every name with a rule, and the namespaces of `cuda` that lead to them."""
    names = {*RULES, *VALUES, "cuda"}
    return frozenset(names | {name.rpartition(".")[0] for name in names if name.startswith("cuda.")})


def is_known(name: str) -> bool:
    return name in _known_names()


def members(namespace: str) -> list[str]:
    """What may follow `namespace.` in a kernel."""
    return [name.rpartition(".")[2] for name in _known_names() if name.rpartition(".")[0] == namespace]


def real_object(name: str) -> Any:
    """The object behind a dotted name, or None if this installation has none."""
    root, *path = name.split(".")
    found = ROOTS.get(root) or getattr(builtins, root, None)
    for part in path:
        found = getattr(found, part, None)
    return found


@cache
def _by_identity() -> dict[int, tuple[str, Any]]:
    objects = {name: real_object(name) for name in sorted(_known_names())}
    return {id(found): (name, found) for name, found in objects.items() if found is not None}


def recognise(value: Any) -> Builtin | DType | None:
    if id(value) in _by_identity():
        return Builtin(_by_identity()[id(value)][0])
    module = getattr(value, "__module__", None) or ""
    for namespace in ("cuda.libdevice", "cuda.random"):  # by name, as they may not have been imported before
        if module.endswith(namespace) and is_known(name := f"{namespace}.{getattr(value, '__name__', '')}"):
            return Builtin(name)
    if isinstance(value, np.dtype) or (isinstance(value, type) and value in np.sctypeDict.values()):
        name = np.dtype(value).name
    else:
        name = str(getattr(value, "name", "")) if type(value).__module__.startswith("numba") else ""
        name = name.removeprefix("__nv_")
    return DType(name, not isinstance(value, np.dtype)) if name in DTYPES else None


def scalar_kind(value: Any) -> Scalar | None:
    """The type that Numba gives a Python or NumPy number."""
    if isinstance(value, np.generic):
        return Scalar(value.dtype.name) if value.dtype.name in DTYPES else None
    if isinstance(value, bool | float):
        return Scalar("bool" if isinstance(value, bool) else "float64")
    if isinstance(value, complex):
        return Scalar("complex128")
    if isinstance(value, int) and -(2**63) <= value < 2**64:
        return Scalar("int64" if value < 2**63 else "uint64")
    return None


def is_fast(dispatcher: Any) -> bool:
    """Whether it was decorated with `fastmath`, under which Numba never checks a float32 division."""
    return bool(getattr(dispatcher, "targetoptions", {}).get("fastmath"))


def is_debugged(dispatcher: Any) -> bool:
    """Whether a kernel or device function was decorated with `debug=True`."""
    return bool(getattr(dispatcher, "targetoptions", {}).get("debug"))
