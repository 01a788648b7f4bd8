"""What the rest of the course needs to know of an operation: its steps, its maths, its checks and its benchmarks.

A new ladder subclasses `Operation` and is listed in `ops/__init__.py`. Nothing else needs new code.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fa_course.hardware import Array, Device
from fa_course.kernels.step import DTYPES, Launch, Step
from fa_course.runtime import Spec

from .accuracy import Tolerance

Shape = tuple[int, ...]
Index = tuple[int | slice, ...]
AUTO = "auto"  # in a benchmark, whichever step the public function picks when it is given none


@dataclass(frozen=True)
class Case:
    """A problem: its shape, in the operation's own terms, and the public function's options."""

    shape: Shape
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Peer:
    """A PyTorch rival. `run(*tensors, **options)` computes the operation; it imports torch itself.

    On a GPU that is older than an A100, the peer named `before_ampere` is timed too, as this one will refuse to run.
    """

    name: str
    label: str
    run: Callable[..., Any]
    precisions: tuple[str, ...] = ("fp32", "fp16", "bf16")
    before_ampere: str | None = None


@dataclass(frozen=True)
class Benchmark:
    """A named set of measurements that ships in data/: each of these steps and peers, on each of these cases.

    `steps` may hold `AUTO`. With no `precision`, each step runs in its own and the peers in each that occurs.
    """

    name: str
    cases: Sequence[Case]
    steps: Sequence[str]
    peers: Sequence[str]
    precision: str | None = None


class Operand(NamedTuple):
    """An array that an operation reads or writes. With no `dtype` it is in the call's precision.

    A `keyword` operand may be absent. As an input it is one of the function's options, and reaches `validate` as a
    `Spec`. A plan gets it by its name, after the others. One that is taken `as_is` keeps its own type, and on a GPU its
    layout too. `blank` is what an output holds when there is nothing to sum.
    """

    name: str
    dtype: np.dtype | None = None
    keyword: bool = False
    as_is: bool = False
    blank: float = 0


class SpotCheck(NamedTuple):
    """A small part of a big problem: `reference(*(x[i] for x, i in zip(inputs, self.inputs)), **options)` is
    `out[self.output]`. Of several outputs, it is about the one numbered `which`."""

    inputs: tuple[Index, ...]
    output: Index
    options: Mapping[str, Any]
    which: int = 0


class Operation(ABC):
    """One of the course's public functions."""

    name: str
    steps: Mapping[str, Step]
    inputs: Sequence[Operand]
    outputs: Sequence[Operand] = (Operand("out"),)
    shape_names: tuple[str, ...]  # what the numbers of a `Case.shape` mean
    unit: str  # "TFLOP/s" if arithmetic limits it, "GB/s" if memory does
    check_cases: Sequence[Case]  # small and ragged; each step runs those that it takes
    peers: Sequence[Peer]  # the first that has a precision is the main one for it
    benchmarks: Sequence[Benchmark]  # the first case of the first is the default shape

    @cached_property
    def input_names(self) -> tuple[str, ...]:
        """The inputs that every call has."""
        return tuple(operand.name for operand in self.inputs if not operand.keyword)

    @abstractmethod
    def validate(self, *shapes: Shape, **options: Any) -> tuple[Shape, dict[str, Any]]:
        """Check a call, and return the first output's shape and the options for a step's `plan`."""

    @abstractmethod
    def choose(self, precision: str, shapes: Sequence[Shape], options: Mapping[str, Any], device: Device) -> str:
        """The fastest step that takes a call."""

    @abstractmethod
    def reference(self, *inputs: Any, **options: Any) -> np.ndarray:
        """The result in float64, by NumPy."""

    @abstractmethod
    def tolerance(self, precision: str, case: Case) -> Tolerance:
        """The error allowed on unit normal inputs."""

    @abstractmethod
    def input_shapes(self, shape: Shape) -> tuple[Shape, ...]:
        """The shapes of the inputs for a `Case.shape`. A shape that makes no sense is a ValueError."""

    @abstractmethod
    def flops(self, case: Case) -> float:
        """The arithmetic that the problem needs, whatever a step really does."""

    @abstractmethod
    def spot_checks(self, case: Case) -> Iterator[SpotCheck]:
        """A few parts of a problem too big for `reference`, its first and last element among them."""

    def accept(self, name: str, value: Any, others: Mapping[str, Any]) -> Any:
        """The array to use for a keyword operand. Unlike `validate`, it runs at every call and sees the values."""
        return value

    def refusal(self, step: Step, shapes: Sequence[Shape], options: Mapping[str, Any]) -> str | None:
        """What a step does not take of a call, as in "step 'naive' does not take ...", or None."""
        for name, value in options.items():
            if value is not None and not step.takes_option(name):
                return name if isinstance(value, Spec) else f"{name}={value!r}"
        return None

    def choose_strided(
        self, precision: str, shapes: Sequence[Shape], options: Mapping[str, Any], device: Device
    ) -> str:
        """`choose`, for arrays that a step must repack unless it takes "strides"."""
        return self.choose(precision, shapes, options, device)

    def output_shapes(self, first: Shape, shapes: Sequence[Shape], options: Mapping[str, Any]) -> dict[str, Shape]:
        """The outputs that a validated call has, by name."""
        return {self.outputs[0].name: first}

    def launches(self, step: Step, arrays: Sequence[Array], device: Device, options: Mapping[str, Any]) -> list[Launch]:
        """What a step launches for a validated call."""
        return step.launches(arrays, device, options)

    def step(self, name: str | Step) -> Step:
        """The step of that name. One of this ladder's steps, a learner's own included, is itself."""
        if isinstance(name, Step):
            if name.ladder != self.name:
                raise ValueError(f"step {name.name!r} is one of {name.ladder or 'no ladder'}: pass one of {self.name}")
            return name
        if not isinstance(name, str) or name not in self.steps:
            raise ValueError(f"step is {name!r}, and {self.name} has no such step: use one of {', '.join(self.steps)}")
        return self.steps[name]

    def expected(self, step: Step, case: Case, inputs: Sequence[np.ndarray]) -> Any:
        """What a step should give: the ladder's result, unless it has a `reference` of its own."""
        wide = [np.asarray(array, np.float64) for array in inputs]
        result = (step.reference or self.reference)(*wide, **case.options)
        return result if isinstance(result, tuple) else np.asarray(result)

    def takes(self, step: Step, case: Case) -> bool:
        """Whether a step can run a case."""
        shapes = self.input_shapes(case.shape)
        return self.refusal(step, shapes, self.validate(*shapes, **case.options)[1]) is None

    def axis_names(self, shape: Shape) -> tuple[str, ...]:
        """What the numbers of one `Case.shape` mean, for an operation whose shapes come in several lengths."""
        return self.shape_names

    def strides(self, case: Case, shape: Shape, itemsize: int) -> Shape | None:
        """How one of a case's arrays is laid out: with no gaps, and in C order unless this gives its strides."""
        return None

    def output_shape(self, case: Case) -> Shape:
        return self.validate(*self.input_shapes(case.shape), **case.options)[0]

    def case_arrays(self, case: Case, precision: str) -> dict[str, Spec]:
        """The inputs and then the outputs that every call has, for a case."""
        shapes = self.input_shapes(case.shape)
        first, options = self.validate(*shapes, **case.options)
        named = dict(zip(self.input_names, shapes, strict=True)) | self.output_shapes(first, shapes, options)
        operands = (one for one in (*self.inputs, *self.outputs) if not one.keyword)
        return {one.name: Spec(named[one.name], one.dtype or DTYPES[precision]) for one in operands}

    def derive_inputs(self, case: Case, inputs: Sequence[Any], device: Device) -> list[Launch]:
        """The launches that work out those of a benchmark's inputs which may not be random, from the others."""
        return []

    def bytes_moved(self, case: Case, precision: str) -> int:
        """The least traffic that the problem needs: each input read once, and the output written once."""
        return sum(spec.nbytes for spec in self.case_arrays(case, precision).values())

    def make_inputs(self, case: Case, precision: str = "fp32", seed: int = 0) -> tuple[np.ndarray, ...]:
        """Unit normal inputs, rounded to a precision and laid out as the case says."""
        rng, dtype = np.random.default_rng(seed), DTYPES[precision]
        dense = (rng.standard_normal(shape, np.float32).astype(dtype) for shape in self.input_shapes(case.shape))
        return tuple(
            np.ndarray(x.shape, dtype, x, 0, strides) if (strides := self.strides(case, x.shape, x.itemsize)) else x
            for x in dense
        )
