"""`fa.compare`: steps side by side in one table. Are they right, what do they do, and how fast are they?"""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from . import ops
from .bench import Results
from .bench.suites import api, estimated, selection
from .bench.timing import sizing
from .emulator import KernelError, Trace
from .emulator.errors import line_name
from .estimator import Estimate
from .hardware import EMULATED, backend
from .kernels.step import FallbackWarning, Step
from .ops import Case, Error, Operation, dispatch
from .ops.prepare import obstacle_to
from .reports import compiler_report, recorded_reports
from .reports.compiling import default_case
from .table import Cell, Row, Table

COUNTERS: dict[str, Callable[[Trace], float]] = {
    "launches": lambda trace: len(trace.launches),
    "global loads, requests": lambda trace: trace.global_load_requests,
    "global loads, sectors": lambda trace: trace.global_load_sectors,
    "global stores, sectors": lambda trace: trace.global_store_sectors,
    "shared memory, requests": lambda trace: trace.shared_load_requests + trace.shared_store_requests,
    "bank conflicts": lambda trace: trace.bank_conflicts,
    "barriers": lambda trace: trace.barriers,
    "shuffles": lambda trace: trace.shuffles,
    "atomics": lambda trace: trace.atomics,
    "FLOPs": lambda trace: trace.flops,
    "tensor-core products": lambda trace: trace.mmas,
    "shared bytes a block": lambda trace: trace.shared_bytes,
}


@dataclass(frozen=True)
class Column:
    """What was found of one step. A step that is not `right` has a `fault`, and is neither compiled nor timed."""

    step: Step
    error: Error | None  # against float64, in the case that is counted, or else in the one that failed
    fault: str | None
    trace: Trace | None
    report: Any = None  # a `CompilerReport`, or a `MissingReport`
    estimate: Estimate | None = None  # where its time is one

    @property
    def right(self) -> bool:
        return self.fault is None


@dataclass(frozen=True, repr=False)
class Comparison:
    """It displays as a table. `comparison["padded"]` is one step's `Column`, and `times` are their `Results`."""

    columns: tuple[Column, ...]
    times: Results
    precision: str
    traced: Case
    timed: Case

    def __getitem__(self, key: int | str | Step) -> Column:
        if isinstance(key, int):
            return self.columns[key]
        by_name = {column.step.name: column for column in self.columns}
        if (name := getattr(key, "name", key)) not in by_name:
            raise KeyError(f"{name!r} was not compared: use one of {', '.join(by_name)}")
        return by_name[name]

    def _table(self) -> Table:
        sections = {
            "Result, against float64": self._verdicts(),
            f"Counters, emulated at {_words(self.traced)}": self._counters(),
            "Compiled": self._resources(),
            f"Time at {_words(self.timed)}": self._times(),
        }
        rows: list[Row] = []
        for title, section in sections.items():
            lines: list[Row] = [[f"  {label}", *cells] for label, cells in section if any(cell.text for cell in cells)]
            if lines:
                rows += [[Cell(title, heading=True), *[""] * len(self.columns)], *lines]
        header = ["", *(column.step.name for column in self.columns)]
        return Table(f"{self.columns[0].step.ladder}, {self.precision}", header, rows, 1, list(self._notes()))

    def _verdicts(self) -> Iterator[tuple[str, list[Cell]]]:
        yield "verdict", [Cell("right" if c.right else "WRONG", alert=not c.right) for c in self.columns]
        yield "relative error", [Cell(_error_in_words(column.error)) for column in self.columns]

    def _counters(self) -> Iterator[tuple[str, list[Cell]]]:
        for label, read in COUNTERS.items():
            counts = [read(column.trace) if column.trace else None for column in self.columns]
            if any(counts) and (label != "launches" or max(filter(None, counts)) > 1):
                yield label, _bars(counts, "{:,}")

    def _resources(self) -> Iterator[tuple[str, list[Cell]]]:
        readings = {
            "registers a thread": lambda r: Cell(str(r.registers)),
            "spilled bytes a thread": lambda r: Cell(f"{r.stack_bytes:,}", alert=r.stack_bytes > 0),
            "occupancy": lambda r: Cell(f"{r.occupancy:.0%}", r.occupancy),
            "occupancy limited by": lambda r: Cell(r.limited_by),
        }
        for label, read in readings.items():
            yield label, [read(column.report) if column.report else Cell("") for column in self.columns]

    def _times(self) -> Iterator[tuple[str, list[Cell]]]:
        rows = [self.times[c.step.name] if c.step.name in self.times else None for c in self.columns]
        guessed = any(row and row.origin == "estimated" for row in rows)
        yield "ms" + ", estimated" * guessed, _bars([row.ms if row else None for row in rows], "~" * guessed + "{:.3g}")
        if (last := rows[-1]) and any(rows[:-1]):
            yield (
                f"speed over {last.name}",
                [Cell(f"{'~' * guessed}{last.ms / row.ms:.2f}x" if row else "") for row in rows],
            )
        yield "bottleneck", [Cell(column.estimate.bottleneck if column.estimate else "") for column in self.columns]

    def _notes(self) -> Iterator[str]:
        for column in self.columns:
            name = column.step.name
            yield from f"{name} is wrong {column.fault}".splitlines() if column.fault else ()
            yield from [f"{name} is neither compiled nor timed until it is right."] * bool(column.fault)
            yield from (f"{name}: {warning}" for warning in (column.trace.warnings if column.trace else ()))
        if report := next((column.report for column in self.columns if column.report), None):
            how = ", as recorded" if report.recorded else " here. Compilers' versions differ by a few registers"
            yield f"Compiled for {report.architecture}{how}."
        if lacking := [c.step.name for c in self.columns if c.right and c.report is not None and not c.report]:
            yield f"Registers of {', '.join(lacking)}: they take NVIDIA's compiler. See `fa-course doctor`."
        for column in self.columns:
            if column.estimate and column.step.own:
                yield f"To try in {column.step.name}: {column.estimate.advice}"
        yield from [f"Times: {self.times.caption}."] * bool(self.times)
        yield from self.times.notes
        yield from (f"No time for {row.name}: {row.note}." for row in self.times.missing)

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()


