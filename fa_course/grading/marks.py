"""From a folder of notebooks to a mark for each exercise in each of them."""

import csv
import io
import json
import re
import shutil
import tempfile
from collections.abc import Generator, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from fa_course.bench.results.tables import csv_cell
from fa_course.emulator.markup import text_table
from fa_course.exercises import Task, catalogue
from fa_course.paths import notebooks_dir

from . import copies, handout, recorder, task_file
from .runner import Limits, run_cells

MOST_PROBLEMS = 3
INSTALLERS = r"(?:\S+ -m )?(?:pip3?|conda|mamba|uv|fa[-_]course install)"
INSTALLS = re.compile(rf"^([ \t]*)[%!] *{INSTALLERS}\b(?:.*\\\r?\n)*.*$", re.MULTILINE)
IMPORTS = re.compile(r"(?:^|[;:])[ \t]*(?:from|import|%run) ([^#;\n]*)", re.MULTILINE)
REAL_TASKS = "from fa_course.exercises.api import official as TASKS\n"


class Mark(NamedTuple):
    """One exercise of one notebook. `reason` is a verdict's kind, or why there is no verdict."""

    notebook: str
    exercise: str
    passed: bool
    reason: str
    message: str
    problems: str  # with the notebook as a whole


class Score(NamedTuple):
    """A mark, and what else a gradebook and a student need."""

    mark: Mark
    points: float = 0.0
    feedback: str = ""  # the whole verdict, if there was one
    copy_of: str = ""


class Assignment(NamedTuple):
    """The tasks that judge, by name: the course's, or those of an instructor's file."""

    tasks: Mapping[str, Task]
    file: Path | None = None

    @classmethod
    def load(cls, file: Path | None) -> "Assignment":
        if file is None:
            return cls({name: catalogue.find(name) for name in catalogue.names()})
        tasks = task_file.load(file)
        for task in tasks:
            if reason := task_file.unusable(task):
                raise ValueError(f"{task.name} in {file.name} cannot judge: {reason}")
        return cls({task.name: task for task in tasks}, file.resolve())


def find_notebooks(folder: Path) -> list[Path]:
    """The notebooks in a folder and below it, less hidden ones such as Jupyter's checkpoints."""
    if folder.is_file() and folder.suffix.lower() == ".ipynb":
        return [folder]
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder. Give the folder that holds the learners' notebooks.")
    paths = [path for path in folder.rglob("*") if path.suffix.lower() == ".ipynb" and not path.is_dir()]
    visible = sorted(path for path in paths if not any(part[0] == "." for part in path.relative_to(folder).parts))
    if not visible:
        raise ValueError(f"There are no .ipynb files in {folder}. Unpack any archives first.")
    return visible


def grade_all(
    folder: Path, paths: Sequence[Path], seconds: float, cell_seconds: float, jobs: int = 1
) -> Generator[list[Mark], None, None]:
    """The marks of each notebook in turn, by the course's tasks."""
    with closing(score_all(folder, paths, Assignment.load(None), Limits(seconds, cell_seconds), jobs)) as scored:
        yield from ([score.mark for score in scores] for scores in scored)


def score_all(
    folder: Path, paths: Sequence[Path], assignment: Assignment, limits: Limits, jobs: int = 1
) -> Generator[list[Score], None, None]:
    """The scores of each notebook in turn. Closing the iterator stops the notebooks that are running."""
    names = [path.name if path == folder else path.relative_to(folder).as_posix() for path in paths]
    pool = ThreadPoolExecutor(jobs)
    try:
        yield from pool.map(lambda path, name: _score(path, name, assignment, limits), paths, names)
    finally:
        limits.cancelled.set()
        pool.shutdown(cancel_futures=True)


