"""A sketch of a GPU: its multiprocessors, and the memories that a number passes through."""

from collections.abc import Callable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from .output import Picture, new_figure, styled
from .style import INK, MUTED, colour

Place = tuple[float, float, float, float]  # left, top, width and height
PARTS = {"registers": "registers", "shared": "shared", "caches": "predecessor", "global": "global"}  # and their colours
COLUMN = 26  # the width of a multiprocessor, of the picture's 100


@styled()
def gpu(*highlight: str, title: str = "Inside a GPU, with an H100's sizes") -> Picture:
    """Draw a GPU. `highlight` picks out some of "registers", "shared", "caches" and "global", and greys the rest."""
    if unknown := [name for name in highlight if name not in PARTS]:
        raise ValueError(f"highlight has {unknown[0]!r}: use some of {', '.join(PARTS)}")

    def fill(part: str) -> str:
        return colour(PARTS[part], 0.45) if part in (highlight or PARTS) else colour("other", 0.3)

    canvas = new_figure(title, 4.3)
    ax = canvas.add_subplot(xlim=(-0.5, 100.5), ylim=(57.5, -0.5))
    ax.set_axis_off()
    _box(ax, (0, 0, 87, 57), "none")
    for left, number in ((1.5, 0), (29, 1), (59.5, 131)):
        _multiprocessor(ax, left, number, fill)
    ax.text(57.25, 17, "…", size=11, ha="center")
    _box(ax, (1.5, 36, 84, 6), fill("caches"), "L2 cache: 50 MiB")
    _arrow(ax, (43.5, 42), (43.5, 46.5))
    _box(ax, (1.5, 46.5, 84, 9), fill("global"), "global memory: 80 GB\nyour arrays are here")
    _box(ax, (92, 44.5, 8, 12.5), "none", "the\nhost\n(CPU)")
    _arrow(ax, (85.5, 51), (92, 51))
    ax.text(94, 2, "small\nand quick", size=8.5, color=MUTED, ha="center", va="top")
    _arrow(ax, (94, 8.5), (94, 33), "->")
    ax.text(94, 34, "big\nand slow", size=8.5, color=MUTED, ha="center", va="top")
    alt = (
        f"{title}: 132 multiprocessors, each with arithmetic units, registers, shared memory and an L1 cache. "
        "Below them all lie one L2 cache and global memory, which is linked to the host."
    )
    return Picture(canvas, alt).show()


def _multiprocessor(ax: Axes, left: float, number: int, fill: Callable[[str], str]) -> None:
    _box(ax, (left, 1.5, COLUMN, 30), "none")
    ax.text(left + COLUMN / 2, 4.3, f"multiprocessor {number}", weight="bold", ha="center", va="center")
    inner, half = COLUMN - 2, (COLUMN - 3) / 2
    _box(ax, (left + 1, 7, inner, 5), "none", "arithmetic units")
    _box(ax, (left + 1, 13, inner, 7), fill("registers"), "registers: 256 KiB,\ndealt out to the threads")
    _box(ax, (left + 1, 21, half, 6.5), fill("caches"), "L1\ncache")
    _box(ax, (left + 2 + half, 21, half, 6.5), fill("shared"), "shared\nmemory")
    ax.text(left + COLUMN / 2, 29.6, "256 KiB between them", size=8, color=MUTED, ha="center", va="center")
    _arrow(ax, (left + 1 + half / 2, 31.5), (left + 1 + half / 2, 36))


def _box(ax: Axes, place: Place, fill: str, text: str = "") -> None:
    left, top, width, height = place
    ax.add_patch(Rectangle((left, top), width, height, facecolor=fill, edgecolor=MUTED, linewidth=0.8))
    ax.text(left + width / 2, top + height / 2, text, size=9, color=INK, ha="center", va="center")


def _arrow(ax: Axes, start: tuple[float, float], end: tuple[float, float], style: str = "<->") -> None:
    look: dict[str, Any] = {"arrowstyle": style, "color": MUTED, "shrinkA": 0, "shrinkB": 0}
    ax.annotate("", end, start, arrowprops=look)
