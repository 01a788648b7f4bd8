"""Finding the tasks."""

import difflib
import importlib
from functools import cache
from pathlib import Path

from .task import Task

FOLDER = Path(__file__).parent / "tasks"


def lessons() -> list[str]:
    """The numbers of the lessons that have tasks, such as "04"."""
    return sorted(path.stem.removeprefix("lesson_") for path in FOLDER.glob("lesson_*.py"))


def tasks_of(lesson: str) -> list[Task]:
    """A lesson's tasks, in the order of its file."""
    module = importlib.import_module(f"{__package__}.tasks.lesson_{lesson}")
    return list(dict.fromkeys(value for value in vars(module).values() if isinstance(value, Task)))


def names() -> list[str]:
    return [task.name for lesson in lessons() for task in tasks_of(lesson)]


def lesson_of(task: Task) -> str | None:
    """The number of a task's lesson, or None if it is not one of the course's."""
    found = _search(task.name)
    return found[0] if found and found[1].solution == task.solution else None


@cache
def _search(name: str) -> tuple[str, Task] | None:
    """Only the files that mention the name are imported."""
    for lesson in lessons():
        if f'"{name}"' in (FOLDER / f"lesson_{lesson}.py").read_text(encoding="utf-8"):
            for task in tasks_of(lesson):
                if task.name == name:
                    return lesson, task
    return None


def find(name: str) -> Task:
    """The task of that name."""
    if not isinstance(name, str):
        raise TypeError(f'name is a {type(name).__name__}: pass the name of an exercise, as in fa.exercise("row_sums")')
    if found := _search(name):
        return found[1]
    close = difflib.get_close_matches(name, names(), n=1)
    advice = f"Did you mean {close[0]!r}?" if close else f"The exercises are {', '.join(names())}."
    raise ValueError(f"There is no exercise called {name!r}. {advice}")
