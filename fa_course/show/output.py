"""What the functions of `fa.show` return, and how it reaches the screen exactly once."""

import base64
import io
import os
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from html import escape
from pathlib import Path
from typing import Any, Self

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL import Image

from fa_course.emulator import markup
from fa_course.notebook import notebook

from .style import LINES, MUTED, STYLE, WIDTH, literal

IMAGE_DPI, SCREEN_DPI = 192, 106  # more pixels than the page needs, for sharp screens
PALETTE_SIZE = 64

# In JupyterLab's dark themes, white becomes the page's black and each colour keeps its hue.
DARK_THEME = (
    '<style class="fa-figure">[data-jp-theme-light="false"] .jp-OutputArea-child:has(+ * .fa-figure) img'
    "{filter:invert(0.933) hue-rotate(180deg)}</style>"
)

Bundle = tuple[dict[str, Any], dict[str, Any]]  # data and metadata, each by MIME type


class Output:
    """Shown when it is made. As the last expression of that cell it stays silent; in a later cell it shows again."""

    _shown_in: object = None

    def bundles(self) -> list[Bundle]:
        """What Jupyter is sent."""
        raise NotImplementedError

    def show(self) -> Self:
        """Send it to the notebook, if there is one."""
        if shell := notebook():
            from IPython.display import publish_display_data

            for data, metadata in self.bundles():
                publish_display_data(data, metadata)
            self._shown_in = shell.displayhook.exec_result
        return self

    def _ipython_display_(self) -> None:
        shell = notebook()
        if shell and (self._shown_in is None or self._shown_in is not shell.displayhook.exec_result):
            self.show()


class View(Output):
    """Source or a table: `html` in a notebook, and `text` printed anywhere else."""

    def __init__(self, html: str, text: str) -> None:
        self.html, self.text = html, text

    def bundles(self) -> list[Bundle]:
        return [({"text/html": self.html, "text/plain": self.text}, {})]

    def show(self) -> Self:
        if not notebook():
            encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
            print(self.text.encode(encoding, "replace").decode(encoding))
        return super().show()

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"<View of {len(self.text.splitlines())} lines>"


class Picture(Output):
    """A matplotlib `figure`, and `alt`, its description for a reader who cannot see it.

    The description holds no times and no GPU's name, so a notebook's text is the same on every machine.
    """

    def __init__(self, figure: Figure, alt: str) -> None:
        self.figure, self.alt = figure, alt

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture in the format that the file's suffix names, such as .png, .svg or .pdf."""
        if Path(path).suffix.lower() == ".png":
            Path(path).write_bytes(self.png())
        else:
            with styled():
                self.figure.savefig(path)

    def png(self) -> bytes:
        """The picture with a small palette, which takes a third of the bytes."""
        raw, packed = io.BytesIO(), io.BytesIO()
        with styled():
            self.figure.savefig(raw, format="png", dpi=IMAGE_DPI, pil_kwargs={"compress_level": 0})
        _with_palette(Image.open(raw).convert("RGB")).save(packed, "png", compress_level=9)
        return packed.getvalue()

    def bundles(self) -> list[Bundle]:
        """JupyterLab drops an image's alt text, so a line that only screen readers notice repeats it."""
        image = {"image/png": base64.b64encode(self.png()).decode("ascii"), "text/plain": "<Picture>"}
        details = {"image/png": {"width": round(self.figure.get_figwidth() * SCREEN_DPI), "alt": self.alt}}
        unseen = markup.paragraph(f"Figure: {escape(self.alt)}", "margin:0;height:1px;overflow:hidden;opacity:0")
        return [(image, details), ({"text/html": unseen + DARK_THEME, "text/plain": f"Figure: {self.alt}"}, {})]

    def __repr__(self) -> str:
        return f"<Picture: {self.alt}>"


def _with_palette(image: Image.Image) -> Image.Image:
    """Each new entry is the colour worst served so far. Unlike Pillow's palettes, this keeps flat colours exact."""
    found: Any = image.getcolors(image.width * image.height)
    counts, colours = (np.array(column) for column in zip(*found, strict=True))
    distance = np.full(len(colours), 3 * 256**2)
    nearest = np.zeros(len(colours), np.uint8)
    palette: list[int] = []
    for entry in range(min(PALETTE_SIZE, len(colours))):
        chosen = colours[np.argmax(counts * distance)]
        palette += chosen.tolist()
        to_chosen = ((colours - chosen) ** 2).sum(axis=1)
        nearest[to_chosen < distance] = entry
        distance = np.minimum(distance, to_chosen)
    lookup = np.zeros((256, 256, 256), np.uint8)
    lookup[tuple(colours.T)] = nearest
    indexed = Image.fromarray(lookup[tuple(np.moveaxis(np.asarray(image), -1, 0))])
    indexed.putpalette(palette)
    return indexed


@contextmanager
def styled() -> Iterator[None]:
    """The course's style, whatever the reader's own matplotlib settings are, which are restored afterwards."""
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def new_figure(title: str, height: float, width: float = WIDTH) -> Figure:
    """A figure that pyplot knows nothing of, and so will not show a second time."""
    canvas = Figure(figsize=(width, height), layout="constrained")
    if title:
        canvas.suptitle(title, x=0.1 / width, ha="left")
    return canvas


def footnote(canvas: Figure, lines: Sequence[str], ink: str = MUTED, size: float = 8) -> None:
    """Small print at the bottom, for which the figure grows."""
    if lines:
        canvas.set_figheight(canvas.get_figheight() + len(lines) * size / 56)
        canvas.supxlabel(literal("\n".join(lines)), x=0.1 / canvas.get_figwidth(), ha="left", size=size, color=ink)


def legend(canvas: Figure, patches: Mapping[str, str]) -> None:
    """A row of colours and their meanings, under everything else."""
    handles = [Patch(facecolor=fill, edgecolor=LINES, label=label) for label, fill in patches.items()]
    canvas.legend(handles=handles, loc="outside lower center", ncols=min(len(handles), 4), handlelength=1.2)


@contextmanager
def figure(
    title: str,
    *,
    rows: int = 1,
    columns: int = 1,
    height: float = 3.2,
    width: float = WIDTH,
    alt: str = "",
    **subplots: Any,
) -> Iterator[Any]:
    """Axes in the course's style for your own plot, which is shown when the block ends.

        with fa.show.figure("Scores grow with n squared") as ax:
            ax.plot(n, n**2, color=fa.show.colour("scores"))

    With several `rows` or `columns` you get an array of axes. Other keywords go to matplotlib's `subplots`.
    """
    with styled():
        canvas = new_figure(title, height, width)
        yield canvas.subplots(rows, columns, **subplots)
    if is_empty(canvas):
        sentence = f"Nothing to plot for “{title}”: there are no figures for these settings on this machine."
        View(markup.paragraph(escape(sentence)), sentence).show()
    else:
        Picture(canvas, alt or title).show()


def is_empty(canvas: Figure) -> bool:
    """Whether nothing would be drawn but the axes."""

    def has_ink(ax: Any) -> bool:
        lines = any(np.isfinite(line.get_xydata()).all(axis=1).any() for line in ax.lines)
        patches = any(np.isfinite(patch.get_patch_transform().get_matrix()).all() for patch in ax.patches)
        return bool(lines or patches or ax.images or ax.collections or ax.texts or ax.tables)

    return bool(canvas.axes) and not (any(map(has_ink, canvas.axes)) or canvas.patches or canvas.lines)
