"""Stands in for a GPU behind `numba.cuda`, so that ordinary scripts run on the emulator. See docs/emulator.md."""

from .session import Session, emulate_cuda

__all__ = ["Session", "emulate_cuda"]
