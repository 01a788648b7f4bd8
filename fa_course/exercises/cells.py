"""The cells of a lesson that come from its task: the skeleton, the folded hints and the folded solution."""

import re

from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell

from fa_course.workspace import HINTS_TAG, SOLUTION_TAG

from . import catalogue
from .task import PRELUDE, Task

SKELETON_TAG = "skeleton"
OPENING = re.compile(r"""^(\w+) = fa\.exercise\(["'](\w+)["']\)""", re.MULTILINE)


def cells_of(task: Task, variable: str) -> list[NotebookNode]:
    """What follows the cell `variable = fa.exercise(name)`."""
    hints = "\n\n".join(_folded(f"Hint {number}", hint) for number, hint in enumerate(task.hints, 1))
    solution = _folded("Solution", f"```python\n{task.solution}\n```\n\n{task.explanation}".strip())
    return [
        new_code_cell(f"{task.skeleton}\n\n\n{variable}.check({task.name})", metadata={"tags": [SKELETON_TAG]}),
        new_markdown_cell(hints, metadata={"tags": [HINTS_TAG]}),
        new_markdown_cell(solution, metadata={"tags": [SOLUTION_TAG]}),
    ]


def openings(cell: NotebookNode) -> list[tuple[str, str]]:
    """The variable and the name of each exercise that a cell opens."""
    return OPENING.findall(cell.source) if cell.cell_type == "code" else []


def refreshed(notebook: NotebookNode) -> list[NotebookNode]:
    """A lesson's cells, with those that come from tasks made afresh."""
    cells, after_opening = [], False
    for cell in notebook.cells:
        if not (after_opening and {SKELETON_TAG, HINTS_TAG, SOLUTION_TAG} & set(cell.metadata.get("tags", []))):
            cells.append(cell)
            after_opening = bool(openings(cell))
        for variable, name in openings(cell):
            cells += cells_of(catalogue.find(name), variable)
    return cells


def faults(notebook: NotebookNode) -> list[str]:
    """How a lesson disagrees with its tasks."""
    found = []
    if list(map(_essence, notebook.cells)) != list(map(_essence, refreshed(notebook))):
        found.append("a skeleton, hint or solution differs from its task (a skeleton must be as ruff formats it)")
    opened = [pair for cell in notebook.cells for pair in openings(cell)]
    if len(dict(opened)) < len(opened):
        found.append("two exercises share a variable, so running the first again would check it against the second")
    code = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
    for _, name in opened:
        for word, statement in PRELUDE.items():
            used = re.search(rf"(?<![\w.]){word}\b", catalogue.find(name).solution)
            if used and not re.search(rf"^(from \S+ )?import .*\b{word}\b", code, re.MULTILINE):
                found.append(f"the solution of {name} needs `{statement}`")
    return found


def _essence(cell: NotebookNode) -> tuple[str, str, list[str]]:
    return cell.cell_type, cell.source, cell.metadata.get("tags", [])


def _folded(summary: str, markdown: str) -> str:
    return f"<details>\n<summary>{summary}</summary>\n\n{markdown}\n\n</details>"
