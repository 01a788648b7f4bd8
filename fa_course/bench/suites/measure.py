"""Measuring heats on the GPU: compile, fit, check, time and compare."""

import gc
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from fa_course import ops
from fa_course.bench import timing
from fa_course.bench.results.rows import Measurement
from fa_course.bench.timing import contenders, peaks, sizing, stopwatch
from fa_course.bench.timing.contenders import Trial
from fa_course.bench.timing.workload import Workload, helper_launches
from fa_course.fingerprint import fingerprint
from fa_course.hardware import Device
from fa_course.hardware.detect import gpu_device
from fa_course.kernels.step import DTYPES, Step
from fa_course.ops import AUTO, Case, Operation, Peer
from fa_course.ops.precompile import Job, precompile
from fa_course.ops.prepare import obstacle_to, prepare_case
from fa_course.runtime import Plan, compiler, driver

from .describe import described
from .selection import Entry, Heat


class GpuLost(RuntimeError):
    """A kernel crashed, and CUDA lets this process run nothing more."""

    def __init__(self, row: Measurement) -> None:
        super().__init__(f"{row.name} crashed at shape {row.shape}, so restart Python to use the GPU again: {row.note}")
        self.row = row


def compile_ahead(heats: Sequence[Heat]) -> None:
    """Compile the steps of some heats side by side, while this process measures the ceilings and wakes the peers."""
    device, jobs = gpu_device(0), []
    with warnings.catch_warnings(action="ignore"):
        for heat in heats:
            for entry in heat.entries:
                if entry.kind == "step" and not entry.own:  # another process could not find a learner's
                    with suppress(Exception):  # it fails again, into its row, when it is measured
                        prepare_case(ops.operation(heat.ladder), entry.name, heat.case, entry.precision, device)
                        jobs.append(Job(heat.ladder, entry.name, heat.case, entry.precision))
        with ThreadPoolExecutor(1) as pool:
            compiling = pool.submit(precompile, jobs, device)
            for precision in {job.precision for job in jobs}:
                for launch in helper_launches(precision):
                    compiler.cubin(launch.kernel, compiler.signature_of(launch.args), device.compute_capability)
            peaks.measure_ceilings()
            for heat in heats if not stopwatch.has_watchdog() else ():
                if _has_peers(heat) and not compiling.done():
                    _wake_peers(heat)
            compiling.result()


def _wake_peers(heat: Heat) -> None:
    """Libraries load and compile on their first call with a shape, which can take longer than all its rounds."""
    operation = ops.operation(heat.ladder)
    for entry in heat.entries:
        if entry.kind == "peer" and operation.bytes_moved(heat.case, entry.precision) < stopwatch.free_bytes() / 8:
            with suppress(Exception), contenders.torch_ready() as torch:  # a refusal is noted when it is measured
                specs = map(operation.case_arrays(heat.case, entry.precision).__getitem__, operation.input_names)
                inputs = (torch.zeros(s.shape, dtype=getattr(torch, s.dtype.name), device="cuda:0") for s in specs)
                _peer(operation, entry).run(*inputs, **heat.case.options)
    contenders.release_torch_memory()


def measure(*heats: Heat) -> list[Measurement]:
    """A row for each entry of a heat. One that fails or is refused gets the reason in place of a time.

    Several heats of one ladder share the GPU's memory, and take turns in the same rounds.
    """
    operation = ops.operation(heats[0].ladder)
    peaks.measure_ceilings()
    try:
        _release(heats)
        fitted = [_fit(operation, heat, 1 / len(heats)) for heat in heats]
        timed = _time(operation, [heat._replace(case=case) for heat, (case, _) in zip(heats, fitted, strict=True)])
    finally:
        with suppress(RuntimeError):
            _release(heats)
    found: list[Measurement] = []
    for heat, (_, why), rows in zip(heats, fitted, timed, strict=True):
        if why:
            note = f"shrunk from {heat.case.shape} {why}"
            rows = [replace(row, shrunk_from=heat.case.shape, note=_join(row.note, note)) for row in rows]
        found += map(described, compare(operation, rows))
    return found


def compare(operation: Operation, rows: list[Measurement]) -> list[Measurement]:
    """Give the steps of one heat their ratios to their predecessors and to PyTorch."""
    timed = {(row.kind, row.name, row.precision): row for row in rows if row.rounds}

    def compared(row: Measurement) -> Measurement:
        if row.kind != "step" or not row.rounds:
            return row
        earlier = (timed.get(("step", row.predecessor or "", precision)) for precision in (row.precision, *DTYPES))
        if before := next(filter(None, earlier), None):
            row = replace(row, vs_predecessor=timing.significant(before.ms / row.ms, 4))
        rivals = (timed.get(("peer", peer.name, row.precision)) for peer in operation.peers)
        if rival := next(filter(None, rivals), None):
            row = replace(row, peer=rival.name, vs_pytorch=timing.significant(rival.ms / row.ms, 4))
        return row

    return [compared(row) for row in rows]


def _release(heats: Sequence[Heat]) -> None:
    gc.collect(1)
    if any(map(_has_peers, heats)):
        contenders.release_torch_memory()


def _has_peers(heat: Heat) -> bool:
    return any(entry.kind == "peer" for entry in heat.entries) and not contenders.torch_problem()


def _plan(operation: Operation, entry: Entry, case: Case) -> Plan:
    return prepare_case(operation, entry.step, case, entry.precision, gpu_device(0))


def _peer(operation: Operation, entry: Entry) -> Peer:
    return next(peer for peer in operation.peers if peer.name == entry.name)


