"""Barriers, shuffles and votes: everything in which threads wait for one another."""

from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy import ndarray

from fa_course.emulator.machine import shadow
from fa_course.emulator.machine.masks import Mask
from fa_course.emulator.machine.numbers import narrow, spread
from fa_course.emulator.machine.recorder import Site
from fa_course.emulator.machine.threads import BLOCK_BITS, Threads

FULL = 0xFFFFFFFF
LANES = np.arange(32, dtype=np.int64)
FROM_ABSENT_LANE = ContextVar("from_absent_lane", default=0)  # undefined on a GPU, so an exercise tries several
BARRIER_FIX = (
    "Every thread of a block must reach the same cuda.syncthreads(): move it out of the `if` or loop, and guard only "
    "the loads and stores."
)
WARP_FIX = "Every lane named in the mask must make the same call: move it out of the `if` or loop, or narrow the mask."
EARLY_RETURN_FIX = (
    "That is legal, but they no longer help to fill shared tiles. It is safer to keep them and guard their accesses."
)


def syncthreads(threads: Threads, site: Site, mask: Mask) -> None:
    site.recorder.budget.operations += 10
    if mask.count == threads.everyone.count:
        threads.clocks[:, shadow.BARRIER_TIME] = threads.tick()
        site.count("barriers", threads.blocks)
        return
    arrived = mask.lanes.reshape(threads.blocks, -1).max(axis=1)
    expected = arrived[threads.slot]
    missing = expected & threads.alive & ~mask.lanes
    if missing.any():
        absent = int(missing.argmax())
        in_block = threads.slot == threads.slot[absent]
        deed = (
            f"waits at a barrier that {threads.name(absent)} does not reach "
            f"({np.count_nonzero(missing & in_block)} of the block's {threads.per_block} threads skip it)."
        )
        raise threads.error("barrier", mask.first(in_block) or 0, deed, BARRIER_FIX, threads.identities[absent])
    for location, lanes in threads.exits:
        if ("early_return", location) not in site.recorder.warnings and (lanes & expected).any():
            message = f"Some threads return here, before their block's barrier on line {site.location.line}."
            site.recorder.warn("early_return", location, message, EARLY_RETURN_FIX)
    threads.clocks[expected[::32], shadow.BARRIER_TIME] = threads.tick()
    site.count("barriers", int(arrived.sum()))


def syncthreads_vote(threads: Threads, site: Site, mask: Mask, how: str, predicate: Any) -> ndarray:
    """`syncthreads_count`, `syncthreads_and` and `syncthreads_or`."""
    syncthreads(threads, site, mask)
    votes = (mask.lanes & predicate).reshape(threads.blocks, -1).sum(axis=1)
    voters = mask.lanes.reshape(threads.blocks, -1).sum(axis=1)
    return {"count": votes, "and": votes == voters, "or": votes > 0}[how].astype(np.int64)[threads.slot]


def threadfence(threads: Threads, mask: Mask) -> None:
    threads.fences[(threads.first_block + threads.slot[mask.lanes]) & BLOCK_BITS] = threads.tick()


def bits(lanes: ndarray) -> ndarray:
    """In each thread, its warp's 32 flags as one word."""
    return np.packbits(lanes, bitorder="little").view("<u4").astype(np.int64).repeat(32)


def lanes_taking_part(threads: Threads, site: Site, mask: Mask, named: Any) -> Any:
    """The lanes that take part with each thread, as a word. All the live lanes that it names must be here."""
    site.recorder.budget.operations += 10
    named = named & FULL
    if type(named) is int and named == FULL and mask.count == 32 * mask.warps:
        return FULL
    thread = mask.first(named >> threads.lane & 1 == 0)
    if thread is not None:
        raise threads.error("barrier", thread, "makes a warp-level call with a mask that leaves it out.", WARP_FIX)
    present = bits(mask.lanes)
    missing = named & bits(threads.alive) & ~present
    thread = mask.first(missing != 0)
    if thread is not None:
        absent = thread // 32 * 32 + int(missing[thread] & -missing[thread]).bit_length() - 1
        deed = f"waits in a warp-level call that {threads.name(absent)}, named in the mask, does not reach."
        raise threads.error("barrier", thread, deed, WARP_FIX, threads.identities[absent])
    return named & present


def syncwarp(threads: Threads, site: Site, mask: Mask, named: Any = FULL) -> None:
    members = lanes_taking_part(threads, site, mask, named)
    time = threads.tick()
    if type(named) is int and named & FULL == FULL:
        threads.clocks[mask.lanes.reshape(-1, 32).any(axis=1), shadow.SYNCWARP_TIME] = time
        return
    for group in np.unique(members[mask.lanes]):  # lanes learn what each of the others has already waited for
        inside = (mask.lanes & (members == group)).reshape(-1, 32, 1)
        met = threads.met.reshape(-1, 32, 32)
        known = np.where(group >> LANES & 1, time, (met * inside).max(axis=1, keepdims=True))
        np.copyto(met, known, where=inside, casting="unsafe")


def shuffle(threads: Threads, site: Site, mask: Mask, how: str, named: Any, value: Any, operand: Any) -> Any:
    """A lane whose source is outside the warp keeps its own value."""
    members = lanes_taking_part(threads, site, mask, named)
    site.count("shuffles", mask.warps)
    uniform = type(operand) is int
    lane, operand = LANES if uniform else threads.lane, operand & 31
    if how == "index":
        source = lane * 0 + operand
    elif how == "xor":
        source = lane ^ operand
    else:
        source = lane + operand if how == "down" else lane - operand
        source = np.where((source < 0) | (source > 31), lane, source)
    if type(value) is ndarray:
        warps = value.reshape(-1, 32)
        value = (warps.take(source, 1) if uniform else np.take_along_axis(warps, source.reshape(-1, 32), 1)).ravel()
    if members is FULL:
        return value
    absent = members >> (np.tile(source, threads.size // 32) if uniform else source) & 1 == 0
    thread = mask.first(absent)
    if thread is None:
        return value
    message = f"In this shuffle {threads.name(thread)} reads a lane that takes no part, so its result is undefined."
    fix = "Keep all 32 lanes running, with a neutral value in those that have no data."
    site.recorder.warn("inactive_lane", site.location, message, fix)
    return np.where(absent, FROM_ABSENT_LANE.get(), value)


def vote(threads: Threads, site: Site, mask: Mask, how: str, named: Any, predicate: Any) -> ndarray:
    members = lanes_taking_part(threads, site, mask, named)
    site.count("shuffles", mask.warps)
    votes = bits(mask.lanes & predicate) & members
    if how == "ballot":
        return narrow(votes, 32)
    return {"all": votes == members, "any": votes != 0, "eq": (votes == members) | (votes == 0)}[how]


def match(threads: Threads, site: Site, mask: Mask, how: str, named: Any, value: Any) -> Any:
    """`match_any_sync` and `match_all_sync`, which compare bits."""
    members = lanes_taking_part(threads, site, mask, named)
    site.count("shuffles", mask.warps)
    values = spread(value, threads.size, np.asarray(value).dtype)
    warps = values.view(f"u{values.itemsize}").reshape(-1, 32)
    same = ((warps[:, :, None] == warps[:, None, :]) << LANES).sum(axis=2).ravel() & members
    if how == "any":
        return narrow(same, 32)
    return narrow(np.where(same == members, same, 0), 32), same == members
