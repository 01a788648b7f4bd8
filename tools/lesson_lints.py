"""What can be found wrong with a lesson without running it."""

import ast
import importlib
import inspect
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import nbformat
import try_it
from cell_names import names_of, parse
from nbformat import NotebookNode

import fa_course as fa
from fa_course import ops
from fa_course.paths import notebooks_dir

EXPERIMENTS = (ops.ABLATION, ops.TILE_SEARCH)  # settings of one kernel, which lessons time and do not teach


def code_cells(notebook: NotebookNode) -> dict[int, str]:
    return {number: cell.source for number, cell in enumerate(notebook.cells) if cell.cell_type == "code"}


def bare_asserts(notebook: NotebookNode) -> Iterator[str]:
    for number, source in code_cells(notebook).items():
        for node in ast.walk(parse(source)):
            if isinstance(node, ast.Assert) and node.msg is None:
                yield f"cell {number}: `{ast.unparse(node)}` has no message"


def reused_names(notebook: NotebookNode) -> Iterator[str]:
    """A name that passes between cells must have one meaning, or the order in which they ran would matter."""
    cells = {number: names_of(source) for number, source in code_cells(notebook).items()}
    shared = set().union(*(names.needs for names in cells.values()))
    reads = {function: read for names in cells.values() for function, read in names.called_with.items()}
    while more := set().union(*(reads.get(name, ()) for name in shared)) - shared:
        shared |= more
    for name in sorted(shared):
        setters = {number: names.sets[name] for number, names in cells.items() if name in names.sets}
        if len({origin or number for number, origin in setters.items()}) > 1:
            yield f"`{name}` is set in cells {', '.join(map(str, setters))} and passes between cells: rename one"


def taught_steps(path: Path) -> list[fa.Step]:
    ladders = [ladder for ladder in ops.operations().values() if ladder not in EXPERIMENTS]
    steps = [step for ladder in ladders for step in ladder.steps.values()]
    return [step for step in steps if f"{step.lesson:02}{step.lesson_letter}" == path.stem.partition("_")[0]]


def offered_steps(notebook: NotebookNode) -> list[fa.Step]:
    return [try_it.declaration(cell)[1] for cell in notebook.cells if try_it.tagged(cell, try_it.TAG)]


def unoffered_steps(notebook: NotebookNode, path: Path) -> Iterator[str]:
    offered = offered_steps(notebook)
    for step in taught_steps(path):
        if step not in offered:
            yield f"it teaches {step.ladder} {step.name}, which has no cell with the tag {try_it.TAG}"


def unshown_functions(notebook: NotebookNode, path: Path) -> Iterator[str]:
    """Device functions that the lesson's kernels call, and that neither it nor an earlier lesson shows."""
    roots = [step.planner for step in [*taught_steps(path), *offered_steps(notebook)]]
    for node in (node for source in code_cells(notebook).values() for node in ast.walk(parse(source))):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("fa_course.kernels."):
            roots += [getattr(importlib.import_module(node.module), alias.name, None) for alias in node.names]
    earlier = [lesson for lesson in notebooks_dir().glob("*.ipynb") if lesson.name < path.name]
    shown = "\n".join([_text(notebook), *map(_text_of_file, earlier)])
    for name, function in sorted(try_it.device_functions(*roots).items()):
        signature = re.search(r"def .*", inspect.getsource(function))[0]
        if signature not in shown:
            yield f"no lesson so far shows `{name}` of {function.__module__}: use fa.show.source"


def _text(notebook: NotebookNode) -> str:
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    views = [output.get("data", {}).get("text/plain", "") for output in outputs]
    return "\n".join([*(cell.source for cell in notebook.cells), *views])


@cache
def _text_of_file(path: Path) -> str:
    return _text(nbformat.read(path, as_version=4))


def faults(notebook: NotebookNode, path: Path) -> list[str]:
    found = [*try_it.faults(notebook), *bare_asserts(notebook), *reused_names(notebook)]
    return [*found, *unoffered_steps(notebook, path), *unshown_functions(notebook, path)]
