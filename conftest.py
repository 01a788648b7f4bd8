"""Which notebook outputs `pytest --nbval` compares with the saved ones. Every cell runs, asserts and all, regardless.

The saved outputs come from the emulator. They are all compared, except those of a cell that is tagged
`nbval-ignore-output` or that uses one of the names below, directly or through a variable.
"""

import ast
from collections.abc import Iterable, Iterator
from itertools import groupby

import pytest

# What these give depends on which toolkit and which PyTorch are installed.
VARY_WITH_THE_INSTALL = {"compare", "compiler_report", "torch", "transformers"}
# On a GPU these measure or name it, where the emulator shows recorded results.
VARY_WITH_THE_GPU = {
    "backend",
    "benchmark",
    "ceilings",
    "default_device",
    "estimate",
    "time_kernel",
    "timing_demo",
    "tune",
}


def pytest_configure(config: pytest.Config) -> None:
    if getattr(config.option, "nbval", False) and not config.option.nbval_sanitize_with:
        config.option.nbval_sanitize_with = str(config.rootpath / "tests" / "nbval.cfg")


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    cells = [item for item in items if item.path.suffix == ".ipynb"]
    if not cells:
        return
    from fa_course.hardware import backend

    names = VARY_WITH_THE_INSTALL | (VARY_WITH_THE_GPU if backend() == "gpu" else set())
    for _, group in groupby(cells, key=lambda item: item.path):
        notebook = list(group)
        for item, varies in zip(notebook, cells_that_use(names, (item.cell.source for item in notebook)), strict=True):
            if varies:
                item.options["check"] = False


def cells_that_use(names: set[str], sources: Iterable[str]) -> Iterator[bool]:
    """For each cell of a notebook, whether it uses one of the names, or a variable or function that came from one."""
    from IPython.core.inputtransformer2 import TransformerManager

    derived: set[str] = set()
    for source in sources:
        varies = False
        for statement in ast.parse(TransformerManager().transform_cell(source)).body:
            nodes = list(ast.walk(statement))
            variables = [node for node in nodes if isinstance(node, ast.Name)]
            read = {node.id for node in variables if isinstance(node.ctx, ast.Load)}
            attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
            if isinstance(statement, ast.FunctionDef):
                written = {statement.name}
            else:
                written = {node.id for node in variables if isinstance(node.ctx, ast.Store)}
            if (read | attributes) & names or read & derived:
                varies = True
                derived |= written | _containers_filled(nodes)
            elif isinstance(statement, ast.Assign | ast.FunctionDef):
                derived -= written
        yield varies


def _containers_filled(nodes: list[ast.AST]) -> set[str]:
    """The `times` of `times[n] = ...` and of `times.append(...)`."""
    containers = [node.value for node in nodes if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)]
    containers += [node.value for node in nodes if isinstance(node, ast.Attribute) and node.attr == "append"]
    return {node.id for node in containers if isinstance(node, ast.Name)}
