"""The timing demonstrations that lessons show."""

from .pitfalls import DECAY_SIZE, DEMOS, LOOP, READINGS, TINY, timing_demo

__all__ = ["DECAY_SIZE", "DEMOS", "LOOP", "READINGS", "TINY", "timing_demo"]
