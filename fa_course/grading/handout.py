"""What students get: a notebook, and beside it a module with the public part of each task."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from fa_course.exercises import Task, cells, views
from fa_course.exercises.checker import judge
from fa_course.exercises.task import PRELUDE, number
from fa_course.paths import write_atomically
from fa_course.workspace import SOLUTION_TAG

from . import task_file
from .public_source import public_source

SUFFIX = "_handout"  # by which `grade` knows the module, and puts the real tasks in its place
KERNEL = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}


def write(tasks: Sequence[Task], title: str, folder: Path) -> list[Path]:
    """Write the two files. The notebook is never overwritten, since an instructor may have added to it."""
    module = re.sub(r"\W|^(?=\d)", "_", title) + SUFFIX
    source = public_source(tasks, module.removesuffix(SUFFIX))
    _try_out(source, tasks)
    module_file, notebook_file = folder / f"{module}.py", folder / f"{title}.ipynb"
    notebook = nbformat.writes(_notebook(tasks, title, module)) + "\n"
    write_atomically(module_file, source)
    if notebook_file.exists() and notebook_file.read_bytes() != notebook.encode():
        return [module_file]
    write_atomically(notebook_file, notebook)
    return [module_file, notebook_file]


def _try_out(source: str, tasks: Sequence[Task]) -> None:
    """The students' copy of a task must show, and must pass the solution."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "handout.py")
        file.write_text(f"{source}\nLISTED = list(TASKS.values())\n", encoding="utf-8")
        for task, public in zip(tasks, task_file.load(file), strict=True):
            views.task_text(public)
            if reason := task_file.unusable(public):
                raise ValueError(f"{task.name} does not work in the handout: {reason}")
            if not (verdict := judge(public, task.load(task.solution))).passed:
                raise ValueError(f"{task.name} does not work in the handout, where the solution fails.\n{verdict}")


def _notebook(tasks: Sequence[Task], title: str, module: str) -> nbformat.NotebookNode:
    opening = (
        f"# {title}\n\nKeep `{module}.py` in this notebook's folder. Run each cell with Shift+Enter, and replace each "
        "`...` with your code. Hand in the notebook. It will be run again from the top, and may be tried on more cases."
    )
    found = [new_markdown_cell(opening), new_code_cell("\n".join([*PRELUDE.values(), f"from {module} import TASKS"]))]
    for task in tasks:
        worth = f"{number(task.points)} point{'s' * (task.points != 1)}"
        if task.budgets:
            worth += f", or {number(task.points * task.over_budget)} if it is right but over budget"
        variable = f"{task.name}_task"
        found.append(new_markdown_cell(f"## {task.title}\n\n{worth}."))
        found.append(new_code_cell(f'{variable} = fa.exercise(TASKS["{task.name}"])'))
        found += [c for c in cells.cells_of(task, variable) if c.source and SOLUTION_TAG not in c.metadata["tags"]]
    for index, cell in enumerate(found):
        cell.id = f"cell-{index}"
    return new_notebook(cells=found, metadata=KERNEL)
