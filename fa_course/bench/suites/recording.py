"""`fa-course bench --record`: measuring heats into data/results, a heat at a time."""

import multiprocessing
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from fa_course import ops
from fa_course.bench import demos
from fa_course.bench.results.rows import Measurement, Results
from fa_course.bench.timing.contenders import torch_problem

from . import measure, recorded
from .progress import progress
from .selection import Heat, in_order, key_of, standard_heats


def heats_to_update(ladder: str, folder: Path | None = None) -> list[Heat]:
    """The standard heats that have a stale or a missing row. Each is measured whole, so its ratios are of one run."""
    keys = {key_of(row)[0] for _, row in recorded.outdated(ladder, recorded.read(ladder, folder))}
    return [heat for heat in standard_heats(ops.operation(ladder)) if heat.key in keys]


def merged(ladder: str, old: Results, new: Iterable[Measurement]) -> Results:
    """A ladder's rows with new ones in place of the old, in the order of its benchmarks.

    A failure replaces nothing. Rows of another GPU go, and so do stale ones that no benchmark would ever renew.
    """
    operation, new = ops.operation(ladder), [row for row in new if not row.failed]
    standard = {heat.key: heat.entries for heat in standard_heats(operation)}
    gpus = {row.environment.gpu for row in new if row.environment}
    rows = {}
    for row in (*old, *old.missing):
        key, entry = key_of(row)
        same_gpu = not gpus or not row.environment or row.environment.gpu in gpus
        if same_gpu and (not row.stale or entry in standard.get(key, ())):
            rows[key, entry] = row
    rows |= {key_of(row): row for row in new}
    keys = dict.fromkeys([*standard, *(key for key, _ in rows)])
    return Results.of(
        rows[key, entry] for key in keys for entry in in_order(operation, (e for k, e in rows if k == key))
    )


def require_same_gpu(heats: Sequence[Heat], gpu: str, folder: Path | None) -> None:
    """Refuse to replace only part of what another GPU recorded: the rest would be lost."""
    for ladder in dict.fromkeys(heat.ladder for heat in heats):
        there = recorded.read(ladder, folder).environment
        if there and there.gpu != gpu and not all(heat in heats for heat in standard_heats(ops.operation(ladder))):
            raise ValueError(
                f"{recorded.path_of(ladder, folder)} was recorded on {there.gpu}, and this is {gpu}: record all of "
                f"{ladder} again, or choose another --folder"
            )


def record(heats: Sequence[Heat], folder: Path | None = None, demo_names: Sequence[str] = ()) -> list[Measurement]:
    """Measure heats and save each at once, so that an interruption loses little. Returns the new rows."""
    if (problem := torch_problem()) and any(entry.kind == "peer" for heat in heats for entry in heat.entries):
        raise RuntimeError(f"The peers cannot be recorded, as {problem}. Or leave them out with --no-peers.")
    saved = {ladder: recorded.read(ladder, folder) for ladder in {heat.ladder for heat in heats}}
    rows: list[Measurement] = []
    with progress(len(heats)) as bar:
        bar.describe("compiling")
        measure.compile_ahead(heats)
        for name in demo_names:  # their file also holds the ceilings
            bar.describe(f"the demonstration {name}")
            found, old = demos.timing_demo(name), recorded.read(recorded.DEMOS, folder)
            rows += [*found, *found.missing]
            kept = [row for row in (*old, *old.missing) if row.ladder not in demo_names]
            Results.of([*kept, *rows]).save(recorded.path_of(recorded.DEMOS, folder))
        for position, heat in enumerate(heats, 1):
            bar.describe(f"{heat.ladder} {heat.case.shape}")
            try:
                new = measure.measure(heat)
            except measure.GpuLost as lost:
                rest = heat._replace(entries=tuple(entry for entry in heat.entries if entry != key_of(lost.row)[1]))
                rows.append(lost.row)
                remaining = [rest, *heats[position:]]
                break
            except (MemoryError, RuntimeError, ValueError) as error:
                new = [heat.blank(entry, note=str(error), failed=True) for entry in heat.entries]
            rows += new
            saved[heat.ladder] = merged(heat.ladder, saved[heat.ladder], new)
            saved[heat.ladder].save(recorded.path_of(heat.ladder, folder))
            bar.advance()
        else:
            return rows
    # A crashed kernel leaves CUDA unusable in this process, so a fresh one carries on without that entry.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return rows + fresh.submit(record, remaining, folder).result()
