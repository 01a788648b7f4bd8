"""What a traced launch leaves behind: counters, warnings, and samples to draw pictures from.

A *request* is one warp executing one memory instruction. A *sector* is an aligned 32 bytes of global memory. A
*wavefront* is one pass over the 32 banks of shared memory.
"""

import importlib
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from fa_course.emulator.errors import KernelWarning

Space = Literal["global", "shared"]
Operation = Literal["element", "pair", "vector", "copy_async", "fragment", "atomic"]


class Location(NamedTuple):
    """A line of source. A plain `(file, line)` tuple finds the same entry of a dict."""

    file: str
    line: int


@dataclass
class Counters:
    """Counts for a whole launch, for one line or for one array.

    An async copy counts as a global load and as a shared store. Atomics count only under `atomics`.
    """

    global_load_requests: int = 0
    global_load_sectors: int = 0
    global_load_bytes: int = 0  # what the active threads asked for
    global_load16_requests: int = 0  # those of the requests that move 16 bytes a thread
    global_store_requests: int = 0
    global_store_sectors: int = 0
    global_store_bytes: int = 0
    global_store16_requests: int = 0
    shared_load_requests: int = 0
    shared_load_wavefronts: int = 0
    shared_load_ideal_wavefronts: int = 0  # what the same requests would take with no bank conflicts
    shared_load_bytes: int = 0
    shared_load16_requests: int = 0
    shared_store_requests: int = 0
    shared_store_wavefronts: int = 0
    shared_store_ideal_wavefronts: int = 0
    shared_store_bytes: int = 0
    shared_store16_requests: int = 0
    async_copies: int = 0  # warp-level requests
    fragment_loads: int = 0  # 16 x 16 tiles that a warp loaded from shared memory
    barriers: int = 0  # syncthreads, once for each block that passes it
    shuffles: int = 0  # warp-level shuffles and votes
    atomics: int = 0  # one for each thread
    flops: int = 0  # float adds, subtractions and multiplies by active threads; a fused multiply-add is two
    fmas: int = 0  # multiplies that feed an add in the same expression, one for each thread
    mmas: int = 0  # 16 x 16 x 16 tensor-core products, one for each warp; not part of `flops`
    warp_statements: int = 0  # statements executed, once for each warp with an active lane
    active_lanes: int = 0  # the same, once for each active thread

    @property
    def shared_load_conflicts(self) -> int:
        """Wavefronts that loads lost to bank conflicts."""
        return self.shared_load_wavefronts - self.shared_load_ideal_wavefronts

    @property
    def shared_store_conflicts(self) -> int:
        """Wavefronts that stores lost to bank conflicts."""
        return self.shared_store_wavefronts - self.shared_store_ideal_wavefronts

    @property
    def bank_conflicts(self) -> int:
        """Wavefronts lost to bank conflicts."""
        return self.shared_load_conflicts + self.shared_store_conflicts

    @property
    def load_sectors_per_request(self) -> float:
        """4 when a warp loads 32 neighbouring float32, 32 when they are scattered; 0 with no loads."""
        return self.global_load_sectors / max(self.global_load_requests, 1)

    @property
    def store_sectors_per_request(self) -> float:
        """Like `load_sectors_per_request`, for stores."""
        return self.global_store_sectors / max(self.global_store_requests, 1)

    @property
    def global_bytes_moved(self) -> int:
        """Bytes in all the sectors touched, whether or not a cache would have held them."""
        return 32 * (self.global_load_sectors + self.global_store_sectors)

    @property
    def tensor_flops(self) -> int:
        """The arithmetic done by tensor cores."""
        return self.mmas * 2 * 16**3

    @property
    def lanes_per_statement(self) -> float:
        """Active lanes in an average warp: 32 without divergence."""
        return self.active_lanes / max(self.warp_statements, 1)

    def counts(self) -> dict[str, int]:
        """Every counter by name."""
        return {name: getattr(self, name) for name in COUNTER_NAMES}

    def __add__(self, other: "Counters") -> "Counters":
        return Counters(*(getattr(self, name) + getattr(other, name) for name in COUNTER_NAMES))

    def __repr__(self) -> str:
        counted = ", ".join(f"{name}={count}" for name, count in self.counts().items() if count)
        return f"{type(self).__name__}({counted})"


COUNTER_NAMES = tuple(counter.name for counter in fields(Counters))


@dataclass(frozen=True)
class FunctionSource:
    """The text of a kernel or device function that ran. `lines[0]` is line `first_line` of `file`."""

    name: str
    file: str
    first_line: int
    lines: tuple[str, ...]