def bytes_needed(operation: Operation, entries: Sequence[Entry], device: Device, case: Case) -> int:
    """The memory for the rotated arrays of a heat, and for the scratch of all its steps."""
    sizes = [operation.bytes_moved(case, precision) for precision in {entry.precision for entry in entries}]
    total = sum(size * timing.copies_to_rotate(size, device.l2_bytes) for size in sizes)
    for entry in (entry for entry in entries if entry.kind == "step"):
        with suppress(Exception):  # it fails again, into its row, when it is measured
            total += prepare_case(operation, entry.step, case, entry.precision, device).workspace_bytes
    return total


def _fit(operation: Operation, heat: Heat, share: float) -> tuple[Case, str]:
    """The case that will run in its share of the memory, and the reason if it is not the heat's own."""
    room = share * stopwatch.free_bytes() * (0.5 if _has_peers(heat) else 0.8)
    needed = partial(bytes_needed, operation, heat.entries, gpu_device(0))
    case = sizing.fit_memory(operation, heat.case, needed, room)
    if stopwatch.has_watchdog():
        short = sizing.fit_watchdog(operation, case, partial(_longest_launch_ms, operation, heat.entries))
        if short != case:
            return short, "so that no launch trips the display's watchdog"
    return case, "" if case == heat.case else "to fit the GPU's free memory"


def _longest_launch_ms(operation: Operation, entries: Sequence[Entry], case: Case) -> float:
    longest = 0.0
    for precision in {entry.precision for entry in entries}:
        workload = Workload(operation, case, precision, gpu_device(0))
        for entry in (entry for entry in entries if entry.precision == precision):
            with suppress(Exception):  # it fails again, into its row, when it is measured
                if entry.kind == "step":
                    ms = contenders.longest_launch_ms(_plan(operation, entry, case), workload)
                else:
                    ms = contenders.try_peer(_peer(operation, entry), workload).first_ms
                longest = max(longest, ms)
    return longest


def _time(operation: Operation, heats: Sequence[Heat]) -> list[list[Measurement]]:
    tried = [_try_all(operation, heat) for heat in heats]
    trials = [trial for entries in tried for _, trial in entries if trial]
    times = iter(timing.time_rounds([trial.stopwatch for trial in trials], [trial.first_ms for trial in trials]))
    return [[_with_rounds(row, next(times)) if trial else row for row, trial in entries] for entries in tried]


def _with_rounds(row: Measurement, rounds: timing.Rounds) -> Measurement:
    return replace(row, rounds=rounds, note="timed once, as it is so slow" if len(rounds) == 1 else row.note)


def _try_all(operation: Operation, heat: Heat) -> list[tuple[Measurement, Trial | None]]:
    precisions = dict.fromkeys(entry.precision for entry in heat.entries)
    workloads = {precision: Workload(operation, heat.case, precision, gpu_device(0)) for precision in precisions}
    return [_try(operation, heat, entry, workloads[entry.precision]) for entry in heat.entries]


def _try(operation: Operation, heat: Heat, entry: Entry, workload: Workload) -> tuple[Measurement, Trial | None]:
    """Check an entry and get it ready for timing."""
    row = heat.blank(
        entry,
        label=entry.name,
        flops=operation.flops(heat.case),
        bytes_moved=operation.bytes_moved(heat.case, entry.precision),
        environment=peaks.environment(),
        ceilings=peaks.measure_ceilings(),
    )
    try:
        if entry.kind == "peer":
            peer = _peer(operation, entry)
            row = replace(row, label=peer.label, ceiling=_ceiling(operation, entry.precision != "fp32"))
            if problem := contenders.torch_problem():
                return replace(row, note=problem), None
            trial = contenders.try_peer(peer, workload)
        else:
            shapes = operation.input_shapes(heat.case.shape)
            if entry.name != AUTO and (obstacle := obstacle_to(operation.step(entry.step), shapes, workload.device)):
                return replace(row, note=obstacle), None  # its fallback's time would not be its own
            plan = _plan(operation, entry, heat.case)
            row = replace(row, **_about(operation, entry, plan.step))
            trial = contenders.try_launches(plan, workload)
        if trial.first_ms <= timing.SLOW_MS:
            trial.stopwatch.prepare(timing.calls_per_round(trial.first_ms))
    except Exception as problem:  # whatever one kernel does, the others still get their times
        reason = (str(problem).strip() or type(problem).__name__).splitlines()[0][:200]
        row = (
            replace(row, note=f"refused: {reason}") if entry.kind == "peer" else replace(row, note=reason, failed=True)
        )
        try:
            driver.synchronize()
        except driver.DriverError:
            raise GpuLost(replace(row, failed=True)) from problem
        return row, None
    relative, absolute = (timing.significant(value, 3) for value in trial.error)
    return replace(row, error=relative, max_error=absolute, extra_bytes=trial.extra_bytes), trial


def _about(operation: Operation, entry: Entry, step: Step) -> dict[str, Any]:
    automatic = entry.name == AUTO
    # A step that takes both precisions is free to use tensor cores in fp16, as a peer is.
    either = entry.precision != "fp32" and len(step.precisions) > 1
    tensor_cores = either or bool({"tensor_cores", "wgmma"} & step.features)
    return {
        "step": step.name,
        "label": f"{AUTO} ({step.name})" if automatic else step.name,
        "predecessor": None if automatic else step.predecessor,
        "ceiling": _ceiling(operation, tensor_cores),
        "code_hash": fingerprint(step),
        "note": "it has its own reference, but its rate counts all the ladder's work" if step.reference else "",
    }


def _ceiling(operation: Operation, tensor_cores: bool) -> str:
    if operation.unit == "GB/s":
        return "copy"
    return "tensor" if tensor_cores and gpu_device(0).has_tensor_cores else "fp32"


def _join(*notes: str) -> str:
    return "; ".join(filter(None, notes))
