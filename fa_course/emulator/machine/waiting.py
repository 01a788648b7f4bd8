"""Tells a spin-wait from any other loop that does not end."""

from collections.abc import Callable

from fa_course.emulator.machine.budget import Endless
from fa_course.emulator.machine.recorder import Recorder

SPIN_FIX = (
    "Here the threads of a block advance together and blocks run in order, so a thread can wait only for an earlier "
    "block. Use cuda.syncthreads() within a block, cuda.atomic to combine values, or a second launch."
)


def polls(recorder: Recorder, source: Callable[[str, int], str], error: Endless) -> str | None:
    """The array that a loop kept asking: by an atomic, or in a condition if the kernel also writes it."""
    for site in recorder.sites:
        for (counter, name), count in site.events.items():
            if counter == "atomics" and count >= error.turns:
                return name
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