@dataclass(frozen=True)
class LaunchInfo:
    """One launch. `shared_bytes` is static plus dynamic shared memory, for each block."""

    kernel: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared_bytes: int


@dataclass(frozen=True, eq=False)
class AccessSample:
    """One request: what each lane of one warp touched.

    Addresses are in bytes, from the start of the kernel argument (a 256-byte boundary) or of the block's shared
    memory. A fragment access is given as the rows that it moves: see `traffic.py`.
    """

    location: Location
    array: str
    space: Space
    kind: Literal["load", "store"]
    operation: Operation
    shape: tuple[int, ...]  # of the whole named array, also when the access went through a slice of it
    strides: tuple[int, ...]  # in bytes
    itemsize: int
    start: int  # the address of that array's first element
    width: int  # bytes for each lane
    block: int
    warp: int
    turn: int  # 0 the first time that this access was sampled, then 1, ...
    addresses: np.ndarray  # (32,) int64; meaningless in inactive lanes
    active: np.ndarray  # (32,) bool
    cost: int  # sectors (global) or wavefronts (shared)


@dataclass(frozen=True, eq=False)
class ArrayUse:
    """Which thread touched each element of a small array.

    Threads are numbered `block * threads_per_block + thread`, x fastest, and -1 means nobody. A shared array is shown
    for the first block only. Of several threads that read an element at once, the lowest is given.
    """

    name: str
    space: Space
    shape: tuple[int, ...]
    dtype: np.dtype
    threads_per_block: int
    first_reader: np.ndarray  # int32, of the array's shape
    last_writer: np.ndarray


@dataclass(repr=False)
class Trace(Counters):
    """The totals of one or more launches, and where they came from. Add traces with `+` or `sum`."""

    launches: list[LaunchInfo] = field(default_factory=list)
    by_line: dict[Location, Counters] = field(default_factory=dict)  # a device function's work is on its own lines
    by_array: dict[str, Counters] = field(default_factory=dict)  # kernel parameters, shared arrays and views of them
    sources: list[FunctionSource] = field(default_factory=list)  # each kernel, then the device functions that it ran
    warnings: list[KernelWarning] = field(default_factory=list)
    samples: list[AccessSample] = field(default_factory=list, compare=False)  # in the order of execution
    arrays: dict[str, ArrayUse] = field(default_factory=dict, compare=False)  # of a sum: the first with each name
    output: str = ""  # what the kernel printed

    @property
    def shared_bytes(self) -> int:
        """Shared memory for each block; the most over the launches."""
        return max((launch.shared_bytes for launch in self.launches), default=0)

    def source_line(self, location: tuple[str, int]) -> str:
        """The text of a line, as it was when the kernel ran."""
        file, line = location
        for source in self.sources:
            if source.file == file and 0 <= line - source.first_line < len(source.lines):
                return source.lines[line - source.first_line]
        raise KeyError(f"line {line} of {file} is not part of this trace")

    def lines_with(self, text: str) -> Counters:
        """The counters of all the lines that contain `text`, summed."""
        found = [counters for location, counters in self.by_line.items() if text in self.source_line(location)]
        if not found:
            raise KeyError(f"no line that ran contains {text!r}")
        return sum(found, Counters())

    def __add__(self, other: Counters) -> "Trace":
        if not isinstance(other, Trace):
            return NotImplemented
        totals: dict[str, Any] = Counters.__add__(self, other).counts()
        return replace(
            self,
            **totals,
            launches=self.launches + other.launches,
            by_line=_merge(self.by_line, other.by_line),
            by_array=_merge(self.by_array, other.by_array),
            sources=list(dict.fromkeys(self.sources + other.sources)),
            warnings=list(dict.fromkeys(self.warnings + other.warnings)),
            samples=self.samples + other.samples,
            arrays=self.arrays | {name: use for name, use in other.arrays.items() if name not in self.arrays},
            output=self.output + other.output,
        )

    def __radd__(self, other: int) -> "Trace":
        return self if other == 0 else NotImplemented

    def __str__(self) -> str:
        return importlib.import_module("fa_course.emulator.listing").as_text(self)

    def _repr_html_(self) -> str:
        return importlib.import_module("fa_course.emulator.listing").as_html(self)


def _merge(first: dict[Any, Counters], second: dict[Any, Counters]) -> dict[Any, Counters]:
    return {key: first.get(key, Counters()) + second.get(key, Counters()) for key in first | second}
