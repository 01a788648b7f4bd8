"""What every plot of measured times shares: the GPU's name on it, the colours of its rows, and names for shapes."""

import math
import textwrap
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from fa_course.bench.results.rows import Measurement, Results
from fa_course.kernels.step import Step

from .output import Picture, footnote, new_figure
from .style import MUTED, colour, literal

CEILINGS = {"copy": "copy bandwidth", "fp32": "fp32 ceiling", "tensor": "tensor-core ceiling"}
YOURS = " (yours)"
AXES = {  # for a row that was made by hand, and has no `axes`
    "attention": ("batch heads n d", "batch heads nq nk d", "batch heads kv_heads nq nk d"),
    "ablation": ("batch heads n d",), "rope": ("batch heads n d",), "geglu": ("batch n 2h",), "matmul": ("m k n",),
    "softmax": ("rows columns",), "transpose": ("rows columns",),
}  # fmt: skip
ShapeAxis = str | int | tuple[str | int, ...] | Callable[[Measurement], float]


def checked(results: Results | Measurement) -> Results:
    """Results in which a name is one kernel's, also if a learner gave their step the name of one of the course's."""
    if isinstance(results, Measurement):
        return Results.of([results])
    if not isinstance(results, Results):
        raise TypeError(f"results is a {type(results).__name__}: pass what fa.benchmark or fa.load_results returned")
    packaged = {row.name for row in (*results, *results.missing) if not row.own}

    def apart(row: Measurement) -> Measurement:
        clashes = row.own and row.name in packaged
        return replace(row, name=row.name + YOURS, label=row.label or row.name) if clashes else row

    return replace(Results.of(map(apart, (*results, *results.missing)), results.notes), beside=results.beside)


def step_name(results: Results, step: Step | str | None) -> str | None:
    """The name of a step that the results hold, with a time or without."""
    name = step.name if isinstance(step, Step) else step
    known = list(dict.fromkeys(row.name for row in (*results, *results.missing)))
    if getattr(step, "own", False) and f"{name}{YOURS}" in known:
        return f"{name}{YOURS}"
    if name is not None and known and name not in known:
        raise ValueError(f"step is {name!r}, and these results have no such row: use one of {', '.join(known)}")
    return name


def focus(results: Results, step: Step | str | None) -> str | None:
    """The step to pick out. With none given it is the last, if there is only one other at most."""
    steps = results.filter(kind="step").names
    return step_name(results, step) or (steps[-1] if 1 <= len(steps) <= 2 else None)


def so_far(results: Results, step: str | None) -> Results:
    """The steps up to and including one, and the peers in their precisions."""
    if step is None:
        return results
    rows = (*results, *results.missing)
    last = next(row for row in rows if row.name == step)
    if last.place is None:
        names = [row.name for row in rows[: rows.index(last) + 1]]
    else:
        names = [row.name for row in rows if row.place is not None and row.place <= last.place]
    precisions = {row.precision for row in rows if row.kind == "step" and row.name in names}
    return results.filter(where=lambda row: row.name in names if row.kind == "step" else row.precision in precisions)


def predecessor(results: Results, step: str | None) -> str | None:
    """What a step is compared with: its predecessor, or else the only other step."""
    named = next((row.predecessor for row in results if row.name == step and row.predecessor in results), None)
    others = [name for name in results.filter(kind="step").names if name != step]
    return named or (others[0] if step and len(others) == 1 else None)


def role(row: Measurement, results: Results, step: str | None) -> str:
    """ "own", "step", "predecessor", "peer" or "other": the name of a row's colour."""
    if row.own:
        return "own"
    if row.name == step:
        return "step"
    if row.kind == "peer":
        return "peer"
    return "step" if step is None else "predecessor" if row.name == predecessor(results, step) else "other"


def label(row: Measurement, results: Results) -> str:
    """A row's name, with its precision where the results have several, and its remarks."""
    text = row.label or row.name
    if len({other.precision for other in results}) > 1 and row.precision not in text:
        text += f", {row.precision}"
    return literal(text + results.remarks(row))


def series_label(rows: Sequence[Measurement], results: Results) -> str:
    """One label for a kernel's rows at several sizes. `auto` names its step only if it ran the same one in all."""
    shown = next((row for row in rows if row.stale), rows[-1])
    if len({row.label for row in rows}) > 1:
        shown = replace(shown, label=shown.name)
    if len({row.about for row in rows}) > 1:  # each figure then says what it is
        return literal(shown.label or shown.name)
    return label(shown, results)


