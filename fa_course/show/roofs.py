"""The roofline: a GPU's measured ceilings, and where kernels stand under them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from fa_course.bench.results.rows import Ceilings, Measurement, Results
from fa_course.emulator import Counters
from fa_course.kernels.step import Step

from . import measured
from .output import Picture, new_figure, styled
from .style import INK, MUTED, colour, literal
from .tables import number

LEVELS = {"DRAM": ("o", INK), "L2": ("s", colour("global")), "L1 and shared memory": ("^", colour("shared"))}


class Point(NamedTuple):
    intensity: float
    tflops: float
    label: str
    role: str
    hollow: bool = False  # stale, or estimated
    levels: tuple[float, ...] = ()  # its FLOPs per byte at each of LEVELS


@styled()
def roofline(
    results: Results | Ceilings,
    step: Step | str | None = None,
    *,
    traces: Mapping[str, Counters | float] | None = None,
    marks: Mapping[str, float] | None = None,
    estimates: Sequence[Any] = (),
    title: str = "",
) -> Picture:
    """The measured ceilings, and each row at its speed and its problem's FLOPs per byte of least traffic.

    With a `step`, it shows the ladder as far as that one. `traces` maps step names to traces or to FLOPs per byte, and
    then those steps alone are shown, placed by what their traces counted. `marks` maps labels to FLOPs per byte, and
    draws a line at each. Pass `fa.ceilings()` for the roofs alone.

    `estimates` are some steps' `fa.estimate`, at the results' shape. Then there is a roof for each level of the memory
    hierarchy, and those steps alone are shown, once for each level, placed by the bytes that they move through it.
    """
    ceilings: Ceilings | None
    if isinstance(results, Ceilings):
        ceilings, results = results, Results()
    else:
        results = measured.checked(results)
        ceilings = results.ceilings
    name = measured.step_name(results, step)
    title = title or "The roofline"
    alt = f"{title}: speed against FLOPs per byte, under a sloping roof for memory and a flat one for arithmetic."
    if ceilings is None:
        if results:
            raise ValueError("these results were saved without their GPU's ceilings: measure them with fa.benchmark")
        return measured.no_times(results, alt)
    results = measured.so_far(results, name)
    if traces:
        results = results.filter(*(str(measured.step_name(results, key)) for key in traces))
    by_step = _by_step(estimates, results, traces)
    results = results.filter(*by_step)
    points = [_point(row, results, name, traces, by_step.get(row.name)) for row in results]
    if not all(0 < value < math.inf for value in [*(point.intensity for point in points), *(marks or {}).values()]):
        raise ValueError(
            "a roofline places only work with both arithmetic and traffic: use fa.show.ladder for the rest"
        )
    canvas = new_figure(title, 4.2 + 0.6 * bool(estimates) + 0.14 * max(len(points) - 10, 0))
    ax = canvas.add_subplot(xscale="log", yscale="log", ylabel="speed (TFLOP/s)")
    counted = "byte of sectors, as traced; caches serve some" if traces else "byte of least traffic"
    counted = "byte through each level, estimated" if estimates else counted
    ax.set_xlabel(f"arithmetic intensity (FLOPs per {counted if points else 'byte'})")
    tensor = not results or any(row.ceiling == "tensor" for row in results)
    _roofs(ax, ceilings, tensor, points, marks or {})
    if estimates:
        _levels(ax, estimates[0].bandwidths, ceilings.copy_gbs, points)
    _points(ax, points)
    if results:
        ax.set_title(measured.problem(results.measurements), color=MUTED, size=9)
    return measured.finish(canvas, results, alt, "" if results else ceilings.caption)


def _by_step(estimates: Sequence[Any], results: Results, traces: Any) -> dict[str, Any]:
    """Each estimate under the name of its row."""
    if not isinstance(estimates, Sequence) or not all(hasattr(estimate, "bandwidths") for estimate in estimates):
        raise TypeError("estimates is a list of what fa.estimate(step) returns")
    if estimates and traces:
        raise ValueError("a step is placed by its trace or by its estimate: pass traces or estimates")
    for estimate in estimates:
        rows = results.filter(str(measured.step_name(results, estimate.name)))
        if other := [row.case for row in rows if row.case != estimate.case]:
            raise ValueError(
                f"{estimate.name} was estimated at {estimate.case[0]}, and has a time at {other[0][0]}: "
                "give fa.estimate the same shape and options, or pick one with results.filter(shape=...)"
            )
    return {estimate.name: estimate for estimate in estimates}


def _point(row: Measurement, results: Results, step: str | None, traces: Any, estimate: Any) -> Point:
    levels = tuple(row.flops / estimate.bytes_moved[level] for level in LEVELS) if estimate else ()
    intensity = traces[row.name] if traces else row.intensity
    if isinstance(intensity, Counters):
        intensity = (intensity.flops + intensity.tensor_flops) / (intensity.global_bytes_moved or math.nan)
    label = measured.label(row, results) + (f" {row.shape}" if len(results.shapes) > 1 else "")
    role, hollow = measured.role(row, results, step), row.stale or bool(row.about)
    return Point(levels[0] if levels else intensity, row.tflops, label, role, hollow, levels)


def _levels(ax: Axes, bandwidths: Mapping[str, float], copy_gbs: float, points: list[Point]) -> None:
    """The caches' roofs, and for each step a line through its place at each level."""
    left, peak = ax.get_xlim()[0], max(np.max(line.get_ydata()) for line in ax.lines)
    keys = []
    for position, (level, (marker, shade)) in enumerate(LEVELS.items()):
        rate = bandwidths[level] if position else copy_gbs
        keys.append(Line2D([], [], color=shade, marker=marker, label=f"{level}: {rate:,.0f} GB/s"))
        if position:
            ax.plot(
                [left, peak * 1000 / rate, peak * 1000 / copy_gbs],
                [left * rate / 1000, peak, peak],
                color=shade,
                lw=1.2,
                zorder=1,
            )
            for point in points:
                fill = "white" if point.hollow else shade
                ax.scatter(point.levels[position], point.tflops, 36, fill, marker=marker, edgecolors=shade, zorder=3)
    for point in points:
        ax.hlines(point.tflops, min(point.levels), max(point.levels), color="#aaaaaa", linewidth=0.6, zorder=2)
    ax.legend(handles=keys, loc="lower right", fontsize=8.5)


