"""`fa.benchmark` and `fa.ceilings`: measured on this machine's GPU, or else recorded, or else estimated."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fa_course import ops
from fa_course.bench.results.rows import Ceilings, Measurement, Results
from fa_course.bench.results.tables import problem
from fa_course.hardware import backend

from . import estimated, recorded
from .progress import progress
from .selection import Heat, key_of, select, with_predecessors

_measured: list[tuple[Heat, list[Measurement]]] = []  # in this process, the latest last


def benchmark(
    ladder: str,
    steps: Any = None,
    *,
    shape: Any = None,
    name: str | None = None,
    peers: Any = True,
    precision: str | None = None,
    fresh: bool = False,
    **options: Any,
) -> Results:
    """Check steps against float64 and time them beside PyTorch. With no GPU, return the recorded times, so labelled.

    `steps` is a name, a `Step` or a list of them, where "auto" is the step that the ladder's function would pick.
    `shape` is one shape or a list, and `name` is one of the ladder's named benchmarks. `peers` is True, False or a list
    of names. Other keywords are the options of the ladder's function, such as `causal=True`.

    What this process has measured is not measured again, unless `fresh` is set. With no GPU, a step that has no
    recorded time gets an estimate, and so do all the steps beside one of your own.
    A row with no time says why, and its `ms` is NaN.
    """
    results = run(select(ladder, steps, shape, name, peers, precision, options), fresh)
    for line in unrecorded_advice(results):
        print(line)
    return results


def run(heats: Sequence[Heat], fresh: bool = False, folder: Path | None = None, alike: bool = False) -> Results:
    """The rows of some heats of one ladder: measured if there is a GPU, and else looked up or estimated."""
    if backend() != "gpu":
        return estimated.look_up(heats, recorded.read(heats[0].ladder, folder), alike)
    from . import measure

    if needed := [with_predecessors(heat) for heat in heats if fresh or not _remembered(heat)]:
        with progress(len(needed)) as bar:
            bar.describe("compiling")
            measure.compile_ahead(needed)
            for heat in needed:
                bar.describe(f"{heat.ladder} {heat.case.shape}")
                _measured.append((heat, measure.measure(heat)))
                bar.advance()
    asked: list[Measurement] = []
    others: list[Measurement] = []
    for heat in heats:
        wanted = [entry._replace(own=None) for entry in heat.entries]
        for row in _remembered(heat):
            (asked if key_of(row)[1] in wanted else others).append(row)
    results = replace(Results.of(asked), beside=Results.of(others).measurements)
    _measured[:] = [(heat, rows) for heat, rows in _measured if not any(row.failed for row in rows)]
    return results


def _remembered(wanted: Heat) -> list[Measurement]:
    """The rows of the latest heat that had all these entries. A learner's step that was made again is another entry."""
    for heat, rows in reversed(_measured):
        if heat.key == wanted.key and set(wanted.entries) <= set(heat.entries):
            return rows
    return []


def unrecorded_advice(results: Results, folder: Path | None = None) -> list[str]:
    """What was asked for and not recorded, and what could be asked for instead."""
    rows = [row for row in results.missing if row.note == recorded.NOT_RECORDED]
    rows = [row for row in rows if row.kind == "step"] or rows * all(row.origin != "estimated" for row in results)
    if not rows:
        return []
    names = list(dict.fromkeys(row.name for row in rows))
    asked = ", ".join(dict.fromkeys(map(problem, rows)))
    known = list(dict.fromkeys(map(problem, recorded.read(rows[0].ladder, folder).filter(names[0]))))
    lines = [f"No time was recorded for {', '.join(names)} at {asked}, and measuring one takes a GPU."]
    return lines + [f"{names[0]} was recorded at {', '.join(known)}."] * bool(known)


def recorded_results(ladder: str) -> Results:
    """All that was recorded for a ladder, whether or not this machine has a GPU."""
    return recorded.read(ops.operation(ladder).name)


def ceilings(*, fresh: bool = False) -> Ceilings:
    """The best copy bandwidth, fp32 rate and tensor-core rate of this GPU. With no GPU, those that were recorded."""
    if backend() == "gpu":
        from fa_course.bench.timing import peaks

        if fresh:
            peaks.measure_ceilings.cache_clear()
        return peaks.measure_ceilings()
    for ladder in (recorded.DEMOS, *ops.operations()):
        if found := recorded.read(ladder).ceilings:
            return found
    folder = recorded.path_of(recorded.DEMOS).parent
    raise FileNotFoundError(f"There is no GPU, and {folder} has no results: run `fa-course bench --record` on a GPU")
