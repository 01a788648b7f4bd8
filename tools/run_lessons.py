"""Run lessons on the emulator and save them with their outputs, ready to commit.

    python tools/run_lessons.py                    every lesson
    python tools/run_lessons.py 03 coalesced       those whose file name has one of these; a path works too
    python tools/run_lessons.py 03 --png DIR       then render it to DIR as HTML and page-sized pictures
    python tools/run_lessons.py 03 --to-text FILE  write it as plain text, to edit; --from-text FILE reads that back
    python tools/run_lessons.py 03 --edits         only try its declared edits and reruns, and print what they show

First the cells of exercises and of "Try it" are generated. Then the lesson is formatted, because traces quote its
source. It fails if a cell raises, if ruff or a lint objects, if anything is written to stderr, if it mentions a folder
of this machine, or if it outgrows 500 KB. See docs/writing-lessons.md.
"""

import argparse
import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import lesson_edits
import lesson_lints
import lesson_text
import nbformat
import try_it
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError
from nbformat import NotebookNode

from fa_course.exercises import cells
from fa_course.paths import notebooks_dir, write_atomically

MAX_BYTES = 500_000
CELL_SECONDS = 600
METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python", "pygments_lexer": "ipython3"},
}
VOLATILE_CELL_METADATA = ("execution", "collapsed", "scrolled", "trusted", "lines_to_next_cell")


def find_lessons(names: list[str]) -> list[Path]:
    """The notebooks that the names pick out, or all of them."""
    lessons = sorted(notebooks_dir().glob("*.ipynb"))
    chosen = [] if names else lessons
    for name in names:
        matches = [path for path in lessons if path.name.startswith(f"{name}_")]  # "22" is not "22a"
        matches = [Path(name)] if name.endswith(".ipynb") else matches or [p for p in lessons if name in p.name]
        if not matches:
            sys.exit(f"No lesson in {notebooks_dir()} has {name!r} in its name.")
        chosen += matches
    return list(dict.fromkeys(chosen))


def execute(notebook: NotebookNode) -> None:
    """Run every cell as a new learner without a GPU would: in an empty folder, and by default an empty cache."""
    with tempfile.TemporaryDirectory() as folder:
        environment = {"FA_COURSE_CACHE": str(Path(folder, "cache")), **os.environ, "FA_COURSE_BACKEND": "emulator"}
        client = NotebookClient(
            notebook,
            kernel_name="python3",
            timeout=CELL_SECONDS,
            startup_timeout=CELL_SECONDS,
            record_timing=False,
            coalesce_streams=True,
            resources={"metadata": {"path": folder}},
        )
        client.execute(env=environment, stderr=subprocess.DEVNULL)


def tidy(notebook: NotebookNode) -> None:
    """Drop what changes from run to run, so that running an unchanged lesson again changes no byte of it."""
    notebook.metadata = nbformat.from_dict(METADATA)
    notebook.nbformat_minor = 5  # the first version with cell ids
    seen: Counter[str] = Counter()
    for cell in notebook.cells:
        seen[cell.source] += 1
        cell.id = hashlib.sha256(f"{seen[cell.source]}:{cell.source}".encode()).hexdigest()[:8]
        for key in VOLATILE_CELL_METADATA:
            cell.metadata.pop(key, None)


def find_faults(notebook: NotebookNode) -> list[str]:
    """What must not be committed."""
    folders = [notebooks_dir().parent, Path.home(), Path(sys.prefix), Path(tempfile.gettempdir())]
    leaks = [json.dumps(f"{folder}{os.sep}")[1:-1] for folder in folders if folder != folder.parent]
    faults = []
    for number, cell in enumerate(notebook.cells):
        outputs = cell.get("outputs", [])
        faults += [f"cell {number} wrote to stderr: {o.text[:500]}" for o in outputs if o.get("name") == "stderr"]
        text = re.sub(r"[A-Za-z0-9+/]{200,}", "", json.dumps(cell))  # base64 can spell anything
        faults += [f"cell {number} mentions {leak}" for leak in [*leaks, "site-packages"] if leak in text]
        if re.search(r" at 0x[0-9a-f]{6,}", text):
            faults.append(f"cell {number} shows an object's address, which differs on every run")
    size = len(nbformat.writes(notebook).encode())
    if size > MAX_BYTES:
        faults.append(f"it takes {size // 1000} KB, and the limit is {MAX_BYTES // 1000} KB")
    return faults


