"""Remarks on a wrong answer's source: slips that are legal Python, and so raise nothing or raise somewhere else."""

import ast
import re
from collections.abc import Iterator
from typing import TypeVar

import numpy as np

from fa_course.hardware import Kernel

from . import answer
from .answer import Part
from .task import Task

Node = TypeVar("Node", bound=ast.AST)
Remarks = Iterator[tuple[int, str]]

WRITE_INTO_FIRST = ("mma", "store16", "store_pair", "store_accumulator", "copy_async", "load_tile", "clear", "fill")
VECTOR_STORES = {"load16": "store16", "load_pair": "store_pair"}
# If an answer has the first and the solution has the second in its place, this is the difference.
MIX_UPS = {
    ("load_b", "load_b_transposed"): "`load_b` takes the tile as it lies. This product needs `load_b_transposed`.",
    ("load_b_transposed", "load_b"): "`load_b_transposed` turns the tile, which already lies right: use `load_b`.",
    ("warp_sum", "warp_max"): "`warp_sum` adds the lanes' values up. Their largest is `warp_max`.",
    ("warp_max", "warp_sum"): "`warp_max` picks the lanes' largest value. Their total is `warp_sum`.",
}
NO_SHUFFLE = "The kernel has no shuffle, so each lane knows only its own share. Shuffles combine the lanes' values."
NEARLY_INFINITE = 1e38


def slips(task: Task, kernel: Kernel, cause: str) -> list[str]:
    """Remarks on statements that hardly do what was meant. `cause` is how the kernel failed."""
    found: list[tuple[int, str]] = []
    for part in answer.parts(kernel):
        parameters = [parameter.arg for parameter in part.tree.args.args]
        found += [(node.lineno, _remark(node, parameters)) for node in _all(part.tree, ast.stmt)]
        found += _leftovers(part, task)
        if cause in ("wrong", "nan"):
            found += [*_guessed_extremes(part.tree), *_cleared_too_often(part.tree)]
        if cause in ("uninitialized", "barrier", "wrong", "nan"):
            found += _early_returns(part.tree)
    remarks = [f"Line {line}: {remark}" for line, remark in sorted(found) if remark]
    return list(dict.fromkeys([*remarks, *(_unlike_solution(task, kernel) if cause in ("wrong", "nan") else [])]))


def misused_call(kernel: Kernel) -> tuple[tuple[str, int, str], str] | None:
    """The place of a call that cannot work as it is written, and why. The emulator sees only the types that follow."""
    for part in answer.parts(kernel):
        for statement in _all(part.tree, ast.stmt):
            if remark := _misuse(statement):
                return part.place(statement.lineno), remark
    return None


def _misuse(statement: ast.stmt) -> str:
    match statement:
        case ast.Assign(value=ast.Call() as call) | ast.AugAssign(value=ast.Call() as call) if (
            _called(call) in WRITE_INTO_FIRST
        ):
            return (
                f"`{_called(call)}` writes into its first argument and returns nothing. Call it with no `=` before it."
            )
        case ast.Assign(targets=[ast.Subscript(value=array, slice=index)], value=ast.Call() as call) if (
            _called(call) in VECTOR_STORES
        ):
            store = f"{VECTOR_STORES[_called(call)]}({ast.unparse(array)}, {ast.unparse(index)}, {_called(call)}(...))"
            return f"`{_called(call)}` gives several numbers, and `=` stores one. Write `{store}`."
    return ""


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
        case ast.Assign(targets=[ast.Name(id=name)], value=value) if [name] == parameters[-1:] and name not in _names(
            value
        ):
            return f"`{name} = ...` only gives the name a new meaning. To store into an array, index it."
        case ast.If(test=ast.Compare(ops=[_, _, *_], comparators=[ast.BinOp(op=ast.BitAnd() | ast.BitOr()), *_])):
            return "`&` and `|` bind more tightly than a comparison. Write `and` and `or`."
    return ""


def _leftovers(part: Part, task: Task) -> Remarks:
    """Variables from outside the kernel. One in capitals is taken for a constant, unless it is named after a size."""
    own = {*part.function.__code__.co_varnames, *part.function.__code__.co_freevars}
    for node in sorted(_all(part.tree, ast.Name), key=lambda name: name.lineno):
        value = part.function.__globals__.get(node.id)
        if node.id in own or node.id.isupper() and node.id.lower() not in task.cases[0]:
            continue
        own.add(node.id)
        start = f"`{node.id}` is not the kernel's own. It was left by code that ran earlier, and is"
        if isinstance(value, np.ndarray):
            yield node.lineno, f"{start} an array of shape {value.shape}. Use the kernel's arguments."
        elif isinstance(value, int | float | np.number):
            yield node.lineno, f"{start} {value} whatever the kernel is given. Take sizes from the arrays' `shape`."


def _guessed_extremes(tree: ast.FunctionDef) -> Remarks:
    """A running maximum or minimum that starts from a number which the data can lie beyond."""
    for line, target, value in _assignments(tree):
        start = _constant(value)
        if start is None or abs(start) >= NEARLY_INFINITE:
            continue
        for loop in _all(tree, ast.For):
            if loop.lineno > line and (extreme := _extreme_kept(loop, _root(target))):
                side, limit = ("below", "-math.inf") if extreme == "max" else ("above", "math.inf")
                remark = f"`{_root(target)}` starts at {start:g}, and every value may lie {side} that."
                yield line, f"{remark} Start from the first value, or from `float32({limit})`."


