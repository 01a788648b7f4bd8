"""A translated kernel: its code, and the tables that the code refers to by number."""

import math
import operator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from fa_course.emulator.errors import KernelWarning
from fa_course.emulator.machine import (
    atomics,
    batch,
    exceptions,
    generators,
    indices,
    local,
    masks,
    memo,
    numbers,
    sync,
    tensor_cores,
)
from fa_course.emulator.result import FunctionSource, Location, Operation
from fa_course.emulator.translate.kinds import Kind

FILENAME = "<translated kernel>"

# What translated code can name. A launch adds `threads`, `batch`, `budget`, the tallies `n` and the sites `s0`, `s1`...
RUNTIME: dict[str, Any] = {
    **{name: value for name, value in vars(numbers).items() if callable(value)},
    **{name: value for name, value in vars(indices).items() if callable(value)},
    **{name: getattr(operator, name) for name in "add sub mul and_ or_ xor eq ne lt le gt ge".split()},
    "memo": memo.Memo(1).apply,  # for constants; each batch has its own
    "np": np,
    "math": math,
    "atomic": atomics.atomic,
    "choose": masks.choose,
    "exceptions": exceptions,
    "generators": generators,
    "join": masks.join,
    "select": masks.select,
    "LocalArray": local.LocalArray,
    "range_length": batch.range_length,
    "sync": sync,
    "tensor_cores": tensor_cores,
}


class Work(NamedTuple):
    """What each thread does on a line, every time that it is counted in the tally `n[tally]`."""

    tally: int
    location: Location
    statements: int
    flops: int
    fmas: int


class Function(NamedTuple):
    """A kernel or device function, translated for one set of argument types."""

    name: str
    result: Kind
    cost: int  # operations for the budget, beyond those that its loops add themselves


@dataclass
class Program:
    namespace: dict[str, Any] = field(default_factory=RUNTIME.copy)
    lines: list[tuple[str, Location]] = field(default_factory=list)  # each with the source line that it came from
    code: CodeType | None = None
    kernel: Any = None  # the Python function
    debug: bool = False  # whether an exception reaches the host
    fast: bool = False  # the kernel was decorated with fastmath
    checks_division: set[Any] = field(default_factory=set)  # the functions that were decorated with debug=True
    functions: dict[Any, Function | None] = field(default_factory=dict)  # None while one is being translated
    sources: list[FunctionSource] = field(default_factory=list)
    sites: dict[tuple[Location, int, Operation], int] = field(default_factory=dict)
    tallies: int = 0
    work: list[Work] = field(default_factory=list)
    widenings: set[Location] = field(default_factory=set)
    warnings: dict[tuple[str, Location], KernelWarning] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)  # the origins of all the arrays that the kernel stores to
    probed: list[tuple[Any, Any]] = field(default_factory=list)  # (statement, file) or (variable, type): see `probe`
    shared_starts: dict[Any, int] = field(default_factory=dict)
    static_shared_bytes: int = 0
    dynamic_alignment: int = 16
    finest_shared: int = 8  # the smallest element in shared memory, in bytes
    finest_view: int = 8  # the smallest element that an array is reinterpreted as
    local_elements: int = 0
    uses_tensor_cores: bool = False
    hopper_primitives: dict[str, None] = field(default_factory=dict)  # those that it calls, in order

    def constant(self, value: Any) -> str:
        """A name by which the code can reach an object."""
        name = f"c{len(self.namespace)}"
        self.namespace[name] = value
        return name

    def place_shared(self, key: Any, size: int, alignment: int) -> int:
        """Where a static shared array starts. A device function's array is one array, however often it is called."""
        if key not in self.shared_starts:
            self.shared_starts[key] = -(-self.static_shared_bytes // alignment) * alignment
            self.static_shared_bytes = self.shared_starts[key] + size
        return self.shared_starts[key]

    def source_line(self, file: str, line: int) -> str:
        for source in self.sources:
            if source.file == file and 0 <= line - source.first_line < len(source.lines):
                return source.lines[line - source.first_line]
        return ""
