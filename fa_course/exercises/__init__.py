"""Kernels for the learner to write, and the checker that judges them. See docs/exercises.md."""

from .api import Exercise, exercise
from .task import Budget, Run, StepToBeat, Task, Wrong
from .verdict import Verdict

__all__ = ["Budget", "Exercise", "Run", "StepToBeat", "Task", "Verdict", "Wrong", "exercise"]
