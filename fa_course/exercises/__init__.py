"""Kernels for the learner to write, and the checker that judges them. See docs/exercises.md."""

from .api import Exercise, NotPassed, exercise
from .catalogue import find as course_task
from .task import Budget, Run, StepToBeat, Task, Wrong
from .verdict import Verdict

__all__ = [
    "Budget",
    "Exercise",
    "NotPassed",
    "Run",
    "StepToBeat",
    "Task",
    "Verdict",
    "Wrong",
    "course_task",
    "exercise",
]
