"""The hash of a kernel that was made anywhere, such as in a notebook. It is the same on every machine."""

import hashlib
import inspect
from typing import Any

from numba import types

from fa_course import hardware
from fa_course.bench.hashing import code_hash, statement_hash
from fa_course.emulator import KernelError
from fa_course.emulator.translate.source import find_source


def kernel_hash(kernel: hardware.Kernel) -> str:
    """The hash of its source, and of the values that it uses from outside itself.

    Raises LookupError if the source cannot be read, or if it uses more than numbers, modules and the course's code.
    """
    function = kernel.py_func
    try:
        statement, _ = find_source(function)
        scope = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
    except (KernelError, ValueError) as error:
        raise LookupError(f"cannot read the source of {function.__name__}") from error
    code, names = statement_hash(statement)
    outside = sorted((names - set(function.__code__.co_varnames)) & scope.keys())
    parts = [code, *(f"{name}={_identity(scope[name])}" for name in outside)]
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:16]


def _identity(value: Any) -> str:
    if isinstance(value, int | float | types.Number):
        return ascii(value)
    if inspect.ismodule(value):
        return value.__name__
    if primitive := next((name for name in hardware.__all__ if getattr(hardware, name) is value), None):
        return code_hash(hardware.__name__, (primitive,))
    function = getattr(value, "py_func", None)
    if function and function.__module__.startswith("fa_course.") and function.__qualname__.isidentifier():
        return code_hash(function.__module__, (function.__qualname__,))
    raise LookupError(f"cannot hash a {type(value).__name__}")
