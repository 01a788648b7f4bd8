"""Measured times, and where they came from.

    results = fa.benchmark("attention", ["vectorized", "padded"])
    results["padded"].ms                       # one row; results["padded", shape] where there are several shapes
    results.speedup("padded", "vectorized")    # a geometric mean, where there are several shapes
    for row in results.filter(kind="step"): ...
    results.caption                            # the GPU and the date, and whether the times are recorded or stale

Iterating gives only rows that have a time. What was asked for and has none is in `results.missing`, with the reason.
"""

import math
import os
import statistics
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Annotated, Any, Literal

from msgspec import Meta

from fa_course.absent import NO_TIME

from . import saving, tables

# The bounds are checked when a file is read.
Whole = Annotated[int, Meta(ge=0)]
Number = Annotated[float, Meta(ge=0, le=sys.float_info.max)]
Positive = Annotated[float, Meta(gt=0, le=sys.float_info.max)]
Shape = tuple[Whole, ...]
Origin = Literal["measured", "recorded", "estimated"]

DATE_FORMAT = "%Y-%m-%dT%H:%M:%SZ"
CAPTIONS = {
    "measured": "Measured on {0.gpu}",
    "recorded": "Recorded on {0.gpu} ({0.date:.10}), not measured in this run",
    "estimated": "Estimated for {0.gpu}, not measured",
}


@dataclass(frozen=True)
class Environment:
    """The GPU and the software of one run. `device` holds the GPU's limits, and `date` is in UTC."""

    gpu: str
    date: str
    versions: Mapping[str, str] = field(default_factory=dict)
    device: Mapping[str, Any] = field(default_factory=dict)
    recorded: bool = False  # read from a file, and not measured in this process

    @property
    def caption(self) -> str:
        """Where a time came from, for a table or a figure."""
        return CAPTIONS["recorded" if self.recorded else "measured"].format(self)


@dataclass(frozen=True)
class Ceilings:
    """The best rates measured on a GPU. A copy's bytes are those read plus those written.

    `tensor_tflops` is for fp16 operands with fp32 sums, and None without tensor cores. `sources` says what set each of
    "copy", "fp32" and "tensor".
    """

    copy_gbs: float
    fp32_tflops: float
    tensor_tflops: float | None
    environment: Environment
    sources: Mapping[str, str] = field(default_factory=dict)

    @property
    def caption(self) -> str:
        return self.environment.caption

    def rate(self, ceiling: str) -> float | None:
        """The ceiling "copy" in GB/s, or "fp32" or "tensor" in TFLOP/s."""
        return {"copy": self.copy_gbs, "fp32": self.fp32_tflops, "tensor": self.tensor_tflops}.get(ceiling)

    def __repr__(self) -> str:
        return tables.of_ceilings(self).text()

    def _repr_html_(self) -> str:
        return tables.of_ceilings(self).html()


