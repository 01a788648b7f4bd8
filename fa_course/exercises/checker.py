"""Judging a kernel on the emulator: its safety and its values in every case, then its precision, then its cost."""

import inspect
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from types import FunctionType

from fa_course import emulator
from fa_course.emulator import KernelError, Trace
from fa_course.emulator.machine.sync import FROM_ABSENT_LANE
from fa_course.hardware import Kernel

from . import answer, catalogue, taught, views
from .slips import misused_call, slips
from .task import Budget, Run, Task, describe
from .trial import LaunchRule, Trial
from .verdict import Line, Reading, Verdict

SHAPE_FAULTS = ("unwritten", "nan", "wrong", "out_of_bounds", "uninitialized")
FAILING_WARNINGS = ("float64", "wont_compile")
UNDEFINED_VALUES = (30_000, -30_000)  # far from the data, and within float16
MOST_PRINTED_LINES = 10


def judge(task: Task, kernel: Kernel, launch: LaunchRule | None = None) -> Verdict:
    """The verdict on a kernel, however wrong it is."""
    verdict = _uncallable(task, kernel)
    if verdict is None:
        verdict = _judge(task, kernel, task.launch if launch is None else launch)
        wrong = verdict.cause not in ("passed", "budget", "float64", "wont_compile")
        if wrong and (gap := answer.first_gap(kernel)):
            advice = "Replace each `...` with your code and run the cell again. There are hints below."
            verdict = Verdict(
                "unsolved", "The kernel still has a gap to fill.", advice, _line(*gap), trace=verdict.trace
            )
        elif verdict.cause in ("unsupported", "uninitialized") and (misuse := misused_call(kernel)):
            verdict = Verdict("unsupported", misuse[1], line=_line(*misuse[0]))
        elif wrong:
            verdict.notes[:0] = slips(task, kernel, verdict.cause)
        if verdict.cause != "budget" and (lesson := catalogue.lesson_of(task)):
            taught.keep_to_lesson(verdict, lesson, answer.words(kernel))
    verdict.exercise, verdict.kernel = task.name, kernel
    if verdict.trace:
        verdict.notes += [*_warnings(verdict.trace, verdict.cause), *_printed(verdict.trace)]
    verdict.notes = list(dict.fromkeys(verdict.notes))
    return verdict


def parameters_of(task: Task, kernel: Kernel) -> list[str]:
    """The learner's names for the arguments."""
    return list(inspect.signature(kernel.py_func).parameters)[: len(task.parameters)]


def _uncallable(task: Task, kernel: Kernel) -> Verdict | None:
    if isinstance(kernel, FunctionType):
        return Verdict("signature", f"`{kernel.__name__}` is a plain function.", "Put `@cuda.jit` above its `def`.")
    if not isinstance(getattr(kernel, "py_func", None), FunctionType):
        advice = f"Pass the kernel itself, with no brackets after its name: `check({task.name})`."
        return Verdict("signature", f"`check` was given a {type(kernel).__name__}, not a kernel.", advice)
    if "cuda" not in type(kernel).__module__:
        return Verdict("signature", "This function is compiled for the CPU.", "Decorate it with `@cuda.jit` instead.")
    signature = inspect.signature(kernel.py_func)
    if len(signature.parameters) != len(task.parameters):
        message = (
            f"The kernel takes `({', '.join(signature.parameters)})`, and is given `({', '.join(task.parameters)})`."
        )
        return Verdict("signature", message, "The names are up to you, but their number and order are not.")
    return None


