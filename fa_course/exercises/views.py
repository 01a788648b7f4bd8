"""Tasks and verdicts as text and as HTML. The text is the same on every machine, with or without a GPU."""

import inspect
import re
import textwrap
from collections.abc import Callable
from html import escape
from typing import Any

from markdown_it import MarkdownIt

from fa_course.emulator import markup
from fa_course.notebook import notebook
from fa_course.table import with_code

from .task import Task, call_with_sizes, describe, number

GREEN, BLUE, GREY, ORANGE = "0,158,115", "47,128,208", "128,128,128", "213,94,0"
COUNTED = "block|request|sector|wavefront|barrier|shuffle|load|store|read|write|byte|atomic|element|product|FMA|wait"
COSTLIEST = " This line costs the most:"
HEADLINES = {
    "passed": "passed",
    "unsolved": "not solved yet",
    "signature": "cannot be launched",
    "launch": "cannot be launched",
    "unsupported": "cannot be run",
    "limit": "does not finish",
    "race": "has a race",
    "out_of_bounds": "goes out of bounds",
    "uninitialized": "reads a value that was never set",
    "barrier": "leaves threads waiting",
    "deadlock": "would hang a GPU",
    "misaligned": "has a misaligned access",
    "changed_input": "changes its input",
    "unwritten": "leaves output unwritten",
    "nan": "gives NaN",
    "wrong": "gives wrong values",
    "shape": "fits the example, but not every shape",
    "inactive_lane": "shuffles with a lane that is not there",
    "wont_compile": "runs here, but would not compile for a GPU",
    "float64": "right, but in float64",
    "budget": "right, but not yet within the budget",
}


def current_cell() -> int | None:
    """The number of the notebook cell that is running."""
    return shell.execution_count if (shell := notebook()) else None


def show(text: str, html: str, in_a_terminal: str = "") -> None:
    """Display in a notebook, and print anywhere else."""
    if notebook():
        from IPython.display import display

        display({"text/plain": text, "text/html": html}, raw=True)
    else:
        print(f"{text}\n{in_a_terminal}".rstrip())


def task_text(task: Task) -> str:
    parts = [f"Exercise: {task.title}", task.statement]
    for caption, function in _listings(task):
        parts += [caption, textwrap.indent(_source(function), "    ")]
    return "\n\n".join([*parts, *_terms(task)])


def task_html(task: Task) -> str:
    statement = MarkdownIt("commonmark", {"html": False}).render(task.statement)
    parts = [markup.paragraph(statement.replace("<p>", '<p style="margin:6px 0">'))]
    for caption, function in _listings(task):
        parts += [_prose(caption), _code(_source(function).splitlines())]
    return _panel(f"Exercise: {task.title}", [*parts, *map(_prose, _terms(task))], BLUE)


def _listings(task: Task) -> list[tuple[str, Callable[..., Any]]]:
    shared = ", and the bytes of dynamic shared memory" if len(call_with_sizes(task.launch, task.cases[0])) > 2 else ""
    return [
        (f"`{task.name}({', '.join(task.parameters)})` must write what this NumPy function returns:", task.spec),
        (f"It is launched with this grid and block{shared}:", task.launch),
    ]


def _terms(task: Task) -> list[str]:
    terms = [f"The example has {describe(task.cases[0])}. The checker tries {len(task.cases) - 1} more cases."]
    for budget in task.budgets:
        where = f"for {describe(task.cases[budget.on])}" if budget.on else "on the example"
        bound = "no" if budget.at_most == 0 else budget.bound
        terms.append(f"Budget {where}: {_singular(f'{bound} {budget.what}')}.")
    return terms


def _source(function: Callable[..., Any]) -> str:
    """A function without its annotations, as a lesson would write it."""
    if getattr(function, "__name__", "<lambda>") == "<lambda>":
        raise ValueError("learners read the source of `spec` and `launch`, so write each with `def`")
    signature = inspect.signature(function)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    source = textwrap.dedent(inspect.getsource(function))
    header = re.search(r"\)(?: -> [^\n]*?)?:( *(#[^\n]*)?\n| )", source)
    body = "    " * (header[1] == " ") + source[header.end() :] if header else source
    return f"def {function.__name__}{inspect.Signature(bare)}:\n{body.rstrip()}"


def verdict_text(verdict: Any) -> str:
    parts = [_headline(verdict), verdict.message]
    if verdict.line:
        parts.append(f"    {_place(verdict.line)}: {verdict.line.text}")
    parts += [*map(_reading, verdict.readings), verdict.advice, *verdict.notes]
    return "\n".join(filter(None, parts))


def verdict_summary(verdict: Any) -> str:
    """On one line, with the budgets that it missed."""
    missed = [_reading(reading) for reading in verdict.readings if not reading.met]
    return " ".join(" ".join([verdict.message.removesuffix(COSTLIEST), *missed]).split())


def verdict_html(verdict: Any) -> str:
    parts = [_prose(verdict.message)]
    if verdict.line:
        parts.append(_code([verdict.line.text], f"{_place(verdict.line)}:  "))
    texts = [*map(_reading, verdict.readings), verdict.advice, *verdict.notes]
    # tests/nbval.cfg knows this line by its class.
    timing = f'<section class="timing">{_prose(verdict.timing)}</section>' if verdict.timing else ""
    colour = {"passed": GREEN, "unsolved": GREY}.get(verdict.kind, ORANGE)
    return _panel(_headline(verdict), [*parts, *map(_prose, filter(None, texts)), timing], colour)


def _headline(verdict: Any) -> str:
    return f"{verdict.exercise}: {HEADLINES[verdict.kind]}"


def _place(line: Any) -> str:
    return f"line {line.number} of {line.file}" if line.file else f"line {line.number}"


def _reading(reading: Any) -> str:
    budget = reading.budget
    spent = _singular(f"{number(reading.value)} {budget.what}")
    return f"{'Met' if reading.met else 'Missed'}: {spent} (budget: {budget.bound})."


def _singular(text: str) -> str:
    """A budget is worded in the plural, which does not suit a count of 1."""
    return re.sub(rf"^((?:at \w+ )?1 (?:[\w-]+ ){{0,2}}?(?:{COUNTED}))s\b", r"\1", text)


def _prose(text: str) -> str:
    return markup.paragraph(with_code(text).replace("\n", "<br>"))


def _code(lines: list[str], gutter: str = "") -> str:
    rows = [(markup.span(gutter, markup.FAINT) + markup.spans(pieces), "") for pieces in markup.colour_lines(lines)]
    return markup.code_block(rows, len(gutter))


def _panel(title: str, parts: list[str], colour: str) -> str:
    style = f"padding:6px 12px;border-left:4px solid rgb({colour});background-color:rgba({colour},0.08)"
    return f'<div style="{style}">{markup.paragraph(escape(title), "font-weight:bold")}{"".join(parts)}</div>'