@dataclass(frozen=True, repr=False)
class Measurement:
    """One step, or one of PyTorch's rivals to it, timed on one problem. With no `rounds`, `note` says why."""

    ladder: str
    name: str  # what was asked for: a step, "auto" or a peer
    shape: Shape
    precision: str
    options: Mapping[str, Any] = field(default_factory=dict)
    kind: str = "step"  # or "peer", "kernel" for a learner's own, or "demo"
    step: str | None = None  # the step that ran
    label: str = ""  # for a legend: "padded", "auto (tuned)" or "PyTorch eager"
    rounds: tuple[Positive, ...] = ()  # ms a call, in each round
    flops: Number = 0.0  # the arithmetic that the problem needs
    bytes_moved: Whole = 0  # the least memory traffic that the problem needs
    ceiling: str = ""  # what limits it: "copy", "fp32" or "tensor"
    error: Number | None = None  # relative L2 error against float64
    max_error: Number | None = None  # the largest error of one element
    extra_bytes: Whole | None = None  # peak memory beside the inputs and the output
    predecessor: str | None = None
    vs_predecessor: Positive | None = None  # the predecessor's time over this one, from the same run
    peer: str | None = None  # the main PyTorch rival in this precision
    vs_pytorch: Positive | None = None  # that rival's time over this one, from the same run
    shrunk_from: Shape | None = None  # the shape asked for, if it was too big for the GPU
    code_hash: str | None = None
    note: str = ""
    failed: bool = False  # it raised an error or gave a wrong result, so it has no time
    stale: bool = False  # the step's code has changed since
    environment: Environment | None = None
    ceilings: Ceilings | None = None
    own: bool = False  # a learner's step, not one of the course's
    origin: Origin = "measured"  # "recorded" if it was read from a file; "estimated" if no GPU ran it
    axes: tuple[str, ...] = ()  # what the numbers of the shape mean
    lesson: int | None = None  # the one that teaches the step
    lesson_letter: str = ""  # the "a" of lesson 22a
    place: int | None = None  # the step's position in its ladder; a learner's has that of its predecessor
    losses: tuple[Number, ...] = ()  # of a model, at each step of its training

    def __post_init__(self) -> None:
        if self.origin == "measured" and self.environment and self.environment.recorded:
            object.__setattr__(self, "origin", "recorded")

    @property
    def ms(self) -> float:
        """The median time of a call, or NaN if there is none."""
        return statistics.median(self.rounds) if self.rounds else NO_TIME

    @property
    def about(self) -> str:
        """What stands before the row's figures in a table or a plot: "~" for an estimate."""
        return "~" * (self.origin == "estimated")

    @property
    def remark(self) -> tuple[str, str]:
        """Whom the note is about, and what it says, for a reader. Several of PyTorch's backends share a name."""
        if self.note.startswith("refused: No available kernel"):
            return self.label or self.name, "it has no kernel for this call"
        return self.name, self.note

    @property
    def spread(self) -> float:
        """The slowest round less the fastest, as a fraction of the median."""
        return (max(self.rounds) - min(self.rounds)) / self.ms if len(self.rounds) > 1 else math.nan

    @property
    def tflops(self) -> float:
        return self.flops / self.ms / 1e9

    @property
    def gbs(self) -> float:
        return self.bytes_moved / self.ms / 1e6

    @property
    def intensity(self) -> float:
        """The problem's FLOPs per byte: its place on the roofline."""
        return self.flops / self.bytes_moved if self.bytes_moved else math.nan

    @property
    def unit(self) -> str:
        return "GB/s" if self.ceiling == "copy" else "TFLOP/s"

    @property
    def rate(self) -> float:
        """The speed, in `unit`."""
        return self.gbs if self.ceiling == "copy" else self.tflops

    @property
    def share(self) -> float:
        """The speed as a fraction of the ceiling that was measured in the same run."""
        limit = self.ceilings.rate(self.ceiling) if self.ceilings else None
        return self.rate / limit if limit else math.nan

    @property
    def case(self) -> tuple[Shape, tuple[tuple[str, Any], ...]]:
        """The shape and the options, as a key: rows that share it solved the same problem."""
        return self.shape, tuple(sorted(self.options.items()))

    def __repr__(self) -> str:
        return repr(Results.of([self]))

    def _repr_html_(self) -> str:
        return Results.of([self])._repr_html_()


