"""From a kernel to machine code, with or without a GPU. The one place that leans on numba-cuda's internals for that.

Steps launch the very code that the compiler's report describes. It is kept on disk, so each kernel compiles once.
"""

import hashlib
import re
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from importlib import metadata
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from fa_course import compiler_flags
from fa_course.fingerprint import fingerprint
from fa_course.hardware import Kernel
from fa_course.hardware.brain_floats import replace_casts
from fa_course.hardware.hopper import shims
from fa_course.hardware.hopper.tiles import TensorMap, TensorMapType, pass_maps_by_value
from fa_course.hardware.llvm import HAVE_NUMBA_CUDA, types
from fa_course.hardware.problems import compiler_problem, numpy_problem
from fa_course.hardware.toolkit import find_toolkit
from fa_course.paths import cache_dir, write_atomically

from . import hopper
from .layout import View

# For each argument: (dtype, axes, contiguous) for an array, its dtype for a scalar, None, or a `Composite`.
Signature = tuple[Any, ...]


class Composite(NamedTuple):
    """The type of a tuple, or of a tensor map."""

    container: type
    parts: Signature

    def __repr__(self) -> str:
        return f"{self.container.__name__}{getattr(self.container, '_fields', '')}{self.parts}"


_lock = threading.Lock()


class SerializedWarning(UserWarning):
    """The assembler made a kernel wait for each `wgmma` before the next, which loses their overlap."""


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
    return tuple(map(_kind_of, args))


def _kind_of(arg: Any) -> Any:
    if isinstance(arg, View | np.ndarray):
        return arg.dtype, arg.ndim, arg.contiguous if isinstance(arg, View) else arg.flags.c_contiguous
    if isinstance(arg, TensorMap):
        return Composite(TensorMap, (arg.array.dtype, arg.array.ndim))
    if isinstance(arg, tuple):
        return Composite(type(arg), signature_of(arg))
    return None if arg is None else np.dtype(type(arg))


def cubin(kernel: Kernel, signature: Signature, compute_capability: tuple[int, int]) -> bytes:
    """The machine code of a kernel for one architecture."""
    if reason := unavailable_reason():
        raise RuntimeError(f"Cannot compile kernels: {reason}")
    return _kept(
        _cache_name(kernel, signature, compute_capability), lambda: _compile(kernel, signature, compute_capability)
    )


def _kept(name: str, make: Callable[[], bytes]) -> bytes:
    code = _read_cache(name)
    if code is None:
        code = make()
        with suppress(OSError):  # a read-only cache only costs time
            write_atomically(cache_dir() / name, hashlib.sha256(code).digest() + code)
    return code


def is_cached(kernel: Kernel, signature: Signature, compute_capability: tuple[int, int]) -> bool:
    """Whether `cubin` would return at once."""
    return _read_cache(_cache_name(kernel, signature, compute_capability)) is not None


def _cache_name(kernel: Kernel, signature: Signature, compute_capability: tuple[int, int]) -> str:
    return _name_for(fingerprint(kernel), kernel.py_func.__qualname__, signature, compute_capability)


def _name_for(*recipe: Any) -> str:
    return "cubins/" + hashlib.sha256(repr((*recipe, _toolchain())).encode()).hexdigest()[:32]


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
    if kind is None:
        return types.none
    if isinstance(kind, Composite):
        if kind.container is TensorMap:
            return TensorMapType(_numba_type(kind.parts[0]), kind.parts[1])
        return types.BaseTuple.from_types([*map(_numba_type, kind.parts)], kind.container)
    if isinstance(kind, tuple):
        dtype, axes, contiguous = kind
        return types.Array(_numba_type(dtype), axes, "C" if contiguous else "A")
    return types.boolean if kind == np.bool_ else getattr(types, kind.name)


def _compile(kernel: Kernel, signature: Signature, cc: tuple[int, int]) -> bytes:
    from cuda.core import Linker, LinkerOptions, ObjectCode
    from numba import cuda
    from numba.cuda.compiler import kernel_fixup

    def finish_kernel(function: Any, debug: bool) -> None:
        kernel_fixup(function, debug)
        pass_maps_by_value(function)

    replace_casts()
    options = kernel.targetoptions
    # numba-cuda asks the driver for the architecture whenever a kernel calls a device function.
    target = SimpleNamespace(compute_capability=cc)
    with _lock, mock.patch("numba.cuda.dispatcher.get_current_device", lambda: target):
        with mock.patch("numba.cuda.compiler.kernel_fixup", finish_kernel):
            typed = types.void(*map(_numba_type, signature))
            codes, _ = cuda.compile_all(kernel.py_func, typed, cc=cc, **compiler_flags.compiling(options))
    linking = compiler_flags.linking(options, cc)
    if needed := [code for code in codes if getattr(code, "kind", None) == shims.KIND]:
        if cc != (9, 0):
            raise ValueError("{} uses Hopper's primitives, and sm_{}{} has none".format(kernel.py_func.__name__, *cc))
        source = shims.source_of(needed)
        codes = [code for code in codes if code not in needed]
        codes.append(_kept(_name_for(source), lambda: hopper.compile_shims(source)))
        linking["arch"] = hopper.ARCHITECTURE
    objects = [code if isinstance(code, ObjectCode) else ObjectCode.from_ltoir(bytes(code)) for code in codes]
    linker = Linker(*objects, options=LinkerOptions(**linking))
    code = bytes(linker.link("cubin").code)
    for line in (line for line in linker.get_info_log().splitlines() if "serialized" in line):
        warnings.warn(
            f"{kernel.py_func.__name__}: {re.sub(' (in|for) the function.*', '', line)}", SerializedWarning, 2
        )
    return code
