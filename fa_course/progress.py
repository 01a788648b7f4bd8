"""Which exercises a learner has passed, and where they were: a small file in the folder of their lessons.

No lesson needs it. Whatever keeps it from being written, such as a read-only folder, is passed over in silence.
"""

import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock
import msgspec

from . import contents, syllabus, workspace
from .paths import write_atomically

FILE = ".fa_course_progress.json"
VERSION = 1
LOCK_SECONDS = 5


class Versioned(msgspec.Struct):
    version: int = VERSION


class Progress(Versioned):
    passed: set[str] = set()
    lesson: str = ""  # the file that was last worked on
    time: float = 0  # and when, in seconds since 1970

    def visit(self, lesson: str, when: float) -> None:
        if when > self.time:
            self.lesson, self.time = lesson, when

    def carry_on(self) -> syllabus.Lesson:
        """The lesson that was last worked on or, if its exercises have passed, the next one with some to do."""
        lessons = syllabus.lessons()
        here = next((i for i, lesson in enumerate(lessons) if lesson.file == self.lesson), 0)
        return next((one for one in lessons[here:] if not contents.is_done(one, self.passed)), lessons[here])


def read(folder: Path) -> Progress:
    """The stored progress, with what the saved notebooks add to it. A damaged file counts as none."""
    progress = Progress()
    with suppress(OSError, UnicodeDecodeError, msgspec.DecodeError):
        stored = (folder / FILE).read_text(encoding="utf-8-sig")
        if (version := msgspec.json.decode(stored, type=Versioned, strict=False).version) != VERSION:
            raise ValueError(f"{folder / FILE} has version {version}, and this course reads {VERSION}: upgrade it.")
        progress = msgspec.json.decode(stored, type=Progress, strict=False)
        if progress.time > time.time():  # a clock that was ahead must not pin the lesson
            progress.time = 0
    saved = workspace.saved_by_the_learner(folder)
    for lesson in (lesson for lesson in syllabus.lessons() if lesson.file in saved):
        path = folder / lesson.file
        progress.visit(lesson.file, min(path.stat().st_mtime, time.time()))
        progress.passed.update(_passes_in(path.read_bytes(), lesson.exercises))
    return progress


def _passes_in(notebook: bytes, exercises: Iterable[str]) -> list[str]:
    """The saved verdicts, which are all that a folder from before this file has."""
    return [name for name in exercises if re.search(rf'"{name}: passed\b'.encode(), notebook)]


@contextmanager
def _updating(folder: Path) -> Iterator[Progress]:
    """One writer at a time, so that no notebook's pass overwrites another's."""
    with filelock.FileLock(folder / f"{FILE}.lock", timeout=LOCK_SECONDS):
        progress = read(folder)
        yield progress
        write_atomically(folder / FILE, msgspec.json.encode(progress, order="deterministic"))
        contents.write(folder, progress.passed, progress.carry_on())


def refresh(folder: Path) -> None:
    """Store what the notebooks show, and rewrite the contents page."""
    if (folder / workspace.RECORD).exists():
        with suppress(OSError, ValueError), _updating(folder):
            pass


def note_pass(exercise: str) -> None:
    """Called by the checker. It does nothing outside a folder that `fa-course lab` made."""
    with suppress(OSError, ValueError):
        folder = Path.cwd()
        lessons = syllabus.lessons() if (folder / workspace.RECORD).exists() else ()
        for lesson in (lesson for lesson in lessons if exercise in lesson.exercises):
            with _updating(folder) as progress:
                progress.passed.add(exercise)
                progress.visit(lesson.file, time.time())
