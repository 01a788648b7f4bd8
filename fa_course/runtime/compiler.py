"""From a kernel to machine code, with or without a GPU. The one place that leans on numba-cuda's internals for that.

Steps launch the very code that the compiler's report describes. It is kept on disk, so each kernel compiles once.
"""

import hashlib
import re
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib import metadata
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np

from fa_course import compiler_flags
from fa_course.fingerprint import fingerprint
from fa_course.hardware import Kernel
from fa_course.hardware.llvm import HAVE_NUMBA_CUDA, types
from fa_course.hardware.problems import compiler_problem, numpy_problem
from fa_course.hardware.toolkit import find_toolkit
from fa_course.paths import cache_dir, write_atomically

from .layout import View

# For each argument: (dtype, axes, contiguous) for an array, or its dtype for a scalar.
Signature = tuple[Any, ...]

_lock = threading.Lock()


@cache
def unavailable_reason() -> str | None:
    """Why kernels cannot be compiled on this machine, or None if they can."""
    if not HAVE_NUMBA_CUDA:
        return "numba-cuda is not installed (it has no build for macOS)"
    return numpy_problem() or compiler_problem(find_toolkit())


def available() -> bool:
    """Whether kernels can be compiled on this machine. That takes NVIDIA's compiler, but no GPU."""
    return unavailable_reason() is None


@cache
def toolkit_version() -> str:
    """The CUDA release of the compiler, such as "13.0"."""
    from cuda.bindings import nvjitlink, nvvm

    nvvm.version()
    return "{}.{}".format(*nvjitlink.version())


def signature_of(args: Sequence[Any]) -> Signature:
    """What the compiler needs to know of a launch's arguments."""
    return tuple(
        (arg.dtype, len(arg.shape), arg.contiguous)
        if isinstance(arg, View)
        else (arg.dtype, arg.ndim, arg.flags.c_contiguous)
        if isinstance(arg, np.ndarray)
        else np.dtype(type(arg))
        for arg in args
    )


def cubin(kernel: Kernel, signature: Signature, compute_capability: tuple[int, int]) -> bytes:
    """The machine code of a kernel for one architecture."""
    if reason := unavailable_reason():
        raise RuntimeError(f"Cannot compile kernels: {reason}")
    name = _cache_name(kernel, signature, compute_capability)
    code = _read_cache(name)
    if code is None:
        code = _compile(kernel, signature, compute_capability)
        with suppress(OSError):  # a read-only cache only costs time
            write_atomically(cache_dir() / name, hashlib.sha256(code).digest() + code)
    return code


def is_cached(kernel: Kernel, signature: Signature, compute_capability: tuple[int, int]) -> bool:
    """Whether `cubin` would return at once."""
    return _read_cache(_cache_name(kernel, signature, compute_capability)) is not None


def _cache_name(kernel: Kernel, signature: Signature, compute_capability: tuple[int, int]) -> str:
    recipe = (fingerprint(kernel), kernel.py_func.__qualname__, signature, compute_capability, _toolchain())
    return "cubins/" + hashlib.sha256(repr(recipe).encode()).hexdigest()[:32]


@cache
def _toolchain() -> tuple[str, ...]:
    return sys.version, metadata.version("numba"), metadata.version("numba-cuda"), toolkit_version()


def _read_cache(name: str) -> bytes | None:
    """A cached file starts with the hash of the rest, so a damaged one is compiled again."""
    try:
        stored = (cache_dir() / name).read_bytes()
    except OSError:
        return None
    return stored[32:] if stored[:32] == hashlib.sha256(stored[32:]).digest() else None


def entry_name(code: bytes) -> bytes:
    """The symbol of the kernel in some machine code. Only a kernel has a section for its parameters."""
    return re.findall(rb"\.nv\.constant0\.([^\0]+)", code)[0]


def _numba_type(kind: Any) -> Any:
    if isinstance(kind, tuple):
        dtype, axes, contiguous = kind
        return types.Array(_numba_type(dtype), axes, "C" if contiguous else "A")
    return types.boolean if kind == np.bool_ else getattr(types, kind.name)


def _compile(kernel: Kernel, signature: Signature, cc: tuple[int, int]) -> bytes:
    from cuda.core import Linker, LinkerOptions, ObjectCode
    from numba import cuda

    options = kernel.targetoptions
    # numba-cuda asks the driver for the architecture whenever a kernel calls a device function.
    target = SimpleNamespace(compute_capability=cc)
    with _lock, mock.patch("numba.cuda.dispatcher.get_current_device", lambda: target):
        typed = types.void(*map(_numba_type, signature))
        codes, _ = cuda.compile_all(kernel.py_func, typed, cc=cc, **compiler_flags.compiling(options))
    objects = [code if isinstance(code, ObjectCode) else ObjectCode.from_ltoir(bytes(code)) for code in codes]
    linking = LinkerOptions(**compiler_flags.linking(options, cc))
    return bytes(Linker(*objects, options=linking).link("cubin").code)
