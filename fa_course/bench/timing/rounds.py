"""How a time is taken: warmed up, in several rounds, with rivals taking turns. Nothing here needs a GPU."""

import math
from collections.abc import Callable, Sequence

Stopwatch = Callable[[int], float]  # the milliseconds that so many calls take, one after another
Rounds = tuple[float, ...]  # milliseconds a call, in each round

ROUNDS = 5
ROUND_MS = 10.0
MAX_CALLS = 128  # in a round
SLOW_MS = 500.0  # a call that takes longer is not repeated


def calls_per_round(call_ms: float, round_ms: float = ROUND_MS) -> int:
    """How many calls fill a round."""
    return max(1, round(round_ms / max(call_ms, round_ms / MAX_CALLS)))


def copies_to_rotate(nbytes: int, l2_bytes: int) -> int:
    """How many copies of a call's arrays it takes for each to have left the L2 cache before its next turn."""
    return min(MAX_CALLS, max(1, math.ceil(2 * l2_bytes / max(nbytes, 1))))


def time_rounds(
    stopwatches: Sequence[Stopwatch],
    first_calls: Sequence[float] | None = None,
    *,
    rounds: int = ROUNDS,
    round_ms: float = ROUND_MS,
) -> list[Rounds]:
    """Time rivals in turn, so that a GPU that heats up or changes its clock does so for all of them.

    A first call, which the caller may have timed already, sets how many calls make a round. One round is thrown away as
    a warm-up. Each round starts with the next rival, so that none always runs straight after the same neighbour.
    """
    first_calls = [stopwatch(1) for stopwatch in stopwatches] if first_calls is None else first_calls
    calls = [calls_per_round(ms, round_ms) for ms in first_calls]
    times: list[list[float]] = [[ms] if ms > SLOW_MS else [] for ms in first_calls]
    order = [rival for rival, ms in enumerate(first_calls) if ms <= SLOW_MS]
    for rival in order:
        if calls[rival] > 1:  # a call as long as a round was its own warm-up
            stopwatches[rival](calls[rival])
    for _ in range(rounds):
        for rival in order:
            times[rival].append(stopwatches[rival](calls[rival]) / calls[rival])
        order = order[1:] + order[:1]
    return [tuple(map(significant, row)) for row in times]


def significant(value: float, digits: int = 5) -> float:
    """A measured figure without the digits that are only noise."""
    return float(f"{value:.{digits}g}")