def _extreme_kept(loop: ast.For, name: str) -> str:
    """Whether a loop keeps a "max" or a "min" in a variable."""
    if name not in {_root(target) for _, target, _ in _assignments(loop)}:
        return ""
    for node in ast.walk(loop):
        match node:
            case ast.Assign(value=ast.Call(func=ast.Name(id="max" | "min" as extreme), args=args)):
                if name in map(_root, args):
                    return extreme
            case ast.If(test=ast.Compare(left=left, ops=[ast.Gt() | ast.Lt() as op], comparators=[right])):
                for mine, other, larger in ((right, left, ast.Gt), (left, right, ast.Lt)):
                    replaced = [ast.unparse(new) for _, old, new in _assignments(node) if _root(old) == name]
                    if _root(mine) == name and ast.unparse(other) in replaced:
                        return "max" if isinstance(op, larger) else "min"
    return ""


def _cleared_too_often(tree: ast.FunctionDef) -> Remarks:
    """A sum that each turn of a loop sets to zero, adds to, and does not use."""
    for loop in _all(tree, ast.For):
        cleared = [(line, target) for line, target, value in _assignments(loop) if _constant(value) == 0]
        cleared += [(c.lineno, c.args[0]) for c in _all(loop, ast.Call) if _called(c) in ("clear", "fill") and c.args]
        added: list[ast.expr] = [node.target for node in _all(loop, ast.AugAssign)]
        added += [call.args[0] for call in _all(loop, ast.Call) if _called(call) == "mma" and call.args]
        for line, target in cleared:
            name, turn = _root(target), _names(loop.target)
            uses = [place for place in [*added, *(place for _, place in cleared)] if _root(place) == name]
            unused = len(uses) == sum(node.id == name for node in _all(loop, ast.Name))
            if name in map(_root, added) and unused and not _varying(loop, turn) & _names(target):
                remark = f"`{name}` is set to zero in every turn of the loop on line {loop.lineno}"
                yield line, f"{remark}, which loses what the earlier turns added. Clear it once, before that loop."


def _varying(loop: ast.For, names: set[str]) -> set[str]:
    """The loop's variables, and those that its body works out."""
    return names | {
        target.id for _, target, value in _assignments(loop) if isinstance(target, ast.Name) and _names(value) & names
    }


def _early_returns(tree: ast.FunctionDef) -> Remarks:
    """A `return` before the threads fill a shared array together."""
    shared = {_root(target) for _, target, value in _assignments(tree) if "shared" in ast.unparse(value).split("(")[0]}
    stores: list[tuple[int, ast.expr]]
    stores = [(line, target) for line, target, _ in _assignments(tree) if isinstance(target, ast.Subscript)]
    stores += [(c.lineno, c.args[0]) for c in _all(tree, ast.Call) if _called(c) in WRITE_INTO_FIRST and c.args]
    for leaving in _all(tree, ast.Return):
        for line, target in sorted(stores, key=lambda store: store[0]):
            if line > leaving.lineno and _root(target) in shared:
                remark = (
                    f"a thread that takes this `return` skips its share of filling `{_root(target)}` on line {line}"
                )
                yield leaving.lineno, f"{remark}. Keep every thread for the copy, and guard its loads and stores."
                break


def _unlike_solution(task: Task, kernel: Kernel) -> Iterator[str]:
    if not task.solution:
        return
    mine, wanted = answer.words(kernel), answer.words(task.load(task.solution))
    for (used, needed), remark in MIX_UPS.items():
        if used in mine and needed in wanted - mine and (used not in wanted or "warp" in used):
            yield remark
    if any("shfl" in word for word in wanted) and not any(re.search("shfl|shared|atomic", word) for word in mine):
        yield NO_SHUFFLE


def _assignments(tree: ast.AST) -> Iterator[tuple[int, ast.expr, ast.expr]]:
    """The line, target and value of each, with `a, b = 1, 2` as two."""
    for node in _all(tree, ast.Assign):
        for target in node.targets:
            if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                yield from ((node.lineno, *pair) for pair in zip(target.elts, node.value.elts, strict=False))
            else:
                yield node.lineno, target, node.value


def _constant(node: ast.expr) -> float | None:
    match node:
        case ast.Constant(value=int(value) | float(value)):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return None if (positive := _constant(operand)) is None else -positive
        case ast.Call(args=[operand]) if _called(node).startswith("float"):
            return _constant(operand)
    return None


def _root(node: ast.expr) -> str:
    """The `a` of `a[i][j]`."""
    return _root(node.value) if isinstance(node, ast.Subscript) else ast.unparse(node)


def _called(call: ast.Call) -> str:
    return ast.unparse(call.func).rpartition(".")[2]


def _only_returns(name: str) -> bool:
    return name.startswith(("cuda.shfl", "math.")) or name in ("warp_sum", "warp_max", "max", "min")


def _all(tree: ast.AST, kind: type[Node]) -> list[Node]:
    return [node for node in ast.walk(tree) if isinstance(node, kind)]


def _names(node: ast.AST) -> set[str]:
    return {name.id for name in _all(node, ast.Name)}
