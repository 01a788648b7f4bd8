"""Tells a spin-wait from any other loop that does not end."""

import math
from collections.abc import Callable

from fa_course.emulator.machine.arrays import Array
from fa_course.emulator.machine.budget import Endless
from fa_course.emulator.machine.recorder import Recorder, Site

PATIENCE = 500  # turns
SPIN_FIX = (
    "Here the threads of a block advance together and blocks run in order, so a thread can wait only for an earlier "
    "block. Use cuda.syncthreads() within a block, cuda.atomic to combine values, or a second launch."
)


def note_atomic(site: Site, array: Array, unchanged: bool) -> None:
    """Give up on a batch of several blocks as soon as it seems to spin: they may do better one at a time."""
    site.polled, site.polls = array.name, site.polls + 1 if unchanged else 0
    loops = site.recorder.budget.loops
    if (
        site.polls > PATIENCE
        and array.threads.blocks > 1
        and loops[-1].turns == math.inf
        and loops[-1].turn >= PATIENCE
    ):
        error = Endless("limit", f"a spin-wait on `{array.name}` does not end.", SPIN_FIX)
        error.turns = PATIENCE
        raise error


def polls(recorder: Recorder, source: Callable[[str, int], str], error: Endless) -> str | None:
    """The array that a loop kept asking, by an atomic that changed nothing or by a load in a condition."""
    for site in recorder.sites:
        if site.polls > error.turns / 2:
            return site.polled
        for (name, _, kind, _), tally in site.tallies.items():
            is_condition = source(*site.location).lstrip().startswith(("while", "if"))
            if kind == "load" and tally.requests >= error.turns and is_condition and tally.can_change:
                return name
    return None


def explain(recorder: Recorder, source: Callable[[str, int], str], error: Endless) -> None:
    if name := polls(recorder, source, error):
        error.message = (
            f"a loop has polled `{name}` {error.turns:,} times. It is a spin-wait for another thread, which does not "
            "get to release it."
        )
        error.fix = SPIN_FIX
