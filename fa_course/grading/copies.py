"""Knowing an answer that is one of the package's own kernels, whatever its names, comments and layout."""

import ast
import copy
import hashlib
from collections.abc import Iterable
from functools import cache

from fa_course.exercises import answer, catalogue
from fa_course.hardware import Kernel


def digests(kernel: Kernel) -> list[str]:
    """One for the kernel and for each of the learner's device functions."""
    return [_digest(part.tree) for part in answer.parts(kernel)] if hasattr(kernel, "py_func") else []


def original(found: Iterable[str]) -> str:
    """What an answer with these digests is a copy of, or an empty string."""
    own = set(found)
    return next((name for name, needed in _packaged().items() if needed <= own), "") if own else ""


@cache
def _packaged() -> dict[str, set[str]]:
    known = {}
    for task in (task for lesson in catalogue.lessons() for task in catalogue.tasks_of(lesson)):
        known[f"the packaged solution of {task.name}"] = set(map(_digest, _functions(task.solution)))
    for file in sorted((answer.COURSE / "kernels").glob("*/*.py")):
        for function in _functions(file.read_text(encoding="utf-8")):
            decorators = "".join(map(ast.unparse, function.decorator_list))
            if "cuda.jit" in decorators and "device=True" not in decorators:
                known[f"{function.name} of the packaged {file.parent.name} step {file.stem}"] = {_digest(function)}
    return known


def _functions(source: str) -> list[ast.FunctionDef]:
    return [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef)]


def _digest(function: ast.FunctionDef) -> str:
    """Of the body, less its docstring, with each variable numbered by its first appearance."""
    body = [line for line in function.body if not (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))]
    tree = ast.Module(copy.deepcopy(body), [])
    numbers = {parameter.arg: index for index, parameter in enumerate(function.args.args)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = f"v{numbers.setdefault(node.id, len(numbers))}"
    return hashlib.sha256(ast.unparse(tree).encode()).hexdigest()[:16]
