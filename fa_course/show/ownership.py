"""A picture of which thread, warp or block handles each element of an array, from a trace."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.ticker import MaxNLocator

from fa_course.emulator.result import Trace

from .output import Picture, new_figure, styled
from .requests import Traces, labelled
from .style import MUTED, SERIES, WIDTH, colour, ink_on, literal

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
    rows, columns = (max(sizes) for sizes in zip(*(each.owner.shape for each in maps.values()), strict=True))
    across = len(maps) if columns <= max(rows, 16) else 1
    down = len(maps) // across
    cell = min((WIDTH / across - 0.8) / columns, 4.6 / rows, 0.3)
    title = f"Which {by} {first.verb} each element of {array}"
    size = (0.45 + down * (rows * cell + 0.6 + 0.25 * (len(maps) > 1)), max(across * (columns * cell + 0.8), 5.2))
    canvas = new_figure(literal(title), *size)
    for ax, (label, each) in zip(canvas.subplots(down, across, squeeze=False).flat, maps.items(), strict=True):
        each.draw(ax, highlight, cell * 72)
        ax.set_title(literal(label))
    return Picture(canvas, f"{title}: a grid, with each part numbered by its {by}.").show()


class _Owners:
    """`owner` numbers each element's owner, and `group` decides its colour: the warp, when threads are numbered."""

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
        row, column = (np.atleast_2d(_part(index, part)) for index in _positions(threads.shape))
        threads = np.atleast_2d(_part(threads, part))
        self.rows, self.columns, self.flat = row[:, 0], column[0], len(use.shape) == 1
        if self.flat and threads.size > 32:  # fold a long vector
            threads = np.pad(threads[0], (0, -threads.size % 32), constant_values=NOBODY).reshape(-1, 32)
            self.rows, self.columns = column[0, ::32], np.arange(32)
        if not threads.size or max(threads.shape) > MAX_SIDE + 8:
            raise ValueError(f"that part of {array} has shape {threads.shape}: pick one like part=np.s_[..., :32, :32]")
        block, thread = np.divmod(threads, use.threads_per_block)
        owner = {"thread": thread, "lane": thread % 32, "warp": thread // 32, "block": block}[by]
        self.owner = np.where(threads == NOBODY, NOBODY, owner)
        several_warps = len(np.unique(thread[threads != NOBODY] // 32)) > 1
        self.by_warp = by in ("thread", "lane") and several_warps
        self.group = thread // 32 if self.by_warp else owner
        self.identity = np.where(threads == NOBODY, NOBODY, block * use.threads_per_block + self.owner)

    def draw(self, ax: Axes, highlight: int | None, points: float) -> None:
        rows, columns = self.owner.shape
        tints = np.array([to_rgb(colour(name, 0.36 if highlight is None else 0.16)) for name in SERIES])
        fill = tints[self.group % len(tints)]
        fill[self.owner == NOBODY] = 1
        fill[self.owner == highlight] = to_rgb(colour("step"))
        ax.imshow(fill)
        row, column = np.nonzero(np.diff(self.identity, axis=1))
        ax.vlines(column + 0.5, row - 0.5, row + 0.5, color="white", linewidth=0.9)
        row, column = np.nonzero(np.diff(self.identity, axis=0))
        ax.hlines(row + 0.5, column - 0.5, column + 0.5, color="white", linewidth=0.9)
        patches = list(rectangles(self.identity))
        digits = len(str(self.owner.max()))
        unnumbered = 0
        for top, left, height, width in patches:
            size = min(9, height * points * 0.85, width * points * 1.35 / digits)
            if size < 4 or (len(patches) > 1100 and self.owner[top, left] != highlight):
                unnumbered += 1
                continue
            x, y, ink = left + (width - 1) / 2, top + (height - 1) / 2, ink_on(fill[top, left])
            ax.text(x, y, self.owner[top, left], size=size, color=ink, ha="center", va="center_baseline")
        for axis, labels in ((ax.xaxis, self.columns), (ax.yaxis, self.rows)):
            ticks = MaxNLocator(8, integer=True, steps=[1, 2, 4, 8, 10]).tick_values(0, max(len(labels) - 1, 1))
            kept = [int(tick) for tick in ticks if 0 <= tick < len(labels)]
            axis.set_ticks(kept, labels[kept])
        notes = ["a colour for each warp"] * self.by_warp + ["pick a smaller part to see numbers"] * (unnumbered > 0)
        ax.set_xlabel(("element" if self.flat else "column") + (f" ({'; '.join(notes)})" if notes else ""))
        ax.set(ylabel="from" if self.flat else "row", xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5))
        ax.spines[:].set(visible=True, color=MUTED)


def _positions(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The row and the column of each element."""
    index = np.indices(shape)
    return (index[-2] if len(shape) > 1 else np.zeros(shape, int)), index[-1]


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
