"""The results that ship in data/results, and whether they still describe today's kernels."""

import json
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields, replace
from functools import cache
from pathlib import Path
from typing import Any

from fa_course import ops
from fa_course.bench.results import storage
from fa_course.bench.results.rows import Measurement, Results
from fa_course.bench.timing import probes
from fa_course.fingerprint import fingerprint
from fa_course.hardware import Device
from fa_course.ops import AUTO
from fa_course.ops.dispatch import plan_case
from fa_course.paths import data_dir

from .describe import described
from .selection import Heat, key_of, standard_heats

DEMOS = "demos"  # the file of the timing demonstrations, beside those of the ladders
GPT2 = "gpt2"  # the demonstration that times a whole model
TRAINING = "training"  # the one that trains a model
RAGGED = "ragged"  # the one that times attention at two lengths
# Those that time a ladder against one peer:
DUELS = dict(cudnn="attention", flash="attention", models="attention", cublas="matmul", backward="attention_backward")
NOT_RECORDED = "not recorded, and there is no GPU to measure it on"

Subject = tuple[str, str]  # a ladder and a step, or (DEMOS, "") for the demonstrations' own kernels
# For an earlier fingerprint, the one that the same machine code has "now", "except" on some compute capabilities.
Earlier = dict[str, dict[str, Any]]


def path_of(ladder: str, folder: Path | None = None) -> Path:
    return (folder or data_dir() / "results") / f"{ladder}.json"


def load_results(path: str | os.PathLike[str]) -> Results:
    """Read what `Results.save` or `fa-course bench` wrote. Rows whose kernel has changed since are marked stale."""
    results, stamp, earlier = storage.load(path), cache(stamp_of), read_earlier()
    rows = (replace(described(row), stale=_is_stale(row, stamp, earlier)) for row in results)
    return replace(results, measurements=tuple(rows))


def read(ladder: str, folder: Path | None = None) -> Results:
    """All that is recorded for a ladder, which may be nothing."""
    return load_results(path_of(ladder, folder)) if path_of(ladder, folder).exists() else Results()


def demo_hash() -> str:
    """The hash of the kernels that the demonstrations time."""
    return fingerprint((probes.copying, probes.decay_float32, probes.decay_float64))


def subject_of(row: Measurement) -> Subject | None:
    """The course's code that a row timed. A peer's row has none, and nor has that of a learner's kernel or step."""
    if row.own or row.kind not in ("step", "demo"):
        return None
    if row.kind == "step":
        return row.ladder, row.step or row.name
    if row.ladder in (GPT2, RAGGED, *DUELS):  # only the course's own row names a step
        return (DUELS.get(row.ladder, "attention"), row.step) if row.step else None
    if row.ladder == TRAINING:
        return ("attention_backward", row.step) if row.step else None
    return DEMOS, ""


def stamp_of(subject: Subject) -> str | None:
    """Today's fingerprint of some code, or None if this release has no such step."""
    if subject[0] == DEMOS:
        return demo_hash()
    try:
        step = ops.step(*subject)
    except ValueError:
        return None
    return fingerprint(step)


def earlier_path() -> Path:
    return data_dir() / "earlier_fingerprints.json"


def read_earlier() -> Earlier:
    return json.loads(earlier_path().read_bytes()) if earlier_path().exists() else {}


def is_stale(row: Measurement) -> bool:
    """Whether the code that a row timed has changed or gone."""
    return _is_stale(row, stamp_of, read_earlier())


def _is_stale(row: Measurement, stamp: Callable[[Subject], str | None], earlier: Earlier) -> bool:
    if (subject := subject_of(row)) is None:
        return False
    now, known = stamp(subject), earlier.get(row.code_hash or "")
    if known and known["now"] == now:
        return bool(row.environment and row.environment.device.get("compute_capability") in known["except"])
    return now is None or row.code_hash != now


def device_of(row: Measurement) -> Device:
    """The GPU that a row was measured on."""
    stored = row.environment.device if row.environment else {}
    limits: dict[str, Any] = {entry.name: stored[entry.name] for entry in fields(Device) if entry.name in stored}
    limits["compute_capability"] = tuple(limits["compute_capability"])
    return Device(**limits)


def _auto_has_moved(row: Measurement) -> bool:
    """Whether it is a row of `AUTO`, which would now run another step on the row's GPU."""
    if (row.kind, row.name) != ("step", AUTO):
        return False
    case = ops.Case(row.shape, row.options)
    try:
        with warnings.catch_warnings(action="ignore"):
            return plan_case(ops.operation(row.ladder), AUTO, case, row.precision, device_of(row))[0].name != row.step
    except (ValueError, TypeError, KeyError):  # this release takes no such shape or option
        return True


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
    yield from (("stale", row) for row in results if row.stale or _auto_has_moved(row))
    for row in look_up(standard_heats(ops.operation(ladder)), results).missing:
        if row.failed or row.note == NOT_RECORDED:
            yield "missing", row
