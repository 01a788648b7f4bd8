"""What a function's own code does, without its words: no comments, docstrings, annotations, messages or names.

An outline comes from the source, which every Python reads alike, but only if that source compiles to the very code in
memory. Where it is gone or has been edited since, the bytecode stands in for it.
"""

import __future__

import ast
import dis
import hashlib
import linecache
import sys
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

_IGNORED = {"annotation", "returns", "type_comment", "type_params", "kind", "ctx", "simple", "msg", "exc", "cause"}
_NAMES = {"id", "arg", "name", "names", "rest", "asname"}  # the fields that hold the name of a variable


class Outline(NamedTuple):
    digest: str
    uses: list[tuple[str, ...]]  # globals and enclosed variables, with their attributes: ("cuda", "threadIdx", "x")
    imports: list[tuple[int, tuple[str, ...] | None, str]]  # level, names and module of each import inside it
    parameters: list[str]
    words: set[str]  # the keywords and strings in it, any of which may name some function's parameter


def digest(parts: Any) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


@lru_cache(4096)
def outline(code: CodeType) -> Outline:
    program = [step for inner in _nested(code) for step in dis.get_instructions(inner) if step.opname != "EXTENDED_ARG"]
    outside = [*code.co_freevars, *(step.argval for step in program if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))]
    imports = [
        (program[at - 2].argval, program[at - 1].argval, step.argval)
        for at, step in enumerate(program)
        if step.opname == "IMPORT_NAME"
    ]
    if (node := _definition(code)) is None:
        words = {word for step in program for word in (*_words(step.argval), step.argrepr)}
        words |= {word for inner in _nested(code) for word in _words(inner.co_consts)}
        whole: list[tuple[str, ...]] = [(name,) for name in dict.fromkeys(outside)]
        return Outline(digest([sys.version, _bytecode(code)]), whole, imports, [], words)
    reader = _Reader()
    # Decorators and defaults have done their work by now, and the live function shows what came of it.
    signature = [getattr(node.args, kind) for kind in ("posonlyargs", "args", "vararg", "kwonlyargs", "kwarg")]
    tree = reader.read([signature, node.body])
    uses = [path for path in reader.paths if path[0] in outside]
    numbers = [reader.numbers[path[0]] for path in uses]
    return Outline(digest([tree, numbers]), uses, imports, reader.parameters, reader.words)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _words(value: Any) -> list[str]:
    if isinstance(value, tuple):
        return [word for item in value for word in _words(item)]
    return [value] if isinstance(value, str) else []


def _bytecode(code: CodeType) -> list[Any]:
    constants = [_bytecode(item) if isinstance(item, CodeType) else item for item in code.co_consts]
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
    return [code.co_code, code.co_exceptiontable, code.co_names, code.co_varnames, code.co_freevars, counts, constants]


def _definition(code: CodeType) -> ast.FunctionDef | ast.Lambda | None:
    linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename))
    flags = code.co_flags & __future__.annotations.compiler_flag | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    for one_by_one in (False, True):  # a file is compiled whole, and a notebook's cell a statement at a time
        functions, compiled = _compiled(text, flags, one_by_one)
        if code in compiled:
            found = functions.get((code.co_name, code.co_firstlineno), [])
            return found[0] if len(found) == 1 else None
    return None


@lru_cache(256)
def _compiled(text: str, flags: int, one_by_one: bool) -> tuple[dict[tuple[str, int], list[Any]], set[CodeType]]:
    """The functions in a text, by name and first line, and all the code that it compiles to."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
            units = [ast.Module([statement], []) for statement in tree.body] if one_by_one else [tree]
            compiled = {code for unit in units for code in _nested(compile(unit, "", "exec", flags, dont_inherit=True))}
    except (SyntaxError, ValueError):
        return {}, set()
    functions: dict[tuple[str, int], list[Any]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            functions.setdefault((getattr(node, "name", "<lambda>"), first), []).append(node)
    return functions, compiled


class _Reader:
    """Turns a syntax tree into nested lists, in which each name is the number of its first appearance."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self.paths: dict[tuple[str, ...], None] = {}
        self.parameters: list[str] = []
        self.words: set[str] = set()

    def read(self, node: Any, attributes: tuple[str, ...] = ()) -> Any:
        match node:
            case list():
                return [self.read(item) for item in node if not _says_nothing(item)]
            case ast.Attribute():
                return ["Attribute", self.read(node.value, (node.attr, *attributes)), node.attr]
            case ast.AnnAssign(value=value) if value:
                return self.read(ast.Assign([node.target], value))
            case ast.Constant():
                self.words.update(_words(node.value))
                return ascii(node.value)
            case ast.keyword():
                self.words.update(_words(node.arg))
                return [node.arg, self.read(node.value)]
            case ast.Name():
                self.paths[node.id, *attributes] = None
            case ast.arg():
                self.parameters.append(node.arg)
        if not isinstance(node, ast.AST):
            return node
        fields = [(name, self._field(node, name, value)) for name, value in sorted(ast.iter_fields(node))]
        kept = [field for field in fields if field[1] is not None and field[1] != []]
        if isinstance(node, ast.ClassDef):  # its variables become attributes, so their names count
            kept.append(("members", sorted(self.numbers.items())))
        return [type(node).__name__, *kept]

    def _field(self, node: ast.AST, name: str, value: Any) -> Any:
        if name in _IGNORED or isinstance(node, ast.ImportFrom) and name in ("module", "level"):
            return None
        if name in _NAMES and (names := _words(tuple(value) if isinstance(value, list) else value)):
            return [self.numbers.setdefault(one.partition(".")[0], len(self.numbers)) for one in names]
        if isinstance(node, ast.JoinedStr):  # only some Pythons put empty pieces into an f-string
            value = [piece for piece in value if getattr(piece, "value", None) != ""]
        return self.read(value)


def _says_nothing(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
