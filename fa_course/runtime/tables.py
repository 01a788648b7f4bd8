"""Constant tables on a GPU: each is uploaded once and kept, so that later calls neither copy nor wait."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

# Beyond either limit, the tables that were used longest ago are dropped. A CUDA graph does not keep its table alive.
MAX_BYTES = 512 * 1024**2
MAX_TABLES = 256

_tables: OrderedDict[Hashable, Any] = OrderedDict()
_lock = threading.Lock()


def kept(key: Hashable, upload: Callable[[], Any]) -> Any:
    """The table that `upload` gave for this key."""
    with _lock:
        if key in _tables:
            _tables.move_to_end(key)
            return _tables[key]
        _tables[key] = made = upload()
        while len(_tables) > MAX_TABLES or (len(_tables) > 1 and sum(t.nbytes for t in _tables.values()) > MAX_BYTES):
            _tables.popitem(last=False)
        return made
