"""The hash of a step: of its code, and of the constants, device functions and primitives that its code names.

It is worked out from the source alone, so it needs no compiler and is the same on every Python. Comments, docstrings,
annotations, error messages, layout and code that the step never names do not count.
"""

import ast
import hashlib
import importlib
import json
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).resolve().parent.parent
IGNORED_FIELDS = {"annotation", "returns", "type_comment", "type_params", "kind", "ctx", "simple"}

Place = tuple[str, str | None]  # a module, and a name in it or None for the module itself


def step_hash(step: Any) -> str:
    """The hash of a `Step`: of its module's `plan` and `kernel`, and of the settings that it gives them."""
    code = code_hash(step.module_name, ("plan", "kernel"))
    return _digest([code, ascii(step.settings)]) if step.settings else code


def statement_hash(statement: ast.stmt) -> tuple[str, set[str]]:
    """The hash of one statement by itself, and the names in it."""
    return _digest(_plain(statement)), {path[0] for path in _paths(statement)}


@cache
def code_hash(module: str, names: Sequence[str], package: Path = PACKAGE) -> str:
    """The hash of some names in a module of `package`, and of all that they reach in that package."""
    found = [place for name in names for place in _resolve((module, name), (), package)]
    if not found:
        raise ValueError(f"{module} defines none of {', '.join(names)}")
    parts: list[Any] = []
    for home, name in found:  # grows as it goes
        for statement in _definitions(home, package)[name or ""]:
            code, reached = _summary(home, statement, package)
            found += [place for place in reached if place not in found]
            parts.append([code, [found.index(place) for place in reached]])
    for home in dict.fromkeys(home for home, _ in found):
        parts += _data_files(home, package)
    return _digest(parts)


@cache
def _summary(module: str, statement: ast.stmt, package: Path) -> tuple[str, list[Place]]:
    """The hash of one statement's own code, and the definitions that it names."""
    paths = dict.fromkeys(_paths(statement))
    reached = dict.fromkeys(place for path in paths for place in _follow(module, statement, path, package))
    return _digest(_plain(statement)), list(reached)


def _digest(parts: list[Any]) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


@cache
def _file(module: str, package: Path) -> Path | None:
    top, *rest = module.split(".")
    path = package.joinpath(*rest)
    options = (path / "__init__.py", path.with_suffix(".py")) if top == package.name else ()
    return next((option for option in options if option.is_file()), None)


@cache
def _definitions(module: str, package: Path) -> dict[str, list[ast.stmt]]:
    """The top-level statements that give each name of a module its value."""
    file = _file(module, package)
    table: dict[str, list[ast.stmt]] = {}
    for statement in ast.parse(file.read_bytes()).body if file else ():
        for name in dict.fromkeys(_bound(statement)):
            table.setdefault(name, []).append(statement)
    return table


