"""Pictures of one warp's request, from a trace: the sectors that it touches, and the banks that it hits."""

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from fa_course.emulator.result import AccessSample, Trace

from .output import Picture, legend, new_figure, styled
from .style import INK, LINES, MUTED, WIDTH, colour, literal

SECTOR, BANKS, WORD = 32, 32, 4
MAX_ROWS, MAX_COLUMNS = 40, 128
Traces = Trace | Mapping[str, Trace]


class Panel(NamedTuple):
    label: str
    code: str
    sample: AccessSample


@styled()
def sectors(
    trace: Traces,
    array: str | Sequence[str],
    *,
    kind: str | None = None,
    line: str | int | None = None,
    turn: int | None = None,
) -> Picture:
    """Which sectors of a global array one warp touches in one request, and how much of each it uses.

    A dict of traces by label, or a list of arrays, gives pictures side by side. The request is the costliest that the
    trace kept; `kind` ("load" or "store") and `line` (a number, or some of its text) narrow the choice, and `turn`
    picks the first, second, ... time that the line ran, from 0.
    """
    panels = _panels(trace, array, "global", kind, line, turn)
    windows = [_Window(panel.sample) for panel in panels]
    columns = min(len(panels), 2)
    rows = math.ceil(len(panels) / columns)
    height = max(len(window.rows) for window in windows)
    row_inches = 0.1 if columns > 1 or height > 16 else 0.2
    canvas = new_figure("The sectors that one warp touches in one request", 0.75 + rows * (1 + height * row_inches))
    verdicts = []
    for position, (panel, window) in enumerate(zip(panels, windows, strict=True), 1):
        ax = canvas.add_subplot(rows, columns, position)
        window.draw(ax, height, WIDTH / columns - 0.7)
        sample = panel.sample
        used = len(np.unique(sample.addresses[sample.active])) * sample.width
        verdicts.append(f"{_count(sample.cost, 'sector')}, {used} of {sample.cost * SECTOR} bytes used")
        _title(ax, panel, verdicts[-1], columns)
    used_fill, wasted_fill = colour("step", 0.45), colour("waste", 0.3)
    legend(canvas, {"asked for (with the lane's number)": used_fill, "moved in the same sector, unused": wasted_fill})
    return Picture(canvas, _alt("The sectors that one warp touches", panels, verdicts)).show()


