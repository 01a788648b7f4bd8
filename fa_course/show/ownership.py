"""A picture of which thread, warp or block handles each element of an array, from a trace."""

import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.ticker import MaxNLocator

from fa_course.emulator.result import Trace

from .output import Picture, footnote, new_figure, styled
from .requests import Traces, labelled
from .style import INK, SERIES, WIDTH, colour, ink_on, literal

MAX_SIDE = 128
NOBODY = -1


@styled()
def owners(
    trace: Traces,
    array: str,
    *,
    by: str = "thread",
    kind: str | None = None,
    part: Any = None,
    highlight: int | None = None,
) -> Picture:
    """Which "thread" of its block, "lane", "warp" or "block" last wrote each element of a small array.

    With `kind="load"`, or if nothing wrote to the array, it shows the first reader. `part` picks what to draw, as in
    `np.s_[0, :16, :16]`; by default it is the first matrix. `highlight` picks out one owner. A dict of traces by label
    gives pictures side by side.
    """
    if by not in ("thread", "lane", "warp", "block"):
        raise ValueError(f'by is {by!r}: use "thread", "lane", "warp" or "block"')
    if kind not in (None, "load", "store"):
        raise ValueError(f'kind is {kind!r}: use "load" or "store"')
    maps = {label: _Owners(each, array, by, kind, part) for label, each in labelled(trace).items()}
    first = next(iter(maps.values()))
    by_warp = by in ("thread", "lane") and any(len(np.unique(m.warp[m.owner != NOBODY])) > 1 for m in maps.values())
    rows, columns = (max(sizes) for sizes in zip(*(each.owner.shape for each in maps.values()), strict=True))
    across = len(maps) if columns <= max(rows, 16) else 1
    down = len(maps) // across
    cell = min((WIDTH / across - 0.8) / columns, 4.6 / rows, 0.3)
    title = f"Which {by} {first.verb} each element of {array}"
    size = (0.45 + down * (rows * cell + 0.6 + 0.25 * (len(maps) > 1)), max(across * (columns * cell + 0.8), 5.2))
    canvas = new_figure(literal(title), *size)
    notes = []
    for ax, (label, each) in zip(canvas.subplots(down, across, squeeze=False).flat, maps.items(), strict=True):
        notes += each.draw(ax, by_warp, highlight, cell * 72)
        ax.set_title(literal(label))
    footnote(canvas, textwrap.wrap(" ".join(dict.fromkeys(notes)), 85))
    return Picture(canvas, f"{title}: a grid, with each part numbered by its {by}.").show()


