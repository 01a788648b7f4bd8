"""What the checker concludes."""

from dataclasses import dataclass, field
from typing import NamedTuple

from fa_course.emulator import Trace
from fa_course.hardware import Kernel

from . import views
from .task import Budget

RIGHT_BUT_COSTLY = ("budget", "float64")  # the kinds of verdict that earn part marks


class Line(NamedTuple):
    """A line of a kernel. `file` is empty for the learner's own code."""

    number: int
    text: str
    file: str = ""


class Reading(NamedTuple):
    """What a kernel spent of a budget."""

    budget: Budget
    value: float

    @property
    def met(self) -> bool:
        return self.budget.allows(self.value)


@dataclass(repr=False)
class Verdict:
    """Whether a kernel solves an exercise and, if not, the first thing to put right.

    Attributes:
        kind: "passed", or the reason for failing; docs/exercises.md lists them.
        cause: where `kind` is "shape", how the kernel failed on that shape. Otherwise the same as `kind`.
        trace: of the launch that failed, or else of the example. None if the emulator stopped the launch.
        timing: a sentence, if the kernel was timed on a GPU, or its time estimated without one.
    """

    kind: str
    message: str
    advice: str = ""
    line: Line | None = None
    cause: str = ""
    exercise: str = ""
    trace: Trace | None = None
    readings: list[Reading] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    timing: str = ""
    shown_in_cell: int | None = None
    kernel: Kernel = None

    def __post_init__(self) -> None:
        self.cause = self.cause or self.kind

    @property
    def passed(self) -> bool:
        return self.kind == "passed"

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return views.verdict_text(self)

    def show(self) -> None:
        self.shown_in_cell = views.current_cell()
        views.show(repr(self), views.verdict_html(self), in_a_terminal=self.timing)

    def _ipython_display_(self) -> None:
        """A cell that ends with `task.check(...)` has shown its verdict already."""
        if self.shown_in_cell != views.current_cell():
            self.show()
