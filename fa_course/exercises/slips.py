"""Reading an answer's source: for gaps of the skeleton, and for slips that are legal Python and so raise nothing."""

import ast
from collections.abc import Iterator
from types import FunctionType

from fa_course.emulator import KernelError
from fa_course.emulator.result import FunctionSource
from fa_course.emulator.translate.source import find_source
from fa_course.hardware import Kernel


def first_gap(kernel: Kernel) -> tuple[str, int, str] | None:
    """The file, number and text of a line that still has a `...`."""
    for tree, source in _sources(kernel.py_func, set()):
        indices = {id(part) for n in ast.walk(tree) if isinstance(n, ast.Subscript) for part in ast.walk(n.slice)}
        gaps = [node for node in ast.walk(tree) if isinstance(node, ast.Constant) and node.value is ...]
        if gaps:
            line = min(gaps, key=lambda gap: (id(gap) in indices, gap.lineno)).lineno
            return source.file, line, source.lines[line - source.first_line]
    return None


def slips(kernel: Kernel) -> list[str]:
    """Remarks on statements that hardly do what was meant."""
    found = []
    for tree, _ in _sources(kernel.py_func, set()):
        parameters = [parameter.arg for parameter in tree.args.args]
        for node in ast.walk(tree):
            if isinstance(node, ast.stmt) and (remark := _remark(node, parameters)):
                found.append(f"Line {node.lineno}: {remark}")
    return list(dict.fromkeys(found))


def _remark(statement: ast.stmt, parameters: list[str]) -> str:
    match statement:
        case ast.Expr(value=ast.Attribute() as function):
            return f"`{ast.unparse(function)}` does nothing without `()` after it."
        case ast.Expr(value=ast.Compare(ops=[ast.Eq()])):
            return "`==` compares. To store a value, write `=`."
        case ast.Expr(value=ast.Call(func=function)) if _only_returns(ast.unparse(function)):
            return f"`{ast.unparse(function)}` changes nothing: it returns a value, which this line throws away."
        case ast.Assign(value=ast.UnaryOp(op=ast.UAdd())):
            return "`=+` assigns. To add, write `+=`."
        case ast.Assign(targets=[ast.Name(id=name)], value=value) if name == parameters[-1] and name not in _names(
            value
        ):
            return f"`{name} = ...` only gives the name a new meaning. To store into an array, index it."
        case ast.If(test=ast.Compare(ops=[_, _, *_], comparators=[ast.BinOp(op=ast.BitAnd() | ast.BitOr()), *_])):
            return "`&` and `|` bind more tightly than a comparison. Write `and` and `or`."
    return ""


def _only_returns(name: str) -> bool:
    return name.startswith(("cuda.shfl", "math.")) or name in ("warp_sum", "warp_max", "max", "min")


def _names(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def _sources(function: FunctionType, seen: set[FunctionType]) -> Iterator[tuple[ast.FunctionDef, FunctionSource]]:
    """A kernel, and the learner's own device functions that it calls."""
    seen.add(function)
    try:
        yield find_source(function)
    except KernelError:
        return
    for name in function.__code__.co_names:
        called = getattr(function.__globals__.get(name), "py_func", None)
        if isinstance(called, FunctionType) and called not in seen and called.__globals__ is function.__globals__:
            yield from _sources(called, seen)
