"""The key under which a kernel's machine code is cached: everything that the compiler would read."""

import hashlib
import sys
from collections.abc import Iterator
from functools import cache
from importlib import metadata
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from fa_course import hardware

LIBRARIES = ("math", "numba", "numpy", "operator")


def fingerprint(kernel: hardware.Kernel) -> str:
    """A hash of a kernel's code and options, and of the constants and device functions that it reaches."""
    return hashlib.sha256("\n".join([_toolchain(), *_describe(kernel, (), set())]).encode()).hexdigest()


@cache
def _toolchain() -> str:
    folder = Path(hardware.__file__).parent
    primitives = ("arithmetic", "async_copy", "llvm", "memory", "tensor_cores", "unroll")
    sources = [(folder / f"{name}.py").read_text(encoding="utf-8") for name in primitives]
    return "\n".join([sys.version, metadata.version("numba"), metadata.version("numba-cuda"), *sources])


def _names(code: CodeType) -> tuple[str, ...]:
    inner = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names(constant))
    return (*code.co_names, *inner)


def _describe(value: Any, names: tuple[str, ...], seen: set[Any]) -> Iterator[str]:
    if isinstance(value, tuple):
        yield f"{getattr(value, '_fields', len(value))}"
        for item in value:
            yield from _describe(item, names, seen)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype} {value.shape} {value.tobytes().hex()}"
    elif isinstance(value, CodeType):
        yield f"{value.co_code.hex()} {value.co_names}"
        yield from _describe(value.co_consts, names, seen)
    elif isinstance(value, ModuleType | type):
        yield value.__name__
        home = value.__module__ if isinstance(value, type) else value.__name__
        if home.partition(".")[0] not in LIBRARIES and (value, names) not in seen:
            seen.add((value, names))
            yield from _describe(tuple(vars(value)[name] for name in names if name in vars(value)), names, seen)
    elif getattr(getattr(value, "py_func", value), "__module__", "").startswith(hardware.__name__):
        yield getattr(value, "__name__", repr(value))
    elif hasattr(value, "py_func"):
        yield repr(sorted(value.targetoptions.items()))
        yield from _describe(value.py_func, names, seen)
    elif isinstance(value, FunctionType):
        yield value.__qualname__
        if value not in seen and value.__module__.partition(".")[0] not in LIBRARIES:
            seen.add(value)
            names = _names(value.__code__)
            reached = tuple(value.__globals__[name] for name in names if name in value.__globals__)
            enclosed = tuple(cell.cell_contents for cell in value.__closure__ or ())
            yield from _describe((value.__code__, value.__defaults__, reached, enclosed), names, seen)
    else:
        yield repr(value)
