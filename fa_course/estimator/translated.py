"""Finds the loops and the tallies in the emulator's translation of a kernel, so that they can be rewritten."""

import ast
from collections.abc import Hashable
from functools import lru_cache
from types import CodeType

from fa_course.emulator.translate.program import FILENAME, Program

ORDERINGS = ("lt", "le", "gt", "ge")


@lru_cache(maxsize=32)
def rewritten(source: str, rewriter: type[ast.NodeTransformer], *args: Hashable) -> CodeType:
    """Translated code after a rewrite. Its lines keep their numbers, so each still leads to the kernel's own line."""
    tree = rewriter(*args).visit(ast.parse(source))
    return compile(ast.fix_missing_locations(tree), FILENAME, "exec", optimize=1)


def text_of(program: Program) -> str:
    return "\n".join(line for line, _ in program.lines)


def statement(code: str, at: ast.stmt) -> ast.stmt:
    parsed = ast.parse(code).body[0]
    for node in ast.walk(parsed):
        ast.copy_location(node, at)
    return parsed


def expression(code: str, at: ast.stmt) -> ast.expr:
    return statement(code, at).value  # type: ignore[attr-defined]


def tally_of(node: ast.AST) -> int | None:
    """The number of the tally, if this is `n[number] += m.weight`."""
    match node:
        case ast.AugAssign(target=ast.Subscript(value=ast.Name("n"), slice=ast.Constant(int(number)))):
            return number
    return None


def variables(*nodes: ast.AST, context: type = ast.Store) -> list[str]:
    """The kernel's own variables that some code assigns, or reads."""
    names = (part for node in nodes for part in ast.walk(node) if isinstance(part, ast.Name))
    return sorted({name.id for name in names if name.id.startswith("v_") and isinstance(name.ctx, context)})


def length_of(loop: ast.For) -> str | None:
    """Code for the number of a loop's turns, or None for a `while` loop."""
    assert isinstance(loop.iter, ast.Call)
    args = loop.iter.args
    return ast.unparse(args[ast.unparse(loop.iter.func) == "batch.turns"]) if args else None


def exit_of(loop: ast.For) -> int | None:
    """Where in a `while` loop's body the threads leave whose condition is false. None for `while True`."""
    for place, node in enumerate(loop.body):
        match node:
            case ast.Assign([target], ast.Call(ast.Attribute(ast.Name("m"), "split"))):
                if "leaving" in ast.unparse(target):
                    return place
    return None


def comparison_of(loop: ast.For) -> ast.Call | None:
    """A `while` loop's condition, if it is `memo(lt, a, b)` or the like, and reads no memory."""
    for node in loop.body:
        match node:
            case ast.Assign(value=ast.Call(ast.Attribute(ast.Name("m"), "split"), [test])):
                if not isinstance(test, ast.Call) or ast.unparse(test.func) != "memo":
                    return None
                reads = any(isinstance(part, ast.Name) and part.id == "m" for part in ast.walk(test))
                is_exit = "leaving" in ast.unparse(node.targets[0])
                return test if is_exit and not reads and ast.unparse(test.args[0]) in (*ORDERINGS, "ne") else None
    return None