def _roofs(ax: Axes, ceilings: Ceilings, tensor: bool, points: list[Point], marks: Mapping[str, float]) -> None:
    slope = ceilings.copy_gbs / 1000  # TFLOP/s for each FLOP per byte
    peaks = {"fp32": ceilings.fp32_tflops}
    if tensor and ceilings.tensor_tflops:
        peaks["fp16 tensor cores"] = ceilings.tensor_tflops
    intensities = [*(x for point in points for x in (point.intensity, *point.levels)), *marks.values()]
    left = min([0.5, *(x / 2.5 for x in intensities)])
    right = max([max(peaks.values()) / slope * 12, *(x * 3 for x in intensities), *(p.intensity * 60 for p in points)])
    bottom = min([left * slope, *(point.tflops / 2 for point in points)])
    top = 2.2 * max([*peaks.values(), *(point.tflops for point in points)])
    ax.set(xlim=(left, right), ylim=(bottom, top))
    for position, (name, peak) in enumerate(peaks.items()):
        ax.plot([left, peak / slope, right], [left * slope, peak, peak], color=INK, linewidth=1.5)
        text = f"{name}: {number(peak)} TFLOP/s"
        x, align = (right, "right") if peak == max(peaks.values()) else (1.7 * peak / slope, "left")
        ax.annotate(text, (x, peak), (-3, 4), textcoords="offset points", ha=align, size=8.5)
        if not position:
            ax.fill_between([left, peak / slope, right], [left * slope, peak, peak], bottom, color="#f4f4f4", zorder=0)
    x = ceilings.fp32_tflops / slope / 3.5
    along: dict[str, Any] = {"rotation": math.degrees(math.atan(1.25 * slope)), "transform_rotates_text": True}
    text = f"memory: {ceilings.copy_gbs:,.0f} GB/s"
    if not any(point.levels for point in points):  # the legend names the levels
        ax.text(x, 1.25 * x * slope, text, size=8.5, ha="center", rotation_mode="anchor", **along)
    for label, x in marks.items():
        ax.vlines(x, bottom, min(x * slope, max(peaks.values())), color=colour("step"), linewidth=1, linestyle="--")
        ax.annotate(literal(label), (x, bottom), (4, 4), textcoords="offset points", size=8.5, rotation=90)
    measured.log_ticks(ax.xaxis, 3)
    measured.log_ticks(ax.yaxis, math.log10(top / bottom))
    ax.grid()


def _points(ax: Axes, points: list[Point]) -> None:
    """Labels stand in a column right of the points, pushed apart, each with a line back to its own."""
    if not points:
        return
    points = sorted(points, key=lambda point: -point.tflops)
    low, high = np.log(ax.get_ylim())
    gap = (high - low) * 0.046 / (1 + 0.05 * max(len(points) - 10, 0))
    roofs = [math.log(np.max(line.get_ydata())) for line in ax.lines]
    heights: list[float] = []
    for point in points:
        height = min(math.log(point.tflops), heights[-1] - gap if heights else high)
        heights.append(next((roof - 0.6 * gap for roof in roofs if abs(height - roof) < 0.6 * gap), height))
    for i in reversed(range(len(points))):
        heights[i] = max(heights[i], heights[i + 1] + gap if i + 1 < len(points) else low + gap / 2)
    for point, height in zip(points, heights, strict=True):
        shade, picked = INK if point.levels else colour(point.role), point.role in ("step", "own")
        fill, marker = "white" if point.hollow else shade, "D" if point.role == "peer" else "o"
        ax.plot(point.intensity, point.tflops, marker, color=shade, mfc=fill, ms=7, zorder=4 if picked else 3)
        near = max(other.intensity for other in points if other.intensity < 12 * point.intensity)
        line = {"arrowstyle": "-", "color": "#aaaaaa", "linewidth": 0.6, "relpos": (0, 0.5), "shrinkB": 4}
        weight = "bold" if picked and any(other.role in ("other", "predecessor") for other in points) else "normal"
        place = near * 1.7, math.exp(height)
        ax.annotate(point.label, point[:2], place, size=8, weight=weight, va="center", arrowprops=line)
