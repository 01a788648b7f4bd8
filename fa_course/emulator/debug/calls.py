"""From Python's stack, the chain of calls in the kernel's own source."""

from collections.abc import Iterable
from itertools import groupby
from types import FrameType

from fa_course.emulator.errors import Call
from fa_course.emulator.translate.program import FILENAME, Program


def calls(program: Program, frames: Iterable[tuple[FrameType, int]]) -> list[Call]:
    """The kernel's line first, and the innermost device function's last."""
    places = [program.lines[line - 1][1] for frame, line in frames if frame.f_code.co_filename == FILENAME]
    return [Call(*place, program.source_line(*place).strip()) for place, _ in groupby(places)]