class _Owners:
    """The owner of each element of a part of an array, with that owner's warp and block."""

    def __init__(self, trace: Trace, array: str, by: str, kind: str | None, part: Any) -> None:
        if not isinstance(array, str) or array not in trace.arrays:
            known = ", ".join(trace.arrays) or "none"
            raise ValueError(
                f"array is {array!r}, and the trace has owners only for: {known}. It keeps them for global and shared "
                "arrays that are small."
            )
        use = trace.arrays[array]
        written = kind == "store" or (kind is None and bool((use.last_writer != NOBODY).any()))
        self.verb = "writes" if written else "first reads"
        threads = use.last_writer if written else use.first_reader
        positions = [np.atleast_2d(_part(np.asarray(index), part)) for index in np.indices(threads.shape)]
        threads = np.atleast_2d(_part(threads, part))
        ndim = len(use.shape)
        down, across = _drawn_axes(positions)
        self.rows = positions[down][:, 0] if ndim > 1 else np.zeros(1, int)
        self.columns = positions[across][0]
        names = {ndim - 2: "row", ndim - 1: "column"} if ndim > 1 else {down: "", across: "element"}
        self.y_label, self.x_label = (names.get(axis, f"axis {axis}") for axis in (down, across))
        if ndim == 1 and threads.size > 32:  # fold a long vector
            threads = np.pad(threads[0], (0, -threads.size % 32), constant_values=NOBODY).reshape(-1, 32)
            self.rows, self.columns = self.columns[::32], np.arange(32)
            self.y_label, self.x_label = "line starts at element", "place in the line"
        if not threads.size or max(threads.shape) > MAX_SIDE + 8:
            raise ValueError(f"that part of {array} has shape {threads.shape}: pick one like part=np.s_[..., :32, :32]")
        block, thread = np.divmod(threads, use.threads_per_block)
        owner = {"thread": thread, "lane": thread % 32, "warp": thread // 32, "block": block}[by]
        self.owner = np.where(threads == NOBODY, NOBODY, owner)
        self.warp, self.block = thread // 32, block
        self.identity = np.where(threads == NOBODY, NOBODY, block * use.threads_per_block + self.owner)

    def draw(self, ax: Axes, by_warp: bool, highlight: int | None, points: float) -> list[str]:
        """Draw it with cells so many points wide, and return what a reader must be told."""
        rows, columns = self.owner.shape
        tints = np.array([to_rgb(colour(name, 0.36 if highlight is None else 0.16)) for name in SERIES])
        fill = tints[(self.warp if by_warp else self.owner) % len(tints)]
        fill[self.owner == NOBODY] = 1
        fill[self.owner == highlight] = to_rgb(colour("step"))
        ax.imshow(fill)
        _borders(ax, self.identity, "white")
        several_blocks = len(np.unique(self.block[self.owner != NOBODY])) > 1
        if several_blocks:
            _borders(ax, self.block, INK)
        patches = list(rectangles(self.identity))
        digits = len(str(self.owner.max()))
        unnumbered = 0
        for top, left, height, width in patches:
            size = min(9, height * points * 0.85, width * points * 1.35 / digits)
            if size < 4 or (len(patches) > 1100 and self.owner[top, left] != highlight):
                unnumbered += 1
                continue
            x, y, ink = left + (width - 1) / 2, top + (height - 1) / 2, ink_on(fill[top, left])
            text = str(self.owner[top, left])
            ax.text(x, y, text, size=size, color=ink, ha="center", va="center_baseline", in_layout=False)
        for axis, labels in ((ax.xaxis, self.columns), (ax.yaxis, self.rows)):
            room = max(1, min(8, int(len(labels) * points / 14)))
            ticks = MaxNLocator(room, integer=True, steps=[1, 2, 4, 8, 10]).tick_values(0, max(len(labels) - 1, 1))
            kept = [int(tick) for tick in ticks if 0 <= tick < len(labels)]
            axis.set_ticks(kept, labels[kept])
        ax.set(xlabel=self.x_label, ylabel=self.y_label, xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5))
        ax.spines[:].set_visible(True)
        notes = {
            "Colours are warps.": by_warp,
            "Heavy lines separate blocks.": several_blocks,
            "Blank is untouched.": (self.owner == NOBODY).any(),
            "A smaller part shows numbers.": unnumbered,
        }
        return [note for note, applies in notes.items() if applies]


def _borders(ax: Axes, regions: np.ndarray, shade: str) -> None:
    row, column = np.nonzero(np.diff(regions, axis=1))
    ax.vlines(column + 0.5, row - 0.5, row + 0.5, color=shade, linewidth=0.9)
    row, column = np.nonzero(np.diff(regions, axis=0))
    ax.hlines(row + 0.5, column - 0.5, column + 0.5, color=shade, linewidth=0.9)


def _drawn_axes(positions: list[np.ndarray]) -> tuple[int, int]:
    """The array's axes that run down and across the picture, given each drawn element's index on every axis."""
    down, across = (
        [axis for axis, index in enumerate(positions) if np.diff(index, axis=side).any()] for side in (0, 1)
    )
    # A side that is one element long stands for the last axis that the other side leaves.
    spare = (axis for axis in (len(positions) - 1, len(positions) - 2) if axis not in down + across)
    columns = across[0] if across else next(spare)
    return down[0] if down else next(spare), columns


def _part(array: np.ndarray, part: Any) -> np.ndarray:
    array = np.asarray(array if part is None else array[part])
    return array[(0,) * (array.ndim - 2)] if array.ndim > 2 else array


def rectangles(owner: np.ndarray) -> Iterator[tuple[int, int, int, int]]:
    """Cover the owned elements with rectangles that have one owner each: (top, left, height, width)."""
    left_over = owner.copy()
    for top, left in np.ndindex(owner.shape):
        if (who := left_over[top, left]) != NOBODY:
            width = int(np.cumprod(left_over[top, left:] == who).sum())
            height = int(np.cumprod((left_over[top:, left : left + width] == who).all(axis=1)).sum())
            left_over[top : top + height, left : left + width] = NOBODY
            yield top, left, height, width
