"""Source code on the page: a step, a function, the difference between two, or a trace's listing."""

import ast
import difflib
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator, Sequence
from html import escape
from typing import Any, NamedTuple

from fa_course.emulator import Trace, markup
from fa_course.emulator.listing import as_html, as_text
from fa_course.kernels.step import Step

from .output import View

# Blue and orange, which more readers can tell apart than green and red.
LINE_TINTS = {"+": "rgba(0,140,230,0.14)", "-": "rgba(213,94,0,0.14)", "~": "", " ": ""}
WORD_TINTS = {"+": "rgba(0,140,230,0.28)", "-": "rgba(213,94,0,0.28)"}
SIMILAR = 0.6  # two lines this alike are one line, edited


class Code(NamedTuple):
    title: str
    lines: list[str]


def listing(trace: Trace) -> View:
    """A trace's source with its traffic beside each line: what a cell shows when a trace is its last expression."""
    if not isinstance(trace, Trace):
        raise TypeError(f"trace is a {type(trace).__name__}: pass what fa.trace or fa.trace_step returned")
    return View(as_html(trace), as_text(trace)).show()


def source(code: Any, *names: str, folded: bool = False) -> View:
    """The source of a step, a module, a kernel, a device function or a plain function.

    `names` picks some of its functions or constants, nested and imported ones included: `source(step, "attention")`.
    With `folded`, it stays hidden until the reader clicks its title.
    """
    parts = _read(code, names)
    rows: list[tuple[str, str]] = []
    for part in parts:
        rows += [("", "")] if rows else []
        rows += [(markup.spans(pieces), "") for pieces in markup.colour_lines(part.lines)]
    homes: dict[str, list[str]] = {}
    for part, name in zip(parts, names, strict=False):
        homes.setdefault(part.title, []).append(name)
    title = "; ".join(f"{home}: {', '.join(found)}" for home, found in homes.items()) or parts[0].title
    text = "\n\n".join("\n".join(part.lines) for part in parts)
    return _titled(title, f"{len(rows)} lines", markup.code_block(rows, 0), text, folded)


def diff(code: Any, *names: str, against: Any = None, context: int = 3, folded: bool = False) -> View:
    """What changed from `against` to `code`, with `context` unchanged lines around each change.

    `against` is a step's predecessor (for your own, the step that you made it from) unless you give another step, its
    name, or anything that `source` takes. `names` limits the comparison to some functions or constants.
    """
    if against is None:
        if not isinstance(code, Step) or code.earlier is None:
            raise ValueError(f"{_whole(code).title} has no predecessor: say what to compare it with, as against=...")
        against = code.earlier
    if isinstance(against, str) and isinstance(code, Step):
        known = {**code.family, **({code.parent.name: code.parent} if code.parent else {})}
        if against not in known:
            raise ValueError(f"against is {against!r}, and {code.ladder} has no such step: use {', '.join(known)}")
        against = known[against]
    new = [line for part in _read(code, names) for line in part.lines]
    old = [line for part in _read(against, names, missing_ok=True) for line in part.lines]
    rows, text = [], []
    for sign, pieces in _diff_rows(old, new, context):
        text.append(f"{sign} {''.join(piece for piece, _ in pieces)}".rstrip())
        rows.append((markup.spans([(f" {sign} ", "user-select:none"), *pieces]), LINE_TINTS[sign]))
    added, removed = (sum(line.startswith(sign) for line in text) for sign in "+-")
    title = f"From {_whole(against).title} to {_whole(code).title}"
    block = markup.code_block(rows, 3) if rows else ""
    moved = "; ~ marks a line that is only indented differently" * any(line.startswith("~") for line in text)
    return _titled(title, f"lines added: {added}, removed: {removed}{moved}", block, "\n".join(text), folded)


def _titled(title: str, detail: str, block: str, text: str, folded: bool) -> View:
    heading = f"{title} ({detail})"
    if folded:
        html = markup.folded(heading, block)
    else:
        html = markup.paragraph(f"<b>{escape(title)}</b> {markup.span(f'({detail})', markup.FAINT)}") + block
    return View(f"<div>{html}</div>", f"{heading}\n{text}").show()


