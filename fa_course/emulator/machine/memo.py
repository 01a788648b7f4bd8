"""Remembers index arithmetic, because a kernel's loops work out the same thread indices again and again.

Vectors are never changed, so they are recognised by identity. The same sum then gives the very same vector, the same
comparison the same mask, and the two together an access pattern whose cost is known already.
"""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from numpy import ndarray

ELEMENTS = 1 << 22  # in all the vectors that are kept


class Memo:
    """Results by key, oldest out first. Each entry also holds the objects whose ids are in its key."""

    def __init__(self, threads: int) -> None:
        self.entries: OrderedDict[tuple[Any, ...], tuple[Any, ...]] = OrderedDict()
        self.capacity = min(ELEMENTS // threads, 8192)

    def keep(self, key: tuple[Any, ...], *result_and_operands: Any) -> tuple[Any, ...]:
        if len(self.entries) >= self.capacity:
            self.entries.popitem(last=False)
        self.entries[key] = result_and_operands
        return result_and_operands

    def apply(self, function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
        """`function(a, b)` on integers or bools, overflowing as an int64 does."""
        if type(a) is ndarray:
            key = (function, id(a), id(b), 0) if type(b) is ndarray else (function, id(a), b, 1)
        elif type(b) is ndarray:
            key = (function, a, id(b), 2)
        else:
            result = function(a, b)  # may be NumPy's bool, which cannot be compared with 2**63
            return result if -(2**63) <= result <= 2**63 - 1 else (result + 2**63) % 2**64 - 2**63
        return (self.entries.get(key) or self.keep(key, function(a, b), a, b))[0]
