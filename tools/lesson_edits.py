"""Treat a lesson as a learner does: run cells again, and edit them, on an install with no compiler and no GPU.

The cells run in this process and pictures are laid out but not painted, which makes it quick. Magics are not run.
"""

import ast
import contextlib
import io
import itertools
import linecache
import os
import pickle
import re
import sys
import tempfile
import tomllib
import traceback
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import try_it
from cell_names import names_of, users_of
from IPython.core.inputtransformer2 import TransformerManager
from lesson_lints import code_cells
from nbformat import NotebookNode

import fa_course as fa
from fa_course.fingerprint import fingerprint
from fa_course.reports import compiling
from fa_course.runtime import compiler
from fa_course.show.output import Output, Picture, is_empty

EDITS = Path(__file__).parents[1] / "tests" / "lessons" / "edits"
PACKAGE = str(Path(fa.__file__).parent)
_runs = itertools.count()


@dataclass
class Edit:
    """Replace `old` by `new`, or each of one list by its partner, in the one cell that holds `old` and `cell`."""

    old: str | list[str]
    new: str | list[str]
    expect: str = ""  # a regular expression, sought in what the cells then show
    cell: str = ""
    may_show_nan: bool = False  # where NaN is what the edit teaches

    def apply(self, cells: dict[int, str]) -> tuple[int, str]:
        olds, news = ([texts] if isinstance(texts, str) else texts for texts in (self.old, self.new))
        found = [number for number, source in cells.items() if all(text in source for text in [*olds, self.cell])]
        if len(found) != 1:
            raise ValueError(f"{self.old!r} must pick one cell, and is in cells {found}. `cell = TEXT` narrows it")
        source = cells[found[0]]
        for old, new in zip(olds, news, strict=True):
            source = source.replace(old, new, 1)
        return found[0], source


class Ran(NamedTuple):
    text: str
    error: Exception | None


def edits_of(lesson: Path) -> list[Edit]:
    file = EDITS / f"{lesson.stem}.toml"
    return [Edit(**edit) for edit in tomllib.loads(file.read_text(encoding="utf-8"))["edit"]] if file.exists() else []


def _print_picture(picture: Picture) -> Picture:
    print("<empty axes>" if is_empty(picture.figure) else picture, *(text.get_text() for text in picture.figure.texts))
    return picture


@contextlib.contextmanager
def plain_install() -> Iterator[None]:
    reason = mock.Mock(return_value="NVIDIA's compiler is not installed")
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        mock.patch.dict(os.environ, FA_COURSE_BACKEND="emulator"),
        mock.patch.object(compiler, "unavailable_reason", reason),
        mock.patch.object(compiling, "unavailable_reason", reason),
        mock.patch.object(Picture, "show", _print_picture),
        warnings.catch_warnings(action="ignore"),
    ):
        try:
            yield
        finally:
            if torch := sys.modules.get("torch"):  # lesson 29 switches gradients off, and the next may train
                torch.set_grad_enabled(True)


def _display(*values: Any, **_: Any) -> None:
    print(*(repr(value) for value in values if value is not None and not isinstance(value, Output)))


def run(source: str, namespace: dict[str, Any]) -> Ran:
    """Run one cell, and catch what it shows."""
    source, file = TransformerManager().transform_cell(source), f"<cell-{next(_runs)}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    with contextlib.redirect_stdout(io.StringIO()) as shown:
        try:
            tree = ast.parse(source, file)
            last = tree.body.pop().value if tree.body and isinstance(tree.body[-1], ast.Expr) else None
            exec(compile(tree, file, "exec"), namespace)
            if last:
                _display(eval(compile(ast.Expression(last), file, "eval"), namespace))
        except Exception as error:
            return Ran(f"{shown.getvalue()}{type(error).__name__}: {error}", error)
    return Ran(shown.getvalue(), None)


