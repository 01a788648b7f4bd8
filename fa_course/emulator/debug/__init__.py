"""Answers questions about a launch by running it again, on a copy of its arguments and under closer watch.

The emulator is deterministic, so a replay does just what the launch did. A launch that raises no question pays only for
the copy.
"""
