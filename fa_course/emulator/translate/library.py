"""The loops behind `sum(x)`, `x.mean()` and their like. Each is translated as if it stood on its caller's line."""

# ruff: noqa: SIM110 (a kernel has no `any`)

from typing import Any

import numpy as np


def total(items: Any, result: Any) -> Any:
    for item in items:
        result += item
    return result


def product(items: Any, result: Any) -> Any:
    for item in items:
        result *= item
    return result


def count(items: Any) -> Any:
    result = 0
    for item in items:
        result += bool(item)
    return result


def any_is(items: Any) -> bool:
    for item in items:
        if item:
            return True
    return False


def all_are(items: Any) -> bool:
    for item in items:
        if not item:
            return False
    return True


def mean(array: Any, result: Any) -> Any:
    for item in array.flat:
        result += item
    return result / array.size


def variance(array: Any) -> Any:
    centre, result = array.mean(), 0.0
    for item in array.flat:
        result += abs(item - centre) ** 2
    return result / array.size


def extreme(items: Any, best: Any, better: Any) -> Any:
    """The smallest or the largest item. `best` gives only the type."""
    empty = True
    for item in items:
        if empty or better(item, best):
            best, empty = item, False
    if empty:
        raise ValueError("the sequence is empty")
    return best


def position_of_extreme(items: Any, best: Any, better: Any) -> Any:
    """Where the first such item is, or the first NaN."""
    where = -1
    for position, item in enumerate(items):
        if item != item:
            return position
        if where < 0 or better(item, best):
            best, where = item, position
    if where < 0:
        raise ValueError("the array is empty")
    return where


def contains(items: Any, wanted: Any) -> bool:
    for item in items:
        if item == wanted:
            return True
    return False


def in_range(numbers: Any, wanted: Any) -> bool:
    turn = (wanted - numbers.start) // numbers.step
    return 0 <= turn < len(numbers) and numbers.start + turn * numbers.step == wanted


def fill(array: Any, value: Any) -> None:
    array[...] = value


def only_item(array: Any) -> Any:
    if array.size != 1:
        raise ValueError("item() takes an array of size 1")
    return array.flat[0]


def store(array: Any, index: Any, value: Any) -> None:
    array[index] = value


def map_one(ufunc: Any, broadcast: Any, x: Any, out: Any) -> Any:
    for index in np.ndindex(out.shape):
        out[index] = ufunc(broadcast(x, index, out.shape))
    return out


def map_two(ufunc: Any, broadcast: Any, x: Any, y: Any, out: Any) -> Any:
    for index in np.ndindex(out.shape):
        out[index] = ufunc(broadcast(x, index, out.shape), broadcast(y, index, out.shape))
    return out
