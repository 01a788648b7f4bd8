"""How a time is taken on a GPU: workloads, stopwatches, rounds, and the ceilings that times are held against."""

from .rounds import (
    MAX_CALLS,
    ROUND_MS,
    ROUNDS,
    SLOW_MS,
    Rounds,
    Stopwatch,
    calls_per_round,
    copies_to_rotate,
    significant,
    time_rounds,
)  # fmt: skip

__all__ = [
    "MAX_CALLS", "ROUNDS", "ROUND_MS", "SLOW_MS", "Rounds", "Stopwatch", "calls_per_round", "copies_to_rotate",
    "significant", "time_rounds",
]  # fmt: skip