def _judge(task: Task, kernel: Kernel, launch: LaunchRule) -> Verdict:
    names = parameters_of(task, kernel)
    example = Trial(task, task.cases[0], 0)
    runs = []
    for seed, sizes in enumerate(task.cases):
        trial = Trial(task, sizes, seed) if seed else example
        outcome = _outcome(trial, kernel, launch, names)
        if isinstance(outcome, Verdict):
            if (twin := _same_data_in_example_shape(trial, example)) is not None:
                again = _outcome(twin, kernel, launch, names)
                outcome, trial = (again, twin) if isinstance(again, Verdict) else (outcome, trial)
            return _in_context(outcome, trial, example)
        runs.append(Run(outcome, trial.sizes, dict(zip(task.parameters, names, strict=True))))
    traces = [run.trace for run in runs]
    verdict = _warned(kernel, traces, "wont_compile")
    if verdict is None:
        verdict = _in_float64(task, kernel, traces)
    if verdict is None:
        verdict = _costs(task.budgets, runs)
    verdict.notes += [note for trace in traces for note in _warnings(trace, verdict.cause)]
    return verdict


def _warned(kernel: Kernel, traces: list[Trace], kind: str) -> Verdict | None:
    """The first warning of a kind, as a verdict."""
    for trace in traces:
        for warning in trace.warnings:
            if warning.kind == kind:
                call = answer.caller(kernel, warning.file, warning.line)
                line = _line(*call) if call else _line_of(trace, warning.file, warning.line)
                return Verdict(kind, _sentence(warning.message), warning.fix, line, trace=trace)
    return None


def _in_float64(task: Task, kernel: Kernel, traces: list[Trace]) -> Verdict | None:
    """An accident always fails. A cast says that float64 is meant, which will do unless float32 is the point."""
    accident = _warned(kernel, traces, "float64")
    if accident is None and task.float32_only and traces[0].widenings:
        message = "This line turns a float32 into a float64, and the exercise asks for float32 throughout."
        line = _line_of(traces[0], *traces[0].widenings[0])
        return Verdict("float64", message, "Write `float32` wherever you have `float64`.", line, trace=traces[0])
    return accident


def _outcome(trial: Trial, kernel: Kernel, launch: LaunchRule, names: list[str]) -> Trace | Verdict:
    """A shuffle may read a lane that takes no part, as long as the result is the same whatever it gets from there."""
    outcome = _attempt(trial, kernel, launch, names)
    trace = outcome.trace if isinstance(outcome, Verdict) else outcome
    undefined = _warned(kernel, [trace], "inactive_lane") if trace else None
    if undefined is None:
        return outcome
    if isinstance(outcome, Verdict):
        return undefined if outcome.kind in ("wrong", "nan") else outcome
    for value in UNDEFINED_VALUES:
        before = FROM_ABSENT_LANE.set(value)
        try:
            if isinstance(_attempt(Trial(trial.task, trial.sizes, trial.seed), kernel, launch, names), Verdict):
                return undefined
        finally:
            FROM_ABSENT_LANE.reset(before)
    return outcome


def _attempt(trial: Trial, kernel: Kernel, launch: LaunchRule, names: list[str]) -> Trace | Verdict:
    try:
        configuration = trial.configuration(launch)
    except Exception as error:  # the learner's own function may raise anything
        advice = f"Write it as `launch=lambda {', '.join(trial.sizes)}: (grid, block)`."
        return Verdict("launch", f"`launch` did not work: {error}.", advice)
    try:
        trace = emulator.trace(kernel)[configuration](*trial.args)
    except KernelError as error:
        return _stopped(error)
    except Exception as error:  # Run All must go on, even past a kernel that the emulator cannot explain
        message = f"The emulator stopped with {type(error).__name__}: {error}."
        return Verdict("unsupported", message, "docs/emulator.md lists what a kernel may use.")
    fault = trial.fault(names, trace)
    return trace if fault is None else replace(fault, trace=trace, line=_store(trace, fault, trial, names))


def _stopped(error: KernelError) -> Verdict:
    """An error inside one of the course's device functions is shown at the learner's line that led there."""
    chain = [line for call in error.chain if (line := _line(*call))]
    verdict = Verdict(error.kind, _sentence(error.message), error.fix)
    if chain and error.kind != "launch":
        *outer, verdict.line = [line for line in chain if not line.file] or chain[-1:]
        verdict.notes = [f"It was called from line {line.number}: `{line.text}`" for line in reversed(outer)]
        if (inner := chain[-1]) != verdict.line:
            verdict.notes.append(f"That call reaches line {inner.number} of {inner.file}: `{inner.text}`")
    return verdict


