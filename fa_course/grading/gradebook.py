"""From the scores of notebooks to a row and a feedback file for each student."""

import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from fa_course.emulator.markup import text_table
from fa_course.exercises import Task
from fa_course.exercises.task import number
from fa_course.paths import notebooks_dir

from .marks import Score, csv_text, printable
from .recorder import rank

COPY_MARKS = r"^Copy[ _]of[ _]| ?\(\d+\)$|-Copy\d+$"  # which Colab, a browser and Jupyter add to a name
WITHOUT_VERDICT = {
    "not_checked": "No answer was checked: the notebook never called `check`, and has no kernel of this name.",
    "unreadable": "The notebook could not be read.",
}


class Student(NamedTuple):
    name: str
    best: dict[str, Score]  # by exercise
    notes: list[str]

    def points(self, task: Task) -> float:
        return self.best[task.name].points if task.name in self.best else 0.0

    @property
    def flags(self) -> str:
        return "; ".join(f"{exercise} is {score.copy_of}" for exercise, score in self.best.items() if score.copy_of)


def students(folder: Path, scores: Sequence[Score], titles: Sequence[str] = (), by_file: bool = False) -> list[Student]:
    """Each student's best score on each exercise. `titles` are names of notebooks that were handed out."""
    notebooks = list(dict.fromkeys(score.mark.notebook for score in scores))
    owners, absent = _owners(folder, notebooks, [*titles, *(p.stem for p in notebooks_dir().glob("*.ipynb"))], by_file)
    found = {name: Student(name, {}, ["no notebook was handed in"]) for name in absent}
    for score in scores:
        mark = score.mark
        student = found.setdefault(owners[mark.notebook], Student(owners[mark.notebook], {}, []))
        other = student.best.get(mark.exercise)
        notes = [f"{mark.notebook}: {mark.problems}"] * bool(mark.problems)
        notes += [f"{mark.notebook} has no exercise"] * (mark.reason == "no_exercise")
        if other and other.feedback and score.feedback:
            notes.append(f"{mark.exercise} is in both {other.mark.notebook} and {mark.notebook}, and the better counts")
        student.notes.extend(note for note in notes if note not in student.notes)
        if mark.exercise and (other is None or _merit(score) > _merit(other)):
            student.best[mark.exercise] = score
    return sorted(found.values(), key=lambda student: student.name.casefold())


def _merit(score: Score) -> tuple[int, bool]:
    return rank(score.mark.reason), bool(score.feedback)


def _owners(folder: Path, notebooks: list[str], titles: list[str], by_file: bool) -> tuple[dict[str, str], list[str]]:
    """Whose each notebook is, and the students whose folder has none."""
    parents = [PurePosixPath(notebook).parent for notebook in notebooks]
    common = Path(os.path.commonpath(parents))
    # One folder that holds them all is only a wrapping, unless it stands among other students' folders.
    while common.parts and len(_subfolders(folder / common.parent)) > 1:
        common = common.parent
    any_title = "|".join(map(re.escape, sorted(titles, key=len, reverse=True)))
    title = re.compile(rf"(?<![^\W_])(?:{any_title})(?![^\W_])|{COPY_MARKS}", re.IGNORECASE)
    owners, by_folder = {}, False
    for notebook in notebooks:
        inner = Path(notebook).relative_to(common)
        if len(inner.parts) > 1 and not by_file:
            owners[notebook], by_folder = inner.parts[0], True
        else:
            holder = (folder / notebook if folder.is_dir() else folder).resolve().parent
            owners[notebook] = title.sub("", inner.stem).strip(" _-.") or holder.name
    return owners, [name for name in _subfolders(folder / common) if name not in owners.values()] if by_folder else []


def _subfolders(folder: Path) -> list[str]:
    return [path.name for path in folder.iterdir() if path.is_dir() and not path.name.startswith((".", "__"))]


def as_gradebook(rows: Sequence[Student], tasks: Sequence[Task]) -> str:
    """CSV, with a column of points for each task."""
    out_of = float(sum(task.points for task in tasks))
    lines: list[list[object]] = [["student", *(task.name for task in tasks), "total", "out_of", "flags", "problems"]]
    for student in rows:
        points = [student.points(task) for task in tasks]
        lines.append([student.name, *points, sum(points), out_of, student.flags, "; ".join(student.notes)])
    return csv_text(lines)


def as_totals(rows: Sequence[Student], tasks: Sequence[Task]) -> str:
    """For a terminal."""
    lines = [[printable(student.name), _total(student, tasks), student.flags] for student in rows]
    return text_table(["student", "points", "flags"], lines, [False, True, False])


def as_feedback(student: Student, tasks: Sequence[Task]) -> str:
    """Plain text for the student. Flags are for the instructor to judge, so it has none."""
    parts = [f"{student.name}: {_total(student, tasks)} points"]
    for task in tasks:
        score = student.best.get(task.name)
        said = (score.feedback or WITHOUT_VERDICT[score.mark.reason]) if score else "No notebook has this exercise."
        heading = f"{task.title}: {number(student.points(task))} of {number(task.points)}"
        parts.append(f"{heading}\n{'-' * len(heading)}\n{said}")
    parts += ["\n".join(["Problems:", *student.notes])] * bool(student.notes)
    return "\n".join(map(printable, "\n\n".join(parts).split("\n"))) + "\n"


def _total(student: Student, tasks: Sequence[Task]) -> str:
    return f"{number(sum(map(student.points, tasks)))} of {number(sum(task.points for task in tasks))}"
