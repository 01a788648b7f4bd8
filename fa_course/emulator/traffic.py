"""The cost of a memory access: sectors in global memory, wavefronts in shared memory.

The functions take the byte address of every thread, 32 to a warp, which threads are active, and how many bytes each
moves. An access is always aligned to its width.

A fragment load arrives as a 16-byte access in which lane `l` holds row `l % 16`, from column `8 * (l // 16)`: four
phases of 8 rows. An accumulator arrives as four 8-byte accesses, in the lanes that own the elements.
"""

import numpy as np

from fa_course.emulator.native import native


@native
def count_sectors(addresses: np.ndarray, active: np.ndarray) -> int:
    """The distinct 32-byte sectors that each warp touches, summed over the warps."""
    seen = np.empty(32, np.int64)
    total = 0
    for first in range(0, len(addresses), 32):
        found, highest, previous = 0, -1, -1
        for thread in range(first, first + 32):
            sector = addresses[thread] >> 5
            if not active[thread] or sector == previous:
                continue
            previous = sector
            new = True
            if sector > highest:  # the usual case, which needs no search
                highest = sector
            else:
                for i in range(found):
                    if seen[i] == sector:
                        new = False
                        break
            if new:
                seen[found] = sector
                found += 1
        total += found
    return total


@native
def _lanes_pair_up(addresses: np.ndarray, active: np.ndarray, first: int) -> bool:
    """Whether, throughout a warp, no lane differs from lane ^ 1; or none from lane ^ 2. Idle lanes never differ."""
    for flip in (1, 2):
        agree = True
        for thread in range(first, first + 32):
            if active[thread] and active[thread ^ flip] and addresses[thread] != addresses[thread ^ flip]:
                agree = False
                break
        if agree:
            return True
    return False


@native
def count_wavefronts(addresses: np.ndarray, active: np.ndarray, width: int, is_load: bool) -> tuple[int, int]:
    """Wavefronts taken, and wavefronts that would be taken with no bank conflicts, summed over the warps.

    A warp is served in phases of 128 bytes: whole for accesses of up to 4 bytes, by halves for 8 bytes and by quarters
    for 16. A wide load whose lanes pair up has half as many phases, each twice as wide. A phase takes as many
    wavefronts as the most distinct words in any one bank. docs/counters.md has the readings behind these rules.
    """
    shift = 4 if width == 16 else 3 if width == 8 else 2
    groups = 128 >> shift  # of banks that an access can fall in
    depth = np.empty(32, np.int64)
    seen = np.empty((32, 32), np.int64)
    total = ideal = 0
    for warp in range(0, len(addresses), 32):
        lanes = 2 * groups if is_load and width > 4 and _lanes_pair_up(addresses, active, warp) else groups
        for first in range(warp, warp + 32, lanes):
            used, deepest, previous = 0, 0, -1
            for thread in range(first, first + lanes):
                word = addresses[thread] >> shift
                if not active[thread] or word == previous:
                    continue
                previous = word
                bank = word & (groups - 1)
                found = depth[bank] if used >> bank & 1 else 0
                new = True
                for i in range(found):
                    if seen[bank, i] == word:
                        new = False
                        break
                if new:
                    seen[bank, found] = word
                    depth[bank] = found + 1
                    used |= 1 << bank
                    deepest = max(deepest, found + 1)
            total += deepest
            ideal += min(deepest, 1)
    return total, ideal


@native
def count_contention(addresses: np.ndarray, active: np.ndarray, width: int) -> tuple[int, int]:
    """For atomics: the lanes that repeat an address of their warp, and the wavefronts if the memory is shared.

    Nothing is broadcast, so a phase takes as many wavefronts as the most lanes in any one bank.
    """
    banks = 128 // width
    depth = np.empty(banks, np.int64)
    collisions = wavefronts = 0
    for first in range(0, len(addresses), banks):
        depth[:] = 0
        for thread in range(first, first + banks):
            if active[thread]:
                depth[addresses[thread] // width % banks] += 1
                for lower in range(thread & ~31, thread):
                    if active[lower] and addresses[lower] == addresses[thread]:
                        collisions += 1
                        break
        wavefronts += depth.max()
    return collisions, wavefronts
