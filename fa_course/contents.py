"""The contents of the course, with a learner's passes: as a page beside their lessons, and for a terminal."""

from collections.abc import Iterator, Set
from itertools import groupby
from pathlib import Path

from . import syllabus
from .paths import write_atomically
from .syllabus import Lesson, Part

PAGE = "00_CONTENTS.md"
NOTICE = "<!-- Rewritten by fa-course lab, and whenever an exercise passes. -->"


def is_done(lesson: Lesson, passed: Set[str]) -> bool:
    return bool(lesson.exercises) and passed >= set(lesson.exercises)


def _parts() -> Iterator[tuple[Part, Iterator[Lesson]]]:
    return groupby(syllabus.lessons(), key=lambda lesson: lesson.part)


def _score(passed: Set[str]) -> str:
    lessons = syllabus.lessons()
    exercises = {name for lesson in lessons for name in lesson.exercises}
    done = sum(is_done(lesson, passed) for lesson in lessons)
    return f"{done} of {len(lessons)} lessons done, {len(exercises & passed)} of {len(exercises)} exercises passed."


def as_text(passed: Set[str], current: Lesson) -> str:
    lines = [syllabus.OVERVIEW]
    width = max(len(lesson.title) for lesson in syllabus.lessons())
    for part, lessons in _parts():
        lines += ["", f"{part.title} (needs {part.needs})"]
        for lesson in lessons:
            exercises = ", ".join(name + " (passed)" * (name in passed) for name in lesson.exercises)
            lines.append(f"  [{'x' if is_done(lesson, passed) else ' '}] {lesson.title:{width}}  {exercises}")
    return "\n".join([*lines, "", _score(passed), f"Carry on with {current.title}, in {current.file}."])


def as_markdown(passed: Set[str], current: Lesson) -> str:
    lines = [NOTICE, "", "# Contents", "", f"**Carry on with [{current.title}]({current.file}).** {_score(passed)}"]
    lines += ["", syllabus.OVERVIEW, "", "To see new passes, close this page and open it again."]
    for part, lessons in _parts():
        lines += ["", f"## {part.title}", "", f"Needs {part.needs}.", ""]
        for lesson in lessons:
            exercises = ", ".join(
                f"`{name}` {'**passed** ✓' if name in passed else 'to do'}" for name in lesson.exercises
            )
            lines.append(f"- [{lesson.title}]({lesson.file}): {exercises}".removesuffix(": "))
    return "\n".join(lines) + "\n"


def write(folder: Path, passed: Set[str], current: Lesson) -> None:
    """A file of that name that the learner wrote stays as it is."""
    page = folder / PAGE
    if not page.exists() or page.read_bytes().startswith(NOTICE.encode()):
        write_atomically(page, as_markdown(passed, current))
