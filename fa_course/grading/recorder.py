"""The part that runs inside a notebook's kernel. Verdicts go from the checker to a file, not through any output."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from fa_course.exercises import Exercise, Verdict, api, catalogue, views
from fa_course.exercises.verdict import RIGHT_BUT_COSTLY

from . import copies, task_file


class Record(NamedTuple):
    """What is kept of a verdict."""

    kind: str
    message: str = ""
    feedback: str = ""
    digests: tuple[str, ...] = ()


def start(path: str, tasks_file: str | None = None) -> None:
    """Judge by the real tasks from now on, and add each verdict to a file at once, so that it outlives a crash."""

    def write(verdict: Verdict) -> None:
        record = Record(verdict.kind, views.verdict_summary(verdict), repr(verdict), (*copies.digests(verdict.kernel),))
        with open(path, "a", encoding="utf-8") as file:
            file.write("\n" + json.dumps([verdict.exercise, *record]))

    tasks = task_file.load(Path(tasks_file)) if tasks_file else map(catalogue.find, catalogue.names())
    api.official.update({task.name: task for task in tasks})
    api.listeners.append(write)


def check_the_rest(path: str, names: list[str], namespace: dict[str, Any]) -> None:
    """Check the kernels that have an exercise's name, where the learner has deleted the call of `check`."""
    checked = read(Path(path))
    for name in names:
        if name not in checked and name in namespace:
            Exercise(api.official[name]).check(namespace[name])


def read(path: Path) -> dict[str, Record]:
    """The best verdict on each exercise, or the last of equals. So a pass stands, even if the kernel is then broken."""
    records: dict[str, Record] = {}
    for line in path.read_text(encoding="utf-8", errors="replace").splitlines() if path.exists() else []:
        try:
            name, *fields = json.loads(line)
        except ValueError:  # blank, or cut short by a crash
            continue
        record = Record(*fields)
        if name not in records or rank(record.kind) >= rank(records[name].kind):
            records[name] = record
    return records


def rank(kind: str) -> int:
    return 2 if kind == "passed" else int(kind in RIGHT_BUT_COSTLY)