def _score(path: Path, name: str, assignment: Assignment, limits: Limits) -> list[Score]:
    tasks = assignment.tasks
    expected = list(tasks) if assignment.file else _exercises_of_lesson(path)
    try:
        cells = _code_cells(path)
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        problem = f"it cannot be read as a notebook ({type(error).__name__}: {str(error)[:80]})"
        return [Score(Mark(name, exercise, False, "unreadable", "", problem)) for exercise in expected or [""]]
    code = "\n".join(cells.values())
    opened = re.findall(r"""\bexercise\(\s*(?:name\s*=\s*)?["'](\w+)["']""", code)
    expected = list(dict.fromkeys([*expected, *(exercise for exercise in opened if exercise in tasks)]))
    if not expected and not re.search("exercise|Task", code):
        return [Score(Mark(name, "", False, "no_exercise", "", ""))]

    records, problems = _run(path, cells, expected, assignment, limits)
    summary = "; ".join(problems[:MOST_PROBLEMS] + ["and more"] * (len(problems) > MOST_PROBLEMS))
    scores = []
    for exercise in expected if assignment.file else dict.fromkeys([*expected, *records]):
        kind, message, feedback, digests = records.get(exercise, recorder.Record("not_checked"))
        if task := tasks.get(exercise):
            points = task.points * (0, task.over_budget, 1)[recorder.rank(kind)]
        else:
            points, message = 0, f"Judged by a task that is not the course's. {message}"
        mark = Mark(name, exercise, kind == "passed", kind, message, summary)
        scores.append(Score(mark, float(points), feedback, copies.original(digests)))
    return scores or [Score(Mark(name, "", False, "no_exercise", "", summary))]


def _run(
    path: Path, cells: dict[int, str], expected: list[str], assignment: Assignment, limits: Limits
) -> tuple[dict[str, recorder.Record], list[str]]:
    """Run a notebook in a folder of its own."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        work, record = Path(temporary, "work"), Path(temporary, "verdicts")
        work.mkdir()
        _supply_modules("\n".join(cells.values()), path.parent, work, assignment)
        call = f"__import__('importlib').import_module({recorder.__name__!r})"
        before = f"{call}.start({str(record)!r}, {assignment.file and str(assignment.file)!r})"
        after = f"{call}.check_the_rest({str(record)!r}, {expected!r}, globals())"
        problems = run_cells(cells, before, after, work, limits)
        return recorder.read(record), problems


def _supply_modules(code: str, home: Path, work: Path, assignment: Assignment) -> None:
    """Copy the modules and packages beside a notebook that it imports, and those that they import."""
    for name in re.findall(r"\w+", " ".join(IMPORTS.findall(code))):
        if assignment.file and name.endswith(handout.SUFFIX):
            (work / f"{name}.py").write_text(REAL_TASKS, encoding="utf-8")
        for file in (home / f"{name}.py", *(home / name).rglob("*.py")):
            if file.is_file() and not (copy := work / file.relative_to(home)).exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
                _supply_modules(copy.read_text(encoding="utf-8-sig", errors="replace"), home, work, assignment)


def _code_cells(path: Path) -> dict[int, str]:
    """The code, by each cell's place in the notebook. A line that installs packages would affect later notebooks."""
    cells = enumerate(json.loads(path.read_bytes())["cells"], 1)
    sources = {number: "".join(cell["source"]) for number, cell in cells if cell["cell_type"] == "code"}
    return {n: INSTALLS.sub(r"\1pass", source).encode(errors="replace").decode() for n, source in sources.items()}


def _exercises_of_lesson(path: Path) -> list[str]:
    """What a file such as ada_04_coalesced.ipynb should hold, even if it is damaged or its cells were deleted."""
    lessons = [lesson.stem.partition("_")[0] for lesson in notebooks_dir().glob("*.ipynb") if lesson.stem in path.stem]
    return [task.name for lesson in lessons if lesson in catalogue.lessons() for task in catalogue.tasks_of(lesson)]


def as_table(marks: Sequence[Mark]) -> str:
    """For a terminal: a row for each mark, then how many passed each exercise."""
    rows = [[printable(text) for text in (m.notebook, m.exercise or "-", m.reason, m.problems)] for m in marks]
    totals = []
    for exercise in dict.fromkeys(mark.exercise for mark in marks if mark.exercise):
        passes = [mark.passed for mark in marks if mark.exercise == exercise]
        totals.append([printable(exercise), f"{sum(passes)} of {len(passes)}"])
    table = text_table(["notebook", "exercise", "result", "problems"], rows, [False] * 4)
    return f"{table}\n\n{text_table(['exercise', 'passed'], totals, [False, True])}" if totals else table


def as_csv(marks: Sequence[Mark]) -> str:
    return csv_text([Mark._fields, *marks])


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """For a spreadsheet, which must not take a learner's text for a formula."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in rows:
        writer.writerow(int(cell) if isinstance(cell, bool) else csv_cell(cell) for cell in row)
    return text.getvalue()


def printable(text: str) -> str:
    """Text with no control characters, which a terminal would obey."""
    return "".join(character if character.isprintable() else "?" for character in text)
