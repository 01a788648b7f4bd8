"""The learner's own copies of the lessons.

A record in the folder holds two hashes of each file as it was copied: of its bytes, and of the text of its cells. Only
a file that still has one of them is ever replaced, so losing the record, or being interrupted before it is saved, can
cost an update but never anyone's work.
"""

import hashlib
import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from .paths import notebooks_dir, write_atomically

RECORD = ".fa_course.json"
SOLUTION_TAG, HINTS_TAG = "solution", "hints"


@dataclass
class Copied:
    """What happened to the files, by name. Those that were already up to date are in no list."""

    solutions: bool
    added: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)  # the learner has changed these
    outdated: list[str] = field(default_factory=list)  # the kept ones whose original has changed too


class _Record(msgspec.Struct):
    solutions: bool = True
    hashes: dict[str, str] = {}
    cells: dict[str, str] = {}  # version 0.1.0 had none: released_lessons.json stands in


def copy_lessons(folder: Path, *, solutions: bool | None = None, source: Path | None = None) -> Copied:
    """Bring `folder` up to date, leaving alone whatever the learner has edited. The copies have not been run.

    With `solutions=None` the folder keeps the choice that it was made with, so a class's copies stay without them.
    """
    source = source or notebooks_dir()
    names = _lesson_files(source)
    if folder.resolve().is_relative_to(source.resolve()):
        raise ValueError(f"{folder} holds the original lessons. Give another folder for your copies with --dir.")
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file. Give a folder for the lessons with --dir.")

    record = _read_record(folder)
    if solutions is not None and solutions != record.solutions:
        record.solutions = solutions
        _write_record(folder, record)  # first, so that the choice outlives a kill
    result = Copied(record.solutions)
    try:
        for name in names:
            content = (source / name).read_bytes()
            if name.endswith(".ipynb"):
                content = _for_a_learner(content, record.solutions)
            _copy_file(folder, name, content, record, result)
    finally:
        _write_record(folder, record)
    return result


def first_lesson() -> str:
    """The file name of lesson 00."""
    return next(name for name in _lesson_files(notebooks_dir()) if name.endswith(".ipynb"))


def saved_by_the_learner(folder: Path) -> list[str]:
    """The files that have been saved since they were copied, edited or not."""
    hashes = _read_record(folder).hashes
    return [
        name for name in hashes if (folder / name).is_file() and _hash((folder / name).read_bytes()) != hashes[name]
    ]


def cells_hash(content: bytes) -> str:
    """A hash of what a learner can type or paste into a notebook. Opening it or running it changes none of that."""
    with suppress(ValueError, KeyError, TypeError):
        cells = [
            (c["cell_type"], "".join(c["source"]), c.get("attachments") or {}) for c in json.loads(content)["cells"]
        ]
        return _hash(json.dumps([cell for cell in cells if cell[1].strip() or cell[2]]).encode())
    return _hash(content)


@cache
def _released_cells() -> dict[str, str]:
    """From the hash of each file that version 0.1.0 copied, with solutions or without, to that of its cells."""
    return json.loads(Path(__file__).with_name("released_lessons.json").read_bytes())


def _copy_file(folder: Path, name: str, content: bytes, record: _Record, result: Copied) -> None:
    target, wanted = folder / name, cells_hash(content)
    if target.exists():
        present, as_copied = target.read_bytes(), record.hashes.get(name, "")
        cells, untouched = cells_hash(present), _hash(present) == as_copied
        copied_cells = record.cells.get(name) or _released_cells().get(as_copied)
        if not untouched and cells not in (wanted, copied_cells):
            result.kept.append(name)
            result.outdated += [name] * (copied_cells != wanted)
            return
        if present != content and (untouched or cells != wanted):  # a run of the current lesson keeps its outputs
            write_atomically(target, content)
            result.updated.append(name)
    else:
        write_atomically(target, content)
        result.added.append(name)
    record.hashes[name], record.cells[name] = _hash(content), wanted


def _lesson_files(source: Path) -> list[str]:
    """The notebooks and whatever lies beside them, less hidden files such as Jupyter's checkpoints."""
    files = [path.relative_to(source) for path in source.rglob("*") if path.is_file()]
    names = sorted(path.as_posix() for path in files if not any(part.startswith((".", "__")) for part in path.parts))
    if not any(name.endswith(".ipynb") for name in names):
        raise FileNotFoundError(f"There are no lessons in {source}: install the course again to restore them.")
    return names


def _for_a_learner(content: bytes, solutions: bool) -> bytes:
    """With no outputs, and with each hint in a cell of its own, which a double click does not turn into HTML."""
    notebook = json.loads(content)
    cells: list[dict[str, Any]] = []
    for cell in notebook["cells"]:
        tags = cell["metadata"].get("tags", [])
        if cell["cell_type"] == "code":
            cell |= {"outputs": [], "execution_count": None}
        elif HINTS_TAG in tags or SOLUTION_TAG in tags:
            cell["metadata"]["editable"] = False
        if HINTS_TAG in tags:
            hints = re.split(r"(?<=</details>)\n\n(?=<details>)", "".join(cell["source"]))
            cells += [cell | {"id": f"{cell['id']}-{i}", "source": hint} for i, hint in enumerate(hints)]
        elif solutions or SOLUTION_TAG not in tags:
            cells.append(cell)
    return (json.dumps(notebook | {"cells": cells}, indent=1, ensure_ascii=False) + "\n").encode("utf-8")


def _read_record(folder: Path) -> _Record:
    try:
        return msgspec.json.decode((folder / RECORD).read_bytes(), type=_Record)
    except (OSError, msgspec.DecodeError):
        return _Record()


def _write_record(folder: Path, record: _Record) -> None:
    """Only if it has changed, so that a read-only folder opens."""
    if record != _read_record(folder):
        write_atomically(folder / RECORD, msgspec.json.format(msgspec.json.encode(record), indent=1))


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
