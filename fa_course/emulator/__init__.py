"""Runs a `cuda.jit` kernel on the CPU, counts its memory traffic and checks it for bugs. See docs/emulator.md."""

from fa_course.emulator.errors import KernelError, KernelWarning
from fa_course.emulator.launch import trace
from fa_course.emulator.result import Counters, Trace

__all__ = ["Counters", "KernelError", "KernelWarning", "Trace", "trace"]
