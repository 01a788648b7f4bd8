"""Look for wrong answers that pass an exercise, by making small changes to its solution.

    python tools/mutate_tasks.py [NAME ...]

Prints each mutant that passes. Many are right answers, such as a tile with more padding. One that is wrong needs a new
case in the task's `shapes`, and an entry in its `wrong`.
"""

import ast
import os
import sys
from collections.abc import Iterator

from fa_course.exercises import Task, catalogue
from fa_course.exercises.checker import judge

FULL_MASK = 0xFFFFFFFF
OFF_BY_ONE = {ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt}
LIMIT = "3e8"  # so that a mutant that never ends is soon stopped


def changes(node: ast.AST) -> list[str]:
    """What might stand in a node's place."""
    text = ast.unparse(node)
    match node:
        case ast.Constant(value=int(value)) if value != FULL_MASK:
            return [str(value + 1), *[str(value - 1)] * (value > 0), *[str(value // 2)] * (value >= 8)]
        case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in OFF_BY_ONE:
            tighter = f"{text} - 1" if isinstance(op, ast.Lt | ast.GtE) else f"{text} + 1"
            always = "True" if isinstance(op, ast.Lt | ast.LtE) else "False"
            return [ast.unparse(ast.Compare(left, [OFF_BY_ONE[type(op)]()], [right])), tighter, always]
        case ast.Call(func=ast.Name(id="range"), args=args):
            start, stop, *step = map(ast.unparse, [ast.Constant(0), *args] if len(args) == 1 else args)
            bounds = [(f"{start} + 1", stop), (start, f"{stop} - 1"), (start, f"{stop} + 1")]
            return [f"range({', '.join([*pair, *step])})" for pair in bounds]
        case ast.Call(func=ast.Name(id="min" | "max"), args=args):
            return [f"({ast.unparse(arg)})" for arg in args]
        case ast.Expr() if text.startswith(("cuda.sync", "wait_copies", "commit_copies")):
            return ["pass"]
        case ast.Name(id="LOWEST") | ast.Attribute(attr="inf"):
            return [f"float32({'-' * (text == 'LOWEST')}{guess})" for guess in ("0", "1e4", "1e10", "1e30")]
    return []


def mutants(source: str) -> Iterator[tuple[str, str]]:
    """The changed line and the whole source of each mutant. The sizes of declared arrays are left alone."""
    tree, lines = ast.parse(source), source.encode().splitlines()
    declared = {part for n in ast.walk(tree) if _declares(n) for part in ast.walk(n)}
    seen = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.expr | ast.Expr) and node not in declared and node.lineno == node.end_lineno:
            line = lines[node.lineno - 1]
            for new in changes(node):
                changed = line[: node.col_offset] + new.encode() + line[node.end_col_offset :]
                mutant = b"\n".join([*lines[: node.lineno - 1], changed, *lines[node.lineno :]]).decode()
                if mutant not in seen:
                    seen.add(mutant)
                    yield f"{node.lineno}: {changed.decode().strip()}", mutant


def _declares(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func).endswith((".array", "cuda.jit"))


def survivors(task: Task) -> Iterator[str]:
    """The mutants that pass. The checker stops at the first case that one fails."""
    return (line for line, source in mutants(task.solution) if judge(task, task.load(source)).passed)


def main() -> None:
    os.environ.setdefault("FA_COURSE_EMULATOR_LIMIT", LIMIT)
    for task in map(catalogue.find, sys.argv[1:] or catalogue.names()):
        if not judge(task, task.load(task.solution)).passed:
            sys.exit(f"The solution of {task.name} fails, so its mutants would say nothing.")
        print(f"{task.name}: {len(list(mutants(task.solution)))} mutants", flush=True)
        for line in survivors(task):
            print(f"    {line}", flush=True)


if __name__ == "__main__":
    main()
