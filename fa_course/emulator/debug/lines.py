"""Finds the statement that a line's number or a piece of its text means."""

import ast
from typing import NamedTuple

from fa_course.emulator.counters import FunctionSource
from fa_course.emulator.inspectable import NoSuchLine
from fa_course.emulator.translate.program import Program

SIMPLE = ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr
MOST_LISTED = 8


class Stop(NamedTuple):
    """Where to look: before or after some copies of one statement."""

    nodes: set[ast.stmt]
    after: bool
    moment: str
    source: str


def _last_line(node: ast.stmt) -> int:
    """Of an `if` or a loop, only the header counts."""
    header = getattr(node, "test", None) or getattr(node, "iter", node)
    return header.end_lineno or node.lineno


def _owner(program: Program, file: str, line: int) -> FunctionSource:
    """The innermost function around a line."""
    around = [s for s in program.sources if s.file == file and 0 <= line - s.first_line < len(s.lines)]
    return min(around, key=lambda source: len(source.lines))


def find(program: Program, line: int | str, function: str | None) -> Stop:
    statements = list(dict.fromkeys(subject for subject in program.probed if isinstance(subject[0], ast.stmt)))
    names = [source.name for source in program.sources]
    if function is not None and function not in names:
        raise NoSuchLine(f"function is {function!r}: use one of {', '.join(names)}")
    found: dict[tuple[FunctionSource, int], list[ast.stmt]] = {}
    for node, file in statements:
        owner, numbers = _owner(program, file, node.lineno), range(node.lineno, _last_line(node) + 1)
        text = "\n".join(program.source_line(file, number) for number in numbers)
        if function in (None, owner.name) and (line in text if isinstance(line, str) else line in numbers):
            found.setdefault((owner, node.lineno), []).append(node)
    if not isinstance(line, str):  # a number is the kernel's own, if it can be
        found = {key: nodes for key, nodes in found.items() if key[0] is program.sources[0]} or found
    if not found:
        spans = ", ".join(f"{s.name} {s.first_line}-{s.first_line + len(s.lines) - 1}" for s in program.sources)
        what = f"contains {line!r}" if isinstance(line, str) else f"is on line {line}"
        raise NoSuchLine(f"no statement of this launch {what}. Its functions and their lines are: {spans}")
    texts = {key: program.source_line(key[0].file, key[1]).strip() for key in found}
    if len(found) > 1:
        listed = [f"\n  line {number} of {owner.name}: {text}" for (owner, number), text in texts.items()]
        advice = "Give more of the text, or the line's number, and function= if that is not enough"
        raise ValueError(f"{len(found)} lines match {line!r}. {advice}:{''.join(listed[:MOST_LISTED])}")
    [((owner, number), nodes)] = found.items()
    where = f"line {number}" + ("" if owner is program.sources[0] else f" of {owner.name}")
    node, source = nodes[0], texts[owner, number]
    if isinstance(node, ast.For | ast.While):
        ran = {node for node, _ in statements}
        firsts = {next((first for first in loop.body if first in ran), loop) for loop in nodes if hasattr(loop, "body")}
        return Stop(firsts, False, f"at the top of the loop on {where}", source)
    after = isinstance(node, SIMPLE)
    same = {other for other in nodes if other.col_offset == node.col_offset}
    return Stop(same, after, f"{'after' if after else 'at'} {where}", source)
