"""Finds the syntax tree of a function, in a file or in a notebook cell."""

import ast
import copy
import linecache
import sys
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from fa_course.emulator.errors import KernelError
from fa_course.emulator.result import FunctionSource
from fa_course.emulator.translate.loop_else import without_loop_else


@lru_cache(maxsize=64)
def _definitions(text: str) -> dict[tuple[str, int], ast.FunctionDef]:
    """Every `def` in a text, by its name and by the line of its first decorator."""
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return {}
    found = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    return {(node.name, min([node.lineno, *(part.lineno for part in node.decorator_list)])): node for node in found}


def _unfiled_texts() -> Iterator[str]:
    """Where code without a file may have come from: `python -c`, or a cell under a magic such as `%%time`."""
    if "-c" in sys.orig_argv[:-1]:
        yield sys.orig_argv[sys.orig_argv.index("-c") + 1]
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is None:
        return
    for cell in reversed(shell.history_manager.input_hist_raw):
        if cell.lstrip().startswith("%%"):
            yield shell.transform_cell(cell.lstrip().partition("\n")[2])


def _compiles_to(text: str, code: CodeType) -> bool:
    """Whether a text holds this very function, and not another version of it."""

    def essence(one: CodeType) -> tuple[object, ...]:
        return one.co_name, one.co_names, one.co_varnames, one.co_consts, list(one.co_positions())[-2:]

    pending = [compile(text, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)]
    while pending:
        candidate = pending.pop()
        if essence(candidate) == essence(code):
            return True
        pending += [constant for constant in candidate.co_consts if isinstance(constant, CodeType)]
    return False


def _as_definition(text: str, code: CodeType) -> ast.FunctionDef | None:
    """A lambda, as the `def` that does the same. Of several on a line, it is the smallest that holds all its code."""
    spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if d]
    try:
        found = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Lambda)]
    except (SyntaxError, ValueError):
        return None
    for node in reversed(found):
        start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
        if node.lineno == code.co_firstlineno and all(start <= first and last <= end for first, last in spans):
            definition: Any = ast.parse("def anonymous(): pass").body[0]
            definition.args, definition.body = node.args, [ast.copy_location(ast.Return(node.body), node.body)]
            return ast.copy_location(definition, node)
    return None


@lru_cache(maxsize=1024)
def find_source(function: FunctionType) -> tuple[ast.FunctionDef, FunctionSource]:
    code = function.__code__
    key = code.co_name, code.co_firstlineno
    linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    node = _as_definition(text, code) if code.co_name == "<lambda>" else None
    if node is None and key not in _definitions(text):
        text = next((text for text in _unfiled_texts() if key in _definitions(text) and _compiles_to(text, code)), "")
    if not text:
        raise KernelError(
            "unsupported",
            f"the source of `{code.co_name}` cannot be found, and the emulator runs a kernel from its source.",
            "Define it with `def` in a file or a notebook cell, not with exec or at the plain Python prompt. "
            "If its file has changed since it was imported, import it again.",
            code.co_filename,
            code.co_firstlineno,
        )
    node = node or _definitions(text)[key]
    lines = tuple(text.split("\n")[code.co_firstlineno - 1 : node.end_lineno])
    return without_loop_else(node), FunctionSource(code.co_name, code.co_filename, code.co_firstlineno, lines)


@lru_cache(maxsize=1024)
def as_definition(node: ast.FunctionDef | ast.Lambda) -> ast.FunctionDef:
    """A `lambda` as the `def` that it stands for."""
    if isinstance(node, ast.FunctionDef):
        return node
    definition: Any = ast.parse("def anonymous(): return").body[0]
    definition.args, definition.body[0].value = node.args, node.body
    ast.copy_location(definition.body[0], node.body)
    return ast.copy_location(definition, node)


@lru_cache(maxsize=1024)
def moved_to(function: FunctionType, line: int) -> ast.FunctionDef:
    """A function as if all of it stood on one line, which then gets its counts and its errors."""
    definition = copy.deepcopy(find_source(function)[0])
    for node in ast.walk(definition):
        vars(node).update(lineno=line, end_lineno=line)
    return definition
