"""From a folder of notebooks to a mark for each exercise in each of them."""

import csv
import io
import json
import re
import shutil
import tempfile
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from fa_course.bench.results.tables import csv_cell
from fa_course.emulator.markup import text_table
from fa_course.exercises import catalogue
from fa_course.paths import notebooks_dir

from . import recorder
from .runner import Limits, run_cells

MOST_PROBLEMS = 3
INSTALLS = re.compile(r"^([ \t]*)[%!](?:pip|conda|mamba|uv)\b.*$", re.MULTILINE)


class Mark(NamedTuple):
    """One exercise of one notebook. `reason` is a verdict's kind, or why there is no verdict."""

    notebook: str
    exercise: str
    passed: bool
    reason: str
    message: str
    problems: str  # with the notebook as a whole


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
    """The marks of each notebook in turn. Closing the iterator stops the notebooks that are running."""
    limits, known = Limits(seconds, cell_seconds), catalogue.names()
    names = [path.name if path == folder else path.relative_to(folder).as_posix() for path in paths]
    pool = ThreadPoolExecutor(jobs)
    try:
        yield from pool.map(lambda path, name: grade_one(path, name, known, limits), paths, names)
    finally:
        limits.cancelled.set()
        pool.shutdown(cancel_futures=True)


def grade_one(path: Path, name: str, known: Sequence[str], limits: Limits) -> list[Mark]:
    expected = _exercises_of_lesson(path)
    try:
        cells = _code_cells(path)
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        problem = f"it cannot be read as a notebook ({type(error).__name__}: {str(error)[:80]})"
        return [Mark(name, exercise, False, "unreadable", "", problem) for exercise in expected or [""]]
    code = "\n".join(cells.values())
    opened = re.findall(r"""\bexercise\(\s*(?:name\s*=\s*)?["'](\w+)["']""", code)
    expected = list(dict.fromkeys([*expected, *(exercise for exercise in opened if exercise in known)]))
    if not expected and "exercise" not in code:
        return [Mark(name, "", False, "no_exercise", "", "")]

    verdicts, problems = _run(path, cells, expected, limits)
    summary = "; ".join(problems[:MOST_PROBLEMS] + ["and more"] * (len(problems) > MOST_PROBLEMS))
    marks = []
    for exercise in dict.fromkeys([*expected, *verdicts]):
        kind, message = verdicts.get(exercise, ("not_checked", ""))
        marks.append(Mark(name, exercise, kind == "passed", kind, " ".join(message.split()), summary))
    return marks or [Mark(name, "", False, "no_exercise", "", summary)]


def _run(
    path: Path, cells: dict[int, str], expected: list[str], limits: Limits
) -> tuple[dict[str, tuple[str, str]], list[str]]:
    """Run a notebook in a folder of its own, which has copies of the modules that it imports from beside it."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        work, record = Path(temporary, "work"), Path(temporary, "verdicts")
        work.mkdir()
        for module in re.findall(r"^\s*(?:from|import) (\w+)", "\n".join(cells.values()), re.MULTILINE):
            if (beside := path.with_name(f"{module}.py")).is_file():
                shutil.copyfile(beside, work / beside.name)
        call = f"__import__('importlib').import_module({recorder.__name__!r})"
        before = f"{call}.start({str(record)!r})"
        after = f"{call}.check_the_rest({str(record)!r}, {expected!r}, globals())"
        problems = run_cells(cells, before, after, work, limits)
        return recorder.read(record), problems


def _code_cells(path: Path) -> dict[int, str]:
    """The code, by each cell's place in the notebook. A line that installs packages would affect later notebooks."""
    cells = enumerate(json.loads(path.read_bytes())["cells"], 1)
    sources = {number: "".join(cell["source"]) for number, cell in cells if cell["cell_type"] == "code"}
    return {n: INSTALLS.sub(r"\1pass", source).encode(errors="replace").decode() for n, source in sources.items()}


def _exercises_of_lesson(path: Path) -> list[str]:
    """What a file such as ada_04_coalesced.ipynb should hold, even if it is damaged or its cells were deleted."""
    lessons = [lesson.stem[:2] for lesson in notebooks_dir().glob("*.ipynb") if lesson.stem in path.stem]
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
    """For a spreadsheet, which must not take a learner's text for a formula."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(Mark._fields)
    for mark in marks:
        writer.writerow(int(cell) if isinstance(cell, bool) else csv_cell(cell) for cell in mark)
    return text.getvalue()


def printable(text: str) -> str:
    """Text with no control characters, which a terminal would obey."""
    return "".join(character if character.isprintable() else "?" for character in text)
