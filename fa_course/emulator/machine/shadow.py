"""Finds races. Beside each piece of memory lie stamps that say who last wrote and read it, where and when.

Time advances at every barrier. Two accesses by different threads are ordered if a barrier that both threads passed
lies between them; if not, and one is a write, they race, whatever order the emulator happened to run them in.

Three readers stand for all: the latest, the latest other lane of its warp, and the latest from another warp (from
another block, if there has been one). Writes that do not race with each other, being atomics or of one value, form a
crowd, for which three writers stand in the same way. A write that one of another value or sort replaces joins the
readers: like a read, it races with every later write that is not ordered after it.

A new kind of synchronisation needs only a case in `_otherwise_ordered`, which sees every pair that might race.
"""

import numpy as np

from fa_course.emulator.native import native

# A stamp, from the low bits up: thread (10 bits), block (20), site (9), atomic (1), flag (1), time (22). 0 is nobody.
BLOCK_SHIFT, SITE_SHIFT, ATOMIC_SHIFT, TIME_SHIFT = 10, 30, 39, 41
CROWDED = REPLACED = 1 << 40  # the flag: on the writer, that it has a crowd; on a reader, that it was a write
WHO = (1 << SITE_SHIFT) - 1
SITES = 1 << (ATOMIC_SHIFT - SITE_SHIFT)
IN_FLIGHT = (1 << 22) - 1  # the time of an async copy that nobody has waited for

WRITER, READER, LANE_READER, WARP_READER = range(4)  # columns of the shadow
LANE_WRITER, WARP_WRITER = range(2)  # columns of the crowd, which is touched only where there is one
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
    """Ordered by a syncwarp of some lanes only, or by a threadfence followed by an atomic.

    `met` has a column for each lane of the warp, or with Hopper's barriers for each thread of the block.
    """
    who, time = earlier & WHO, earlier >> TIME_SHIFT
    reach = 32 if met.shape[1] == 32 else 1 << BLOCK_SHIFT
    if who ^ me < reach and time < met[thread, who & (reach - 1)]:
        return True
    time = 0 if earlier >> ATOMIC_SHIFT & 1 else time  # the atomic that signals comes after its fence
    return clocks[thread >> 5, USED_ATOMIC] != 0 and time < fences[who >> BLOCK_SHIFT]


@native
def _unordered_in_crowd(
    crowd: np.ndarray, unit: int, me: int, thread: int, clocks: np.ndarray, met: np.ndarray, fences: np.ndarray
) -> int:
    for column in range(2):
        earlier = crowd[unit, column]
        if not _plainly_ordered(earlier, me, clocks[thread >> 5, BARRIER_TIME], clocks[thread >> 5, SYNCWARP_TIME]):
            if not _otherwise_ordered(earlier, me, thread, clocks, met, fences):
                return earlier
    return 0


@native
def _place(latest: int, me: int, warp: int) -> int:
    """Whom the latest stands for once `me` takes its place: other lanes (0), other warps (1), or nobody (-1)."""
    distance = (latest & WHO) ^ me
    if latest == 0 or distance == 0:
        return -1
    if distance < 32:
        return 0
    return 1 if warp == 0 or (warp & WHO) ^ me < 1 << BLOCK_SHIFT else -1


@native
def check_read(
    shadow: np.ndarray,
    crowd: np.ndarray,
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
            if writer & CROWDED:
                other = _unordered_in_crowd(crowd, unit, me, thread, clocks, met, fences)
                if other:
                    return AFTER_WRITE, thread, other
            reader = shadow[unit, READER]
            place = _place(reader, me, shadow[unit, WARP_READER])
            if place == 0:
                shadow[unit, LANE_READER] = reader
            elif place == 1:
                shadow[unit, WARP_READER] = reader
            shadow[unit, READER] = stamp | me
    return FINE, 0, 0


@native
def check_write(
    shadow: np.ndarray,
    crowd: np.ndarray,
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
            writer, flag = shadow[unit, WRITER], 0
            if must_be_written and writer == 0:
                return UNWRITTEN, thread, 0
            agrees = changed == 0 and writer >> ATOMIC_SHIFT & 1 == atomic
            if writer >> TIME_SHIFT == IN_FLIGHT:
                agrees &= writer & ~(WHO | CROWDED) == stamp  # one async copy, issued by several threads
            for column in range(READER if agrees else WRITER, 4):
                earlier = shadow[unit, column]
                if not _plainly_ordered(earlier, me, barrier_time, syncwarp_time):
                    if not _otherwise_ordered(earlier, me, thread, clocks, met, fences):
                        return (AFTER_WRITE if column == WRITER or earlier & REPLACED else AFTER_READ), thread, earlier
            if agrees:
                flag = writer & CROWDED
                if writer >> TIME_SHIFT != IN_FLIGHT and (
                    flag or not _plainly_ordered(writer, me, barrier_time, syncwarp_time)
                ):
                    if not flag:
                        crowd[unit] = 0
                    place = _place(writer, me, crowd[unit, WARP_WRITER])
                    if place >= 0:
                        crowd[unit, LANE_WRITER + place] = writer
                    flag = CROWDED
            else:
                if writer & CROWDED:
                    other = _unordered_in_crowd(crowd, unit, me, thread, clocks, met, fences)
                    if other:
                        return AFTER_WRITE, thread, other
                reader = shadow[unit, READER]
                if writer >> TIME_SHIFT > reader >> TIME_SHIFT:  # a later reader stands for it already
                    place = _place(reader, writer & WHO, shadow[unit, WARP_READER])
                    if place >= 0:
                        shadow[unit, LANE_READER + place] = reader
                    shadow[unit, READER] = writer | REPLACED
            shadow[unit, WRITER] = stamp | flag | me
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
