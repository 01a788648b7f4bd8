"""Copies from global to shared memory that run while the thread computes.

NVVM offers no intrinsic for them below sm_100, so these are four one-line functions over the
toolkit's own header, inlined by link-time optimisation. They become LDGSTS from sm_80 on, and plain copies before that.
"""

from typing import Any

from numba import cuda

from .extern import c_source, declare
from .llvm import types
from .memory import address

SHIM = """
#include <cuda_pipeline_primitives.h>
extern "C" __device__ int fa_copy(int*, void* to, void* from) { __pipeline_memcpy_async(to, from, 16); return 0; }
extern "C" __device__ int fa_copy4(int*, void* to, void* from) { __pipeline_memcpy_async(to, from, 4); return 0; }
extern "C" __device__ int fa_commit(int*) { __pipeline_commit(); return 0; }
extern "C" __device__ int fa_wait(int*, int pending) { __pipeline_wait_prior(pending); return 0; }
"""
_source = c_source(SHIM)


def _declare(name: str, *parameters: Any) -> Any:
    return declare(_source, name, types.int32(*parameters))


_copy = _declare("fa_copy", types.voidptr, types.voidptr)
_copy4 = _declare("fa_copy4", types.voidptr, types.voidptr)
_commit = _declare("fa_commit")
_wait = _declare("fa_wait", types.int32)


@cuda.jit(device=True, forceinline=True)
def copy_async(to: Any, to_index: Any, source: Any, source_index: Any) -> None:
    """Start copying 16 bytes from global `source[source_index]` to shared `to[to_index]`; both 16-byte aligned."""
    _copy(address(to, to_index), address(source, source_index))


@cuda.jit(device=True, forceinline=True)
def copy_word_async(to: Any, to_index: Any, source: Any, source_index: Any) -> None:
    """`copy_async` for 4 bytes, 4-byte aligned."""
    _copy4(address(to, to_index), address(source, source_index))


@cuda.jit(device=True, forceinline=True)
def commit_copies() -> None:
    """Close a group: the copies that this thread has started since its last commit."""
    _commit()


@cuda.jit(device=True, forceinline=True)
def wait_copies(pending: int) -> None:
    """Wait until at most the newest `pending` of this thread's groups are in flight.

    It waits for this thread's copies alone: other threads may read them only after a barrier.
    """
    _wait(types.int32(pending))
