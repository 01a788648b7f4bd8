"""A private copy of a learner's code, so that nothing which they define later changes a step that they have made."""

import ast
import inspect
import linecache
import site
import sysconfig
import textwrap
from collections.abc import Iterator, Mapping
from functools import cache, partial
from types import CellType, CodeType, FunctionType
from typing import Any

LIBRARIES = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages(), "<frozen")


def names_in(code: CodeType) -> Iterator[str]:
    """The global names and attributes in some code, its inner functions included."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


class Snapshot:
    """Copies functions with all that they name. A global name in `swaps` gets that value, at any depth."""

    def __init__(self, swaps: Mapping[str, Any]) -> None:
        self.swaps, self.swapped = swaps, set[str]()
        self.files: dict[str, None] = {}  # the learner's files and cells, each after those that it uses
        self._copies: dict[int, Any] = {}
        self._replacements = Snapshot({}) if swaps else self  # one may call the function that it replaces

    def of(self, value: Any) -> Any:
        """A copy of a function, kernel or cached factory. Anything else, and unchanged packaged code, is itself."""
        if isinstance(value, partial):
            return partial(self.of(value.func), *value.args, **value.keywords)
        if not callable(value):
            return value
        if id(value) not in self._copies:
            self._copies[id(value)] = value  # for a function that names itself
            if hasattr(value, "py_func") and (inner := self.of(value.py_func)) is not value.py_func:
                self._copies[id(value)] = type(value)(inner, targetoptions=dict(value.targetoptions))
            elif hasattr(value, "cache_clear") and (inner := self.of(value.__wrapped__)) is not value.__wrapped__:
                self._copies[id(value)] = cache(inner)
            elif isinstance(value, FunctionType):
                self._copies[id(value)] = self._function(value)
        return self._copies[id(value)]

    def _function(self, function: FunctionType) -> FunctionType:
        home, scope = function.__module__ or "", function.__globals__
        packaged = home.startswith("fa_course.kernels.") and home != f"{__package__}.step"
        if not packaged and (home.startswith("fa_course.") or function.__code__.co_filename.startswith(LIBRARIES)):
            return function
        used = [*names_in(function.__code__), *["obstacle"] * (function.__name__ == "plan")]  # it stands beside a plan
        names = [name for name in dict.fromkeys(used) if name in scope]
        values = {name: self._global(name, scope[name]) for name in names}
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        enclosed = [self.of(value) for value in cells]
        if not packaged:
            self.files[function.__code__.co_filename] = None
        elif all(a is b for a, b in zip([*values.values(), *enclosed], [*map(scope.get, names), *cells], strict=True)):
            return function
        kept = {name: scope[name] for name in ("__builtins__", "__name__", "__package__", "__file__") if name in scope}
        copy = FunctionType(function.__code__, kept | values, None, function.__defaults__, (*map(CellType, enclosed),))
        copy.__kwdefaults__, copy.__annotations__ = function.__kwdefaults__, function.__annotations__
        return copy

    def _global(self, name: str, value: Any) -> Any:
        if name not in self.swaps:
            return self.of(value)
        self.swapped.add(name)
        if name == "kernel":  # the other swaps reach into it
            return self.of(self.swaps[name])
        return self._replacements.of(self.swaps[name])

    def text(self) -> str:
        """The learner's files and cells that were met."""
        for file in self.files:
            linecache.checkcache(file)
        return "\n\n".join("".join(linecache.getlines(file)).rstrip() + "\n" for file in self.files)


def edited(source: str, swaps: Mapping[str, Any]) -> str:
    """A file's text with some of its definitions replaced. Those that it only imports are added at its end."""
    for name, value in swaps.items():
        lines = source.splitlines(keepends=True)
        first = end = len(lines)
        for node in ast.parse(source).body:
            if getattr(node, "name", None) == name or [name] == [*map(ast.unparse, getattr(node, "targets", ()))]:
                first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))) - 1
                end = node.end_lineno or end
        source = "".join([*lines[:first], "\n\n" * (first == len(lines)), _definition(name, value), *lines[end:]])
    return source


def _definition(name: str, value: Any) -> str:
    try:
        return textwrap.dedent(inspect.getsource(getattr(value, "py_func", value))).rstrip() + "\n"
    except (OSError, TypeError):  # a constant, or a function that was typed at a prompt
        return f"{name} = {getattr(value, '__name__', None) or repr(value)}\n"
