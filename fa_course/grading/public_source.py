"""Tasks as the source of a module for students.

The module is written from the tasks' values, not cut out of the instructor's file. So it holds the public fields, the
functions that they name and what those functions use, and nothing else.
"""

import ast
import dataclasses
import dis
import inspect
import linecache
import math
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib import metadata
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from fa_course.exercises import Budget, StepToBeat, Task

PRIVATE = ("solution", "explanation", "wrong", "hidden")
HEAD = '''"""The tasks of {title}. Keep this file beside the notebook. The grader uses its own copy."""

from __future__ import annotations

import numpy
from fa_course.exercises import Budget, StepToBeat, Task

TASKS = {{}}'''


def public_source(tasks: Sequence[Task], title: str) -> str:
    """A module whose dict `TASKS` has the tasks by name, less their `PRIVATE` fields."""
    writer = _Writer(tasks)
    for task in tasks:
        try:
            fields = "".join(f"    {field},\n" for field in writer.fields(task))
        except ValueError as error:
            raise ValueError(f"{task.name} cannot go into a handout: {error}") from None
        writer.blocks.append(f"TASKS[{task.name!r}] = Task(\n{fields})")
    return "\n\n\n".join([HEAD.format(title=title), *writer.blocks]) + "\n"


class _Writer:
    def __init__(self, tasks: Sequence[Task]) -> None:
        self.blocks: list[str] = []
        self.bound: dict[str, Any] = {"numpy": np, "Budget": Budget, "StepToBeat": StepToBeat, "Task": Task}
        self.defined: dict[Any, str] = {}
        self.hidden = [sizes for task in tasks for sizes in task.hidden if sizes not in task.shapes]
        self.solutions = [task.solution for task in tasks if task.solution]

    def fields(self, value: Task | Budget) -> Iterator[str]:
        for field in dataclasses.fields(value):
            given = getattr(value, field.name)
            if field.name not in PRIVATE and given is not field.default:
                yield f"{field.name}={self.expression(given)}"

    def expression(self, value: Any) -> str:
        """Source for a value, after adding the blocks that it needs."""
        match value:
            case np.ndarray() | np.generic():
                array = f"numpy.array({self.expression(value.tolist())}, {value.dtype.name!r})"
                return array if isinstance(value, np.ndarray) else f"{array}[()]"
            case np.dtype():
                return f"numpy.dtype({value.name!r})"
            case float() if not math.isfinite(value):
                return f"float('{value}')"
            case str() if any(solution in textwrap.dedent(value) for solution in self.solutions):
                raise ValueError("a text that students would get holds a whole solution")
            case None | int() | float() | str() | range() | StepToBeat():
                return repr(value)
            case Budget():
                return f"Budget({', '.join(self.fields(value))})"
            case Mapping():
                if any(value is sizes for sizes in self.hidden):
                    raise ValueError("one of its functions uses a variable that holds a hidden case")
                return "{" + ", ".join(f"{self.expression(k)}: {self.expression(v)}" for k, v in value.items()) + "}"
            case list():
                return f"[{', '.join(map(self.expression, value))}]"
            case tuple() if type(value) is tuple:
                return f"({''.join(f'{self.expression(item)}, ' for item in value)})"
            case ModuleType() if _installed(value):
                return self._module(value.__name__)
        name = getattr(value, "__name__", "")
        for home in (getattr(value, "__module__", None), "numpy"):
            if (module := sys.modules.get(home or "")) and _installed(module) and getattr(module, name, None) is value:
                return f"{self._module(module.__name__)}.{name}"
        if isinstance(value, FunctionType):
            return self._function(value)
        raise ValueError(
            f"it uses {name or f'a {type(value).__name__}'}, which cannot be written out. Use plain functions, "
            "numbers, lists, dicts and arrays, and import your own helpers by name: `from helpers import f`."
        )

    def _module(self, name: str) -> str:
        if name != "numpy" and f"import {name}" not in self.blocks:
            self.blocks.append(f"import {name}")
        return name

    def _function(self, function: FunctionType) -> str:
        if function in self.defined:
            return self.defined[function]
        node, text = _definition(function)
        name = text if isinstance(node, ast.Lambda) else node.name
        if isinstance(node, ast.FunctionDef) and node.decorator_list:
            raise ValueError(f"`{name}` has a decorator. Use a plain function.")
        self.defined[function] = name
        enclosed = dict(inspect.getclosurevars(function).nonlocals)
        for used in _globals_of(function.__code__):
            if used in function.__globals__:
                self._bind(used, function.__globals__[used])
        if isinstance(node, ast.Lambda) or enclosed or _has_computed_defaults(node):
            text = self._with_values(function, node, text, enclosed)
        if isinstance(node, ast.Lambda):
            del self.defined[function]
            return text
        if self.bound.get(name, function) is not function or list(self.defined.values()).count(name) > 1:
            self.defined[function] = alias = f"{name}_{len(self.defined)}"
            body = textwrap.indent(text, "    ")
            text = f"def {alias}():\n{body}\n    return {name}\n\n\n{alias} = {alias}()"
        self.blocks.append(text)
        return self.defined[function]

    def _with_values(
        self, function: FunctionType, node: ast.FunctionDef | ast.Lambda, text: str, enclosed: dict[str, Any]
    ) -> str:
        """A function's source, with the values of its defaults, inside a scope that has its closure's variables."""
        if _has_computed_defaults(node):
            node.args.defaults = [self._parsed(value) for value in function.__defaults__ or ()]
            named = function.__kwdefaults__ or {}
            node.args.kw_defaults = [
                self._parsed(named[a.arg]) if a.arg in named else None for a in node.args.kwonlyargs
            ]
            text = ast.unparse(node)
        values = ", ".join(f"{name}={self.expression(value)}" for name, value in enclosed.items())
        if isinstance(node, ast.Lambda):
            return f"(lambda {values}: {ast.unparse(node)})()" if enclosed else ast.unparse(node)
        body, name = textwrap.indent(text, "    "), node.name
        return f"def {name}({values}):\n{body}\n    return {name}\n\n\n{name} = {name}()" if enclosed else text

    def _parsed(self, value: Any) -> ast.expr:
        return ast.parse(self.expression(value), mode="eval").body

    def _bind(self, name: str, value: Any) -> None:
        """Give the module a global that a function uses."""
        if name not in self.bound:
            if name in self.defined.values() and not (callable(value) and self.defined.get(value) == name):
                raise ValueError(f"two different things are called `{name}`. Rename one.")
            self.bound[name] = value
            if (source := self.expression(value)) != name:
                self.blocks.append(f"{name} = {source}")
        elif self.bound[name] is not value:
            raise ValueError(f"two different things are called `{name}`. Rename one.")


