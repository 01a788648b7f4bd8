"""Puts what the shadow found into words."""

from typing import TYPE_CHECKING

import numpy as np

from fa_course.emulator.errors import KernelError, line_name
from fa_course.emulator.machine import shadow

if TYPE_CHECKING:
    from fa_course.emulator.machine.arrays import Array
    from fa_course.emulator.machine.recorder import Site

UNWRITTEN_FIX = (
    "Shared memory starts with whatever was there before. Write every element that is read, with zeros past a ragged "
    "edge, and then call cuda.syncthreads()."
)
COPY_FIX = "Call commit_copies() and wait_copies() first, and then cuda.syncthreads() if another thread made the copy."
OWNER_FIX = "Let only one thread write each element, or combine the values with cuda.atomic."
BLOCKS_FIX = "No barrier spans blocks: give each block its own elements, use cuda.atomic, or launch a second kernel."
START_FIX = "No barrier spans blocks: set the starting value before the launch, and read the result after it."
FENCE_FIX = "If a lock or spin-wait is meant to guard it, call cuda.threadfence() before the atomic that releases it."


def element_at(array: "Array", address: int) -> str:
    """The element of the named array at an address, where that can be told."""
    label = array.label
    rest, index = address - label.start, [0] * len(label.shape)
    for axis in np.argsort([-abs(stride) for stride in label.strides], kind="stable"):
        if label.strides[axis] and label.shape[axis] > 1:
            index[axis], rest = divmod(rest, label.strides[axis])
    if rest or not all(0 <= i < size for i, size in zip(index, label.shape, strict=True)):
        return f"an element of `{label.name}`"
    return f"`{label.name}[{', '.join(map(str, index))}]`"


def explain(
    array: "Array", site: "Site", verb: str, addresses: np.ndarray, problem: int, thread: int, stamp: int
) -> KernelError:
    """The error for a race or for a read of unwritten shared memory."""
    threads = array.threads
    element = element_at(array, int(addresses[thread] - array.bases[thread]))
    if problem == shadow.UNWRITTEN:
        deed = f"{verb} {element} in shared memory, which no thread has written."
        return threads.error("uninitialized", thread, deed, UNWRITTEN_FIX).locate(*site.location)

    earlier = site.recorder.sites[(stamp >> shadow.SITE_SHIFT) % shadow.SITES].location
    where = line_name(earlier, site.location.file)
    other = threads.spell(stamp)
    distance = (stamp & shadow.WHO) ^ int(threads.identities[thread])
    barrier = "cuda.syncwarp() or cuda.syncthreads()" if distance < 32 else "cuda.syncthreads()"
    if stamp >> shadow.TIME_SHIFT == shadow.IN_FLIGHT:
        deed, fix = f"{verb} {element} while an async copy to it by {other} ({where}) is still in flight.", COPY_FIX
    else:
        did = "reads" if problem == shadow.AFTER_READ else "writes"
        did = "atomically updates" if stamp >> shadow.ATOMIC_SHIFT & 1 else did
        deed = f"{verb} {element} in {array.space} memory, which {other} {did} on {where}, with no barrier in between."
        if distance >> shadow.BLOCK_SHIFT:
            fix = BLOCKS_FIX
            if verb == "atomically updates":
                fix = START_FIX
            elif threads.clocks[thread >> 5, shadow.USED_ATOMIC]:
                fix = f"{BLOCKS_FIX} {FENCE_FIX}"
        elif verb == "reads":
            fix = f"Put {barrier} between the write and the read."
        elif earlier == site.location:
            fix = f"{OWNER_FIX} If the threads are meant to take turns, put {barrier} between the turns."
        else:
            fix = f"Put {barrier} before this write, so that the other threads are done with the old value."
    return threads.error("race", thread, deed, fix, stamp).locate(*site.location)
