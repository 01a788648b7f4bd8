"""Running a notebook's cells so that one which raises, hangs or crashes Python costs no more than itself."""

import os
import queue
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import Any

from jupyter_client.blocking import BlockingKernelClient
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

POLL_SECONDS = 0.2
INTERRUPT_SECONDS = 5


@dataclass(frozen=True)
class Limits:
    notebook_seconds: float
    cell_seconds: float
    cancelled: Event = field(default_factory=Event)


class OutOfTime(Exception):
    """The notebook's time is up, or grading was cancelled."""


class Session:
    """A Jupyter kernel in this Python. Nothing listens to its output, so endless printing fills no memory here."""

    def __init__(self, manager: KernelManager, client: BlockingKernelClient, deadline: float, cancelled: Event) -> None:
        self.manager, self.client, self.deadline, self.cancelled = manager, client, deadline, cancelled
        self.lost = False  # it has died, or ignores interrupts

    def run(self, source: str, seconds: float, silent: bool = False) -> str:
        """Run some code. Returns what went wrong, or an empty string."""
        self.client.execute(source, silent=silent, store_history=not silent, allow_stdin=False, stop_on_error=False)
        reply = self._reply(seconds)
        if reply is None and self.manager.is_alive():
            self.manager.interrupt_kernel()
            self.lost = self._reply(INTERRUPT_SECONDS) is None
            return f"was stopped after {seconds:g} s"
        if reply is None or any(payload.get("source") == "ask_exit" for payload in reply.get("payload", [])):
            self.lost = True
            return "ended Python"
        return "" if reply["status"] == "ok" else f"raised {reply.get('ename', 'an error')}"

    def _reply(self, seconds: float) -> dict[str, Any] | None:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            if time.monotonic() > self.deadline or self.cancelled.is_set():
                raise OutOfTime
            try:
                return self.client.get_shell_msg(timeout=POLL_SECONDS)["content"]
            except queue.Empty:
                if not self.manager.is_alive():
                    break
        return None


@contextmanager
def _session(folder: Path, deadline: float, cancelled: Event) -> Iterator[Session]:
    # With no folders to search, "python3" is the running Python, whatever kernels the user has installed.
    manager = KernelManager(kernel_name="python3", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    private = {"FA_COURSE_CACHE": str(folder / ".cache"), "IPYTHONDIR": str(folder / ".ipython")}
    environment = {**os.environ, **private, "FA_COURSE_BACKEND": "emulator"}
    manager.start_kernel(cwd=str(folder), env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    client = manager.blocking_client()
    try:
        client.start_channels(iopub=False, stdin=False, hb=False, control=False)
        yield Session(manager, client, deadline, cancelled)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def run_cells(cells: dict[int, str], before: str, after: str, folder: Path, limits: Limits) -> list[str]:
    """Run numbered cells in `folder`, between two pieces of the grader's own code. Returns what went wrong.

    If a cell takes Python with it, the notebook starts again without that cell.
    """
    deadline = time.monotonic() + limits.notebook_seconds
    problems: dict[int, str] = {}
    remaining, number = dict(cells), 0
    try:
        while True:
            with _session(folder, deadline, limits.cancelled) as session:
                if problem := session.run(before, limits.notebook_seconds + 1, silent=True):
                    raise RuntimeError(f"Starting a Jupyter kernel {problem}. Run `fa-course doctor`.")
                for number, source in list(remaining.items()):
                    if problem := session.run(source, limits.cell_seconds):
                        problems[number] = f"cell {number} {problem}"
                    if session.lost:
                        del remaining[number]
                        break
                else:
                    session.run(after, limits.cell_seconds, silent=True)
                    return list(problems.values())
    except OutOfTime:
        where = f"in cell {number}" if number else "before the first cell"
        return [f"the limit of {limits.notebook_seconds:g} s ran out {where}", *problems.values()]