def _whole(code: Any) -> Code:
    if isinstance(code, Step):
        return Code(f"your step {code.name}" if code.own else f"{code.ladder}/{code.name}.py", code.source.splitlines())
    if isinstance(code, str):
        raise TypeError(f'the code to show is the text {code!r}: pass a function, or fa.step("attention", "naive")')
    function = getattr(code, "py_func", code)
    try:
        lines, _ = inspect.getsourcelines(function)
    except (OSError, TypeError) as error:
        raise TypeError(
            f"cannot read the source of this {type(code).__name__}: pass a step, a module, or a function that was "
            "defined in a file or a notebook cell"
        ) from error
    title = function.__name__
    if inspect.ismodule(function):
        title = title.removeprefix("fa_course.").removeprefix("kernels.").replace(".", "/") + ".py"
    return Code(title, textwrap.dedent("".join(lines)).splitlines())


def _read(code: Any, names: Sequence[str], missing_ok: bool = False) -> list[Code]:
    whole = _whole(code)
    if not names:
        return [whole]
    defined = _definitions(whole.lines)
    parts = []
    for name in names:
        if name in defined:
            first, last = defined[name]
            lines = textwrap.dedent("\n".join(whole.lines[first - 1 : last])).splitlines()
            parts.append(Code(whole.title, lines))
        elif home := _imported_from(whole.lines, name):
            parts += _read(home, [name], missing_ok)
        elif not missing_ok:
            raise ValueError(f"{whole.title} does not define {name!r}: use one of {', '.join(defined)}")
    return parts


def _imported_from(lines: list[str], name: str) -> Any:
    """The module of the course that a name comes from, if the code imports it."""
    for node in ast.parse("\n".join(lines)).body:
        if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith("fa_course.kernels."):
            if any(alias.name == name for alias in node.names):
                return importlib.import_module(node.module)
    return None


def _definitions(lines: list[str]) -> dict[str, tuple[int, int | None]]:
    """The first and last line of each function, and of each constant at the top level."""
    tree = ast.parse("\n".join(lines))
    found: dict[str, tuple[int, int | None]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            first = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
            found.setdefault(node.name, (first, node.end_lineno))
        elif isinstance(node, ast.Assign) and node in tree.body:
            for target in ast.walk(node.targets[0]):
                if isinstance(target, ast.Name):
                    found.setdefault(target.id, (node.lineno, node.end_lineno))
    return found


def _diff_rows(old: list[str], new: list[str], context: int) -> Iterator[tuple[str, list[markup.Piece]]]:
    """Lines are matched without their indentation. Of a run that only moved sideways, the first line is a change."""
    old_pieces, new_pieces = markup.colour_lines(old), markup.colour_lines(new)
    old_text, new_text = [line.strip() for line in old], [line.strip() for line in new]
    matcher = difflib.SequenceMatcher(lambda line: not line, old_text, new_text, autojunk=False)
    rows: list[tuple[str, list[markup.Piece]]] = []
    changes: list[int] = []
    for tag, old_first, old_end, new_first, new_end in matcher.get_opcodes():
        start, last_shift = len(rows), 0
        if tag == "equal":
            for before, i in zip(old[old_first:old_end], range(new_first, new_end), strict=True):
                shift = len(new[i]) - len(before)
                if shift and shift != last_shift:
                    changes.append(len(rows))
                last_shift = shift if before else last_shift
                rows.append(("~" if shift else " ", new_pieces[i]))
            continue
        for i in range(old_first, old_end):
            rows.append(("-", _mark_words(old_pieces[i], new[new_first:new_end], WORD_TINTS["-"])))
        for i in range(new_first, new_end):
            rows.append(("+", _mark_words(new_pieces[i], old[old_first:old_end], WORD_TINTS["+"])))
        changes += range(start, len(rows))
    shown = [i for i in range(len(rows)) if any(abs(i - change) <= context for change in changes)]
    for position, i in enumerate(shown):
        if position and shown[position - 1] != i - 1:
            yield " ", [("...", markup.FAINT)]
        yield rows[i]


def _mark_words(pieces: list[markup.Piece], others: list[str], tint: str) -> list[markup.Piece]:
    """If a line is an edit of one of `others`, tint the words that differ."""
    split = re.compile(r"\w+|\s+|.").findall
    words = [(word, style) for text, style in pieces for word in split(text)]
    line = "".join(text for text, _ in pieces).strip()
    closest = difflib.get_close_matches(line, [other.strip() for other in others], n=1, cutoff=SIMILAR)
    if not closest:
        return pieces
    matcher = difflib.SequenceMatcher(None, [word for word, _ in words], split(closest[0]), autojunk=False)
    for tag, first, end, _, _ in matcher.get_opcodes():
        for i in range(first, end):
            word = words[i][0]
            if tag != "equal" and (i or word.strip()):
                words[i] = word, f"background-color:{tint}"  # the page's own ink: syntax colours fade on it
    return words
