"""The results that ship in data/results, and whether they still describe today's kernels."""

import os
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from fa_course import ops
from fa_course.bench.hashing import code_hash, step_hash
from fa_course.bench.results import storage
from fa_course.bench.results.rows import Measurement, Results
from fa_course.hardware import Device
from fa_course.ops import AUTO
from fa_course.ops.dispatch import pick
from fa_course.paths import data_dir

from .describe import described
from .selection import Heat, key_of, standard_heats

DEMOS = "demos"  # the file of the timing demonstrations, beside those of the ladders
GPT2 = "gpt2"  # the demonstration that times a whole model
RAGGED = "ragged"  # the one that times attention at two lengths
NOT_RECORDED = "not recorded, and there is no GPU to measure it on"


def path_of(ladder: str, folder: Path | None = None) -> Path:
    return (folder or data_dir() / "results") / f"{ladder}.json"


def load_results(path: str | os.PathLike[str]) -> Results:
    """Read what `Results.save` or `fa-course bench` wrote. Rows whose kernel has changed since are marked stale."""
    results = storage.load(path)
    return replace(results, measurements=tuple(replace(described(row), stale=is_stale(row)) for row in results))


def read(ladder: str, folder: Path | None = None) -> Results:
    """All that is recorded for a ladder, which may be nothing."""
    return load_results(path_of(ladder, folder)) if path_of(ladder, folder).exists() else Results()


def demo_hash() -> str:
    """The hash of the kernels that the demonstrations time."""
    return code_hash("fa_course.bench.timing.probes", ("copying", "decay_float32", "decay_float64"))


def is_stale(row: Measurement) -> bool:
    """Whether the row's step has changed or gone, or `AUTO` would now choose another on the row's GPU."""
    if row.kind == "demo" and row.ladder in (GPT2, RAGGED):  # only the course's own row names a step
        steps = ops.operation("attention").steps
        return row.step is not None and (row.step not in steps or row.code_hash != step_hash(steps[row.step]))
    if row.kind == "demo":
        return row.code_hash != demo_hash()
    if row.kind != "step":
        return False
    try:
        if row.name == AUTO and _chosen_now(row) != row.step:
            return True
        return row.code_hash != step_hash(ops.step(row.ladder, row.step or row.name))
    except (ValueError, TypeError, KeyError):  # this release has no such ladder, step, shape or option
        return True


def _chosen_now(row: Measurement) -> str:
    operation = ops.operation(row.ladder)
    stored = row.environment.device if row.environment else {}
    limits: dict[str, Any] = {entry.name: stored[entry.name] for entry in fields(Device) if entry.name in stored}
    limits["compute_capability"] = tuple(limits["compute_capability"])
    device = Device(**limits)
    shapes = operation.input_shapes(row.shape)
    with warnings.catch_warnings(action="ignore"):
        return pick(operation, None, row.precision, shapes, operation.validate(*shapes, **row.options)[1], device).name


def look_up(heats: Iterable[Heat], results: Results) -> Results:
    """The rows that some heats ask for. One that was not recorded is there too, with no time."""
    rows = {key_of(row): row for row in (*results.missing, *results)}
    found = Results.of(
        rows.get((heat.key, entry)) or described(heat.blank(entry, label=entry.name, note=NOT_RECORDED))
        for heat in heats
        for entry in heat.entries
    )
    return replace(found, beside=results.filter(kind="step").measurements)


def outdated(ladder: str, results: Results) -> Iterator[tuple[str, Measurement]]:
    """The rows that are "stale", and those that a named benchmark lists and are "missing".

    A peer that refused its case, or a step that the GPU cannot run, has its answer and is not missing.
    """
    yield from (("stale", row) for row in results if row.stale)
    for row in look_up(standard_heats(ops.operation(ladder)), results).missing:
        if row.failed or row.note == NOT_RECORDED:
            yield "missing", row