@dataclass(frozen=True, repr=False)
class Results:
    """Measurements, in the order of their cases and then of the lessons, with peers last. It displays as a table."""

    measurements: tuple[Measurement, ...] = ()
    missing: tuple[Measurement, ...] = ()
    notes: tuple[str, ...] = ()
    beside: tuple[Measurement, ...] = field(default=(), compare=False)  # left out, but shown with a ratio against them

    @classmethod
    def of(cls, rows: Iterable[Measurement], notes: Iterable[str] = ()) -> "Results":
        """Sort rows into those with a time and those without."""
        rows = list(rows)
        return cls(tuple(r for r in rows if r.rounds), tuple(r for r in rows if not r.rounds), tuple(notes))

    def __iter__(self) -> Iterator[Measurement]:
        return iter(self.measurements)

    def __len__(self) -> int:
        return len(self.measurements)

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __add__(self, other: "Results") -> "Results":
        notes = tuple(dict.fromkeys(self.notes + other.notes))
        beside = self.beside + other.beside
        return Results(self.measurements + other.measurements, self.missing + other.missing, notes, beside)

    def __getitem__(self, key: int | str | tuple[str, Shape]) -> Measurement:
        """The row of a step or a peer. One that was asked for and has no time has an `ms` of NaN."""
        if isinstance(key, int):
            return self.measurements[key]
        name, shape = key if isinstance(key, tuple) else (key, None)
        found = self._named(name)
        found = found if shape is None else found.filter(shape=shape)
        rows = found.measurements or found.missing[:1]
        if shape is not None and len(rows) > 1:  # several may have been shrunk to one shape
            rows = tuple(row for row in rows if (row.shrunk_from or row.shape) == tuple(shape)) or rows
        if not rows:
            raise KeyError(f"{name!r} has no row at shape {shape}: the shapes are {self.shapes}")
        if len(rows) > 1:
            raise KeyError(
                f"{name!r} has {len(rows)} rows: pick with results[{name!r}, {rows[0].shape}] or results.filter(...)"
            )
        return rows[0]

    def filter(self, *names: str, where: Callable[[Measurement], bool] | None = None, **wanted: Any) -> "Results":
        """The rows with one of these names, and these values of fields or options. A list allows each of its values.

        For example, `results.filter("tuned", "sdpa_flash", causal=True, where=lambda row: row.shape[-1] == 64)`.
        """

        def keep(row: Measurement) -> bool:
            named = not names or row.name in names
            return named and all(_matches(row, *pair) for pair in wanted.items()) and (where is None or where(row))

        beside = (*self.beside, *(row for row in self if not keep(row)))
        return Results(tuple(filter(keep, self)), tuple(filter(keep, self.missing)), self.notes, beside)

    def speedups(self, name: str, baseline: str) -> list[tuple[Measurement, float]]:
        """Each row of `name`, and how many times faster it is than `baseline` on the same problem.

        An estimate is compared only with an estimate: one of the other row, if `beside` has it.
        """
        others = self._named(baseline)
        pairs = []
        for row in self._named(name):
            rivals = [other for other in others if (other.ladder, other.case) == (row.ladder, row.case)]
            if rivals:
                both = [row, next((other for other in rivals if other.precision == row.precision), rivals[0])]
                if any(one.origin == "estimated" for one in both):
                    both = [twin for one in both if (twin := self._as_estimate(one))]
                pairs += [(both[0], both[1].ms / both[0].ms)] if len(both) == 2 else []
        return pairs

    def _as_estimate(self, row: Measurement) -> Measurement | None:
        same = (o for o in (row, *self.beside) if (o.name, o.precision, o.case) == (row.name, row.precision, row.case))
        return next((other for other in same if other.origin == "estimated"), None)

    def speedup(self, name: str, baseline: str) -> float:
        """How many times faster `name` is than `baseline`: a geometric mean over the problems of both, or NaN."""
        ratios = [ratio for _, ratio in self.speedups(name, baseline)]
        return statistics.geometric_mean(ratios) if ratios else NO_TIME

    def geometric_mean(self, quantity: str = "ms") -> float:
        """The geometric mean of a quantity, such as "tflops" or "vs_pytorch", over the rows that have it, or NaN."""
        values = [value for row in self if (value := getattr(row, quantity))]
        return statistics.geometric_mean(values) if values else NO_TIME

    def _named(self, name: str) -> "Results":
        found = self.filter(name)
        if not found.measurements and not found.missing:
            known = ", ".join(dict.fromkeys(row.name for row in (*self, *self.missing))) or "none"
            raise KeyError(f"these results have no {name!r}: their names are {known}")
        return found

    @property
    def names(self) -> list[str]:
        """The steps and peers that have a time."""
        return list(dict.fromkeys(row.name for row in self))

    @property
    def shapes(self) -> list[Shape]:
        return list(dict.fromkeys(row.shape for row in self))

    @property
    def environment(self) -> Environment | None:
        """Where the latest row was measured."""
        return max((row.environment for row in self if row.environment), key=lambda e: e.date, default=None)

    @property
    def ceilings(self) -> Ceilings | None:
        """The ceilings that were measured with the latest row."""
        return max((row.ceilings for row in self if row.ceilings), key=lambda c: c.environment.date, default=None)

    @property
    def recorded(self) -> bool:
        """Whether any time was read from a file."""
        return any(row.origin == "recorded" for row in self)

    @property
    def stale(self) -> list[str]:
        """The steps whose code has changed since they were timed."""
        return list(dict.fromkeys(row.name for row in self if row.stale))

    @property
    def caption(self) -> str:
        """What every table and figure must say: the GPU, the times' origin, and whether they are stale or shrunk."""
        runs = sorted(((row.environment, row.origin) for row in self if row.environment), key=lambda run: run[0].date)
        parts = [*{(run.gpu, origin): CAPTIONS[origin].format(run) for run, origin in runs}.values()] or ["No times"]
        if self.stale:
            parts.append(f"Stale, as the code has changed since: {', '.join(self.stale)}")
        if any(row.shrunk_from for row in self):
            parts.append("Shapes were shrunk to suit this GPU")
        return ". ".join(parts)

    def remarks(self, row: Measurement) -> str:
        """What follows a row's name in a table or a legend, such as " (yours, estimated)"."""
        mixed = row.origin != "measured" and any(other.origin != row.origin for other in self)
        found = ["yours"] * row.own + [row.origin] * mixed + ["stale"] * row.stale
        return f" ({', '.join(found)})" if found else ""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write JSON that `fa.load_results` reads, or a table for spreadsheets if the name ends in .csv."""
        saving.save(self, path)

    def __repr__(self) -> str:
        return tables.of_results(self).text()

    def _repr_html_(self) -> str:
        return tables.of_results(self).html()


_FIELDS = {entry.name for entry in fields(Measurement)}


def _matches(row: Measurement, key: str, wanted: Any) -> bool:
    if key == "shape":
        shapes = [wanted] if all(isinstance(n, int) for n in wanted) else wanted
        return any(tuple(shape) in (row.shape, row.shrunk_from) for shape in shapes)
    value = getattr(row, key) if key in _FIELDS else row.options.get(key, False)
    return value in wanted if isinstance(wanted, list | set) else value == wanted
