"""Diagrams of an idea: matrices with parts picked out, a timeline, and an attention map."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import Rectangle

from .output import Picture, legend, new_figure, styled
from .style import INK, LINES, MUTED, WIDTH, colour, ink_on, literal, shades

ROLES = {"q": "q", "a": "q", "k": "k", "b": "k", "v": "v", "s": "scores", "p": "scores", "o": "output", "c": "output"}
MAX_SIDE = 256
Bar = tuple[str, float, float] | tuple[str, float, float, str]


@dataclass
class Matrix:
    """A matrix for `matrices`. `content` is a (rows, columns) tuple, or an array of values to write in the cells.

    `highlight` is the part in use and `done` the part finished with: each an index such as `np.s_[2:4]`, a mask, or a
    list of those. `highlight` may also be a dict of them by colour. `tile` draws heavier lines around tiles of that
    shape. `rows` and `columns` label the sides, and `note` goes underneath. By default the name's first letter gives
    the colour: Q or A, K or B, V, S or P, O or C.
    """

    name: str
    content: Any
    highlight: Any = None
    _: KW_ONLY
    done: Any = None
    tile: tuple[int, int] | None = None
    colour: str | None = None
    rows: str = ""
    columns: str = ""
    note: str = ""

    def __post_init__(self) -> None:
        is_shape = isinstance(self.content, tuple) and all(isinstance(n, int | np.integer) for n in self.content)
        self.values = None if is_shape else np.atleast_2d(self.content)
        self.shape = self.content if self.values is None else self.values.shape
        if len(self.shape) != 2 or not all(1 <= side <= MAX_SIDE for side in self.shape):
            raise ValueError(f"{self.name} has shape {self.shape}: a diagram needs two sides of 1 to {MAX_SIDE}")

    def fills(self) -> np.ndarray:
        """Each cell's colour."""
        own = self.colour or ROLES.get(self.name[:1].lower(), "step")
        strength = 0.9 if self.values is None else 0.55
        highlights = self.highlight if isinstance(self.highlight, Mapping) else {own: self.highlight}
        layers = [(self.done, colour(own, 0.42 * strength))]
        layers += [(index, colour(name, strength)) for name, index in highlights.items()]
        fills = np.full((*self.shape, 3), to_rgb(colour(own, 0.1)))
        for indices, fill in layers:
            for index in [] if indices is None else indices if isinstance(indices, list) else [indices]:
                mask = np.zeros(self.shape, bool)
                mask[index] = True
                fills[mask] = to_rgb(fill)
        return fills


@styled()
def matrices(*items: Any, title: str, key: Mapping[str, str] | None = None, alt: str = "") -> Picture:
    """Draw `Matrix`es in a row, to one scale, with any texts such as "@", "=" or "→" between them.

    For several rows, pass a list for each. `key` says what colours mean, as {"meaning": "colour"}.
    """
    lines = [list(line) for line in items] if all(isinstance(line, list | tuple) for line in items) else [list(items)]
    drawn = [item for line in lines for item in line if isinstance(item, Matrix)]
    if not drawn or not all(isinstance(item, Matrix | str) for line in lines for item in line):
        raise TypeError(
            'matrices takes fa.show.Matrix("Q", (8, 4)) objects and texts, or one list of them for each row'
        )
    cell = 0.48 if any(item.values is not None for item in drawn) else 0.24  # inches
    tallest = sum(max((item.shape[0] for item in line if isinstance(item, Matrix)), default=0) for line in lines)
    cell = min(cell, (2 + len(lines) * 1.2) / tallest)
    while cell > 0.01 and max(sum(_room(item, cell) for item in line) for line in lines) > WIDTH - 0.2:
        cell *= 0.97
    heights = [_line_room(line, cell) for line in lines]
    height = sum(sum(parts) for parts in heights)
    width = max(WIDTH - 0.16, *(sum(_room(item, cell) for item in line) for line in lines))
    canvas = new_figure(title, height + 0.45 + 0.35 * bool(key), width + 0.16)
    ax = canvas.add_subplot(xlim=(0, width), ylim=(height, 0), aspect="equal")
    ax.set_axis_off()
    y = 0.0
    for line, (above, body, below) in zip(lines, heights, strict=True):
        x = (width - sum(_room(item, cell) for item in line)) / 2
        for item in line:
            middle = x + _room(item, cell) / 2, y + above + body / 2
            if isinstance(item, Matrix):
                _draw_matrix(ax, item, middle[0] + 0.1 * bool(item.rows), middle[1], cell)
            else:
                ax.text(*middle, item, size=14 if len(item) < 3 else 9.5, color=MUTED, ha="center", va="center")
            x += _room(item, cell)
        y += above + body + below
    if key:
        legend(canvas, {meaning: colour(name, 0.8) for meaning, name in key.items()})
    names = ", ".join(dict.fromkeys(" ".join(matrix.name.split()) for matrix in drawn if matrix.name))
    return Picture(canvas, alt or f"{title}: a diagram of {names or 'a matrix'}.").show()


