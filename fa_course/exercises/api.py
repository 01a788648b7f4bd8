"""`fa.exercise`: what a learner sees of a task."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from fa_course import progress
from fa_course.hardware import Kernel, backend

from . import catalogue, checker, views
from .task import Sizes, Task
from .trial import LaunchRule
from .verdict import RIGHT_BUT_COSTLY, Verdict

listeners: list[Callable[[Verdict], None]] = []  # told of every verdict; `fa-course grade` adds one
official: dict[str, Task] = {}  # by name. While grading, these judge in place of whatever task a notebook holds.


class NotPassed(AssertionError):
    """What `require` raises. Its text is the verdict."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict)
        self.verdict = verdict


class Exercise:
    """A kernel to write. `check` says whether yours does the job."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._shown_in_cell: int | None = None
        self.name = task.name

    def check(self, kernel: Kernel, *, launch: LaunchRule | None = None) -> Verdict:
        """Try a kernel on the emulator, and show and return the verdict. A right answer is also timed, or estimated.

        `launch` replaces the exercise's own: a function from the sizes to `(grid, block)`, or to
        `(grid, block, shared_bytes)`. A wrong kernel never raises.
        """
        verdict = self._judge(self._task, kernel, launch)
        has_rival = self._task.timed and (self._task.solution or self._task.step)
        if verdict.kind in ("passed", *RIGHT_BUT_COSTLY) and has_rival and not official:
            from . import estimating, timing

            verdict.timing = (timing if backend() == "gpu" else estimating).compare(self._task, kernel, launch)
        verdict.show()
        return verdict

    def require(
        self, kernel: Kernel, *, launch: LaunchRule | None = None, cases: Sequence[Sizes] = (), budgets: bool = True
    ) -> None:
        """Like `check`, for an autograder's test cell: silent if the kernel passes, and an `AssertionError` if not.

        `cases` are more sizes to try. With `budgets=False` a right answer is enough, whatever it costs.
        """
        verdict = self._judge(replace(self._task, hidden=[*self._task.hidden, *cases]), kernel, launch)
        if not verdict.passed and (budgets or verdict.kind not in RIGHT_BUT_COSTLY):
            raise NotPassed(verdict)

    def _judge(self, task: Task, kernel: Kernel, launch: LaunchRule | None) -> Verdict:
        verdict = checker.judge(official.get(self.name, task), kernel, launch)
        for listener in listeners:
            listener(verdict)
        if verdict.passed and catalogue.lesson_of(task):
            progress.note_pass(self.name)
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


def exercise(name: str | Task) -> Exercise:
    """Show an exercise of the course, or a `Task` of your own, and return it. Then call its `check(kernel)`."""
    found = Exercise(name if isinstance(name, Task) else catalogue.find(name))
    found.show()
    return found
