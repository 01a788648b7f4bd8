"""`fa-course tasks`: are an instructor's tasks sound? If so, it can write their handout."""

import textwrap
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option


def tasks(
    file: Annotated[Path, Argument(help="A Python file that defines tasks with fa.Task.")],
    handout_folder: Annotated[
        Path | None, Option("--handout", help="Write a notebook and its module for students into this folder.")
    ] = None,
) -> None:
    """Check your own exercises, and make a handout that has no solution and no hidden case.

    Each solution must pass, and each skeleton and wrong answer must fail.
    """
    from fa_course.exercises.task import number
    from fa_course.grading import handout, task_file

    file, folder = file.expanduser(), handout_folder and handout_folder.expanduser()
    found = task_file.load(file)
    if folder and (folder.is_file() or file.resolve().is_relative_to(folder.resolve())):
        raise ValueError(f"--handout {folder} is a file, or holds {file.name} and its solutions: name a new folder")
    sound = True
    for task in found:
        faults = task_file.faults(task)
        sound &= not faults
        counts = f"points: {number(task.points)}, cases: {len(task.shapes)} and {len(task.hidden)} hidden"
        print(f"{task.name}: {'FAULTY' if faults else f'sound ({counts}, wrong answers: {len(task.wrong)})'}")
        for fault in faults:
            print(textwrap.indent(fault, "    "))
    if not sound:
        print("No handout was written.\n" * bool(folder), end="")
        raise Exit(1)
    if folder:
        written = handout.write(found, file.stem, folder)
        print(f"Wrote {' and '.join(map(str, written))}.")
        if len(written) == 1:
            print(f"Kept {file.stem}.ipynb, which differs from a new one. For a new one, remove it and run this again.")