def _room(item: Matrix | str, cell: float) -> float:
    """The width that an item takes, in inches."""
    if isinstance(item, str):
        return 0.3 if len(item) < 3 else 0.15 + 0.075 * _longest(item)
    words = max(0.09 * _longest(item.name), 0.065 * _longest(item.note), 0.065 * _longest(item.columns))
    return max(item.shape[1] * cell, words) + 0.16 + 0.2 * bool(item.rows)


def _longest(text: str) -> int:
    return max(map(len, text.split("\n")))


def _line_room(line: list[Matrix | str], cell: float) -> tuple[float, float, float]:
    """The inches above a row's matrices, of the tallest, and below them."""
    drawn = [item for item in line if isinstance(item, Matrix)]
    if not drawn:
        return 0, 0.3, 0
    above = max(0.14 + 0.18 * len(item.name.splitlines()) + 0.17 * bool(item.columns) for item in drawn)
    below = max(0.1 + 0.16 * len(item.note.splitlines()) for item in drawn)
    return above, max(item.shape[0] for item in drawn) * cell, below


def _draw_matrix(ax: Axes, matrix: Matrix, middle_x: float, middle_y: float, cell: float) -> None:
    rows, columns = matrix.shape
    x = middle_x + (np.arange(columns + 1) - columns / 2) * cell
    y = middle_y + (np.arange(rows + 1) - rows / 2) * cell
    fills = matrix.fills()
    ax.pcolormesh(x, y, fills, edgecolors="white" if cell > 0.05 else "none", linewidth=min(cell * 4, 0.7))
    if matrix.tile:
        halo = 2 if min(matrix.tile) * cell > 0.1 else 0  # keeps the lines visible on a dark fill
        for shade, width in (("white", halo), (MUTED, 0.8)):
            ax.hlines(y[:: matrix.tile[0]], x[0], x[-1], color=shade, linewidth=width)
            ax.vlines(x[:: matrix.tile[1]], y[0], y[-1], color=shade, linewidth=width)
    ax.add_patch(
        Rectangle((x[0], y[0]), columns * cell, rows * cell, fill=False, ec=MUTED, lw=0.9, clip_on=False, zorder=2)
    )
    if matrix.values is not None:
        texts = [f"{value:.3g}" if isinstance(value, float) else str(value) for value in matrix.values.ravel().tolist()]
        size = min(9, cell * 72 * 0.7, cell * 72 * 1.3 / max(*map(len, texts), 1))
        for (row, column), text in zip(np.ndindex(rows, columns), texts, strict=True):
            place, ink = (x[column] + cell / 2, y[row] + cell / 2), ink_on(fills[row, column])
            ax.text(*place, text, size=size, color=ink, ha="center", va="center_baseline")
    name_y = y[0] - 0.06 - 0.17 * bool(matrix.columns)
    ax.text(middle_x, name_y, matrix.name, size=10.5, weight="bold", ha="center", va="bottom")
    ax.text(middle_x, y[0] - 0.03, matrix.columns, size=8.5, color=MUTED, ha="center", va="bottom")
    ax.text(x[0] - 0.04, middle_y, matrix.rows, size=8.5, color=MUTED, ha="right", va="center", rotation=90)
    ax.text(middle_x, y[-1] + 0.07, matrix.note, size=8.5, ha="center", va="top")


@styled()
def timeline(
    lanes: Mapping[str, Any],
    *,
    title: str,
    barriers: Sequence[float] | Mapping[str, Sequence[float]] = (),
    axis: str = "time (a sketch, not measured)",
    alt: str = "",
) -> Picture:
    """Lanes of bars, as {"lane": [(label, start, end, colour), ...]}, with a dashed line at each barrier.

    A bar's colour is optional, and "idle" hatches it. To compare schedules on one time axis, pass a dict of such dicts
    by heading, and `barriers` by the same headings.
    """
    if not isinstance(lanes, Mapping) or not lanes:
        raise TypeError('lanes must be a dict such as {"loads": [("tile 0", 0, 2, "global")]}')
    schedules = lanes if all(isinstance(value, Mapping) for value in lanes.values()) else {"": lanes}
    counts = [len(schedule) + 0.3 for schedule in schedules.values()]
    canvas = new_figure(title, 0.8 + 0.38 * sum(counts) + 0.36 * len(schedules))
    axes = canvas.subplots(len(schedules), sharex=True, squeeze=False, height_ratios=counts)[:, 0]
    for ax, (heading, schedule) in zip(axes, schedules.items(), strict=True):
        for position, bars in enumerate(schedule.values()):
            for bar in bars:
                _draw_bar(ax, position, bar)
        times = barriers.get(heading, ()) if isinstance(barriers, Mapping) else barriers
        for time in times:
            ax.axvline(time, color=INK, linewidth=1.1, linestyle=(0, (3, 2)), label="barrier")
        ax.set_yticks(range(len(schedule)), list(schedule))
        ax.set(ylim=(len(schedule) - 0.35, -0.65), title=heading, xmargin=0.01)
        ax.tick_params(axis="y", length=0)
        ax.spines["left"].set_visible(False)
    axes[-1].set_xlabel(axis)
    if dashed := [line for ax in axes for line in ax.lines]:
        canvas.legend(handles=dashed[:1], loc="upper right", borderaxespad=0.2)
    names = dict.fromkeys(name for schedule in schedules.values() for name in schedule)
    return Picture(canvas, alt or f"{title}: a timeline of {', '.join(names)}.").show()


