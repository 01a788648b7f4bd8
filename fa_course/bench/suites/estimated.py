"""With no GPU: estimates for the steps that have no recorded time, and for those that they are compared with."""

from collections.abc import Sequence
from dataclasses import replace

from fa_course import ops
from fa_course.bench.results.rows import Environment, Measurement, Results
from fa_course.bench.timing import significant
from fa_course.emulator import KernelError
from fa_course.estimator import CannotEstimate, Estimate
from fa_course.estimator.accuracy import known_error
from fa_course.estimator.gpus import TENSOR, calibration_date, gpu_for
from fa_course.estimator.steps import estimate_plan
from fa_course.hardware import EMULATED
from fa_course.ops.prepare import prepare_case

from . import recorded
from .describe import described
from .progress import progress
from .selection import Entry, Heat, key_of, with_predecessors

NO_PEER = "PyTorch's kernels cannot be estimated, and an estimate is compared only with estimates"


def look_up(heats: Sequence[Heat], records: Results, alike: bool = False) -> Results:
    """Recorded rows where there are any, and estimates for the other steps.

    All of a heat's steps are estimated if one is a learner's, or if one has no record and they must be `alike`.
    """
    known = {key_of(row) for row in (*records, *records.missing)}
    lacking = [[e for e in heat.entries if e.kind == "step" and (heat.key, e) not in known] for heat in heats]
    if not any(lacking):
        return recorded.look_up(heats, records)
    rows: list[Measurement] = []
    beside = list(records.filter(kind="step"))
    with progress(len(heats)) as bar:
        for heat, entries in zip(heats, lacking, strict=True):
            bar.describe(f"estimating {heat.ladder} {heat.case.shape}")
            estimates = _estimated(heat if alike else with_predecessors(heat), records) if entries else {}
            whole = bool(entries) and (alike or any(entry.own for entry in entries))
            for entry in heat.entries:
                if entry in entries or whole:
                    rows.append(estimates.pop(entry))
                else:
                    found = recorded.look_up([heat._replace(entries=(entry,))], records)
                    rows += (*found, *found.missing)
            beside += (row for row in estimates.values() if row.rounds)
            bar.advance()
    notes = [known_error()] * any(row.origin == "estimated" for row in rows)
    return replace(Results.of(rows, notes), beside=tuple(beside))


def estimate_of(heat: Heat, entry: Entry) -> Estimate:
    plan = prepare_case(ops.operation(heat.ladder), entry.step, heat.case, entry.precision, EMULATED)
    if plan.fallback and entry.name != ops.AUTO:
        raise CannotEstimate(plan.fallback[0])
    return estimate_plan(plan, gpu_for(EMULATED))


def _estimated(heat: Heat, records: Results) -> dict[Entry, Measurement]:
    rows = {entry: _row(heat, entry, records) for entry in heat.entries}
    for entry, row in rows.items():
        earlier = [other for other in rows.values() if other.name == row.predecessor and other.rounds]
        if earlier and row.rounds:
            before = next((other for other in earlier if other.precision == row.precision), earlier[0])
            rows[entry] = replace(row, vs_predecessor=significant(before.ms / row.ms, 4))
    return rows


def _row(heat: Heat, entry: Entry, records: Results) -> Measurement:
    if entry.kind == "peer":
        return described(heat.blank(entry, label=entry.name, note=NO_PEER))
    operation = ops.operation(heat.ladder)
    try:
        estimate = estimate_of(heat, entry)
    except (CannotEstimate, KernelError) as error:
        return described(heat.blank(entry, label=entry.name, note=f"it cannot be estimated: {error}".splitlines()[0]))
    automatic, tensor_cores = entry.name == ops.AUTO, bool(estimate.floors.get(TENSOR))
    row = heat.blank(
        entry,
        label=f"{entry.name} ({estimate.name})" if automatic else entry.name,
        step=estimate.name,
        rounds=(significant(estimate.milliseconds, 3),),
        flops=operation.flops(heat.case),
        bytes_moved=operation.bytes_moved(heat.case, entry.precision),
        ceiling="copy" if operation.unit == "GB/s" else "tensor" if tensor_cores else "fp32",
        predecessor=None if automatic else operation.step(entry.step).predecessor,
        environment=Environment(estimate.gpu, calibration_date()),
        ceilings=records.ceilings,
        origin="estimated",
    )
    return described(row)
