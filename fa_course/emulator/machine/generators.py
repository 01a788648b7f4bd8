"""The xoroshiro128+ generators of `numba.cuda.random`. Their states are seen as rows of two uint64 words."""

from typing import Any

import numpy as np

from fa_course.emulator.machine.masks import Mask
from fa_course.emulator.machine.numbers import as_int, unsigned
from fa_course.emulator.machine.recorder import Site
from fa_course.emulator.machine.views import View


def _rotate(word: Any, bits: int) -> Any:
    return word << bits | word >> 64 - bits


def next_word(site: Site, mask: Mask, states: View, index: Any) -> Any:
    """Advance each thread's generator, and give 64 random bits."""
    low, high = (unsigned(states.load(site, mask, (index, word))) for word in (0, 1))
    mixed = low ^ high
    states.store(site, mask, (index, 0), as_int(_rotate(low, 55) ^ mixed ^ mixed << 14))
    states.store(site, mask, (index, 1), as_int(_rotate(mixed, 36)))
    return as_int(low + high)


def uniform(site: Site, mask: Mask, states: View, index: Any, dtype: type) -> Any:
    """The top 53 bits as a fraction."""
    return ((unsigned(next_word(site, mask, states, index)) >> 11) * 2.0**-53).astype(dtype)


def normal(site: Site, mask: Mask, states: View, index: Any, dtype: type) -> Any:
    """The first of the Box-Muller transform's two values. Numba starts from float32 fractions for float64 too."""
    radius, angle = (uniform(site, mask, states, index, np.float32) for _ in range(2))
    return np.sqrt(dtype(-2) * np.log(radius)) * np.cos(dtype(2 * np.pi) * angle)
