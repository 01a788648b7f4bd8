"""From what a caller asks for to a list of heats: a problem each, with the steps and peers that are timed on it."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fa_course import ops
from fa_course.bench.results.rows import Measurement, Shape
from fa_course.hardware import default_device
from fa_course.kernels.step import DTYPES, Step
from fa_course.ops import AUTO, Benchmark, Case, Operation


class Entry(NamedTuple):
    """A step, `AUTO` or a peer, in one precision."""

    name: str
    precision: str
    kind: str = "step"
    own: Step | None = None  # a learner's step, which no ladder knows by its name

    @property
    def step(self) -> str | Step:
        return self.own or self.name


class Heat(NamedTuple):
    """Entries that take turns on one case, so that the ratios between them come from one run."""

    ladder: str
    case: Case
    entries: tuple[Entry, ...]

    @property
    def key(self) -> tuple[Any, ...]:
        return self.ladder, self.case.shape, tuple(sorted(self.case.options.items()))

    def blank(self, entry: Entry, **known: Any) -> Measurement:
        """An entry's row, without a time."""
        shape, options = self.case.shape, dict(self.case.options)
        if entry.own:
            known = {"own": True, "predecessor": entry.own.predecessor, **known}
        return Measurement(self.ladder, entry.name, shape, entry.precision, options, entry.kind, **known)


def key_of(row: Measurement) -> tuple[tuple[Any, ...], Entry]:
    """The `Heat.key` and the entry that a row answers."""
    return (row.ladder, row.shrunk_from or row.shape, row.case[1]), Entry(row.name, row.precision, row.kind)


def standard_heats(operation: Operation, benchmarks: Iterable[Benchmark] | None = None) -> list[Heat]:
    """The heats of an operation's named benchmarks. A case that two of them share is one heat."""
    heats: dict[tuple[Any, ...], Heat] = {}
    for benchmark in operation.benchmarks if benchmarks is None else benchmarks:
        for given in benchmark.cases:
            case = make_case(operation, given.shape, given.options)
            steps = _step_entries(operation, case, benchmark.steps, benchmark.precision)
            heat = Heat(operation.name, case, (*steps, *_peer_entries(operation, benchmark.peers, steps)))
            earlier = heats[heat.key].entries if heat.key in heats else ()
            heats[heat.key] = heat._replace(entries=in_order(operation, (*earlier, *heat.entries)))
    return list(heats.values())


