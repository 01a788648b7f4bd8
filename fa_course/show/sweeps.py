"""Measured times against the size of the problem: lines over one axis of its shape, or a heat map over two."""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm, Normalize

from fa_course.bench.results.rows import Measurement, Results
from fa_course.kernels.step import Step

from . import measured
from .measured import ShapeAxis
from .output import Picture, new_figure, styled
from .style import MUTED, SERIES, colour, ink_on, literal, shades
from .tables import number

MARKERS = "osD^vP<X>"
LINE_SHADES = {"predecessor": "#62abdb"}  # a line needs more colour than a bar
PEER_SHADES = ("peer", "#8a5f00", "#666666", "#222222")
OWN_SHADES = ("own", "#6cc24a", "#063d1a")
GREENS = ("#009e73", "#999933", "#44aa99")  # of SERIES: left to a learner's steps, in a plot that has any
BESIDE_A_STEP = [shade for shade in (*SERIES[2:], SERIES[1]) if shade != "#56b4e9"]  # no blue, and waste's red last
MAX_PANELS = 6
Quantity = str | Callable[[Measurement], float]
Points = list[tuple[Measurement, float]]


class _Plotted(NamedTuple):
    """A quantity's label, and its value for each row that has one."""

    label: str
    points: Points


@styled()
def sweep(
    results: Results,
    x: ShapeAxis | None = None,
    y: Quantity = "ms",
    *,
    step: Step | str | None = None,
    against: Step | str | None = None,
    per: ShapeAxis | None = None,
    x_label: str = "",
    y_label: str = "",
    log: bool | None = None,
    title: str = "",
) -> Picture:
    """A line for each step and peer: `y` against `x`, an axis of the shape (by default the last that varies).

    `y` is "ms", "rate", "tflops", "gbs", "share", "memory", "throughput" or a function of a row. `against` names a step
    or a peer, and plots the speed-up over it. `per` divides the time by an axis, or says what "throughput" counts.
    Problems that differ in more than `x` get a panel each.
    """
    results = measured.checked(results)
    alt = f"{title or 'A sweep'}: a line for each kernel, against the size of the problem."
    name = measured.focus(results, step)
    plotted = _quantity(results, y, against, per) if results else _Plotted("", [])
    if not plotted.points:
        return measured.no_times(results, alt)
    rows = [row for row, _ in plotted.points]
    x = _varying(rows)[-1] if x is None else x
    panels = _panels(plotted.points, x)
    if len(panels) > MAX_PANELS:
        raise ValueError(f"these results need {len(panels)} panels: pick some with results.filter(...)")
    x_label, y_label = x_label or measured.axis_label(x, rows[0]), y_label or plotted.label
    columns = 2 if len(panels) in (2, 4) else min(len(panels), 3)
    down = math.ceil(len(panels) / columns)
    looks = _looks(results, rows, name)
    canvas = new_figure(title or f"{y_label[:1].upper()}{y_label[1:]}, by {x_label}", 1.3 + 2.3 * down)
    axes = list(canvas.subplots(down, columns, sharey=True, squeeze=False).flat)
    values = [value for _, value in plotted.points]
    decades = math.log10(max(values) / min(values)) if min(values) > 0 else 0
    lines = {}
    for ax, (heading, points) in zip(axes, panels.items(), strict=False):
        for series in dict.fromkeys(_series(row) for row, _ in points):
            own = [(row, value) for row, value in points if _series(row) == series]
            label = measured.series_label([row for row in rows if _series(row) == series], results)
            lines[series] = _line(ax, own, x, looks[series[:2]], label)
        _x_axis(ax, sorted({measured.shape_axis(x, row) for row, _ in points}), x_label, columns)
        ax.set_title(heading if len(panels) > 1 else measured.problem(rows), color=MUTED, size=9)
        if against is not None:
            ax.axhline(1, color=MUTED, linewidth=1, linestyle=(0, (4, 2)))
        ax.grid()
    for ax in axes[len(panels) :]:
        ax.remove()
    if log or (log is None and decades > 1.3 and (y in ("ms", "memory") or decades > 2)):
        axes[0].set_yscale("log")
        measured.log_ticks(axes[0].yaxis, decades)
    elif min(values) >= 0:
        axes[0].set_ylim(0, 1.08 * max(*values, 1 if against is not None else 1e-9))
    for ax in axes[::columns]:
        ax.set_ylabel("speed-up (×)" if y_label.startswith("speed-up over") else y_label)
    canvas.legend(handles=list(lines.values()), loc="outside right center", fontsize=8.5)
    caption = f"{measured.problem(rows)}. {results.caption}" if len(panels) > 1 else ""
    return measured.finish(canvas, results, alt, caption)


