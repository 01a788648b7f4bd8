"""What a row's plot needs to know of its ladder, written into the row when it is measured or loaded."""

from dataclasses import replace

from fa_course import ops
from fa_course.bench.results.rows import Measurement


def described(row: Measurement) -> Measurement:
    """The row with its `axes`, `lesson` and `place`, as far as this release knows its ladder and its step."""
    if (operation := ops.operations().get(row.ladder)) is None:
        return row
    row = replace(row, axes=operation.axis_names(row.shape))
    name = row.predecessor if row.own else row.name
    if row.kind != "step" or name is None or name not in operation.steps:
        return row
    row, step = replace(row, place=[*operation.steps].index(name)), operation.steps[name]
    return replace(row, lesson=None) if row.own else replace(row, lesson=step.lesson, lesson_letter=step.lesson_letter)
