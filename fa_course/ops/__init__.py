"""The public functions: validate, pick a step, launch; and their float64 references."""

from typing import Any

import numpy as np

from fa_course.emulator import Trace
from fa_course.hardware import EMULATED, Device
from fa_course.kernels.step import Step

from . import dispatch
from .accuracy import Error, Tolerance, error
from .attention import ATTENTION
from .attention_backward import ATTENTION_BACKWARD
from .base import AUTO, Benchmark, Case, Operand, Operation, Peer
from .experiments import ABLATION, TILE_SEARCH
from .geglu import GEGLU
from .matmul import MATMUL
from .rope import ROPE
from .softmax import SOFTMAX
from .transpose import TRANSPOSE

__all__ = [
    "AUTO", "Benchmark", "Case", "Error", "Operand", "Operation", "Peer", "Tolerance", "error", "operation",
    "operations", "reference", "step", "steps", "trace_step",
]  # fmt: skip

_OPERATIONS: list[Operation] = [
    ATTENTION,
    SOFTMAX,
    TRANSPOSE,
    MATMUL,
    ROPE,
    GEGLU,
    ATTENTION_BACKWARD,
    ABLATION,
    TILE_SEARCH,
]


def operations() -> dict[str, Operation]:
    """Every operation, by the name of its ladder."""
    return {entry.name: entry for entry in _OPERATIONS}


def operation(ladder: str) -> Operation:
    """The operation of a ladder."""
    if not isinstance(ladder, str) or ladder not in operations():
        raise ValueError(f"ladder is {ladder!r}: use one of {', '.join(operations())}")
    return operations()[ladder]


def steps(ladder: str, *, every: bool = False) -> list[str]:
    """The names of a ladder's steps, in lesson order.

    Transpose's `tma` is listed only with `every=True`: learners' copies of lesson 07 unpack the other three.
    """
    return [name for name in operation(ladder).steps if every or (ladder, name) != ("transpose", "tma")]


def step(ladder: str, name: str | Step) -> Step:
    """One step of a ladder: its kernel, its source and the launches that it plans."""
    return operation(ladder).step(name)


def reference(ladder: str, *inputs: Any, **options: Any) -> np.ndarray:
    """What a ladder's function should return for these arguments, computed by NumPy in float64."""
    return operation(ladder).reference(*inputs, **options)


def trace_step(step: Step, *inputs: Any, device: Device = EMULATED, **options: Any) -> Trace:
    """Run a step on the emulator, with the arguments of its ladder's function, and return the trace of its launches."""
    if not isinstance(step, Step):
        raise TypeError(f'step is {step!r}: pass a Step, such as fa.step("attention", "naive")')
    return dispatch.trace_call(operation(step.ladder), step, inputs, device, **options)[1]
