"""Constant tables on a GPU: each is uploaded once and kept, so that later calls neither copy nor wait."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable

import numpy as np

from . import driver
from .gpu_array import GpuArray

# Beyond either limit, the tables that were used longest ago are dropped. A CUDA graph does not keep its table alive.
MAX_BYTES = 512 * 1024**2
MAX_TABLES = 256

_tables: OrderedDict[Hashable, GpuArray] = OrderedDict()
_lock = threading.Lock()


def table(ordinal: int, make: Callable[..., np.ndarray], *args: Hashable) -> GpuArray:
    """`make(*args)` in a GPU's memory."""
    key = (ordinal, make, args)
    with _lock:
        if key in _tables:
            _tables.move_to_end(key)
            return _tables[key]
        _tables[key] = made = _upload(np.ascontiguousarray(make(*args)), ordinal)
        while len(_tables) > MAX_TABLES or (len(_tables) > 1 and sum(t.nbytes for t in _tables.values()) > MAX_BYTES):
            _drop_oldest()
        return made


def _upload(host: np.ndarray, ordinal: int) -> GpuArray:
    """Copy on a stream of its own: the table is then ready for every stream, and nobody else's work is waited for."""
    with driver.on_device(ordinal), driver.outside_capture():
        copy = GpuArray.empty(host.shape, host.dtype, ordinal)
        stream = int(driver.call("cuStreamCreate", driver.api().CUstream_flags.CU_STREAM_NON_BLOCKING))
        driver.call("cuMemcpyHtoDAsync", copy.pointer, host.ctypes.data, host.nbytes, stream)
        driver.call("cuStreamSynchronize", stream)
        driver.call("cuStreamDestroy", stream)
    return copy


def _drop_oldest() -> None:
    with driver.outside_capture():  # the last reference frees the memory
        _tables.popitem(last=False)
