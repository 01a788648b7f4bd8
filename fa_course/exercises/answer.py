"""The source of an answer: its kernel, and the learner's own device functions."""

import ast
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

from fa_course.emulator import KernelError
from fa_course.emulator.result import FunctionSource
from fa_course.emulator.translate.source import find_source
from fa_course.hardware import Kernel

COURSE = Path(__file__).parent.parent


class Part(NamedTuple):
    function: Any  # mypy would take a FunctionType here for a method
    tree: ast.FunctionDef
    source: FunctionSource

    def place(self, line: int) -> tuple[str, int, str]:
        """The file, number and text of one of its lines."""
        return self.source.file, line, self.source.lines[line - self.source.first_line]


def in_course(file: str) -> bool:
    return Path(file).is_relative_to(COURSE)


def parts(kernel: Kernel) -> list[Part]:
    """The kernel, and the device functions that it calls from its own notebook or file."""
    found = []
    for function in _reached(kernel.py_func, set()):
        if function.__globals__ is kernel.py_func.__globals__:
            try:
                found.append(Part(function, *find_source(function)))
            except KernelError:
                continue
    return found


def words(kernel: Kernel) -> set[str]:
    """The global names and attributes that a kernel uses, also through device functions."""
    return {name for function in _reached(kernel.py_func, set()) for name in function.__code__.co_names}


def first_gap(kernel: Kernel) -> tuple[str, int, str] | None:
    """The place of a line that still has a `...`."""
    for part in parts(kernel):
        nodes = list(ast.walk(part.tree))
        indices = {index for node in nodes if isinstance(node, ast.Subscript) for index in ast.walk(node.slice)}
        if gaps := [node for node in nodes if isinstance(node, ast.Constant) and node.value is ...]:
            return part.place(min(gaps, key=lambda gap: (gap in indices, gap.lineno)).lineno)
    return None


def caller(kernel: Kernel, file: str, line: int) -> tuple[str, int, str] | None:
    """The place of the learner's first call that leads to a line of the course's own device functions."""
    for part in parts(kernel):
        calls = [node for node in ast.walk(part.tree) if isinstance(node, ast.Call)]
        for call in sorted(calls, key=lambda node: node.lineno):
            called = _device_function(part.function, ast.unparse(call.func))
            if called and in_course(called.__code__.co_filename):
                codes = [function.__code__ for function in _reached(called, set())]
                if any((code.co_filename, number) == (file, line) for code in codes for *_, number in code.co_lines()):
                    return part.place(call.lineno)
    return None


def _device_function(function: FunctionType, name: str) -> FunctionType | None:
    called = getattr(function.__globals__.get(name), "py_func", None)
    return called if isinstance(called, FunctionType) else None


def _reached(function: FunctionType, seen: set[FunctionType]) -> Iterator[FunctionType]:
    seen.add(function)
    yield function
    for name in function.__code__.co_names:
        if (called := _device_function(function, name)) and called not in seen:
            yield from _reached(called, seen)