def is_plain(error: Exception) -> bool:
    """Whether the course or the lesson raised it on purpose, with a sentence."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    meant = place.filename.startswith((PACKAGE, "<cell-")) and (place.line or "").startswith(("raise", "assert"))
    meant |= isinstance(error, AssertionError) and place.filename.startswith("<cell-")
    return meant and not isinstance(error, LookupError) and len(str(error).split()) >= 4


def complaints(ran: Ran, may_show_nan: bool) -> Iterator[str]:
    if ran.error and not is_plain(ran.error):
        yield f"raises {type(ran.error).__name__}({str(ran.error)[:200]!r}), which is no plain sentence"
    if not may_show_nan and (line := _line_with_nan(ran.text)):
        yield f"shows nan: {line}"
    if "<empty axes>" in ran.text:
        yield "draws empty axes"


def _line_with_nan(text: str) -> str:
    return next((line for line in text.splitlines() if re.search(r"(?<![\w.])nanx?\b", line)), "")


def _contents(namespace: dict[str, Any]) -> dict[str, int]:
    """A hash of each variable that a cell can change in place."""
    found = {}
    for name, value in namespace.items():
        if isinstance(value, np.ndarray | np.random.Generator):
            found[name] = hash(pickle.dumps(value))
        elif isinstance(value, list | set | dict) and not name.startswith("__"):
            found[name] = hash(tuple(map(id, value.values() if isinstance(value, dict) else value)))
    return found


class Session:
    """A lesson that has been run from the top."""

    def __init__(self, notebook: NotebookNode) -> None:
        self.notebook, self.cells = notebook, code_cells(notebook)
        self.names = {number: names_of(source) for number, source in self.cells.items()}
        magics = mock.Mock(**{f"{call}.return_value": None for call in ("system", "run_line_magic", "run_cell_magic")})
        self.namespace: dict[str, Any] = {"__name__": "__main__", "display": _display, "get_ipython": lambda: magics}
        self.first: dict[int, Ran] = {}
        self.changed_in_place: set[str] = set()
        for number, source in self.cells.items():
            before = _contents(self.namespace)
            self.first[number] = run(source, self.namespace)
            after = _contents(self.namespace)
            changed = {name for name in before if before[name] != after.get(name)}
            self.changed_in_place |= changed - self.names[number].sets.keys()

    def unedited_faults(self) -> Iterator[str]:
        yield from (f"cell {number} fails: {ran.text[-500:]}" for number, ran in self.first.items() if ran.error)
        for cell in self.notebook.cells:
            if try_it.tagged(cell, try_it.TAG):
                variable, step, _ = try_it.declaration(cell)
                if fingerprint(self.namespace.get(variable)) != fingerprint(step):
                    yield f"unedited, `{variable}` is not {step.name}, whose settings are {dict(step.settings)}"

    def rerun_faults(self, every_cell: bool) -> Iterator[str]:
        """Run cells again from the bottom up. With no name reused, only what is changed in place can matter."""
        touched = set(self.changed_in_place)
        for cell in self.names.values():
            touched |= {function for function, read in cell.called_with.items() if read & touched}
        for number in reversed(self.cells):
            if every_cell or self.names[number].needs & touched:
                texts = self.first[number].text, run(self.cells[number], self.namespace).text
                first, again = (re.sub(r"\d(\.\d+)?e-\d\d\b", "SMALL", text).splitlines() for text in texts)
                if first != again:
                    was, now = next(pair for pair in itertools.zip_longest(first, again) if pair[0] != pair[1])
                    yield f"cell {number}, run again after later ones, shows {now!r} where it showed {was!r}"

    def edit_faults(self, edit: Edit, log: Callable[[str], None]) -> Iterator[str]:
        """Run the edited cell and those that depend on it, as far as the first error."""
        edited, source = edit.apply(self.cells)
        label, kept, shown = f"with {edit.new!r} for {edit.old!r}", dict(self.namespace), ""
        for number in [edited, *users_of(self.names, edited)]:
            ran = run(source if number == edited else self.cells[number], self.namespace)
            shown += ran.text
            nan_is_meant = edit.may_show_nan or bool(_line_with_nan(self.first[number].text))
            yield from (f"{label}, cell {number} {fault}" for fault in complaints(ran, nan_is_meant))
            if ran.error:
                break
        self.namespace.update(kept)
        log(f"--- {label}\n{shown}")
        if not re.search(edit.expect, shown):
            yield f"{label}, nothing matches {edit.expect!r} in:\n{shown[-1500:]}"


def faults(
    notebook: NotebookNode, edits: list[Edit], *, every_cell: bool = False, log: Callable[[str], None] = lambda _: None
) -> list[str]:
    with plain_install():
        session = Session(notebook)
        if found := list(session.unedited_faults()):
            return found
        found += [f"cell {n} draws empty axes" for n, ran in session.first.items() if "<empty axes>" in ran.text]
        found += session.rerun_faults(every_cell)
        return found + [fault for edit in edits for fault in session.edit_faults(edit, log)]
