"""What a traced launch leaves behind: counters, warnings, and samples to draw pictures from."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from fa_course.emulator import listing
from fa_course.emulator.counters import COUNTER_NAMES, Counters, FunctionSource, Itemized, LaunchInfo, Location
from fa_course.emulator.inspectable import Inspectable, Replayable

__all__ = [
    "COUNTER_NAMES",
    "AccessSample",
    "ArrayUse",
    "Counters",
    "Event",
    "FunctionSource",
    "LaunchInfo",
    "Location",
    "Trace",
]

Space = Literal["global", "shared"]
Operation = Literal["element", "pair", "vector", "copy_async", "fragment", "atomic"]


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


class Event(NamedTuple):
    """Something that a role of a Hopper kernel did, started or waited for."""

    kind: Literal["copy in", "copy out", "product", "work", "wait"]
    role: str  # such as "warpgroup 0"
    name: str  # of a copy's tile, a product's accumulator, or what is waited for
    source: str  # a product's right operand
    after: tuple[int, ...]  # the events that must be over first, by their places in the list
    location: Location | None  # for work, that of the call which ends it


@dataclass(repr=False)
class Trace(Itemized, Inspectable):
    """The totals of one or more launches, and where they came from. Add traces with `+` or `sum`."""

    samples: list[AccessSample] = field(default_factory=list, compare=False)  # in the order of execution
    arrays: dict[str, ArrayUse] = field(default_factory=dict, compare=False)  # of a sum: the first with each name
    output: str = ""  # what the kernel printed
    recordings: list[Replayable] = field(default_factory=list, compare=False)
    widenings: list[Location] = field(default_factory=list, compare=False)  # lines that turn a float into a float64
    events: list[Event] = field(default_factory=list, compare=False)  # of the first block; of a sum, the first with any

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
            widenings=sorted({*self.widenings, *other.widenings}),
            events=self.events or other.events,
            output=self.output + other.output,
            recordings=self.recordings + other.recordings,
        )

    def __radd__(self, other: int) -> "Trace":
        return self if other == 0 else NotImplemented

    def __str__(self) -> str:
        return listing.as_text(self)

    def _repr_html_(self) -> str:
        return listing.as_html(self)


def _merge(first: dict[Any, Counters], second: dict[Any, Counters]) -> dict[Any, Counters]:
    return {key: first.get(key, Counters()) + second.get(key, Counters()) for key in first | second}
