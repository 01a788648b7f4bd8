"""Rich's progress bar, which leaves nothing behind in a terminal or in a notebook."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from fa_course.notebook import notebook


class Bar(NamedTuple):
    describe: Callable[[str], None]
    advance: Callable[[], None]


@contextmanager
def progress(total: int) -> Iterator[Bar]:
    """A bar of `total` steps. Where nobody is watching, it draws nothing."""
    shell, console, place = notebook(), Console(stderr=True, force_jupyter=False), None
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    # It is redrawn only between measurements: a thread that drew during one would delay its launches.
    hidden = bool(shell) or not console.is_terminal
    bar = Progress(*columns, console=console, transient=True, auto_refresh=False, disable=hidden)
    task = bar.add_task("", total=total)

    def draw(description: str | None = None, advance: int = 0) -> None:
        bar.update(task, description=description, advance=advance, refresh=True)
        if place:
            place.update(bar.make_tasks_table(bar.tasks))

    with ExitStack() as stack:
        if not hidden:
            stack.enter_context(bar)
        elif shell and shell.kernel.get_parent().get("content", {}).get("allow_stdin"):  # unlike nbclient and nbval
            from IPython.display import display  # Rich's own display in a notebook needs ipywidgets

            place = display({"text/plain": ""}, raw=True, display_id=True)
            stack.callback(place.update, {"text/plain": ""}, raw=True)
        yield Bar(draw, lambda: draw(advance=1))
