"""An estimate, and its table."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from fa_course.emulator.errors import line_name
from fa_course.table import Cell, Row, Table

from .accuracy import known_error
from .gpus import LATENCY, LAUNCH


class Line(NamedTuple):
    """A line of source, and its share of one floor."""

    file: str
    line: int
    source: str
    share: float


@dataclass(frozen=True)
class LaunchEstimate:
    """One launch. Times are in milliseconds."""

    kernel: str
    milliseconds: float
    floors: dict[str, float]
    lines: dict[str, list[Line]]
    advice: str
    blocks: int
    blocks_at_once: int  # on each multiprocessor
    limited_by: str
    occupancy: float
    waves: float
    registers: int  # a guess
    bytes_moved: dict[str, float]
    instructions: float  # by warps
    notes: list[str]

    @property
    def bottleneck(self) -> str:
        return bottleneck_of(self.floors)


def bottleneck_of(floors: Mapping[str, float]) -> str:
    """The highest floor. A block that is alone with a busy resource is held up by that resource, and not by latency."""
    busiest = max((name for name in floors if name != LATENCY), key=floors.__getitem__)
    return busiest if floors[busiest] > 0.75 * floors[LATENCY] else LATENCY


@dataclass(frozen=True, repr=False)
class Estimate:
    """A predicted time, with the reasons for it. It displays as a bar chart of its floors."""

    name: str
    gpu: str
    checked: bool  # whether estimates for this GPU have been held against measured times
    launches: tuple[LaunchEstimate, ...]
    bandwidths: dict[str, float]  # GB/s, of each level of that GPU's memory hierarchy
    case: tuple[Any, ...] = ((), ())  # a step's shape and options, as in a `Measurement`

    @property
    def milliseconds(self) -> float:
        return sum(launch.milliseconds for launch in self.launches)

    ms = milliseconds

    @property
    def floors(self) -> dict[str, float]:
        """For each resource, the milliseconds that the kernel would take if nothing else held it up."""
        return self._summed("floors")

    @property
    def bytes_moved(self) -> dict[str, float]:
        """Through each level of the memory hierarchy."""
        return self._summed("bytes_moved")

    @property
    def longest(self) -> LaunchEstimate:
        return max(self.launches, key=lambda launch: launch.milliseconds)

    @property
    def bottleneck(self) -> str:
        """The highest floor of the longest launch. Latency counts only if no resource is busy for 3/4 of it."""
        return self.longest.bottleneck

    @property
    def lines(self) -> list[Line]:
        """The lines that feed the bottleneck most."""
        return self.longest.lines.get(self.bottleneck, [])

    @property
    def advice(self) -> str:
        return self.longest.advice

    @property
    def caption(self) -> str:
        return f"Estimated for {self.gpu}, not measured"

    def _summed(self, name: str) -> dict[str, float]:
        total: Counter[str] = Counter()
        for launch in self.launches:
            total.update(getattr(launch, name))
        return dict(total)

    def _table(self, bars: bool) -> Table:
        rows: list[Row] = []
        for name, ms in sorted(self.floors.items(), key=lambda floor: -floor[1]):
            if (share := ms / self.milliseconds) >= 0.005 or (ms and name != LAUNCH and len(rows) < 4):
                bar = ["#" * round(30 * share)] if bars else []
                label = Cell(name, alert=name == self.bottleneck)
                rows.append([label, *bar, Cell(f"{ms:.3g}"), Cell(f"{share:.0%}" + "\xa0" * 40 * (not bars), share)])
        launch, several = self.longest, len(self.launches) > 1
        where = f" in `{launch.kernel}`, the longest of {len(self.launches)} launches" * several
        if launch.floors[LATENCY] > launch.floors[self.bottleneck]:
            where += ", which is also most of what the latency waits for"
        notes = [
            f"Bottleneck: {self.bottleneck}{where}. {self.advice}",
            *(
                f"{one.share:.0%} of it from {line_name((one.file, one.line), one.file)}: `{one.source}`"
                for one in self.lines
            ),
            f"{launch.blocks:,} blocks, {launch.blocks_at_once} at a time on a multiprocessor (limited by "
            f"{launch.limited_by}): {launch.occupancy:.0%} occupancy, {launch.waves:,.1f} waves.",
            *dict.fromkeys(note for one in self.launches for note in one.notes),
            known_error(self.checked),
        ]
        header = ["floor", *[""] * bars, "ms", "of the time"]
        return Table(f"{self.name}: about {self.milliseconds:.3g} ms. {self.caption}", header, rows, 1 + bars, notes)

    def __repr__(self) -> str:
        return self._table(bars=True).text()

    def _repr_html_(self) -> str:
        return self._table(bars=False).html()