def _draw_bar(ax: Axes, lane: int, bar: Bar) -> None:
    if not isinstance(bar, tuple | list) or len(bar) not in (3, 4) or not bar[1] < bar[2]:
        raise ValueError(f"a bar is {bar!r}: write (label, start, end) or (label, start, end, colour), start first")
    label, start, end = bar[:3]
    name = bar[3] if len(bar) == 4 else "step"
    idle = name == "idle"
    fill = "white" if idle else colour(name, 0.5)
    look: dict[str, Any] = {"hatch": "////", "edgecolor": LINES} if idle else {"edgecolor": "white"}
    ax.barh(lane, end - start, 0.74, start, color=fill, linewidth=1, **look)
    ax.text((start + end) / 2, lane, label, size=8.5, color=MUTED if idle else INK, ha="center", va="center_baseline")


@styled()
def attention_map(
    weights: Any,
    tokens: Sequence[str] | None = None,
    *,
    keys: Sequence[str] | None = None,
    title: str = "Attention weights",
    label: str = "weight",
) -> Picture:
    """A (queries, keys) matrix as a picture, with tokens along its sides. `keys` are the keys' own, if they differ.

    A dict of matrices by heading, or a (heads, queries, keys) array, gives a panel each. -inf and NaN are grey.
    """
    if not isinstance(weights, Mapping):
        weights = np.asarray(weights, np.float64)
        weights = {f"head {i}": head for i, head in enumerate(weights)} if weights.ndim == 3 else {"": weights}
    maps = {heading: np.ma.masked_invalid(np.asarray(values, np.float64)) for heading, values in weights.items()}
    keys = tokens if keys is None else keys
    for values in maps.values():
        if values.ndim != 2 or not values.count():
            raise ValueError(f"weights has shape {values.shape}: pass a (queries, keys) matrix with finite values")
        for name, words, count in (("tokens", tokens, values.shape[0]), ("keys", keys, values.shape[1])):
            if words is not None and len(words) != count:
                raise ValueError(f"{name} has {len(words)} entries for weights of shape {values.shape}: pass {count}")
    if not 1 <= len(maps) <= 12:
        raise ValueError(f"weights has {len(maps)} matrices: pass from 1 to 12")
    columns = len(maps) if len(maps) <= 3 else 2 if len(maps) == 4 else 4
    rows = -(-len(maps) // columns)
    n_queries, n_keys = next(iter(maps.values())).shape
    width = WIDTH if columns > 1 or n_keys > 32 else 6
    side = (width - 0.9) / columns - 0.8
    tall = side * min(max(n_queries / n_keys, 0.25), 1.2)
    canvas = new_figure(literal(title), 0.4 + rows * (tall + 0.95), width)
    low, high = min(values.min() for values in maps.values()), max(values.max() for values in maps.values())
    scale = (shades("scores"), 0, high or 1) if low >= 0 else ("RdBu_r", -max(-low, high), max(-low, high))
    axes = [canvas.add_subplot(rows, columns, position + 1) for position in range(len(maps))]
    for ax, (heading, values) in zip(axes, maps.items(), strict=True):
        image = ax.imshow(values, cmap=scale[0], vmin=scale[1], vmax=scale[2], aspect="auto")
        ax.set(title=literal(str(heading)), xlabel="key", ylabel="query", facecolor=LINES, box_aspect=tall / side)
        ax.spines[:].set_visible(True)
        for axis, words, inches, turn in ((ax.xaxis, keys, side, 90), (ax.yaxis, tokens, tall, 0)):
            if words is not None and (size := min(8.5, inches * 72 / len(words))) >= 4:
                names = [literal(word.strip() or repr(word)) for word in words]
                axis.set_ticks(range(len(words)), names, size=size, rotation=turn)
                axis.set_tick_params(length=0)
            else:
                axis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    canvas.colorbar(image, ax=axes, label=label, shrink=0.7, aspect=28, pad=0.02)
    return Picture(canvas, f"{title}: a grid of queries by keys, coloured by the {label}.").show()
