"""Open a learner's copy of a lesson in real JupyterLab, 1280 pixels wide, run it, and photograph it.

    python tools/open_lesson.py 08 DIR [--dark | --both] [--saved] [--edit N ...]

It needs the `render` extra, and Chromium on the PATH. The server is `fa-course lab`, on a temporary folder.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import nbformat
from cell_names import names_of, users_of
from lesson_edits import Edit, edits_of
from lesson_lints import code_cells
from playwright.sync_api import Page, sync_playwright
from render_lessons import find_chromium
from run_lessons import find_lessons

from fa_course.cli.lab import trust

WIDTH, HEIGHT, OVERLAP = 1280, 1900, 60
PATIENCE_MS = 600_000
PANEL = "jupyterapp.shell.currentWidget"
SCROLLER = f"{PANEL}.content.outerNode"
RUN = f"""async numbers => {{
    for (const number of numbers) {{
        {PANEL}.content.activeCellIndex = number;
        await jupyterapp.commands.execute("notebook:run-cell");
        const error = {PANEL}.model.cells.get(number).outputs.toJSON().find(output => output.output_type == "error");
        if (error) return `cell ${{number}} raised ${{error.ename}}: ${{error.evalue}}`;
    }}
}}"""
SCROLL_TO_CELL = f"""number => {{
    const top = {PANEL}.content.widgets[number].node.getBoundingClientRect().top;
    {SCROLLER}.scrollTop += top - {SCROLLER}.getBoundingClientRect().top;
}}"""


@contextmanager
def lab(home: Path, dark: bool) -> Iterator[tuple[str, str]]:
    """Serve `home / "lessons"` with settings of its own, and give the site and its token."""
    files = {
        "jupyter_server_config.json": {"LabApp": {"expose_app_in_browser": True}},
        "lab/user-settings/@jupyterlab/apputils-extension/themes.jupyterlab-settings": {
            "theme": f"JupyterLab {'Dark' if dark else 'Light'}"
        },
        "lab/user-settings/@jupyterlab/notebook-extension/tracker.jupyterlab-settings": {"windowingMode": "none"},
    }
    for name, settings in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(json.dumps(settings), encoding="utf-8")
    os.environ.update({f"JUPYTER_{kind}_DIR": str(home) for kind in ("CONFIG", "DATA", "RUNTIME")})
    command = [sys.executable, "-m", "fa_course", "lab", "--no-browser", "--port", str(20000 + os.getpid() % 10000)]
    log = home / "log"
    with log.open("w") as file, subprocess.Popen(command, cwd=home, stdout=file, stderr=file) as server:
        try:
            while not (found := re.search(r"(http://[\d.]+:\d+)/\S*token=(\w+)\s", log.read_text(errors="replace"))):
                if server.poll() is not None:
                    sys.exit(log.read_text(errors="replace"))
                time.sleep(0.2)
            yield found[1], found[2]
        finally:
            server.terminate()


def run_cells(page: Page, numbers: list[int]) -> None:
    if error := page.evaluate(RUN, numbers):
        print(error)


def photograph(page: Page, stem: Path, first_cell: int, last_cell: int) -> None:
    """Save slices of the window, from the top of one cell to the bottom of another."""
    page.wait_for_timeout(500)
    page.evaluate(SCROLL_TO_CELL, first_cell)
    for old in stem.parent.glob(f"{stem.name}-[0-9][0-9].png"):
        old.unlink()
    for number in range(1, 100):
        page.wait_for_timeout(200)
        page.screenshot(path=f"{stem}-{number:02}.png")
        bottom = page.evaluate(f"{PANEL}.content.widgets[{last_cell}].node.getBoundingClientRect().bottom")
        if bottom <= page.evaluate(f"{SCROLLER}.getBoundingClientRect().bottom"):
            break
        page.evaluate(f"{SCROLLER}.scrollTop += {SCROLLER}.clientHeight - {OVERLAP}")
    print(f"{stem}-01.png to -{number:02}.png", flush=True)


def switch_theme(page: Page, theme: str) -> None:
    page.evaluate("theme => jupyterapp.commands.execute('apputils:change-theme', {theme})", theme)
    page.wait_for_selector(f"body[data-jp-theme-name='{theme}']", state="attached")
    page.wait_for_selector("#jupyterlab-splash", state="detached")


def try_edit(page: Page, edit: Edit, cells: dict[int, str], stem: Path, undo: bool) -> None:
    edited, source = edit.apply(cells)
    names = {number: names_of(text) for number, text in cells.items()}
    numbers = [edited, *users_of(names, edited)]
    write = f"text => {PANEL}.model.cells.get({edited}).sharedModel.setSource(text)"
    page.evaluate(write, source)
    run_cells(page, numbers)
    photograph(page, stem, edited, numbers[-1])
    if undo:
        page.evaluate(write, cells[edited])
        run_cells(page, numbers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", help="the lesson's number, or part of its file name")
    parser.add_argument("folder", type=Path, help="where the pictures go")
    themes = parser.add_mutually_exclusive_group()
    themes.add_argument("--dark", action="store_true", help="use the dark theme")
    themes.add_argument("--both", action="store_true", help="photograph the lesson in the light theme, then go dark")
    parser.add_argument("--saved", action="store_true", help="show the saved outputs, and run nothing")
    parser.add_argument("--edit", type=int, nargs="+", default=[], metavar="N", help="declared edits to apply, from 1")
    options = parser.parse_args()
    lesson, *others = find_lessons([options.name])
    edits = edits_of(lesson)
    if others:
        parser.error(f"{options.name!r} is in the names of {1 + len(others)} lessons: pick one")
    if options.saved and options.edit or not all(1 <= number <= len(edits) for number in options.edit):
        parser.error(f"--edit takes numbers from 1 to {len(edits)}, this lesson's declared edits, and no --saved")
    options.folder.mkdir(parents=True, exist_ok=True)
    stem = options.folder / f"{lesson.stem}-{'dark' if options.dark else 'light'}"

    with (
        tempfile.TemporaryDirectory() as home,
        lab(Path(home), options.dark) as (site, token),
        sync_playwright() as tool,
    ):
        copy = Path(home, "lessons", lesson.name)
        if options.saved:
            trust([shutil.copy(lesson, copy)])
        notebook = nbformat.read(copy, as_version=4)
        browser = tool.chromium.launch(executable_path=find_chromium(), args=["--disable-gpu"])
        page = browser.new_page(viewport={"width": WIDTH, "height": HEIGHT})
        page.set_default_timeout(PATIENCE_MS)
        page.goto(f"{site}/lab/tree/{lesson.name}?token={token}")
        ready = "sessionContext?.session?.kernel?.status == 'idle'"
        page.wait_for_function(f"window.jupyterapp?.shell.currentWidget?.{ready}", polling=300)
        page.wait_for_selector("#jupyterlab-splash", state="detached")
        cells = code_cells(notebook)
        run_cells(page, [] if options.saved else list(cells))
        photograph(page, stem, 0, len(notebook.cells) - 1)
        if options.both:
            switch_theme(page, "JupyterLab Dark")
            stem = options.folder / f"{lesson.stem}-dark"
            photograph(page, stem, 0, len(notebook.cells) - 1)
        for position, number in enumerate(options.edit, 1):
            try_edit(page, edits[number - 1], cells, Path(f"{stem}-edit{number}"), position < len(options.edit))
        browser.close()


if __name__ == "__main__":
    main()
