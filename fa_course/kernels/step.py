"""A step of a ladder, and the launches that it plans.

A step's file has two functions. `kernel(**sizes)` returns its `cuda.jit` kernel for some compile-time sizes.
`plan(*inputs, out, device, **options)` returns its launches. It gets arrays that are C-contiguous, 16-byte aligned, not
empty and in the step's precision, with all leading axes merged into one. They may have no memory behind them: a plan
uses only their `shape`, `dtype`, `size`, `reshape` and basic slicing. A step takes the options that its plan names.
A step that takes "strides" keeps one more axis, and only its rows are dense and aligned. An axis of length 1 may have
any stride.

Two more are optional, and both take `(shapes, device)`. `obstacle` says why the kernel cannot run a problem, so that
the step's fallback does. `saved_settings` gives the arguments of `plan` that a search has chosen for this GPU.
"""

import importlib
import inspect
import math
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence, Set
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from types import ModuleType
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from fa_course.hardware import Array, Device, Kernel, default_device
from fa_course.hardware.dtypes import DTYPES, is_float

from . import snapshot

MAX_GRID_YZ = 65535
NEEDS = frozenset({"tensor_cores", "fragment_layout", "hopper"})  # what a step may require of a device
ABILITIES = frozenset({"grouped_heads", "wide", "strides", "value_size"})  # what it may take, beside options
WHAT_A_PLAN_RETURNS = "A plan must return a list of Launch(kernel, grid, block, shared_bytes, args)"
BY_ID: "WeakValueDictionary[int, Step]" = WeakValueDictionary()  # torch.compile can carry a step's id, and not a step


class FallbackWarning(UserWarning):
    """A step cannot run on this GPU or on this problem, so another step ran."""


class Launch(NamedTuple):
    """One launch: `kernel[grid, block, 0, shared_bytes](*args)`."""

    kernel: Kernel
    grid: int | tuple[int, ...]
    block: int | tuple[int, ...]
    shared_bytes: int
    args: tuple[Any, ...]


