"""`fa.exercise`: what a learner sees of a task."""

from collections.abc import Callable

from fa_course import progress
from fa_course.hardware import Kernel, backend

from . import catalogue, checker, views
from .task import Task
from .trial import LaunchRule
from .verdict import Verdict

listeners: list[Callable[[Verdict], None]] = []  # told of every verdict; `fa-course grade` adds one


class Exercise:
    """A kernel to write. `check` says whether yours does the job."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._shown_in_cell: int | None = None
        self.name = task.name

    def check(self, kernel: Kernel, *, launch: LaunchRule | None = None) -> Verdict:
        """Try a kernel on the emulator, and show and return the verdict. With a GPU, time a right answer too.

        `launch` replaces the exercise's own: a function from the sizes to `(grid, block)`, or to
        `(grid, block, shared_bytes)`. A wrong kernel never raises.
        """
        verdict = checker.judge(self._task, kernel, launch)
        for listener in listeners:
            listener(verdict)
        if verdict.passed:
            progress.note_pass(self.name)
        if verdict.kind in ("passed", "budget", "float64") and backend() == "gpu":
            from .timing import compare

            verdict.timing = compare(self._task, kernel, launch)
        verdict.show()
        return verdict

    def show(self) -> None:
        """Show the statement, the NumPy spec, the launch and the budget."""
        self._shown_in_cell = views.current_cell()
        views.show(views.task_text(self._task), views.task_html(self._task))

    def __repr__(self) -> str:
        return f"fa.exercise({self.name!r})"

    def _ipython_display_(self) -> None:
        if self._shown_in_cell != views.current_cell():
            self.show()


def exercise(name: str) -> Exercise:
    """Show an exercise and return it. Write the kernel, then call the exercise's `check(kernel)`."""
    found = Exercise(catalogue.find(name))
    found.show()
    return found
