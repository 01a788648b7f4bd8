"""`fa-course grade`: which exercises has each learner solved?"""

import os
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def grade(
    folder: Annotated[Path, Argument(help="The learners' notebooks, in this folder or in folders below it.")],
    csv_file: Annotated[Path | None, Option("--csv", help="Save the results as CSV; - prints them.")] = None,
    timeout: Annotated[int, Option(min=1, help="Seconds for each notebook.")] = 600,
    cell_timeout: Annotated[
        int | None, Option(min=1, help="Seconds for each cell. Default: a quarter of --timeout.")
    ] = None,
    jobs: Annotated[int, Option(min=1, help="Notebooks to run at once. Keep it below the number of cores.")] = 1,
    tasks_file: Annotated[
        Path | None, Option("--tasks", help="Judge by the tasks in this Python file, not by the course's.")
    ] = None,
    gradebook_file: Annotated[
        Path | None, Option("--gradebook", help="Save the points as CSV, with a row for each student.")
    ] = None,
    feedback: Annotated[Path | None, Option(help="Write a text file for each student into this folder.")] = None,
    by_file: Annotated[
        bool, Option("--by-file", help="Take students' names from the notebooks' names, even inside folders.")
    ] = False,
) -> None:
    """Execute learners' notebooks, and report each exercise.

    This executes their code with your rights, and it is no sandbox: use a container or an account with nothing to lose.

    Each notebook runs on the emulator, in a temporary folder. Its saved outputs are ignored.
    """
    from fa_course import grading
    from fa_course.bench.results.storage import UTF8_MARK
    from fa_course.grading import gradebook
    from fa_course.grading.marks import Assignment, Score, score_all
    from fa_course.grading.runner import Limits
    from fa_course.paths import write_atomically

    folder = folder.expanduser()
    paths = grading.find_notebooks(folder)
    target = None if csv_file is None or str(csv_file) == "-" else _writable("--csv", csv_file)
    book = gradebook_file and _writable("--gradebook", gradebook_file)
    feedback = feedback and _writable("--feedback", feedback, is_folder=True)
    if target and book and target.resolve() == book.resolve():
        raise ValueError(f"--csv and --gradebook are both {book}: give each a file of its own")
    assignment = Assignment.load(tasks_file and tasks_file.expanduser())
    scores: list[Score] = []
    print(f"Executing the code of {len(paths)} notebook{'s' * (len(paths) > 1)}.", file=sys.stderr)
    try:
        with closing(
            score_all(folder, paths, assignment, Limits(timeout, cell_timeout or timeout / 4), jobs)
        ) as graded:
            for done, found in enumerate(graded, 1):
                scores += found
                name = grading.printable(found[0].mark.notebook)
                print(f"{done} of {len(paths)}: {name}", file=sys.stderr, flush=True)
    except KeyboardInterrupt:
        if scores:
            print(grading.as_table([score.mark for score in scores]))
        print("Stopped before the last notebook. No file was written.", file=sys.stderr)
        raise

    marks = [score.mark for score in scores]
    students = gradebook.students(folder, scores, [tasks_file.stem] if tasks_file else [], by_file)
    tasks = [task for name, task in assignment.tasks.items() if any(mark.exercise == name for mark in marks)]
    if csv_file and not target:
        print(grading.as_csv(marks).rstrip("\n"))
    else:
        print(grading.as_table(marks))
        if tasks_file or book or feedback or any(student.flags for student in students):
            print(f"\n{gradebook.as_totals(students, tasks)}")
    if target:
        write_atomically(target, UTF8_MARK + grading.as_csv(marks))
    if book:
        write_atomically(book, UTF8_MARK + gradebook.as_gradebook(students, tasks))
    if feedback:
        for student in students:
            write_atomically(feedback / f"{student.name}.txt", gradebook.as_feedback(student, tasks))


def _writable(flag: str, path: Path, is_folder: bool = False) -> Path:
    """Refuse a bad place now, and not after an hour of grading."""
    path = path.expanduser()
    if is_folder and path.is_file():
        raise ValueError(f"{flag} {path} is a file: give a folder")
    if not is_folder and (path.is_dir() or str(path) == "-" or path.suffix.lower() in (".ipynb", ".py")):
        raise ValueError(f"{flag} {path} is a folder, a notebook or code: give a name such as grades.csv")
    parent = next(folder for folder in path.absolute().parents if folder.exists())
    if not parent.is_dir() or not os.access(path if path.exists() else parent, os.W_OK):
        raise ValueError(f"{flag} {path} cannot be written: give a place in a folder of your own")
    return path
