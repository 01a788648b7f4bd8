"""What a lesson's author or an instructor writes: a task, its budgets, and wrong answers that test the checks."""

import hashlib
import inspect
import linecache
import textwrap
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from fa_course.emulator import Counters, Trace
from fa_course.hardware import Kernel
from fa_course.hardware.hopper import TensorMap

Sizes = Mapping[str, Any]

# A skeleton or a solution may use these names without importing them, since a lesson's first cell does.
PRELUDE = {
    "np": "import numpy as np",
    "cuda": "from numba import cuda",
    "float32": "from numba import float32",
    "fa": "import fa_course as fa",
}


@dataclass(frozen=True)
class Run:
    """One traced launch of an answer. `run.rows` is short for `run.sizes["rows"]`."""

    trace: Trace
    sizes: Sizes
    names: Mapping[str, str]  # from the task's name for each parameter to the learner's

    def of(self, parameter: str) -> Counters:
        """The counters of the argument that the skeleton calls `parameter`, whatever the learner calls it."""
        return self.trace.by_array.get(self.names[parameter], Counters())

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("sizes", ()):
            raise AttributeError(f"a run has `trace`, `of` and the task's sizes, but no `{name}`")
        return self.sizes[name]


@dataclass(frozen=True)
class Budget:
    """A bound on a count, which a right answer meets only if it uses the lesson's idea.

    Attributes:
        what: the count in words, to follow a number: "sectors for each load request".
        measure: the name of a counter of the trace, or a function of a `Run`.
        advice: what to look at when the bound is missed.
        blame: a counter. The line with the most of it is shown. By default `measure`, if that names a counter.
        on: which of the task's shapes is judged. The first is the example.
    """

    what: str
    measure: str | Callable[[Run], float]
    at_most: float | None = None
    at_least: float | None = None
    advice: str = ""
    blame: str = ""
    on: int = 0

    def __post_init__(self) -> None:
        if (self.at_most is None) == (self.at_least is None):
            raise ValueError(f"the budget {self.what!r} needs one of at_most and at_least")

    def value(self, run: Run) -> float:
        return float(getattr(run.trace, self.measure) if isinstance(self.measure, str) else self.measure(run))

    def allows(self, value: float) -> bool:
        return value <= self.at_most if self.at_most is not None else value >= (self.at_least or 0)

    @property
    def bound(self) -> str:
        return (
            f"at most {number(self.at_most)}" if self.at_most is not None else f"at least {number(self.at_least or 0)}"
        )


class Wrong(NamedTuple):
    """A plausible mistake: the solution with `old` replaced by `new`. Two tuples make several replacements."""

    old: str | tuple[str, ...]
    new: str | tuple[str, ...]
    reason: str  # the verdict's `kind` or `cause`, or the `what` of the budget that it misses

    def applied_to(self, source: str) -> str:
        olds, news = ((text,) if isinstance(text, str) else text for text in (self.old, self.new))
        for old, new in zip(olds, news, strict=True):
            if old not in source:
                raise ValueError(f"the solution does not contain {old!r}")
            source = source.replace(old, new)
        return source


