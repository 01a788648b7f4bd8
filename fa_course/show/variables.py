"""A picture of what a variable held in every thread, or of a shared tile, at one moment of a launch."""

import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, to_rgba
from matplotlib.ticker import MaxNLocator

from fa_course.emulator.inspectable import Answer, Inspectable, Question

from .output import Picture, footnote, new_figure, styled
from .style import LINES, WIDTH, colour, ink_on, literal, shades

MOST_WRITTEN = 1024  # cells that get their numbers


@styled()
def variable(
    trace: Inspectable,
    name: str,
    line: int | str | None = None,
    *,
    turn: int = 0,
    when: Mapping[str, Any] | None = None,
    function: str | None = None,
    launch: int | None = None,
    block: int | None = None,
    part: Any = None,
) -> Picture:
    """Draw `trace.variable(name, line, ...)` for one block: by default the first in which it has a value.

    `trace` may also be a `KernelError`. `part` picks from the block's values, as in `np.s_[:8, :8]`.
    """
    if not isinstance(trace, Inspectable):
        raise TypeError(f"trace is a {type(trace).__name__}: pass what fa.trace or fa.trace_step gave, or its error")
    answer = trace.answer(Question(name, line, turn, {} if when is None else when, function), launch)
    blocks = len(answer.values)
    if block is None:
        block = int(np.argmin(np.ma.getmaskarray(answer.values).reshape(blocks, -1).all(axis=1)))
    if not isinstance(block, int | np.integer) or not 0 <= block < blocks:
        raise ValueError(f"block is {block!r}: use a number from 0 to {blocks - 1}")
    values, rows, columns, y_label, x_label = _arranged(answer, block, part)
    conditions = [f"{key} = {value}" for key, value in (when or {}).items()]
    conditions += ["last turn" if turn < 0 else f"turn {turn}"] if line is not None and turn else []
    title = ", ".join([f"{name} {answer.moment}", *conditions, f"block {block}"])

    width = min((WIDTH - 1.6) / len(columns), 0.55)
    height = min(4.6 / len(rows), 0.3)
    canvas = new_figure(literal(textwrap.fill(title, 75)), 1.35 + max(len(rows) * height, 0.3))
    ax = canvas.subplots()
    notes = _draw(ax, values, width * 72, height * 72)
    for axis, labels in ((ax.xaxis, columns), (ax.yaxis, rows)):
        ticks = MaxNLocator(16, integer=True, steps=[1, 2, 4, 8, 10]).tick_values(0, max(len(labels) - 1, 1))
        kept = [int(tick) for tick in ticks if 0 <= tick < len(labels)]
        axis.set_ticks(kept, labels[kept])
    ax.set(xlabel=x_label, ylabel=y_label)
    ax.yaxis.set_visible(bool(y_label))
    ax.set_title(literal(textwrap.shorten(answer.source, 80)), family="monospace", size=9)
    footnote(canvas, textwrap.wrap(" ".join(notes), 110))
    return Picture(canvas, f"{title}: a grid of its values, by {y_label or 'row'} and {x_label}.").show()


def _arranged(answer: Answer, block: int, part: Any) -> tuple[np.ma.MaskedArray, np.ndarray, np.ndarray, str, str]:
    """A matrix, the numbers of its rows and columns, and what those mean."""
    values, (x, y, z) = answer.values[block], answer.block
    labels = ("row", "column")
    if answer.per_thread and values.ndim > 1:
        values, labels = values.reshape(len(values), -1), ("thread", "element")
    elif answer.per_thread and y * z > 1:
        values, labels = values.reshape(-1, x), ("threadIdx.y" if z == 1 else "threadIdx.z and y", "threadIdx.x")
    elif values.ndim < 2:
        across = 16 if values.size > 16 else max(values.size, 1)  # narrow enough for the numbers to fit
        padding = np.ma.MaskedArray(np.zeros(-values.size % across, values.dtype), True)
        flat = np.ma.concatenate([values.ravel(), padding]).reshape(-1, across)
        what = "thread" if answer.per_thread else "element"
        labels = (f"first {what}", f"{what} within the row") if len(flat) > 1 else ("", what)
        if part is not None:
            numbers = np.atleast_1d(np.arange(values.size)[part])
            return values.ravel()[numbers][None], np.zeros(1, int), numbers, "", what
        return flat, across * np.arange(len(flat)), np.arange(across), *labels
    numbers = np.indices(values.shape)[-2:]
    matrices = [np.ma.atleast_2d(each if part is None else each[part]) for each in (values, *numbers)]
    values, rows, columns = (each[(0,) * (each.ndim - 2)] for each in matrices)
    if not values.size:
        raise ValueError(f"that part is empty: the block's values have the shape {numbers.shape[1:]}")
    if np.ptp(rows[0]):  # one column was picked, and is drawn as a row
        return values, np.asarray(columns[:, 0]), np.asarray(rows[0]), labels[1], labels[0]
    return values, np.asarray(rows[:, 0]), np.asarray(columns[0]), *labels


def _draw(ax: Axes, values: np.ma.MaskedArray, width: float, height: float) -> list[str]:
    """Draw cells of so many points, and return what a reader must be told."""
    numbers, missing = np.asarray(values.data.real, np.float64), np.ma.getmaskarray(values)
    odd = ~missing & ~np.isfinite(numbers)
    sound = numbers[~missing & ~odd]
    low, high = (sound.min(), sound.max()) if sound.size else (0, 0)
    scale = Normalize(low, high if high > low else low + max(abs(low), 1))
    fill = shades("step")(0.08 + 0.8 * scale(np.where(missing | odd, low, numbers)))
    fill[missing], fill[odd] = to_rgba(LINES), to_rgba(colour("waste"))
    fill[odd & (numbers < 0)] = to_rgba(colour("waste", 0.35))
    ax.imshow(fill, aspect=height / width)
    ax.set_anchor("W")
    ax.spines[:].set_visible(True)
    cells = np.argwhere(~missing).tolist() if values.size <= MOST_WRITTEN else []
    spell = "{:.3g}".format if values.dtype.kind not in "iub" else str
    texts = [spell(values.data[row, column].item()) for row, column in cells]
    size = min(9, height * 0.8, width * 1.45 / max(map(len, texts), default=1))
    legible = size >= 4.5 and values.size <= MOST_WRITTEN
    for (row, column), text in zip(cells, texts, strict=True) if legible else ():
        ink = ink_on(fill[row, column])
        ax.text(column, row, text, size=size, color=ink, ha="center", va="center_baseline", in_layout=False)
    notes = {
        f"Blue runs from {low:.4g} (faint) to {high:.4g} (strong).": high > low,
        f"Every finite value is {low:.4g}.": sound.size and high == low and not legible,
        "Grey has no value: not set, or not at this line.": missing.any(),
        "Orange is NaN or inf.": (odd & ~(numbers < 0)).any(),
        "Pale orange is -inf.": (odd & (numbers < 0)).any(),
        "A smaller part= shows numbers.": not legible,
    }
    return [note for note, applies in notes.items() if applies]
