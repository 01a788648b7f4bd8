"""How much of a block's traffic gets past L1, and past L2.

A sector is still in a cache if the other sectors touched since its last use fit there, with those of the other running
blocks. Both caches set aside a whole line for it.
Each array comes from DRAM once, however many blocks read it: blocks that share data are taken to run together.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from .sampling.accesses import GAPS, LINE, STEPS_PER_OCTAVE, Accesses, Key
from .sampling.blocks import Block
from .sampling.memory import SECTOR

EDGES = 2 ** (np.arange(GAPS) / STEPS_PER_OCTAVE)


class Traffic(NamedTuple):
    """What one block sends on from one site."""

    l2_sectors: float
    l2_lines: float
    dram_bytes: float
    sharing: float  # the part of it that other blocks touch too


def _misses(gaps: ndarray, room: float) -> ndarray:
    """The chance of a miss after each gap. Of the sectors in a gap, those count that are not used again within it."""
    later = 1 - np.cumsum(gaps)[:-1] / max(gaps.sum(), 1e-30)
    between = np.cumsum(later * np.diff(EDGES))
    # Warps drift apart, so some come back sooner and some later: the change is spread from half the room to 1.5 times.
    return np.clip(between / room - 0.5, 0, 1)


def traffic(
    block: Block, sizes: Mapping[str, int], l1_bytes: float, l2_bytes: float, blocks: float, multiprocessors: int
) -> dict[tuple[Key, str], Traffic]:
    """`l1_bytes` and `l2_bytes` are one block's share. The launch has `blocks`, on so many `multiprocessors`."""
    sites = {key: found for key, found in block.accesses.items() if key[0][1] == "global" and found.sectors}
    if not sites:
        return {}
    gaps = np.sum([found.gaps for found in sites.values()], axis=0)
    spread = sum(found.lines for found in sites.values()) * LINE / sum(found.sectors for found in sites.values())
    past_l1, past_l2 = _misses(gaps[1], l1_bytes / spread), _misses(gaps[1], l2_bytes / spread)
    fresh, stored = defaultdict[tuple[str, bool], float](float), defaultdict[str, float](float)
    for ((_, _, kind), array), found in sites.items():
        fresh[array, kind == "load"] += _first_bytes(found, kind)
        stored[array] += found.bytes * (kind == "store")
    result = {}
    for key, found in sites.items():
        (_, _, kind), array = key
        load, size = kind == "load", sizes.get(array, 0)
        once = min(1, size / blocks / max(fresh[array, load], 1e-30))
        missed = float(found.gaps[1, :-1] @ past_l2)  # the more often, the less a pair's other sector comes to be used
        again = missed * (SECTOR + (_sector_bytes(found) - SECTOR) * missed / found.sectors)
        dram = _first_bytes(found, kind) * once + again * (size > l2_bytes)
        if not load and stored[array] < 0.75 * fresh[array, load] * once:
            dram *= 2  # a sector that is only partly written has to be read first
        sectors = found.sectors
        if load:
            first = found.gaps[0, -1]
            if size < l1_bytes:  # it stays in L1 for the next block
                first = min(first, size / SECTOR * multiprocessors / blocks)
            sectors = first + float(found.gaps[0, :-1] @ past_l1)
        result[key] = Traffic(sectors, found.lines * sectors / found.sectors, dram, 1 - once)
    return result


def _first_bytes(found: Accesses, kind: str) -> float:
    return found.gaps[1, -1] * _sector_bytes(found) if kind == "load" else found.gaps[0, -1] * SECTOR


def _sector_bytes(found: Accesses) -> float:
    """DRAM is read in pairs of sectors, so a sector that is alone in its line costs two."""
    return SECTOR * max(1, 2 * found.lines / found.sectors)