def compare(*steps: Step | str, shape: Any = None, precision: str | None = None, **options: Any) -> Comparison:
    """Check, count, compile and time some steps of one ladder.

    A step alone is compared with its predecessor, if that takes the options. At least one is a `Step`, and the others
    may be names. `shape` is the problem to time: by default the first that the ladder's benchmarks have for the step.
    Counters come from a small version of it, and the check uses ragged shapes too. Other keywords are options of the
    ladder's function, such as `causal=True`.
    """
    first = next((step for step in steps if isinstance(step, Step)), None)
    if first is None:
        raise TypeError(
            'compare needs at least one Step, to know the ladder: fa.compare(fa.step("attention", "padded"))'
        )
    operation = ops.operation(first.ladder)
    chosen = [operation.step(step) for step in steps]
    if len(steps) == 1 and (earlier := first.earlier):
        if all(earlier.takes_option(name) for name in options if first.takes_option(name)):
            chosen.append(earlier)
    shape = default_case(first).shape if shape is None else shape
    heats = selection.select(operation.name, chosen, shape, None, False, precision, options)
    if len(heats) > 1:
        raise ValueError(f"shape is {shape}: compare takes one shape. For several, use fa.benchmark")
    (heat,) = heats
    precisions = {entry.name: entry.precision for entry in heat.entries}
    traced = sizing.small(operation, heat.case)
    wanted = {step: precisions[step.name] for step in chosen}
    known = recorded_reports(wanted, heat.case) if backend() == "emulator" else {}
    columns = tuple(_column(operation, step, wanted[step], traced, heat.case, known.get(step)) for step in wanted)
    right = tuple(entry for entry in heat.entries if any(c.right and c.step.name == entry.name for c in columns))
    times = api.run([heat._replace(entries=right)], alike=True) if right else Results()
    explained = {row.name for row in times if row.origin == "estimated"}
    estimates = {entry.name: estimated.estimate_of(heat, entry) for entry in right if entry.name in explained}
    columns = tuple(replace(column, estimate=estimates.get(column.step.name)) for column in columns)
    return Comparison(columns, times, " and ".join(dict.fromkeys(precisions.values())), traced, heat.case)


def _column(operation: Operation, step: Step, precision: str, traced: Case, timed: Case, report: Any) -> Column:
    """Run a step on the case that is counted and then on ragged ones, as far as its first fault."""
    ragged = _ragged_cases(operation, step, traced.options) if step.own else []  # the course's have their tests
    counted, shown = None, Error(0, 0)
    for case in (traced, *ragged):
        inputs = operation.make_inputs(case, precision)
        try:
            with warnings.catch_warnings(action="ignore", category=FallbackWarning):
                result, trace = dispatch.trace_call(operation, step, inputs, **case.options)
        except KernelError as error:
            return Column(step, None, f"at {_words(case)}. {_without_path(error)}", counted)
        counted = counted or trace
        expected, allowed = operation.expected(step, case, inputs), operation.tolerance(precision, case)
        found = ops.error(result, expected)
        shown = found if case is traced else shown
        if not found.within(allowed):
            how = f"its worst element is off by {found.absolute:.1e}, where {allowed.absolute:.1e} is allowed"
            if math.isinf(found.absolute):
                how = "some of its results are NaN, infinite or never written"
            elif found.absolute <= allowed.absolute:
                how = f"its relative error is {found.relative:.1e}, where {allowed.relative:.1e} is allowed"
            if isinstance(expected, tuple):
                parts = zip(operation.outputs, result, expected, strict=False)
                wrong = [output.name for output, *pair in parts if not ops.error(*pair).within(allowed)]
                how += f". The fault is in {' and '.join(f'`{name}`' for name in wrong)}"
            return Column(step, found, f"at {_words(case)}: {how}.", counted)
    report = report or compiler_report(step, shape=timed.shape, precision=precision, **timed.options)
    return Column(step, shown, None, counted, report)


def _ragged_cases(operation: Operation, step: Step, options: Mapping[str, Any]) -> list[Case]:
    """The operation's first check cases that the step takes, with the options that were asked for."""
    cases = [Case(case.shape, options) for case in operation.check_cases]
    taken = [case for case in cases if operation.takes(step, case)]
    return [case for case in taken if not obstacle_to(step, operation.input_shapes(case.shape), EMULATED)][:2]


def _bars(values: Sequence[float | None], pattern: str) -> list[Cell]:
    largest = max(filter(None, values), default=1)
    return [Cell("") if value is None else Cell(pattern.format(value), value / largest) for value in values]


def _error_in_words(error: Error | None) -> str:
    return "" if error is None else "not finite" if math.isinf(error.relative) else f"{error.relative:.1e}"


def _without_path(error: KernelError) -> str:
    """The error, with the lines that led to it from the kernel's own on."""
    chain = [call for call in error.chain if call.source]
    where = [
        f"{'Then at' if depth else 'At'} {line_name(call[:2], seen_from='')}: `{call.source}`"
        for depth, call in enumerate(chain)
    ]
    return "\n".join([f"{error.kind}: {error.message}", *where, error.fix]).strip()


def _words(case: Case) -> str:
    return " ".join([str(case.shape), *(name if on is True else f"{name}={on}" for name, on in case.options.items())])
