"""The learner's own copies of the lessons.

A record in the folder holds the hash of each file as it was copied. Only a file that still has that hash is ever
replaced, so losing the record, or being interrupted before it is saved, can cost an update but never anyone's work.
"""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path

import nbformat

from .paths import notebooks_dir, write_atomically

RECORD = ".fa_course.json"
SOLUTION_TAG = "solution"


@dataclass
class Copied:
    """What happened to the files, by name. Those that were already up to date are in no list."""

    solutions: bool
    added: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)  # the learner has changed these
    outdated: list[str] = field(default_factory=list)  # the kept ones whose original has changed too


def copy_lessons(folder: Path, *, solutions: bool | None = None, source: Path | None = None) -> Copied:
    """Bring `folder` up to date, leaving alone whatever the learner has changed.

    With `solutions=None` the folder keeps the choice that it was made with, so a class's copies stay without them.
    """
    source = source or notebooks_dir()
    names = _lesson_files(source)
    if folder.resolve().is_relative_to(source.resolve()):
        raise ValueError(f"{folder} holds the original lessons. Give another folder for your copies with --dir.")
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file. Give a folder for the lessons with --dir.")

    hashes, had_solutions = _read_record(folder)
    result = Copied(solutions=had_solutions if solutions is None else solutions)
    try:
        for name in names:
            content = (source / name).read_bytes()
            if name.endswith(".ipynb") and not result.solutions:
                content = _without_solutions(content)
            _copy_file(folder, name, content, hashes, result)
    finally:
        write_atomically(folder / RECORD, json.dumps({"solutions": result.solutions, "hashes": hashes}, indent=1))
    return result


def first_lesson() -> str:
    """The file name of lesson 00."""
    return next(name for name in _lesson_files(notebooks_dir()) if name.endswith(".ipynb"))


def _copy_file(folder: Path, name: str, content: bytes, hashes: dict[str, str], result: Copied) -> None:
    target, wanted = folder / name, _hash(content)
    present = _hash(target.read_bytes()) if target.exists() else None
    if present not in (None, wanted, hashes.get(name)):
        result.kept.append(name)
        if hashes.get(name) != wanted:
            result.outdated.append(name)
        return
    if present != wanted:
        write_atomically(target, content)
        (result.added if present is None else result.updated).append(name)
    hashes[name] = wanted


def _lesson_files(source: Path) -> list[str]:
    """The notebooks and whatever lies beside them, less hidden files such as Jupyter's checkpoints."""
    files = [path.relative_to(source) for path in source.rglob("*") if path.is_file()]
    names = sorted(path.as_posix() for path in files if not any(part.startswith((".", "__")) for part in path.parts))
    if not any(name.endswith(".ipynb") for name in names):
        raise FileNotFoundError(f"There are no lessons in {source}: install the course again to restore them.")
    return names


def _without_solutions(content: bytes) -> bytes:
    notebook = nbformat.reads(content.decode("utf-8"), as_version=4)
    notebook.cells = [cell for cell in notebook.cells if SOLUTION_TAG not in cell.metadata.get("tags", [])]
    return (nbformat.writes(notebook) + "\n").encode("utf-8")


def _read_record(folder: Path) -> tuple[dict[str, str], bool]:
    try:
        record = json.loads((folder / RECORD).read_bytes())
        return dict(record["hashes"]), bool(record["solutions"])
    except (OSError, ValueError, KeyError, TypeError):
        return {}, True


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
