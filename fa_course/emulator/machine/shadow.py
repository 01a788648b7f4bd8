"""Finds races. Beside each piece of memory lie stamps that say who last wrote and read it, where and when.

Time advances at every barrier. Two accesses by different threads are ordered if a barrier that both threads passed
lies between them; if not, and one is a write, they race, whatever order the emulator happened to run them in.

Three readers stand for all: the latest, the latest other lane of its warp, and the latest from another warp (from
another block, if there has been one).
"""

import numpy as np

from fa_course.emulator.native import native

# A stamp, from the low bits up: thread (10 bits), block (20), access site (9), atomic (1), time (23). 0 is nobody.
BLOCK_SHIFT, SITE_SHIFT, ATOMIC_SHIFT, TIME_SHIFT = 10, 30, 39, 40
WHO = (1 << SITE_SHIFT) - 1
SITES = 1 << (ATOMIC_SHIFT - SITE_SHIFT)
IN_FLIGHT = (1 << 23) - 1  # the time of an async copy that nobody has waited for

WRITER, READER, LANE_READER, WARP_READER = range(4)  # columns of the shadow
BARRIER_TIME, SYNCWARP_TIME, USED_ATOMIC = range(3)  # columns of the clocks, which have a row for each warp
FINE, UNWRITTEN, AFTER_WRITE, AFTER_READ = range(4)  # what a check finds


@native
def _plainly_ordered(earlier: int, me: int, barrier_time: int, syncwarp_time: int) -> bool:
    """The common cases, which need no tables."""
    distance, time = (earlier & WHO) ^ me, earlier >> TIME_SHIFT
    return (
        (earlier == 0)
        | ((distance == 0) & (time != IN_FLIGHT))
        | ((distance < 1 << BLOCK_SHIFT) & (time < barrier_time))
        | ((distance < 32) & (time < syncwarp_time))
    )


@native
def _otherwise_ordered(
    earlier: int, me: int, thread: int, clocks: np.ndarray, met: np.ndarray, fences: np.ndarray
) -> bool:
    """Ordered by a syncwarp of some lanes only, or by a threadfence followed by an atomic."""
    who, time = earlier & WHO, earlier >> TIME_SHIFT
    if who ^ me < 32 and time < met[thread, who & 31]:
        return True
    return clocks[thread >> 5, USED_ATOMIC] != 0 and time < fences[who >> BLOCK_SHIFT]


@native
def check_read(
    shadow: np.ndarray,
    start: int,
    steps: np.ndarray,
    active: np.ndarray,
    shift: int,
    units: int,
    stamp: int,
    must_be_written: bool,
    identities: np.ndarray,
    clocks: np.ndarray,
    met: np.ndarray,
    fences: np.ndarray,
) -> tuple[int, int, int]:
    """Record a read. Returns what was found, in which thread, and the stamp that it clashes with."""
    for thread in range(len(steps)):
        if not active[thread]:
            continue
        me = identities[thread]
        barrier_time, syncwarp_time = clocks[thread >> 5, BARRIER_TIME], clocks[thread >> 5, SYNCWARP_TIME]
        first = (start + steps[thread]) >> shift
        checked = -1
        for offset in range(units):
            unit = np.uint64(first + offset)
            writer = shadow[unit, WRITER]
            if writer != checked:
                checked = writer
                if writer == 0 and must_be_written:
                    return UNWRITTEN, thread, 0
                if not _plainly_ordered(writer, me, barrier_time, syncwarp_time):
                    if not _otherwise_ordered(writer, me, thread, clocks, met, fences):
                        return AFTER_WRITE, thread, writer
            reader = shadow[unit, READER]
            distance = (reader & WHO) ^ me
            if reader != 0 and distance != 0:
                if distance < 32:
                    shadow[unit, LANE_READER] = reader
                else:
                    kept = shadow[unit, WARP_READER]
                    if kept == 0 or (kept & WHO) ^ me < 1 << BLOCK_SHIFT:
                        shadow[unit, WARP_READER] = reader
            shadow[unit, READER] = stamp | me
    return FINE, 0, 0


@native
def check_write(
    shadow: np.ndarray,
    start: int,
    steps: np.ndarray,
    active: np.ndarray,
    shift: int,
    units: int,
    stamp: int,
    must_be_written: bool,
    identities: np.ndarray,
    clocks: np.ndarray,
    met: np.ndarray,
    fences: np.ndarray,
    memory: np.ndarray,
    data: np.ndarray,
) -> tuple[int, int, int]:
    """Record a write, and move each thread's row of bytes from `data` to `memory`. An atomic moves nothing here.

    Threads may write the same value to one place in any order, and atomics may meet other atomics.
    """
    atomic = stamp >> ATOMIC_SHIFT & 1
    for thread in range(len(steps)):
        if not active[thread]:
            continue
        me, address = identities[thread], start + steps[thread]
        barrier_time, syncwarp_time = clocks[thread >> 5, BARRIER_TIME], clocks[thread >> 5, SYNCWARP_TIME]
        changed = 0
        for byte in range(data.shape[1]):
            position = np.uint64(address + byte)
            changed |= memory[position] ^ data[thread, byte]
            memory[position] = data[thread, byte]
        for offset in range(units):
            unit = np.uint64((address >> shift) + offset)
            if must_be_written and shadow[unit, WRITER] == 0:
                return UNWRITTEN, thread, 0
            for column in range(4):
                earlier = shadow[unit, column]
                if _plainly_ordered(earlier, me, barrier_time, syncwarp_time):
                    continue
                if column == WRITER and earlier >> ATOMIC_SHIFT & 1 == atomic:
                    if changed == 0 and earlier >> TIME_SHIFT != IN_FLIGHT:
                        continue
                    if changed == 0 and earlier & ~WHO == stamp:  # one async copy, issued by several threads
                        continue
                if not _otherwise_ordered(earlier, me, thread, clocks, met, fences):
                    return (AFTER_WRITE if column == WRITER else AFTER_READ), thread, earlier
            shadow[unit, WRITER] = stamp | me
    return FINE, 0, 0


@native
def land_copies(
    shadow: np.ndarray, addresses: np.ndarray, active: np.ndarray, size: int, shift: int, time: int
) -> None:
    """Async copies that were waited for become plain writes, made now."""
    for thread in range(len(addresses)):
        if active[thread]:
            for unit in range(addresses[thread] >> shift, (addresses[thread] + size) >> shift):
                shadow[unit, WRITER] = shadow[unit, WRITER] & ((1 << TIME_SHIFT) - 1) | time << TIME_SHIFT