def axis_names(row: Measurement) -> Sequence[str]:
    """What the numbers of a row's shape mean, as far as that is known."""
    known = (names for names in (row.axes, *map(str.split, AXES.get(row.ladder, ()))) if len(names) == len(row.shape))
    return next(known, [f"shape[{i}]" for i in range(len(row.shape))])


def shape_axis(axis: ShapeAxis, row: Measurement) -> float:
    """An axis of a row's shape, by name or position; the product of several; or a function of the row."""
    if callable(axis):
        return axis(row)
    if isinstance(axis, tuple | list):
        return math.prod(shape_axis(each, row) for each in axis)
    names = axis_names(row)
    if isinstance(axis, int) and -len(row.shape) <= axis < len(row.shape):
        return row.shape[axis]
    if axis not in names:
        raise ValueError(f"shape {row.shape} has no axis {axis!r}: use a position, or one of {', '.join(names)}")
    return row.shape[names.index(axis)]


def axis_label(axis: ShapeAxis, row: Measurement) -> str:
    if callable(axis):
        return "size"
    if isinstance(axis, tuple | list):
        return " × ".join(axis_label(each, row) for each in axis)
    return axis_names(row)[axis] if isinstance(axis, int) else axis


def problem(rows: Collection[Measurement]) -> str:
    """What some rows' problems have in common, such as "attention: heads 8, d 64, causal"."""
    first = next(iter(rows))
    if all(row.kind == "demo" and len(row.shape) == 1 for row in rows):
        return f"arrays of {first.shape[0]:,} float32" if all(row.shape == first.shape for row in rows) else ""
    parts = []
    if all(len(row.shape) == len(first.shape) for row in rows):
        fixed = [i for i, size in enumerate(first.shape) if all(row.shape[i] == size for row in rows)]
        names = axis_names(first)
        unnamed = len(fixed) == len(names) and any(name.startswith("shape[") for name in names)
        parts = [f"shape {first.shape}"] if unnamed else [f"{names[i]} = {first.shape[i]}" for i in fixed]
    parts += options((key, value) for key, value in first.options.items() if _all_have(rows, key, value))
    parts += [first.precision] if all(row.precision == first.precision for row in rows) else []
    return literal(": ".join(filter(None, [first.ladder, ", ".join(parts)])))


def _all_have(rows: Iterable[Measurement], key: str, value: Any) -> bool:
    return all(row.options.get(key) == value for row in rows)


def options(pairs: Iterable[tuple[str, Any]]) -> list[str]:
    return [key if value is True else f"{key} = {value}" for key, value in pairs if value is not False]


def log_ticks(axis: Axis, decades: float) -> None:
    """Plain numbers on a logarithmic axis, at 1, 2 and 5 where the range is short."""
    subs = (1.0,) if decades > 2.5 else (1.0, 2.0, 5.0) if decades > 0.8 else (1.0, 1.5, 2.0, 3.0, 4.0, 5.0, 7.0)
    axis.set_major_locator(LogLocator(subs=subs))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}" if value >= 1000 else f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def finish(canvas: Figure, results: Results, alt: str, caption: str = "") -> Picture:
    """Say under a plot where its times came from and what has none, and show it."""
    lines = textwrap.wrap(f"{caption or results.caption}.", 130)
    known_error = results.notes * any(row.about for row in results)
    lines += [line for reason in (*_reasons(results)[:3], *known_error) for line in textwrap.wrap(reason, 130)]
    footnote(canvas, lines, colour("waste") if results.stale else MUTED)
    return Picture(canvas, alt).show()


def no_times(results: Results, alt: str) -> Picture:
    """A message in the place of a plot: a time that nobody measured is never made up."""
    reasons = [*_reasons(results)[:4], *results.notes] or ["These results are empty."]
    lines = [line for reason in dict.fromkeys(reasons) for line in textwrap.wrap(reason, 105)]
    canvas = new_figure("", 0.5 + 0.16 * len(lines))
    line_height = 0.16 / canvas.get_figheight()
    canvas.text(0.013, 1 - 0.6 * line_height, "No times to plot", size=11, weight="bold", va="top")
    canvas.text(0.013, 0.6 * line_height, literal("\n".join(lines)), size=9, va="bottom")
    return Picture(canvas, alt).show()


def _reasons(results: Results) -> list[str]:
    by_note: dict[str, list[Measurement]] = {}
    for row in results.missing:
        by_note.setdefault(row.remark[1] or "not measured", []).append(row)
    reasons = []
    for note, rows in by_note.items():
        names, shapes = dict.fromkeys(row.remark[0] for row in rows), {row.shape for row in rows}
        where = rows[0].shape if len(shapes) == 1 else f"{len(shapes)} shapes"
        reasons.append(f"No time for {', '.join(names)} at {where}: {note.rstrip('.')}.")
    return reasons
