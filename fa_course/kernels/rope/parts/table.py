"""The cosines and sines of RoPE's angles, worked out in float64 and rounded once.

In float32, an angle near 100,000 is only known to 0.004 radians, however good the cosine that follows.
"""

from collections.abc import Callable

import numpy as np

from fa_course.hardware import Array
from fa_course.kernels.step import constant, round_up

SHORTEST_TABLE = 1024


def angles(first: int, count: int, head_dim: int, base: float) -> np.ndarray:
    """The angle of each pair at `count` positions from `first` on: (count, head_dim / 2), in float64."""
    return np.outer(np.arange(first, first + count), base ** (-np.arange(0, head_dim, 2) / head_dim))


def as_pairs(firsts: np.ndarray, seconds: np.ndarray, interleaved: bool) -> np.ndarray:
    """Two (n, d / 2) arrays as one of (n, d), with their elements where x has the two members of each pair."""
    return np.stack((firsts, seconds), axis=2 if interleaved else 1).reshape(len(firsts), -1)


def cos_and_sin(angle: np.ndarray, interleaved: bool) -> np.ndarray:
    return as_pairs(np.cos(angle), np.sin(angle), interleaved)


def cos_twice(angle: np.ndarray, interleaved: bool) -> np.ndarray:
    return as_pairs(np.cos(angle), np.cos(angle), interleaved)


def sin_twice(angle: np.ndarray, interleaved: bool) -> np.ndarray:
    return as_pairs(np.sin(angle), np.sin(angle), interleaved)


def table(contents: Callable[..., np.ndarray], x: Array, base: float, offset: int, interleaved: bool) -> Array:
    """A flat float32 table with a row for each position of x, in the same memory as x.

    It is a slice of a longer table, which later calls share: decoding moves on by one position a call.
    """
    _, n, head_dim = x.shape
    page = max(SHORTEST_TABLE, 1 << (n - 1).bit_length())
    first = offset // page * page
    whole = constant(x, _make_table, contents, first, round_up(offset + n, page) - first, head_dim, base, interleaved)
    return whole[offset - first : offset - first + n].reshape(-1)


def _make_table(
    contents: Callable[..., np.ndarray], first: int, count: int, head_dim: int, base: float, interleaved: bool
) -> np.ndarray:
    return contents(angles(first, count, head_dim, base), interleaved).astype(np.float32)