class StepToBeat(NamedTuple):
    """A step of the course that does a task's job, and the `shape` of `fa.benchmark` that equals the task's `timed`."""

    ladder: str
    step: str
    shape: tuple[int, ...]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Task:
    """An exercise. Its kernel is called `name`, and takes the inputs and then the outputs. See docs/exercises.md."""

    name: str
    title: str
    statement: str
    spec: Callable[..., Any]
    inputs: Callable[..., Any]
    launch: Callable[..., tuple[Any, ...]]
    shapes: Sequence[Sizes]
    skeleton: str
    solution: str = ""  # a handout has none
    hints: Sequence[str] = ()
    wrong: Sequence[Wrong] = ()
    hidden: Sequence[Sizes] = ()
    timed: Sizes = field(default_factory=dict)
    budgets: Sequence[Budget] = ()
    explanation: str = ""
    step: StepToBeat | None = None
    out_dtype: Any = np.float32
    out_starts_at: float | None = None
    maps: Mapping[str, int] = field(default_factory=dict)
    tolerance: float | None = None
    float32_only: bool = False
    points: float = 1
    over_budget: float = 0.5

    def __post_init__(self) -> None:
        if fault := self._fault():
            raise ValueError(f"task {self.name!r}: {fault}")
        for text in ("statement", "skeleton", "solution", "explanation"):
            object.__setattr__(self, text, dedent(getattr(self, text)))
        object.__setattr__(self, "hints", [dedent(hint) for hint in self.hints])

    def _fault(self) -> str:
        if not (isinstance(self.name, str) and self.name.isidentifier()):
            return "`name` is also the kernel's, so it must be a Python name, such as 'row_max'"
        for part, kind in dict(shapes=Mapping, hidden=Mapping, budgets=Budget, wrong=Wrong, hints=str).items():
            items = getattr(self, part)
            if isinstance(items, str) or not (isinstance(items, Sequence) and all(isinstance(i, kind) for i in items)):
                return f"`{part}` must be a list, and each item a {'dict' if kind is Mapping else kind.__name__}"
        for part in ("spec", "inputs", "launch"):
            if not callable(getattr(self, part)):
                return f"`{part}` must be a function"
        if not self.shapes:
            return "`shapes` needs at least the example"
        if any(budget.on >= len(self.shapes) for budget in self.budgets):
            return f"a budget's `on` must be the index of one of the {len(self.shapes)} `shapes`"
        if not (isinstance(self.points, Real) and 0 <= float(self.points) < np.inf):
            return f"`points` must be a number, 0 or more, not {self.points!r}"
        if not (isinstance(self.over_budget, Real) and 0 <= float(self.over_budget) <= 1):
            return f"`over_budget` is a share of the points, from 0 to 1, not {self.over_budget!r}"
        return ""

    def __repr__(self) -> str:
        return f"<Task {self.name}: fa.exercise(it) shows it, and has check and require>"

    @cached_property
    def cases(self) -> list[Sizes]:
        """The shapes, with a size drawn from each range. They are the same on every run, and so is a verdict."""
        draw = self.generator(-1).choice
        shapes = [*self.shapes, *self.hidden]
        return [{k: int(draw(v)) if isinstance(v, range) else v for k, v in sizes.items()} for sizes in shapes]

    @cached_property
    def parameters(self) -> list[str]:
        """The names of the kernel's parameters."""
        return list(inspect.signature(self.load(self.solution or self.skeleton).py_func).parameters)

    def arguments(self, values: Sequence[Any]) -> list[Any]:
        """What the kernel gets for the inputs and outputs: a `TensorMap` for each that is named in `maps`."""
        rows = {self.parameters.index(name): rows for name, rows in self.maps.items()}
        return [TensorMap(value, rows[n]) if n in rows else value for n, value in enumerate(values)]

    def generator(self, case: int) -> np.random.Generator:
        return np.random.default_rng([zlib.crc32(self.name.encode()), case + 1])

    def load(self, source: str) -> Kernel:
        """The kernel that a skeleton or a solution defines, as if it had been run in a lesson."""
        file = f"<{self.name} {hashlib.sha256(source.encode()).hexdigest()[:8]}>"
        linecache.cache[file] = (len(source), None, (source + "\n").splitlines(keepends=True), file)
        namespace: dict[str, Any] = {"__name__": self.name}
        exec("\n".join(PRELUDE.values()), namespace)
        exec(compile(source, file, "exec"), namespace)
        if self.name not in namespace:
            raise ValueError(f"the source defines no kernel called `{self.name}`, which is the task's name")
        return namespace[self.name]


def call_with_sizes(function: Callable[..., Any], sizes: Sizes) -> Any:
    """Give a function the sizes that it names or, if it has other names for them, the first few in order."""
    parameters = inspect.signature(function).parameters
    names = list(parameters)
    if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters.values()):
        return function(*sizes.values())
    if set(names) <= set(sizes):
        return function(**{name: sizes[name] for name in names})
    return function(**sizes) if set(sizes) <= set(names) else function(*list(sizes.values())[: len(names)])


def dedent(text: str) -> str:
    return textwrap.dedent(text).strip()


def number(value: float) -> str:
    """A count with no more digits than help."""
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def describe(sizes: Sizes) -> str:
    return ", ".join(f"{name} = {size}" for name, size in sizes.items())
