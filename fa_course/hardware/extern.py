"""C functions that kernels call, declared alike whether or not anything can be compiled on this machine."""

from typing import Any, NamedTuple

from numba import cuda

from .llvm import HAVE_NUMBA_CUDA


class ExternFunction(NamedTuple):
    """A C function where nothing can be compiled. It gives kernels the fingerprint that they have elsewhere."""

    name: str
    sig: Any
    sources: tuple[str, ...]


def c_source(text: str) -> Any:
    return cuda.CUSource(text) if HAVE_NUMBA_CUDA else text


def declare(source: Any, name: str, sig: Any) -> Any:
    """The function `name` of a `c_source`."""
    return cuda.declare_device(name, sig, link=source) if HAVE_NUMBA_CUDA else ExternFunction(name, sig, (source,))
