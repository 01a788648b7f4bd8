"""What a lesson's author writes: a task, its budgets, and wrong answers that test the checks."""

import hashlib
import inspect
import linecache
import textwrap
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fa_course.emulator import Counters, Trace
from fa_course.hardware import Kernel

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
    timed: Sizes
    skeleton: str
    hints: Sequence[str]
    solution: str
    wrong: Sequence[Wrong]
    budgets: Sequence[Budget] = ()
    explanation: str = ""
    step: StepToBeat | None = None
    out_dtype: Any = np.float32
    out_starts_at: float | None = None
    tolerance: float | None = None

    def __post_init__(self) -> None:
        for text in ("statement", "skeleton", "solution", "explanation"):
            object.__setattr__(self, text, dedent(getattr(self, text)))
        object.__setattr__(self, "hints", [dedent(hint) for hint in self.hints])

    @cached_property
    def cases(self) -> list[Sizes]:
        """The shapes, with a size drawn from each range. They are the same on every run, and so is a verdict."""
        draw = self.generator(-1).choice
        return [{k: int(draw(v)) if isinstance(v, range) else v for k, v in sizes.items()} for sizes in self.shapes]

    @cached_property
    def parameters(self) -> list[str]:
        """The names of the kernel's parameters."""
        return list(inspect.signature(self.load(self.solution).py_func).parameters)

    def generator(self, case: int) -> np.random.Generator:
        return np.random.default_rng([zlib.crc32(self.name.encode()), case + 1])

    def load(self, source: str) -> Kernel:
        """The kernel that a skeleton or a solution defines, as if it had been run in a lesson."""
        file = f"<{self.name} {hashlib.sha256(source.encode()).hexdigest()[:8]}>"
        linecache.cache[file] = (len(source), None, (source + "\n").splitlines(keepends=True), file)
        namespace: dict[str, Any] = {"__name__": self.name}
        exec("\n".join(PRELUDE.values()), namespace)
        exec(compile(source, file, "exec"), namespace)
        return namespace[self.name]


def call_with_sizes(function: Callable[..., Any], sizes: Sizes) -> Any:
    """Give a function the sizes that it names or, if it has other names for them, all of them in order."""
    names = list(inspect.signature(function).parameters)
    if set(names) <= set(sizes):
        return function(**{name: sizes[name] for name in names})
    return function(**sizes) if set(sizes) <= set(names) else function(*sizes.values())


def dedent(text: str) -> str:
    return textwrap.dedent(text).strip()


def number(value: float) -> str:
    """A count with no more digits than help."""
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def describe(sizes: Sizes) -> str:
    return ", ".join(f"{name} = {size}" for name, size in sizes.items())