def ruff(*arguments: str | Path) -> list[str]:
    """Run ruff with the project's settings, and return its complaints."""
    settings = notebooks_dir().parent / "pyproject.toml"
    command = [sys.executable, "-m", "ruff", *arguments, "--quiet", "--config", settings]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    return (done.stdout + done.stderr).splitlines() if done.returncode else []


def save(notebook: NotebookNode, path: Path) -> None:
    tidy(notebook)
    write_atomically(path, nbformat.writes(notebook) + "\n")


def generate_cells(path: Path) -> None:
    """Bring the exercises up to date with their tasks, and "Try it" with its step's file."""
    notebook = nbformat.read(path, as_version=4)
    if cells.faults(notebook) or try_it.faults(notebook):
        notebook.cells = cells.refreshed(notebook)
        notebook.cells = try_it.refreshed(notebook)
        save(notebook, path)
        ruff("check", "--select=I", "--fix", path)


def try_edits(path: Path, every_cell: bool) -> list[str]:
    """Print what each declared edit shows, and return the faults."""
    notebook = nbformat.read(path, as_version=4)
    return lesson_edits.faults(notebook, lesson_edits.edits_of(path), every_cell=every_cell, log=print)


def run_lesson(path: Path) -> list[str]:
    """Run one lesson in place and return its faults. If a cell raises, the old outputs stay."""
    generate_cells(path)
    faults = ruff("format", path) + ruff("check", "--output-format=concise", path)
    notebook = nbformat.read(path, as_version=4)
    faults += cells.faults(notebook)
    try:
        execute(notebook)
    except (CellExecutionError, CellTimeoutError, DeadKernelError) as error:
        return [*faults, re.sub(r"\x1b\[[0-9;]*m", "", str(error))]
    save(notebook, path)
    return faults + lesson_lints.faults(notebook, path) + find_faults(notebook)


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="parts of file names, or paths")
    parser.add_argument("--png", type=Path, metavar="DIR", help="render each lesson there; needs Chromium")
    parser.add_argument("--dark", action="store_true", help="render in the dark theme")
    parser.add_argument("--unfold", action="store_true", help="render with hints and solutions open")
    parser.add_argument("--no-run", action="store_true", help="only render the saved outputs")
    parser.add_argument("--to-text", type=Path, metavar="FILE", help="only write the lesson there as plain text")
    parser.add_argument("--from-text", type=Path, metavar="FILE", help="first make the lesson from this text")
    parser.add_argument("--edits", action="store_true", help="only try the declared edits, and run cells again")
    parser.add_argument("--every-cell", action="store_true", help="with --edits, run every cell again")
    options = parser.parse_args()
    if not options.png and (options.dark or options.unfold or options.no_run):
        parser.error("--dark, --unfold and --no-run need --png DIR")

    lessons = find_lessons(options.names)
    if (options.to_text or options.from_text) and len(lessons) != 1:
        parser.error(f"a text holds one lesson, and these names pick {len(lessons)}")
    if options.to_text:
        return write_atomically(options.to_text, lesson_text.to_text(nbformat.read(lessons[0], as_version=4)))
    if options.from_text:
        save(lesson_text.from_text(options.from_text.read_text(encoding="utf-8")), lessons[0])
        generate_cells(lessons[0])
    failed = False
    for path in [] if options.no_run else lessons:
        before = cpu_seconds()
        faults = try_edits(path, options.every_cell) if options.edits else run_lesson(path)
        cost = f"{cpu_seconds() - before:.0f} CPU seconds, {path.stat().st_size // 1000} KB"
        print(f"{path.name}: {'FAILED' if faults else 'ok'} ({cost})", *faults, sep="\n  ", flush=True)
        failed |= bool(faults)
    if options.png:
        from render_lessons import render_lessons

        render_lessons(lessons, options.png, dark=options.dark, unfold=options.unfold)
    sys.exit(failed)


if __name__ == "__main__":
    main()