@styled()
def heat_map(
    results: Results,
    x: ShapeAxis,
    y: ShapeAxis,
    value: Quantity = "ms",
    *,
    step: Step | str | None = None,
    against: Step | str | None = None,
    per: ShapeAxis | None = None,
    x_label: str = "",
    y_label: str = "",
    title: str = "",
) -> Picture:
    """One step's `value` over two axes of the shape. `value`, `against` and `per` work as in `sweep`."""
    results = measured.checked(results)
    alt = f"{title or 'A heat map'}: one kernel's figures in a grid, over two sizes of the problem."
    name = measured.step_name(results, step)
    plotted = _quantity(results, value, against, per) if results else _Plotted("", [])
    names = list(dict.fromkeys(row.name for row, _ in plotted.points if row.kind == "step"))
    if name is None and len(names) > 1:
        raise ValueError(f"a heat map shows one step: pass step=, one of {', '.join(names)}")
    points = [(row, each) for row, each in plotted.points if row.name in ([name] if name else names)]
    if not points:
        return measured.no_times(results, alt)
    rows = [row for row, _ in points]
    xs, ys = (sorted({measured.shape_axis(axis, row) for row in rows}) for axis in (x, y))
    grid, about = np.full((len(ys), len(xs)), np.nan), {}
    for row, each in points:
        cell = ys.index(measured.shape_axis(y, row)), xs.index(measured.shape_axis(x, row))
        if not np.isnan(grid[cell]):
            raise ValueError(f"{row.name} has several rows for one cell: pick some with results.filter(...)")
        grid[cell], about[cell] = each, row.about
    heading = title or f"{measured.series_label(rows, results)}: {plotted.label}"
    canvas = new_figure(heading, 1.35 + 0.42 * max(len(ys), 3))
    ax = canvas.add_subplot(xlabel=x_label or measured.axis_label(x, rows[0]))
    ax.set_ylabel(y_label or measured.axis_label(y, rows[0]))
    colours, norm = shades("step"), Normalize(0, np.nanmax(grid) or 1)
    if against is not None:
        reach = max(np.nanmax(grid), 1 / np.nanmin(grid), 1.5)
        colours = LinearSegmentedColormap.from_list("gain", [colour("waste"), "white", colour("step")], N=47)
        norm = LogNorm(1 / reach, reach)
    image = ax.imshow(grid, cmap=colours, norm=norm, aspect="auto", origin="lower")
    for (i, j), each in np.ndenumerate(grid):
        text = "no time" if np.isnan(each) else about[i, j] + number(each) + "×" * (against is not None)
        ink = MUTED if np.isnan(each) else ink_on(colours(norm(each)))
        ax.text(j, i, text, size=9, color=ink, ha="center", va="center_baseline")
    ax.set_xticks(range(len(xs)), [f"{size:g}" for size in xs])
    ax.set_yticks(range(len(ys)), [f"{size:g}" for size in ys])
    ax.set_title(measured.problem(rows), color=MUTED, size=9)
    bar = canvas.colorbar(image, label="speed-up (×)" if against is not None else plotted.label, pad=0.02)
    if against is not None:
        measured.log_ticks(bar.ax.yaxis, 2 * math.log10(reach))
    return measured.finish(canvas, results, alt)


def _series(row: Measurement) -> tuple[str, str, str]:
    """A kernel's estimates get a line apart from its times."""
    return row.name, row.precision, row.about


def _quantity(results: Results, y: Quantity, against: Step | str | None, per: ShapeAxis | None) -> _Plotted:
    first = results[0]
    if against is not None:
        if y not in ("ms", "speedup") or per is not None:
            raise ValueError("against= plots a speed-up, so it goes with no other quantity and no per=")
        baseline = str(measured.step_name(results, against))
        rival = next((row.label for row in results if row.name == baseline and row.label), baseline)
        points = [pair for name in results.names if name != baseline for pair in results.speedups(name, baseline)]
        return _Plotted(f"speed-up over {literal(rival)}", points)
    if y == "speedup":
        raise ValueError('a speed-up needs a rival: pass against="name", a step or a peer')
    if per is not None and y not in ("ms", "throughput"):
        raise ValueError('per= goes with "ms" or "throughput"')
    things = "calls" if per is None else measured.axis_label(per, first)

    def count(row: Measurement) -> float:
        return 1 if per is None else measured.shape_axis(per, row)

    quantities: dict[str, tuple[str, Callable[[Measurement], float]]] = {
        "ms": ("time (ms)", lambda row: row.ms),
        "rate": (f"speed ({first.unit})", lambda row: row.gbs if first.unit == "GB/s" else row.tflops),
        "tflops": ("speed (TFLOP/s)", lambda row: row.tflops),
        "gbs": ("speed (GB/s)", lambda row: row.gbs),
        "share": ("share of the ceiling (%)", lambda row: 100 * row.share),
        "memory": ("extra memory (MiB)", lambda row: math.nan if row.extra_bytes is None else row.extra_bytes / 2**20),
        "throughput": (f"throughput ({things} / s)", lambda row: 1000 * count(row) / row.ms),
    }
    if per is not None:
        quantities["ms"] = (f"time / {things} (µs)", lambda row: 1000 * row.ms / count(row))
    if not callable(y) and y not in quantities:
        raise ValueError(f"the quantity is {y!r}: use one of {', '.join(quantities)}, or a function of a row")
    label, measure = ("value", y) if callable(y) else quantities[y]
    return _Plotted(label, [(row, value) for row in results if math.isfinite(value := measure(row))])


