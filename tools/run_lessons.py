"""Run lessons on the emulator and save them with their outputs, ready to commit.

    python tools/run_lessons.py                    every lesson
    python tools/run_lessons.py 03 coalesced       those whose file name has one of these; a path works too
    python tools/run_lessons.py 03 --png DIR       then render it to DIR as HTML and page-sized pictures

A cell `task = fa.exercise("name")` first gets that task's skeleton, hints and solution after it. Then the lesson is
formatted, because traces quote its source. It fails if a cell raises, if ruff objects, if anything is
written to stderr, if it mentions a folder of this machine, or if it outgrows 500 KB.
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

import nbformat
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
        matches = [Path(name)] if Path(name).is_file() else [path for path in lessons if name in path.name]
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


def add_exercise_cells(path: Path) -> None:
    """Bring the skeletons, hints and solutions up to date with their tasks."""
    notebook = nbformat.read(path, as_version=4)
    if cells.faults(notebook):
        notebook.cells = cells.refreshed(notebook)
        tidy(notebook)
        write_atomically(path, nbformat.writes(notebook) + "\n")


def run_lesson(path: Path) -> list[str]:
    """Run one lesson in place and return its faults. If a cell raises, the old outputs stay."""
    add_exercise_cells(path)
    faults = ruff("format", path) + ruff("check", "--output-format=concise", path)
    notebook = nbformat.read(path, as_version=4)
    faults += cells.faults(notebook)
    try:
        execute(notebook)
    except (CellExecutionError, CellTimeoutError, DeadKernelError) as error:
        return [*faults, re.sub(r"\x1b\[[0-9;]*m", "", str(error))]
    tidy(notebook)
    write_atomically(path, nbformat.writes(notebook) + "\n")
    return faults + find_faults(notebook)


def children_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="parts of file names, or paths")
    parser.add_argument("--png", type=Path, metavar="DIR", help="render each lesson there; needs Chromium")
    parser.add_argument("--dark", action="store_true", help="render in the dark theme")
    parser.add_argument("--unfold", action="store_true", help="render with hints and solutions open")
    parser.add_argument("--no-run", action="store_true", help="only render the saved outputs")
    options = parser.parse_args()
    if not options.png and (options.dark or options.unfold or options.no_run):
        parser.error("--dark, --unfold and --no-run need --png DIR")

    lessons = find_lessons(options.names)
    failed = False
    for path in [] if options.no_run else lessons:
        before = children_cpu_seconds()
        faults = run_lesson(path)
        cost = f"{children_cpu_seconds() - before:.0f} CPU seconds, {path.stat().st_size // 1000} KB"
        print(f"{path.name}: {'FAILED' if faults else 'ok'} ({cost})", *faults, sep="\n  ", flush=True)
        failed |= bool(faults)
    if options.png:
        from render_lessons import render_lessons

        render_lessons(lessons, options.png, dark=options.dark, unfold=options.unfold)
    sys.exit(failed)


if __name__ == "__main__":
    main()
