"""`fa-course lab`: copy the lessons to a working folder and open them."""

import contextlib
import os
import secrets
import sqlite3
import sysconfig
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

import typer

if TYPE_CHECKING:
    from ..workspace import Copied

SETTINGS = Path(__file__).parent / "lab_settings"  # defaults, which a user's own settings override
IDLE_SECONDS = 30 * 60


def lab(
    folder: Annotated[Path, typer.Option("--dir", help="The folder for your copies of the lessons.")] = Path("lessons"),
    copy_only: Annotated[bool, typer.Option("--copy-only", help="Copy the lessons, and stop there.")] = False,
    solutions: Annotated[
        bool | None,
        typer.Option(help="Keep the folded solutions, or leave them out. The folder remembers which."),
    ] = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="JupyterLab's port, or the next free one.")] = 8888,
    browser: Annotated[bool, typer.Option(help="Open a browser, or only print the address.")] = True,
) -> None:
    """Open JupyterLab where you left off. You work on copies, and one that you have edited is never overwritten."""
    from .. import contents, progress
    from ..workspace import copy_lessons, first_lesson

    folder = folder.expanduser().resolve()
    progress.refresh(folder)  # before an upgrade replaces the lessons that were only run
    try:
        copied = copy_lessons(folder, solutions=solutions)
    except PermissionError as error:
        raise PermissionError(f"Cannot copy the lessons to {folder} ({error.strerror}). Try another --dir.") from error
    report(folder, copied)
    trust([folder / name for name in copied.added + copied.updated if name.endswith(".ipynb")])
    progress.refresh(folder)
    if not copy_only:
        lesson = first_lesson()
        with contextlib.suppress(OSError, ValueError):
            lesson = progress.read(folder).carry_on().file
        print(f"Opening {lesson}. {contents.PAGE} lists the lessons and your progress.", flush=True)
        serve(folder, lesson, port, browser)


def report(folder: Path, copied: "Copied") -> None:
    counts = f"{len(copied.added)} added, {len(copied.updated)} updated, {len(copied.kept)} kept as you changed them"
    print(f"Lessons{'' if copied.solutions else ' without solutions'} in {folder}: {counts}.", flush=True)
    if copied.outdated:
        caveat = "" if copied.solutions else ", and may still hold their solutions"
        print(f"These were kept, but come from another version of the course{caveat}:", *copied.outdated, sep="\n  ")
        print("To get the current version of one, rename your copy and run this again.", flush=True)


def trust(notebooks: list[Path]) -> None:
    """Jupyter calls a notebook that it has not signed untrusted, and strips its outputs' styling. These are ours."""
    import nbformat
    from nbformat.sign import NotebookNotary

    with contextlib.suppress(OSError, sqlite3.Error):  # an unsigned lesson still runs
        notary = NotebookNotary()
        for path in notebooks:
            notary.sign(nbformat.read(path, as_version=4))
        notary.store.close()


def serve(folder: Path, lesson: str, port: int, browser: bool) -> None:
    """Run JupyterLab for this user alone: on loopback and behind a token, whatever Jupyter's own settings say."""
    from jupyterlab.labapp import LabApp

    # So that `!fa-course` and `!pip` in a cell mean this environment's, even if it was never activated.
    os.environ["PATH"] = sysconfig.get_path("scripts") + os.pathsep + os.environ.get("PATH", "")
    server = LabApp.initialize_server(
        argv=[
            "--ServerApp.ip=127.0.0.1",
            f"--ServerApp.port={port}",
            f"--ServerApp.root_dir={folder}",
            f"--ServerApp.open_browser={browser}",
            f"--LabApp.open_browser={browser}",
            f"--LabApp.default_url=/lab/tree/{quote(lesson)}",
            f"--LabApp.app_settings_dir={SETTINGS}",
            f"--MappingKernelManager.cull_idle_timeout={IDLE_SECONDS}",
            "--MappingKernelManager.cull_connected=True",  # a Next link leaves the last lesson's tab open
            "--ServerApp.allow_root=True",  # containers and rented GPU machines have no other user
        ]
    )
    login = server.identity_provider
    if not login.auth_enabled:
        login.token, login.token_generated = secrets.token_hex(24), True
        server.log.warning("Jupyter's settings switch its token off. It is back on for this session.")
    server.start()