def _bound(node: ast.AST) -> Iterator[str]:
    """The names that a statement sets or changes."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):  # as in TABLE.update(...)
        yield from (path[0] for path in _paths(node.value.func))
    elif isinstance(getattr(node, "ctx", None), ast.Store) and not isinstance(node, ast.Tuple | ast.List):
        yield from [path[0] for path in _paths(node)][:1]
    elif not isinstance(node, ast.comprehension):
        for child in ast.iter_child_nodes(node):
            yield from _bound(child)


def _imports(module: str, statement: ast.stmt, name: str, package: Path) -> Iterator[Place]:
    """Where the imports inside a statement take `name` from."""
    file = _file(module, package)
    parents = module.split(".") + ["__init__"] * bool(file and file.stem == "__init__")
    for node in _import_nodes(statement):
        for alias in node.names:
            if name not in _bound(alias):
                continue
            if isinstance(node, ast.Import):
                yield alias.name if alias.asname else name, None
            else:
                start = parents[: -node.level] if node.level else []
                yield ".".join([*start, *filter(None, [node.module])]), alias.name


@cache
def _import_nodes(statement: ast.stmt) -> list[ast.Import | ast.ImportFrom]:
    return [node for node in ast.walk(statement) if isinstance(node, ast.Import | ast.ImportFrom)]


def _resolve(place: Place, attributes: Sequence[str], package: Path) -> Iterator[Place]:
    """The definitions behind a name and its attributes, through any number of imports."""
    module, name = place
    if _file(module, package) is None:
        return
    if name is None:
        if attributes:
            yield from _resolve((module, attributes[0]), attributes[1:], package)
        else:  # the module is handed on whole, so any of it may be used
            for other in _definitions(module, package):
                yield from _resolve((module, other), ("",), package)
        return
    statements = _definitions(module, package).get(name, [])
    sources = [source for statement in statements for source in _imports(module, statement, name, package)]
    if any(not isinstance(statement, ast.Import | ast.ImportFrom) for statement in statements):
        yield place
    if name and (not statements or place in sources):
        yield from _resolve((f"{module}.{name}", None), attributes, package)
    for source in sources:
        if source != place:
            yield from _resolve(source, attributes, package)


def _follow(module: str, statement: ast.stmt, path: Sequence[str], package: Path) -> Iterator[Place]:
    for source in _imports(module, statement, path[0], package):
        yield from _resolve(source, path[1:], package)
    if path[0] in _definitions(module, package):
        yield from _resolve((module, path[0]), path[1:], package)


@cache
def _children(node: ast.AST) -> list[tuple[str, Any]]:
    """The fields of a node that affect what it does, in an order that no Python version changes."""
    if isinstance(node, ast.Raise | ast.Import | ast.ImportFrom):
        return []
    kept = []
    for name, value in sorted(ast.iter_fields(node)):
        if isinstance(value, list):
            value = [item for item in value if not _says_nothing(item, node)]
        if name not in IGNORED_FIELDS and value is not None and value != []:
            kept.append((name, value))
    return kept


def _says_nothing(item: Any, parent: ast.AST) -> bool:
    """A docstring, or an empty piece of an f-string, which only some Pythons make."""
    if isinstance(parent, ast.JoinedStr):
        return isinstance(item, ast.Constant) and item.value == ""
    return isinstance(item, ast.Expr) and isinstance(item.value, ast.Constant)


def _paths(node: Any) -> Iterator[tuple[str, ...]]:
    """Each name in some code, with the attributes that follow it: `a.b.c` gives ("a", "b", "c")."""
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes, node = [node.attr, *attributes], node.value
    if isinstance(node, ast.Name):
        yield (node.id, *attributes)
    elif isinstance(node, ast.AST):
        fields = _children(node)
        for _, value in reversed(fields) if isinstance(node, ast.Subscript) else fields:  # the array, then its index
            for child in value if isinstance(value, list) else [value]:
                yield from _paths(child)


def _plain(node: Any) -> Any:
    if isinstance(node, list):
        return [_plain(item) for item in node]
    if isinstance(node, ast.AnnAssign) and node.value:
        return _plain(ast.Assign([node.target], node.value))
    if isinstance(node, ast.AST):
        return [type(node).__name__, *([name, _plain(value)] for name, value in _children(node))]
    return ascii(node)


def _data_files(module: str, package: Path) -> list[str]:
    """The contents of the files that a module lists in `DATA_FILES`, which are paths from its own folder."""
    file, statements = _file(module, package), _definitions(module, package).get("DATA_FILES")
    if file is None or not statements:
        return []
    try:
        names = ast.literal_eval(getattr(statements[-1], "value", statements[-1]))
    except ValueError:  # not a plain list of names
        names = importlib.import_module(module).DATA_FILES
    paths = [file.parent / name for name in names]
    return [path.read_bytes().replace(b"\r\n", b"\n").hex() if path.is_file() else "" for path in paths]