def ceil_div(a: int, b: int) -> int:
    """How many pieces of size `b` cover `a`."""
    return -(-a // b)


def round_up(a: int, b: int) -> int:
    """The first multiple of `b` from `a` on."""
    return ceil_div(a, b) * b


def chunks(count: int, size: int = MAX_GRID_YZ) -> Iterator[slice]:
    """Slices of at most `size` that cover `count`; by default, as many as fit a grid's y or z axis."""
    return (slice(first, min(first + size, count)) for first in range(0, count, size))


def scratch(like: Array, shape: tuple[int, ...], dtype: Any = None) -> Array:
    """An array for intermediate results, in the same memory as `like`. On the emulator it starts as NaN."""
    dtype = like.dtype if dtype is None else np.dtype(dtype)
    if isinstance(like, np.ndarray):
        return np.full(shape, np.nan if is_float(dtype) else -1, dtype)
    return like.new_empty(shape, dtype)


def constant(like: Array, make: Callable[..., np.ndarray], *args: Hashable) -> Array:
    """The table `make(*args)`, for kernels to read, in the same memory as `like`. A GPU gets it once and keeps it."""
    return make(*args) if isinstance(like, np.ndarray) else like.new_constant(make, *args)


def warn_of_fallback(why: str, wanted: str, runs: str, stacklevel: int = 3) -> None:
    warnings.warn(f"{why}, so step {runs!r} runs instead of {wanted!r}", FallbackWarning, stacklevel=stacklevel + 1)


@dataclass(frozen=True)
class Step:
    """One kernel of a ladder, and what the course knows about it.

    It `requires` some `NEEDS` of a device, and where one is missing its `fallback` runs. It `takes` some `ABILITIES`.
    `features` describes it: those two, and the techniques that it uses ("vectors", "async_copy"). `predecessor` and
    `fallback` name steps of its ladder. Steps that share a `file` differ by the `settings` of its `plan`.
    """

    name: str
    lesson: int
    idea: str
    predecessor: str | None = None
    features: Set[str] = frozenset()
    precisions: tuple[str, ...] = ("fp32",)
    fallback: str | None = None
    file: str | None = None
    settings: tuple[tuple[str, Any], ...] = ()
    ladder: str = ""
    axes: int = field(default=2, repr=False)  # how many trailing axes of an array are not merged
    _: KW_ONLY
    lesson_letter: str = field(default="", repr=False)  # the "a" of lesson 22a
    requires: Set[str] = frozenset()
    takes: Set[str] = frozenset()
    planner: Any = field(default=None, repr=False)  # the function `plan`
    reference: Callable[..., Any] | None = field(default=None, repr=False)  # if it computes something of its own
    parent: "Step | None" = field(default=None, repr=False)  # the step that a learner made this one from
    text: str = field(default="", repr=False, compare=False)  # a learner's source
    family: Mapping[str, "Step"] = field(default_factory=dict, repr=False, compare=False)  # its ladder's steps

    def __post_init__(self) -> None:
        for name, known in (("requires", NEEDS), ("takes", ABILITIES), ("precisions", DTYPES.keys())):
            if isinstance(given := getattr(self, name), str) or not known >= set(given):
                raise ValueError(f"{name} is {given!r}: pass a collection of these: {', '.join(sorted(known))}")
        takes = {*self.takes, *ABILITIES & self.features, *["grouped_heads"] * ("masks" in self.features)}
        described = {"masks" if name == "grouped_heads" else name for name in takes}
        vars(self).update(
            requires=frozenset({*self.requires, *NEEDS & self.features}),
            takes=frozenset(takes),
            features=frozenset({*self.features, *self.requires, *described}),
            precisions=tuple(self.precisions),
            planner=self.planner or (self.module.plan if self.ladder else None),
        )
        BY_ID[id(self)] = self

    def __hash__(self) -> int:
        return hash((self.name, self.planner))  # every call looks its plan up by the step

    @property
    def precision(self) -> str:
        """The step's "fp32", "fp16" or "bf16". One with several `precisions` follows its input; this is the first."""
        return self.precisions[0]

    @property
    def own(self) -> bool:
        """Whether it is a learner's, made by `replace`."""
        return self.parent is not None

    @property
    def packaged(self) -> "Step":
        """The course's step that this one is, or came from."""
        return self.parent.packaged if self.parent else self

    @property
    def earlier(self) -> "Step | None":
        """Its predecessor, as a step."""
        return self.parent or self.family.get(self.predecessor or "")

    @property
    def module_name(self) -> str:
        return f"fa_course.kernels.{self.ladder}.{self.file or self.packaged.name}"

    @property
    def module(self) -> ModuleType:
        """The module of a packaged step, or of the one that a learner's came from."""
        return importlib.import_module(self.module_name)

    @property
    def source(self) -> str:
        """The text of the step's file."""
        return self.text if self.own else inspect.getsource(importlib.import_module(self.planner.__module__))

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.planner).parameters

    def takes_option(self, name: str) -> bool:
        return name in self.parameters or any(one.kind is one.VAR_KEYWORD for one in self.parameters.values())

    def beside_plan(self, name: str) -> Any:
        """The function of that name in the step's file, or None."""
        return getattr(self.planner, "__globals__", {}).get(name)

    def kernel(self, **sizes: Any) -> Kernel:
        """The step's `cuda.jit` kernel. Compile-time sizes, such as `head_dim`, are keywords."""
        if (make := self.beside_plan("kernel")) is None:
            raise TypeError(
                f"the plan of step {self.name!r} calls nothing named `kernel`: see step.plan(...)[0].kernel"
            )
        if hasattr(make, "py_func"):
            return make
        named = inspect.signature(make).parameters
        return make(**{name: value for name, value in self.settings if name in named} | sizes)

    def plan(self, *arrays: Array, device: Device | None = None, **options: Any) -> list[Launch]:
        """The launches that compute the last array from the others, on `device` (by default, the one in use)."""
        dtypes = [DTYPES[precision] for precision in self.precisions]
        for position, array in enumerate(arrays, 1):
            if array.dtype != arrays[0].dtype or array.dtype not in dtypes:
                wanted = " or ".join(f"all {dtype}" for dtype in dtypes)
                raise TypeError(f"array {position} is {array.dtype}, and step {self.name!r} plans for {wanted} arrays")
            if isinstance(array, np.ndarray) and not array.flags.c_contiguous and "strides" not in self.takes:
                raise ValueError(f"array {position} is not contiguous: pass np.ascontiguousarray(array)")
        return self.launches(arrays, device or default_device(), options) if arrays[-1].size else []

    def launches(self, arrays: Sequence[Array], device: Device, options: Mapping[str, Any]) -> list[Launch]:
        """`plan`, for arrays that are known to suit the step. An option of None that it does not name is left out."""
        merged = [array.reshape(self._merged(array.shape)) for array in arrays]
        keywords = {name: value for name, value in options.items() if value is not None or name in self.parameters}
        keywords = {"device": device, **keywords, **dict(self.settings)}
        if not self.own:
            return self.planner(*merged, **keywords)
        try:
            inspect.signature(self.planner).bind(*merged, **keywords)
        except TypeError as error:
            wanted = ", ".join([*[*self.packaged.parameters][: len(merged)], *keywords])
            raise TypeError(f"step {self.name!r} needs a plan({wanted}), and its own says: {error}") from None
        launches = self.planner(*merged, **keywords)
        if fault := _fault_in(launches):
            raise TypeError(f"the plan of step {self.name!r} returned {fault}. {WHAT_A_PLAN_RETURNS}.")
        return list(launches)

    def _merged(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return math.prod(shape[: -self.axes]), *(1,) * (self.axes - len(shape)), *shape[-self.axes :]

    def replace(
        self,
        *,
        name: str | None = None,
        plan: Callable[..., list[Launch]] | None = None,
        kernel: Any = None,
        swap: Mapping[str, Any] | None = None,
        **changes: Any,
    ) -> "Step":
        """A step of your own, made from this one. It works wherever a packaged step does.

        `plan` is as in any step's file. `kernel` keeps this step's plan, and is a function like its `kernel`, or a
        `cuda.jit` kernel. `swap` replaces constants and device functions by name, as in `swap={"PAD": 0}`. Other
        keywords are `idea`, `precisions`, `requires`, `takes`, `settings` (more arguments for the plan) and
        `reference` (a NumPy function to check against, if the step computes something else than its ladder does).

        It has this step's `obstacle`, unless you define one beside your `plan`.
        The step keeps your code as it is now. After an edit, call `replace` again.
        """
        name = f"my_{self.name}" if name is None else name
        if not isinstance(name, str) or not name.strip() or name in (*self.family, "auto"):
            raise ValueError(f"name is {name!r}: give your step a name of its own, such as 'my_{self.name}'")
        if unknown := changes.keys() - {"idea", "precisions", "requires", "takes", "settings", "reference"}:
            raise TypeError(
                f"replace has no argument {min(unknown)!r}. To change a constant, pass swap={{name: value}}"
            )
        for label, given in (("plan", plan), ("kernel", kernel), ("reference", changes.get("reference"))):
            if given is not None and (not callable(given) or label != "kernel" and hasattr(given, "py_func")):
                raise TypeError(f"{label} is a {type(given).__name__}: pass a plain function. {WHAT_A_PLAN_RETURNS}.")
        swaps = dict(swap or {}) | ({} if kernel is None else {"kernel": kernel})
        copies = snapshot.Snapshot(swaps | ({"kernel": lambda *_, **__: kernel} if hasattr(kernel, "py_func") else {}))
        planner = copies.of(plan or self.planner)
        if unused := swaps.keys() - copies.swapped:
            raise ValueError(
                f"the code of step {self.name!r} uses nothing named {min(unused)!r}, so it cannot be swapped"
            )
        changes["settings"] = tuple((dict(() if plan else self.settings) | dict(changes.get("settings", ()))).items())
        changes["reference"] = snapshot.Snapshot({}).of(changes.get("reference", self.reference))
        return replace(
            self,
            **{"idea": f"your own, from {self.name}", **changes},
            name=name,
            features=self.features - NEEDS - ABILITIES - {"masks"},
            planner=planner,
            parent=self,
            predecessor=self.name,
            fallback=None,  # another kernel would not be the learner's
            text=snapshot.edited(copies.text() if plan else self.source, swaps),
        )


def _fault_in(launches: Any) -> str | None:
    """What is wrong with the form of a plan's result."""
    if not isinstance(launches, list | tuple) or isinstance(launches, Launch) or not launches:
        return "one Launch, outside a list" if isinstance(launches, Launch) else f"{launches!r:.60}"
    for launch in launches:
        if not isinstance(launch, Launch):
            return f"a list that holds a {type(launch).__name__}"
        if not hasattr(launch.kernel, "py_func"):
            return f"a Launch of {launch.kernel!r:.60}, which is no cuda.jit kernel (a factory has to be called)"
        names = [*inspect.signature(launch.kernel.py_func).parameters]
        if not isinstance(launch.args, tuple | list) or len(launch.args) != len(names):
            return f"a Launch whose args are not a tuple of {len(names)}, one for each of ({', '.join(names)})"
    return None


def ladder(name: str, axes: int, *steps: Step) -> dict[str, Step]:
    """The steps of the folder `name`, by name and in lesson order, each with the plan from its file."""
    family: dict[str, Step] = {}
    for step in steps:
        family[step.name] = replace(step, ladder=name, axes=axes + ("strides" in step.takes), family=family)
    return family
