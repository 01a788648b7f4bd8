"""One look for every figure, and the colours that keep their meaning through the course.

The hues come from Okabe and Ito's and Paul Tol's palettes for colour-blind readers. A figure is drawn on white, and
JupyterLab's dark themes show it with light and dark exchanged.
"""

from types import MappingProxyType
from typing import Any

from cycler import cycler
from matplotlib.colors import LinearSegmentedColormap, is_color_like, to_hex, to_rgb

WIDTH = 7.6  # inches: a notebook's column
INK, MUTED, LINES = "#222222", "#666666", "#d9d9d9"

COLOURS = MappingProxyType(
    {
        "q": "#0072b2",
        "k": "#e69f00",
        "v": "#009e73",
        "scores": "#cc79a7",
        "output": "#332288",
        "global": "#997700",
        "shared": "#44aa99",
        "registers": "#882255",
        "step": "#0072b2",
        "predecessor": "#8ec6ea",
        "own": "#117733",
        "peer": "#e69f00",
        "other": "#b3b3b3",
        "waste": "#d55e00",
    }
)
SERIES = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#56b4e9", "#332288", "#999933", "#882255", "#44aa99")

STYLE: dict[Any, Any] = {
    "figure.facecolor": "white",
    "figure.titlesize": 11,
    "figure.titleweight": "bold",
    "figure.constrained_layout.h_pad": 0.07,
    "figure.constrained_layout.w_pad": 0.08,
    "savefig.facecolor": "white",
    "font.family": "DejaVu Sans",
    "font.size": 9.5,
    "text.color": INK,
    "axes.facecolor": "white",
    "axes.edgecolor": MUTED,
    "axes.labelcolor": INK,
    "axes.linewidth": 0.8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.axisbelow": True,
    "axes.prop_cycle": cycler(color=SERIES),
    "grid.color": "#e8e8e8",
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "xtick.labelsize": 9,
    "ytick.labelsize": 9,
    "lines.linewidth": 1.8,
    "lines.markersize": 5,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "image.cmap": "Blues",
    "image.interpolation": "nearest",
}


def colour(name: str, strength: float = 1.0) -> str:
    """One of `COLOURS`, or any colour that matplotlib knows. A `strength` under 1 mixes it with white."""
    value = COLOURS.get(name, name)
    if not is_color_like(value):
        raise ValueError(f"colour is {name!r}: use one of {', '.join(COLOURS)}, or a matplotlib colour")
    red, green, blue = (1 - strength * (1 - channel) for channel in to_rgb(value))
    return to_hex((red, green, blue))


def shades(name: str) -> LinearSegmentedColormap:
    """A colour map from white, through a colour, to a darker shade of it."""
    red, green, blue = to_rgb(colour(name))
    stops = [(0, "white"), (0.6, colour(name)), (1, to_hex((0.45 * red, 0.45 * green, 0.45 * blue)))]
    return LinearSegmentedColormap.from_list(name, stops, N=48)


def ink_on(background: Any) -> str:
    """The text colour that shows on a background."""
    red, green, blue = to_rgb(background)
    return "black" if 0.3 * red + 0.59 * green + 0.11 * blue > 0.5 else "white"


def literal(text: str) -> str:
    """Text that matplotlib will not take for mathematics."""
    return text.replace("$", r"\$")