def select(
    ladder: str,
    steps: Any = None,
    shape: Any = None,
    name: str | None = None,
    peers: Any = True,
    precision: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> list[Heat]:
    """The heats for the arguments of `fa.benchmark`. What they leave open follows the named benchmarks."""
    operation, options = ops.operation(ladder), options or {}
    if precision not in (None, *DTYPES):
        raise ValueError(f"precision is {precision!r}: use one of {', '.join(DTYPES)}")
    steps = None if steps is None else _step_names(operation, steps)
    if name is None and steps is None and shape is None and not options and precision is None:
        name = operation.benchmarks[0].name
    standard = standard_heats(operation, None if name is None else [_named(operation, name)])
    if shape is not None:
        cases = [make_case(operation, one, options) for one in _shapes(operation, shape)]
    elif name is not None:
        cases = [heat.case for heat in standard if _has_options(operation, heat.case, options)]
    else:
        cases = [_default_case(operation, standard, steps, precision, options)]
    heats = {}
    for case in cases:
        usual = next((heat.entries for heat in standard if heat.case == case), None)
        if usual is None and name is not None:
            usual = tuple(entry for entry in standard[0].entries if _takes(operation, entry, case))
        chosen = _choose_steps(operation, case, steps, precision, usual)
        rivals = _choose_peers(operation, peers, chosen, usual)
        heat = Heat(ladder, case, in_order(operation, (*chosen, *rivals, *_stand_ins(operation, rivals))))
        heats[heat.key] = heat
    if not any(heat.entries for heat in heats.values()):
        raise ValueError(f"no step of {ladder} fits this choice of name, precision and options: leave one of them out")
    return [heat for heat in heats.values() if heat.entries]


def make_case(operation: Operation, shape: Shape, options: Mapping[str, Any]) -> Case:
    """A validated case, without the options that only repeat a default: equal problems get equal keys."""
    shapes = operation.input_shapes(shape)
    kept = {key: value.item() if isinstance(value, np.generic) else value for key, value in options.items()}
    try:
        meaning = operation.validate(*shapes, **kept)[1]
    except TypeError as error:
        if "unexpected keyword" not in str(error):
            raise
        raise TypeError(f"fa.{operation.name} has no option {str(error).partition('argument ')[2]}") from None
    for key in list(kept):
        without = {other: value for other, value in kept.items() if other != key}
        try:
            kept = without if operation.validate(*shapes, **without)[1] == meaning else kept
        except (ValueError, TypeError):
            continue
    return Case(tuple(shape), kept)


def with_predecessors(heat: Heat) -> Heat:
    """The heat, with the steps added that its own are compared with."""
    operation = ops.operation(heat.ladder)
    entries = list(heat.entries)
    for entry in heat.entries:
        step = _step_of(operation, entry)
        if step and (earlier := step.earlier) and earlier.name not in (other.name for other in entries):
            # A step that brings a new precision is held against its predecessor as that one is usually run.
            follows = entry.precision in earlier.precisions and (step.own or len(step.precisions) > 1)
            entries += _step_entries(operation, heat.case, [earlier], entry.precision if follows else None)
    return heat._replace(entries=in_order(operation, entries))


def in_order(operation: Operation, entries: Iterable[Entry]) -> tuple[Entry, ...]:
    """Entries once each: the steps in lesson order, then `AUTO`, then the peers. A learner's follows its model."""
    order = [*operation.steps, AUTO, *(peer.name for peer in operation.peers)]

    def place(entry: Entry) -> tuple[bool, bool, int, bool]:
        name = entry.own.packaged.name if entry.own else entry.name
        return (
            entry.kind == "peer",
            entry.precision != "fp32",
            order.index(name) if name in order else -1,
            bool(entry.own),
        )

    return tuple(sorted(dict.fromkeys(entries), key=place))


def _step_of(operation: Operation, entry: Entry) -> Step | None:
    return entry.own or operation.steps.get(entry.name) if entry.kind == "step" else None


def _takes(operation: Operation, entry: Entry, case: Case) -> bool:
    step = _step_of(operation, entry)
    return step is None or (entry.precision in step.precisions and operation.takes(step, case))


def _step_entries(operation: Operation, case: Case, steps: Iterable[str | Step], precision: str | None) -> list[Entry]:
    """Those of some steps that take a case."""

    def entry(given: str | Step) -> Entry:
        if given == AUTO:
            return Entry(AUTO, precision or "fp32")
        step = operation.step(given)
        return Entry(step.name, precision or step.precision, own=step if step.own else None)

    return [one for one in map(entry, steps) if _takes(operation, one, case)]


def _peer_entries(operation: Operation, names: Sequence[str], steps: Sequence[Entry]) -> list[Entry]:
    precisions = dict.fromkeys(entry.precision for entry in steps)
    peers = [peer for peer in operation.peers if peer.name in names]
    return [Entry(peer.name, one, "peer") for one in precisions for peer in peers if one in peer.precisions]


def _choose_steps(
    operation: Operation, case: Case, names: list[Any] | None, precision: str | None, usual: Sequence[Entry] | None
) -> list[Entry]:
    listed = [entry for entry in usual or () if entry.kind == "step" and precision in (None, entry.precision)]
    if names is None:
        return listed if listed else _step_entries(operation, case, operation.steps, precision)
    chosen = []
    for name in names:
        found = [entry for entry in listed if entry.name == name][:1]
        found = found or _step_entries(operation, case, [name], precision)
        if not found:
            step, shapes = operation.step(name), operation.input_shapes(case.shape)
            refused = operation.refusal(step, shapes, operation.validate(*shapes, **case.options)[1]) or precision
            able = ", ".join(entry.name for entry in _step_entries(operation, case, operation.steps, precision))
            raise ValueError(
                f"step {step.name!r} does not take {refused}: " + (f"use one of {able}" if able else "none does")
            )
        chosen += found
    return chosen


def _choose_peers(operation: Operation, peers: Any, steps: list[Entry], usual: Sequence[Entry] | None) -> list[Entry]:
    known = [peer.name for peer in operation.peers]
    if peers is True:
        entries = _peer_entries(operation, known, steps)
        return entries if usual is None else [entry for entry in entries if entry in usual]
    names = _listed("peers", peers or [])
    for name in names:
        if name not in known:
            raise ValueError(f"peers holds {name!r}, and {operation.name} has no such peer: use {', '.join(known)}")
    return _peer_entries(operation, names, steps)


def _stand_ins(operation: Operation, rivals: Sequence[Entry]) -> list[Entry]:
    """The peers that run on the GPU in use, for those of `rivals` that need a newer one."""
    stand_in = {peer.name: peer.before_ampere for peer in operation.peers}
    found = [entry._replace(name=name) for entry in rivals if (name := stand_in[entry.name])]
    return found if found and default_device().compute_capability < (8, 0) else []


def _default_case(
    operation: Operation, standard: list[Heat], steps: list[Any] | None, precision: str | None, options: Mapping
) -> Case:
    """The first standard case that has these options and these steps."""
    fitting = [heat for heat in standard if make_case(operation, heat.case.shape, options) == heat.case]
    for heat in fitting:
        there = {entry.name for entry in heat.entries if precision in (None, entry.precision)}
        if there and there >= {step.packaged.name if isinstance(step, Step) else step for step in steps or ()}:
            return heat.case
    return fitting[0].case if fitting else make_case(operation, standard[0].case.shape, options)


def _has_options(operation: Operation, case: Case, options: Mapping[str, Any]) -> bool:
    return make_case(operation, case.shape, {**case.options, **options}) == case


def _named(operation: Operation, name: str) -> Benchmark:
    for benchmark in operation.benchmarks:
        if benchmark.name == name:
            return benchmark
    known = ", ".join(benchmark.name for benchmark in operation.benchmarks)
    raise ValueError(f"name is {name!r}, and {operation.name} has no such benchmark: use one of {known}")


def _listed(argument: str, given: Any) -> list[Any]:
    if isinstance(given, str) or hasattr(given, "name"):
        return [given]
    if not isinstance(given, Iterable):
        raise TypeError(f"{argument} is {given!r}: pass a name or a list of names")
    return list(given)


def _step_names(operation: Operation, given: Any) -> list[str | Step]:
    """Packaged steps by name, and a learner's as they are."""
    steps = dict.fromkeys(one if one == AUTO else operation.step(one) for one in _listed("steps", given))
    if not steps:
        raise ValueError("steps is empty: name at least one, or leave it out")
    names = [getattr(step, "name", step) for step in steps] + [peer.name for peer in operation.peers]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"two of the steps and peers are named {twice[0]!r}: give each a name of its own")
    return [step if isinstance(step, Step) and step.own else name for step, name in zip(steps, names, strict=False)]


def _shapes(operation: Operation, given: Any) -> list[Shape]:
    wanted = f"({', '.join(operation.shape_names)}), or a list of such"
    try:
        listed = list(given)
        several = listed if listed and all(isinstance(one, Iterable) for one in listed) else [listed]
        shapes = [tuple(map(operator.index, one)) for one in several]
    except TypeError:
        raise TypeError(f"shape is {given!r}: pass whole numbers, as {wanted}") from None
    if any(not shape or min(shape) < 1 for shape in shapes):
        raise ValueError(f"shape is {given!r}, which leaves nothing to time: pass sizes of 1 or more, as {wanted}")
    return shapes
