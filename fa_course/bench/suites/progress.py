"""A progress bar that leaves nothing behind, in a terminal or in a notebook."""

import html
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn


@dataclass
class Bar:
    draw: Callable[[str, int], object]
    text: str = ""
    done: int = 0

    def describe(self, text: str) -> None:
        self.text = text
        self.draw(self.text, self.done)

    def advance(self) -> None:
        self.done += 1
        self.draw(self.text, self.done)


@contextmanager
def progress(total: int) -> Iterator[Bar]:
    """A bar of `total` steps. Where nobody is watching, it draws nothing."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    kernel = getattr(shell, "kernel", None)
    if kernel is None:
        yield from _in_terminal(total)
    elif kernel.get_parent().get("content", {}).get("allow_stdin"):  # nbclient and nbval take no input
        yield from _in_notebook(total)
    else:
        yield Bar(lambda text, done: None)


def _in_terminal(total: int) -> Iterator[Bar]:
    console = Console(stderr=True, force_jupyter=False)
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    # It is redrawn only between measurements: a thread that drew during one would delay its launches.
    with Progress(
        *columns, console=console, transient=True, auto_refresh=False, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=total)
        yield Bar(lambda text, done: bar.update(task, description=text, completed=done, refresh=True))


def _in_notebook(total: int) -> Iterator[Bar]:
    from IPython.display import DisplayHandle

    handle = DisplayHandle()
    handle.display({"text/plain": ""}, raw=True)

    def draw(text: str, done: int) -> None:
        handle.update(
            {"text/html": f'<progress value="{done}" max="{total}"></progress> {html.escape(text)}'}, raw=True
        )

    try:
        yield Bar(draw)
    finally:
        handle.update({"text/plain": ""}, raw=True)