def _varying(rows: list[Measurement]) -> list[int]:
    """The axes of the shape that take the most different sizes."""
    if len({len(row.shape) for row in rows}) > 1:
        raise ValueError("these shapes have different numbers of axes: pick some with results.filter(...)")
    counts = [len(set(sizes)) for sizes in zip(*(row.shape for row in rows), strict=True)]
    return [axis for axis, count in enumerate(counts) if count == max(counts)]


def _panels(points: Points, x: ShapeAxis) -> dict[str, Points]:
    """Split by options, and by the fewest axes of the shape that leave each line one value at each x."""
    axes = range(-1, -1 - min(len(row.shape) for row, _ in points), -1)
    mixed = len({row.case[1] for row, _ in points}) > 1
    for chosen in itertools.chain.from_iterable(itertools.combinations(axes, n) for n in range(len(axes) + 1)):
        panels: dict[str, Points] = {}
        for row, value in points:
            parts = [f"{measured.axis_label(axis, row)} = {row.shape[axis]}" for axis in reversed(chosen)]
            parts += measured.options(row.case[1]) if mixed else []
            panels.setdefault(", ".join(parts) or "default options", []).append((row, value))
        places = {(key, r.name, r.precision, measured.shape_axis(x, r)) for key in panels for r, _ in panels[key]}
        if len(places) == len({(row.name, row.precision, row.case) for row, _ in points}):
            break
    return panels


def _looks(results: Results, rows: list[Measurement], step: str | None) -> dict[tuple[str, str], dict[str, Any]]:
    """A colour and a marker for each line. Peers are dashed, so that colour is never the only difference."""
    taken = GREENS if any(row.own for row in rows) else ()
    others = itertools.cycle(shade for shade in (SERIES if step is None else BESIDE_A_STEP) if shade not in taken)
    apart = {"peer": itertools.cycle(PEER_SHADES), "own": itertools.cycle(OWN_SHADES)}
    looks: dict[tuple[str, str], dict[str, Any]] = {}
    for row in rows:
        if (row.name, row.precision) not in looks:
            role = measured.role(row, results, step)
            shade = next(apart[role]) if role in apart else role if step and role != "other" else next(others)
            looks[row.name, row.precision] = {
                "color": colour(LINE_SHADES.get(shade, shade)),
                "marker": MARKERS[len(looks) % len(MARKERS)],
                "linestyle": "--" if row.kind == "peer" else "-",
                "linewidth": 2.4 if row.name == step else 1.5,
                "zorder": 3 if row.name == step else 2,
            }
    return looks


def _line(ax: Axes, points: Points, x: ShapeAxis, look: dict[str, Any], label: str) -> Any:
    points = sorted(points, key=lambda point: measured.shape_axis(x, point[0]))
    rows = [row for row, _ in points]
    xs, ys = [measured.shape_axis(x, row) for row in rows], [value for _, value in points]
    fill = "white" if any(row.stale or row.about for row in rows) else look["color"]
    look = look | {"linestyle": ":"} if rows[0].about else look
    label = label.replace(", ", ",\n", 1) if len(label) > 24 else label
    return ax.plot(xs, ys, label=label, markerfacecolor=fill, clip_on=False, **look)[0]


def _x_axis(ax: Axes, sizes: list[float], label: str, columns: int) -> None:
    evenly_spaced = len(sizes) > 3 and np.allclose(np.diff(sizes), sizes[1] - sizes[0])
    if sizes[0] > 0 and sizes[-1] >= 4 * sizes[0] and not evenly_spaced:
        ax.set_xscale("log", base=2)
    ticks = sizes[:: math.ceil(len(sizes) / (16 if evenly_spaced and columns == 1 else 10))]
    turn = 45 if columns * len(ticks) * len(f"{sizes[-1]:.0f}") > 56 else 0
    ax.set_xticks(ticks, [f"{size:.7g}" for size in ticks], rotation=turn)
    ax.set_xticks([], minor=True)
    ax.set_xlabel(label)