@styled()
def banks(
    trace: Traces,
    array: str | Sequence[str],
    *,
    kind: str | None = None,
    line: str | int | None = None,
    turn: int | None = None,
) -> Picture:
    """Which banks of shared memory one warp's lanes hit in one request. Each row of the picture is a wavefront.

    It takes the same arguments as `sectors`.
    """
    panels = _panels(trace, array, "shared", kind, line, turn)
    layouts = [wavefronts(panel.sample) for panel in panels]
    depths = [1 + max(cell.wavefront for cell in cells) for cells in layouts]
    columns = 2 if len(panels) > 1 and max(depths) > 16 else 1
    rows = math.ceil(len(panels) / columns)
    depths = [max(depths)] * len(panels) if columns > 1 else depths
    inches = [depth * (0.19 if max(depths) <= 16 else 0.14) for depth in depths[::columns]]
    canvas = new_figure("The banks that one warp hits in one request", 0.75 + rows * 0.95 + sum(inches))
    grid = canvas.add_gridspec(rows, columns, height_ratios=inches)
    verdicts = []
    for position, (panel, cells, depth) in enumerate(zip(panels, layouts, depths, strict=True)):
        ax = canvas.add_subplot(grid[divmod(position, columns)])
        _draw_banks(ax, cells, depth, max(panel.sample.width // WORD, 1), columns, 7.5 if max(depths) <= 16 else 6.5)
        conflicts = len({cell.wavefront for cell in cells if cell.conflict})
        verdicts.append(f"{_count(panel.sample.cost, 'wavefront')}, {_count(conflicts, 'conflict')}")
        _title(ax, panel, verdicts[-1], columns)
    served, waiting = colour("shared", 0.6), colour("waste", 0.45)
    legend(canvas, {"a lane, served at once": served, "a lane that waits for its bank": waiting})
    return Picture(canvas, _alt("The banks that one warp hits", panels, verdicts)).show()


def labelled(trace: Traces) -> dict[str, Trace]:
    """One trace, or several by label, as a dict."""
    traces = dict(trace) if isinstance(trace, Mapping) else {"": trace}
    if not traces or not all(isinstance(each, Trace) for each in traces.values()):
        raise TypeError('trace must be what fa.trace returned, or a dict such as {"before": first, "after": second}')
    return traces


def _panels(
    trace: Traces, array: str | Sequence[str], space: str, kind: str | None, line: str | int | None, turn: int | None
) -> list[Panel]:
    if kind not in (None, "load", "store"):
        raise ValueError(f'kind is {kind!r}: use "load" or "store"')
    if not isinstance(array, str | list | tuple) or not array:
        raise TypeError('array must be the name that the kernel gives it, such as "q", or a list of such names')
    names = [array] if isinstance(array, str) else array
    panels = []
    first: dict[str, Panel] = {}
    for label, each in labelled(trace).items():
        for name in names:
            found = _candidates(each, name, space, kind, line)
            sample = _choose(each, found, first.get(name), turn)
            heading = ", ".join(filter(None, [label, f"{name} {sample.kind}" if len(names) > 1 or not label else ""]))
            panels.append(Panel(heading, each.source_line(sample.location).strip(), sample))
            first.setdefault(name, panels[-1])
    return panels


def _candidates(trace: Trace, array: str, space: str, kind: str | None, line: str | int | None) -> list[AccessSample]:
    in_space = [sample for sample in trace.samples if sample.space == space and sample.active.any()]
    found = [sample for sample in in_space if sample.array == array]
    if not found:
        names = ", ".join(dict.fromkeys(sample.array for sample in in_space))
        fix = f"use one of {names}" if names else f"the kernel never touched {space} memory"
        raise ValueError(f"array is {array!r}, and the trace has no such array in {space} memory: {fix}")
    places = dict.fromkeys(f"a {sample.kind} on line {sample.location.line}" for sample in found)
    found = [sample for sample in found if kind in (None, sample.kind)]
    if isinstance(line, str):
        found = [sample for sample in found if line in trace.source_line(sample.location)]
    elif line is not None:
        found = [sample for sample in found if sample.location.line == line]
    if not found:
        raise ValueError(f"no access to {array} has kind={kind!r} and line={line!r}: there is {', '.join(places)}")
    return found


def _choose(trace: Trace, found: list[AccessSample], like: Panel | None, turn: int | None) -> AccessSample:
    """The costliest request. Beside an earlier picture, the same line's if there is one, or else the same kind's."""
    if like:
        found = [sample for sample in found if sample.kind == like.sample.kind] or found
        found = [sample for sample in found if trace.source_line(sample.location).strip() == like.code] or found
    worst = max(found, key=lambda sample: (sample.cost, sample.active.sum()))
    if turn is None:
        return worst
    alike = [sample for sample in found if (sample.location, sample.kind) == (worst.location, worst.kind)]
    for sample in alike:
        if sample.turn == turn:
            return sample
    raise ValueError(f"turn is {turn}, and the trace kept turns 0 to {max(s.turn for s in alike)} of that access")


class _Window:
    """The rows and columns of an array around a request.

    An array whose rows would not show the request well is drawn as plain memory, 32 elements a row.
    """

    def __init__(self, sample: AccessSample) -> None:
        self.sample, size = sample, sample.itemsize
        self.lanes = np.flatnonzero(sample.active)
        self.offsets = (sample.addresses[self.lanes] - sample.start) // size  # in elements
        self.run = max(sample.width // size, 1)
        has_rows = len(sample.shape) > 1 and sample.strides[-1] == size and sample.strides[-2] >= SECTOR
        self.pitch = sample.strides[-2] // size if has_rows else 32
        self.as_rows = has_rows and np.ptp(self.offsets % self.pitch) + self.run <= MAX_COLUMNS
        if not self.as_rows:
            self.pitch = 32
        rows, columns = np.divmod(self.offsets, self.pitch)
        first = columns.min() // (SECTOR // size) * (SECTOR // size)
        last = -(-(columns.max() + self.run) // (SECTOR // size)) * (SECTOR // size)
        self.columns = np.arange(first, min(max(last, first + 32), self.pitch))
        self.all_rows = (
            sum((n - 1) * s for n, s in zip(sample.shape, sample.strides, strict=True)) // size
        ) // self.pitch
        self.skips = np.ptp(rows) >= MAX_ROWS
        self.rows = np.unique(rows) if self.skips else np.arange(rows.min(), rows.max() + 1)

    def draw(self, ax: Axes, height: int, inches: float) -> None:
        sample, rows, columns = self.sample, self.rows, self.columns
        if not self.skips:
            rows = np.arange(rows[0], max(min(rows[0] + max(height, 2), self.all_rows + 1), rows[-1] + 1))
        elements = rows[:, None] * self.pitch + columns
        sector = (sample.start + elements * sample.itemsize) // SECTOR
        moved = np.isin(sector, sample.addresses[self.lanes] // SECTOR)
        fills = ListedColormap(["white", colour("waste", 0.3)])
        x, y = np.arange(columns[0], columns[-1] + 2) - 0.5, np.arange(len(rows) + 1) - 0.5
        ax.pcolormesh(x, y, moved, cmap=fills, vmin=0, vmax=1, edgecolors="#ececec", linewidth=0.3)
        ax.hlines(y, x[0], x[-1], color="#bbbbbb", linewidth=0.4)
        row, column = np.nonzero(np.diff(sector, axis=1))
        ax.vlines(x[column + 1], y[row], y[row + 1], color=INK, linewidth=0.9)
        self._number_lanes(ax, rows, min(inches * 72 / len(columns) * self.run * 0.68, 7.5 if height <= 16 else 5.5))
        ax.set(
            xlim=(x[0], x[-1]),
            ylim=(max(y[-1], height - 0.5), y[0]),
            xticks=columns[:: 8 if len(columns) <= 64 else 16],
        )
        ticks = np.arange(0, len(rows), 4 if max(len(rows), height) > 8 else 1)
        ax.set_yticks(ticks, rows[ticks] * (1 if self.as_rows else self.pitch))
        ax.set_xlabel(f"{'column' if self.as_rows else 'offset'} (heavy lines separate sectors)")
        name = literal(sample.array)
        label = f"row of {name}" if self.as_rows else f"{name}[i]" if len(sample.shape) == 1 else "element"
        ax.set_ylabel(label + (" (others left out)" if self.skips else ""))
        ax.spines[:].set_visible(True)

    def _number_lanes(self, ax: Axes, rows: np.ndarray, size: float) -> None:
        for offset in np.unique(self.offsets):
            lanes = self.lanes[self.offsets == offset]
            row, column = divmod(offset, self.pitch)
            y = float(np.searchsorted(rows, row))
            ax.add_patch(Rectangle((column - 0.5, y - 0.5), self.run, 1, fc=colour("step", 0.45), ec="white", lw=0.5))
            if len(lanes) > 1 and (self.offsets // self.pitch == row).sum() == len(lanes):
                left = column > self.columns.mean()
                x, align = (column - 1, "right") if left else (column + self.run, "left")
                ax.text(x, y, f"lanes {_lanes(lanes)}", size=6.5, ha=align, va="center_baseline")
            elif size > 3.5:
                x, text = column + (self.run - 1) / 2, f"{lanes[0]}{'+' if len(lanes) > 1 else ''}"
                ax.text(x, y, text, size=size, ha="center", va="center_baseline")


class BankCell(NamedTuple):
    """The lanes that one wavefront serves from one address."""

    wavefront: int
    bank: int
    lanes: list[int]
    conflict: bool


def wavefronts(sample: AccessSample) -> list[BankCell]:
    """How a request is served: 128 bytes of lanes at a time, and of each bank one word a wavefront."""
    width = max(sample.width, WORD)
    lanes_per_phase = BANKS * WORD // width
    while True:
        cells = _serve(sample, width, lanes_per_phase)
        if lanes_per_phase == 32 or max(cell.wavefront for cell in cells) < sample.cost:
            return cells
        lanes_per_phase *= 2  # the trace counted fewer, so phases that share their words were served together


def _serve(sample: AccessSample, width: int, lanes_per_phase: int) -> list[BankCell]:
    cells: list[BankCell] = []
    for first_lane in range(0, 32, lanes_per_phase):
        start = max((cell.wavefront + 1 for cell in cells), default=0)
        readers: dict[int, list[int]] = {}
        for lane in range(first_lane, first_lane + lanes_per_phase):
            if sample.active[lane]:
                readers.setdefault(int(sample.addresses[lane]) // width, []).append(lane)
        queue = [0] * BANKS
        for piece, lanes in readers.items():
            bank = piece * width // WORD % BANKS
            cells.append(BankCell(start + queue[bank], bank, lanes, queue[bank] > 0))
            queue[bank] += 1
    return cells


def _draw_banks(ax: Axes, cells: list[BankCell], depth: int, words: int, columns: int, size: float) -> None:
    ax.vlines(np.arange(BANKS) - 0.5, 0.5, depth + 0.5, color=LINES, linewidth=0.4, zorder=0)
    ax.hlines(np.arange(depth) + 0.5, -0.5, BANKS - 0.5, color=LINES, linewidth=0.4, zorder=0)
    for cell in cells:
        fill = colour("waste", 0.45) if cell.conflict else colour("shared", 0.6)
        ax.add_patch(Rectangle((cell.bank - 0.5, cell.wavefront + 0.5), words, 1, fc=fill, ec="white", lw=0.6))
        text = _lanes(cell.lanes)
        if len(text) > max(3.3 * words / columns, 2):
            text = "all" if len(cell.lanes) == 32 else f"{cell.lanes[0]}+"
        x = cell.bank + (words - 1) / 2
        ax.text(x, cell.wavefront + 1, text, size=size, ha="center", va="center_baseline")
    ax.set(xlim=(-0.5, BANKS - 0.5), ylim=(depth + 0.5, 0.5), xticks=range(0, BANKS, 4), xlabel="bank")
    ax.set_ylabel("wavefront", size=9 if depth > 2 else 7.5)
    ax.yaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1, steps=[1, 2, 4, 10]))
    ax.spines[:].set_visible(True)


def _title(ax: Axes, panel: Panel, verdict: str, columns: int) -> None:
    heading = literal(f"{panel.label}: {verdict}")
    code = literal(textwrap.shorten(panel.code.split("  #")[0], 104 // columns, placeholder=" ..."))
    ax.set_title(heading, pad=17, size=9.5 if len(heading) * columns < 98 else 8.5)
    place = {"xycoords": "axes fraction", "textcoords": "offset points", "in_layout": False}
    ax.annotate(code, (0, 1), (0, 5), family="monospace", size=7.5, color=MUTED, **place)  # type: ignore[arg-type]


def _lanes(lanes: Iterable[int]) -> str:
    """0-7 for a run of lanes, and 0,8,16 for others."""
    numbers = [int(lane) for lane in lanes]
    if len(numbers) > 2 and numbers[-1] - numbers[0] == len(numbers) - 1:
        return f"{numbers[0]}–{numbers[-1]}"
    return ",".join(map(str, numbers[:4])) + (",…" if len(numbers) > 4 else "")


def _count(count: int, noun: str) -> str:
    return f"{count or 'no'} {noun}{'' if count == 1 else 's'}"


def _alt(subject: str, panels: list[Panel], verdicts: list[str]) -> str:
    return f"{subject}. " + " ".join(f"{p.label}: {verdict}." for p, verdict in zip(panels, verdicts, strict=True))