def _same_data_in_example_shape(trial: Trial, example: Trial) -> Trial | None:
    """A case may differ from the example in its values too, and then its shape may not be to blame."""
    sizes = dict(example.sizes)
    for name, size in trial.sizes.items():
        try:
            if Trial(trial.task, {**sizes, name: size}, 0).shapes == example.shapes:
                sizes[name] = size
        except (ValueError, IndexError, AssertionError):  # the task has no inputs for this mixture of sizes
            continue
    return None if sizes in (example.sizes, trial.sizes) else Trial(trial.task, sizes, 0)


def _in_context(fault: Verdict, trial: Trial, example: Trial) -> Verdict:
    """Say which case failed."""
    if trial is example:
        return replace(fault, notes=[*fault.notes, f"This was the example: {describe(trial.sizes)}."])
    message = f"It is right for {describe(example.sizes)}, but not for {describe(trial.sizes)}.\n{fault.message}"
    if fault.kind not in SHAPE_FAULTS or trial.shapes == example.shapes:
        return replace(fault, message=message)
    note = "Take sizes from the arrays' `shape`, and remember that they need not be multiples of a warp or a block."
    return replace(fault, kind="shape", message=message, notes=[*fault.notes, note])


def _costs(budgets: Sequence[Budget], runs: list[Run]) -> Verdict:
    readings = [Reading(budget, budget.value(runs[budget.on])) for budget in budgets]
    message = f"The kernel matches NumPy in all {len(runs)} cases, with no race and no access out of bounds."
    for budget in (reading.budget for reading in readings if not reading.met):
        trace = runs[budget.on].trace
        line = _costliest_line(trace, budget)
        message += views.COSTLIEST if line else ""
        note = "`check(...).trace` has the counters of every line, and `fa.show` draws pictures from it."
        return Verdict("budget", message, budget.advice, line, trace=trace, readings=readings, notes=[note])
    return Verdict("passed", message, trace=runs[0].trace, readings=readings)


def _costliest_line(trace: Trace, budget: Budget) -> Line | None:
    counter = budget.blame or (budget.measure if isinstance(budget.measure, str) and budget.at_least is None else "")
    costs = {location: getattr(counters, counter, 0) for location, counters in trace.by_line.items()}
    return _line_of(trace, *max(costs, key=costs.__getitem__)) if any(costs.values()) else None


def _store(trace: Trace, fault: Verdict, trial: Trial, names: list[str]) -> Line | None:
    """The line that wrote to an input, or to part of an output."""
    suspects = {"changed_input": names[: len(trial.inputs)], "unwritten": names[len(trial.inputs) :]}
    for sample in trace.samples:
        if sample.kind == "store" and sample.array in suspects.get(fault.kind, ()):
            if f"`{sample.array}[" in fault.message:
                return _line_of(trace, *sample.location)
    return None


def _warnings(trace: Trace, cause: str) -> list[str]:
    """Those that are not the verdict itself, now or later."""
    return [f"Line {w.line}: {w.message} {w.fix}" for w in trace.warnings if w.kind not in (cause, *FAILING_WARNINGS)]


def _printed(trace: Trace) -> list[str]:
    printed = trace.output.splitlines()
    more = [f"and {len(printed) - MOST_PRINTED_LINES:,} more lines"] * (len(printed) > MOST_PRINTED_LINES)
    return ["\n".join(["The kernel printed:", *printed[:MOST_PRINTED_LINES], *more])] if printed else []


def _line_of(trace: Trace, file: str, line: int) -> Line | None:
    return _line(file, line, trace.source_line((file, line)))


def _line(file: str, line: int, text: str) -> Line | None:
    """A cell's file has another name on every run, so only the course's own files are named."""
    return Line(line, text.strip(), Path(file).name if answer.in_course(file) else "") if text else None


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:] if re.match(r"[a-z]+ ", text) else text