def _installed(module: ModuleType) -> bool:
    """Whether students have a module too: it is Python's, the course's or a package's."""
    top, file = module.__name__.partition(".")[0], Path(getattr(module, "__file__", None) or "")
    if top in (*sys.stdlib_module_names, "fa_course") or {"site-packages", "dist-packages"} & set(file.parts):
        return True
    return any(file.is_relative_to(str(metadata.distribution(name).locate_file(""))) for name in _owners().get(top, ()))


_owners = cache(metadata.packages_distributions)  # also of packages that lie elsewhere, as on a cluster


def _has_computed_defaults(node: ast.FunctionDef | ast.Lambda) -> bool:
    return any(not isinstance(value, ast.Constant | None) for value in (*node.args.defaults, *node.args.kw_defaults))


def _globals_of(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _globals_of(inner)


def _definition(function: FunctionType) -> tuple[ast.FunctionDef | ast.Lambda, str]:
    """A function's syntax and text. Of several lambdas on a line, it is the smallest that holds all its code."""
    code = function.__code__
    lines = linecache.getlines(code.co_filename)
    spots = [(line, column) for line, _, column, end in code.co_positions() if line and column is not None and end]
    for node in reversed(list(ast.walk(ast.parse("".join(lines))))):
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            if min([node.lineno, *(part.lineno for part in node.decorator_list)]) == code.co_firstlineno:
                return node, textwrap.dedent("".join(lines[node.lineno - 1 : node.end_lineno])).rstrip()
        elif isinstance(node, ast.Lambda) and code.co_name == "<lambda>" and node.lineno == code.co_firstlineno:
            start, end = (node.lineno, node.col_offset), (node.end_lineno or 0, node.end_col_offset or 0)
            if all(start <= spot <= end for spot in spots):
                return node, ast.unparse(node)
    raise ValueError(f"the source of `{code.co_name}` cannot be found. Define it in the file of tasks.")
