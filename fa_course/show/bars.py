"""Bar charts of measured times: a step against its rivals, and a whole ladder."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from matplotlib.axes import Axes
from matplotlib.colors import to_hex

from fa_course.bench.results.rows import Measurement, Results
from fa_course.kernels.step import Step

from . import measured
from .output import Picture, new_figure, styled
from .style import INK, MUTED, colour, literal
from .tables import number

MAX_PANELS = 6
BAR_INCHES = 0.27


@styled()
def times(results: Results, step: Step | str | None = None, *, title: str = "") -> Picture:
    """A bar for each time, with a whisker from the fastest round to the slowest, and a panel for each problem.

    `step` is picked out and compared with its predecessor. Of one or two steps it is the last by default.
    """
    results = measured.checked(results)
    alt = f"{title or 'Time for one call'}: a bar for each kernel, shorter where it is faster."
    name = measured.focus(results, step)
    if not results:
        return measured.no_times(results, alt)
    cases = list(dict.fromkeys((row.ladder, row.case) for row in results))
    if len(cases) > MAX_PANELS:
        raise ValueError(f"these results hold {len(cases)} problems: use fa.show.sweep, or results.filter(shape=...)")
    groups = [[row for row in results if (row.ladder, row.case) == case] for case in cases]
    sizes = [len(rows) + 0.3 for rows in groups]
    baseline = measured.predecessor(results, name)
    twice = name and baseline and len({row.precision for row in results.filter(baseline)}) > 1
    rival = f"{baseline} in the same precision" if twice else baseline
    gains = [_gain(replace(results, measurements=tuple(rows)), name, baseline) for rows in groups]
    headline = f"{name} is {gains[0]} than {rival}" if len(groups) == 1 and gains[0] else "Time for one call"
    canvas = new_figure(title or literal(headline), 0.55 + 0.65 * len(groups) + BAR_INCHES * sum(sizes))
    axes = canvas.subplots(len(groups), squeeze=False, height_ratios=sizes)[:, 0]
    for ax, rows, gain in zip(axes, groups, gains, strict=True):
        fills = [colour(measured.role(row, results, name)) for row in rows]
        _bars(ax, rows, [row.ms for row in rows], fills, [measured.label(row, results) for row in rows], name)
        _whiskers(ax, rows)
        notes = [f"{row.about}{number(row.ms)} ms" + (f", {gain}" if gain and row.name == name else "") for row in rows]
        _annotate(ax, [max(row.rounds) for row in rows], notes, [row.name == name for row in rows])
        ax.set_title(textwrap.fill(measured.problem(rows), 80), color=MUTED, size=9)
    ranges = ", with the range over the rounds" * any(not row.about for row in results)
    axes[-1].set_xlabel(f"time (ms){ranges}; shorter is faster")
    return measured.finish(canvas, results, alt)


@styled()
def ladder(results: Results, step: Step | str | None = None, *, title: str = "") -> Picture:
    """The speed of each step in lesson order, and of the peers. With a `step`, the ladder as far as that one.

    Of several problems, it shows the one that has the most rows.
    """
    results = measured.checked(results)
    name = measured.step_name(results, step)
    title = title or ("The ladder so far" if name else "The ladder")
    alt = f"{title}: a bar for the speed of each step, in lesson order, and of PyTorch."
    results = measured.so_far(results, name)
    if not results:
        return measured.no_times(results, alt)
    fullest = Counter((row.ladder, row.case) for row in results).most_common(1)[0][0]
    results = results.filter(where=lambda row: (row.ladder, row.case) == fullest)
    rows = sorted(results, key=lambda row: (row.kind == "peer", row.rate if row.kind == "peer" else 0))
    unit = rows[0].unit
    rates = [row.gbs if unit == "GB/s" else row.tflops for row in rows]
    canvas = new_figure(title, 1.25 + BAR_INCHES * len(rows))
    ax = canvas.add_subplot()
    labels = [measured.label(row, results) for row in rows]
    _bars(ax, rows, rates, [colour(measured.role(row, results, name)) for row in rows], labels, name)
    notes = [f"{r.about}{number(rate)}  ({r.about}{number(r.ms)} ms)" for r, rate in zip(rows, rates, strict=True)]
    limits = _ceilings(ax, rows, max(rates))
    _annotate(ax, rates, notes, [row.name == name for row in rows], max(limits, default=0) * 1.03)
    _lessons(ax, rows)
    ax.set_xlabel(f"speed ({unit}); longer is faster")
    ax.set_title(measured.problem(rows), color=MUTED, size=9, pad=16 if limits else 6)
    return measured.finish(canvas, results, alt)


def _lessons(ax: Axes, rows: Sequence[Measurement]) -> None:
    lessons = {i: f"lesson {row.lesson:02}{row.lesson_letter}" for i, row in enumerate(rows) if row.lesson is not None}
    side = ax.secondary_yaxis("right")
    side.set_yticks(list(lessons), list(lessons.values()), color=MUTED, size=8)
    side.tick_params(length=0)
    side.spines[:].set_visible(False)


def _whiskers(ax: Axes, rows: Sequence[Measurement]) -> None:
    if timed := {position: row for position, row in enumerate(rows) if not row.about}:
        spans = [[r.ms - min(r.rounds) for r in timed.values()], [max(r.rounds) - r.ms for r in timed.values()]]
        ax.errorbar(
            [row.ms for row in timed.values()], list(timed), xerr=spans, fmt="none", color=INK, lw=0.9, capsize=2
        )


def _gain(both: Results, step: str | None, baseline: str | None) -> str:
    if step is None or baseline is None or step not in both or baseline not in both:
        return ""
    estimated, *mixed = {row.origin == "estimated" for row in both.filter(step, baseline)}
    if mixed:  # a fair ratio would not be that of the two bars
        return ""
    ratio = both.speedup(step, baseline)
    if max(ratio, 1 / ratio) < 1.005:  # "1.00× slower" says nothing
        return ""
    return "an estimated " * estimated + f"{number(max(ratio, 1 / ratio))}× {'faster' if ratio >= 1 else 'slower'}"


def _bars(
    ax: Axes, rows: Sequence[Measurement], values: list[float], fills: list[str], labels: list[str], step: str | None
) -> None:
    bars = ax.barh(range(len(rows)), values, 0.7, color=fills)
    ax.set_yticks(range(len(rows)), labels)
    for row, bar, tick in zip(rows, bars, ax.get_yticklabels(), strict=True):
        if row.stale:
            bar.set(hatch="////", edgecolor="white", linewidth=0)
        if row.about:
            shade = bar.get_facecolor()
            bar.set(facecolor=colour(to_hex(shade), 0.12), edgecolor=shade, linewidth=1.4, linestyle=(0, (3, 1.5)))
        if row.name == step:
            tick.set_fontweight("bold")
    ax.set_ylim(len(rows) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.grid(axis="x")


def _annotate(ax: Axes, ends: list[float], notes: list[str], bold: list[bool], at_least: float = 0) -> None:
    """Write a note after each bar, and leave room for it."""
    box: dict[str, Any] = {"facecolor": "white", "edgecolor": "none", "pad": 0.6}
    for position, (end, note, heavy) in enumerate(zip(ends, notes, bold, strict=True)):
        look: dict[str, Any] = {"size": 8.5, "weight": "bold" if heavy else "normal", "va": "center_baseline"}
        ax.annotate(note, (end, position), (5, 0), textcoords="offset points", bbox=box, **look)
    ax.set_xlim(0, max(at_least, *(end / (0.97 - 0.015 * len(note)) for end, note in zip(ends, notes, strict=True))))


def _ceilings(ax: Axes, rows: Sequence[Measurement], fastest: float) -> list[float]:
    """Draw each ceiling across the rows that it limits, unless it would dwarf the bars."""
    limits = []
    for name in dict.fromkeys(row.ceiling for row in rows):
        under = [position for position, row in enumerate(rows) if row.ceiling == name]
        ceilings = rows[under[0]].ceilings
        limit = ceilings.rate(name) if ceilings else None
        if limit and fastest / 2.5 < limit < 2.5 * fastest:
            ax.axvline(limit, color=MUTED, linewidth=1, linestyle=(0, (4, 2)))
            place: dict[str, Any] = {"xycoords": ("data", "axes fraction"), "textcoords": "offset points"}
            ax.annotate(measured.CEILINGS[name], (limit, 1), (4, 3), size=8, color=MUTED, ha="right", **place)
            limits.append(limit)
    return limits
