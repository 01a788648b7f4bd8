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
) -> None:
    """Execute learners' notebooks, and report each exercise.

    This executes their code with your rights, and it is no sandbox: use a container or an account with nothing to lose.

    Each notebook runs on the emulator, in a temporary folder. Its saved outputs are ignored.
    """
    from fa_course import grading
    from fa_course.bench.results.storage import UTF8_MARK
    from fa_course.paths import write_atomically

    folder = folder.expanduser()
    paths = grading.find_notebooks(folder)
    target = None if csv_file is None or str(csv_file) == "-" else _writable(csv_file.expanduser())
    marks: list[grading.Mark] = []
    print(f"Executing the code of {len(paths)} notebook{'s' * (len(paths) > 1)}.", file=sys.stderr)
    try:
        with closing(grading.grade_all(folder, paths, timeout, cell_timeout or timeout / 4, jobs)) as graded:
            for done, found in enumerate(graded, 1):
                marks += found
                print(f"{done} of {len(paths)}: {grading.printable(found[0].notebook)}", file=sys.stderr, flush=True)
    except KeyboardInterrupt:
        if marks:
            print(grading.as_table(marks))
        print("Stopped before the last notebook. No file was written.", file=sys.stderr)
        raise
    print(grading.as_csv(marks).rstrip("\n") if csv_file and not target else grading.as_table(marks))
    if target:
        write_atomically(target, UTF8_MARK + grading.as_csv(marks))


def _writable(path: Path) -> Path:
    """Refuse a bad --csv now, and not after an hour of grading."""
    if path.is_dir() or path.suffix.lower() == ".ipynb":
        raise ValueError(f"--csv {path} is a folder or a notebook: give a name such as grades.csv")
    parent = next(folder for folder in path.absolute().parents if folder.exists())
    if not parent.is_dir() or not os.access(path if path.exists() else parent, os.W_OK):
        raise ValueError(f"--csv {path} cannot be written: give a file in a folder of your own")
    return path
