"""The course's tables: text for a terminal, and HTML that reads well on a light or a dark page."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

NO_MATHS = 'class="tex2jax_ignore mathjax_ignore"'
BAR = "background:linear-gradient(to right,rgba(66,133,244,.28) {:.0%},transparent 0)"
ALERT = "background:rgba(230,120,30,.30);font-weight:bold"


class Cell(NamedTuple):
    """A text with more to show in HTML: a bar for a `share` of 1, a tint for an `alert`, a `detail` in small print."""

    text: str
    share: float = 0.0
    alert: bool = False
    detail: str = ""
    heading: bool = False

    def __str__(self) -> str:
        return f"{self.text} ({self.detail})" if self.detail else self.text


Row = Sequence[str | Cell]


@dataclass(frozen=True, repr=False)
class Table:
    """Cells under a caption and over some notes. The first `labels` columns are set left, and the others right."""

    caption: str
    header: Row
    rows: Sequence[Row]
    labels: int
    notes: Sequence[str] = ()

    def text(self) -> str:
        grid = text_table(self.header, self.rows, self._right()) if self.rows else ""
        return "\n".join(filter(None, [printable(self.caption), grid, *map(printable, self.notes)]))

    def html(self) -> str:
        caption = paragraph(escape(self.caption), "font-weight:bold") if self.caption else ""
        grid = html_table(self.header, self.rows, self._right()) if self.rows else ""
        notes = "".join(paragraph(with_code(note), "opacity:0.8") for note in self.notes)
        return f'<div>{caption}<div style="overflow-x:auto;white-space:nowrap">{grid}</div>{notes}</div>'

    def _right(self) -> list[bool]:
        return [column >= self.labels for column in range(len(self.rows[0]))]

    __repr__, _repr_html_ = text, html


def text_table(header: Row, rows: Sequence[Row], right: Sequence[bool]) -> str:
    """The cells alone, for a terminal. `right` says which columns hold numbers."""
    lines = [[printable(str(cell)) for cell in row] for row in ([header, *rows] if header else rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    layout = "  ".join(f"{{:{'>' if flush else '<'}{width}}}" for flush, width in zip(right, widths, strict=True))
    return "\n".join(layout.format(*line).rstrip() for line in lines)


def html_table(header: Row, rows: Sequence[Row], right: Sequence[bool]) -> str:
    """The same cells for a notebook."""

    def line(cells: Row, tag: str) -> str:
        return "<tr>" + "".join(_html_cell(*pair, tag) for pair in zip(cells, right, strict=True)) + "</tr>"

    head = f"<thead>{line(header, 'th')}</thead>" if header else ""
    body = "".join(line(cells, "td") for cells in rows)
    style = "margin:4px 0 8px 0;font-size:13px;table-layout:auto"
    return f'<table {NO_MATHS} style="{style}">{head}<tbody>{body}</tbody></table>'


def _html_cell(given: str | Cell, right: bool, tag: str) -> str:
    cell = Cell(given) if isinstance(given, str) else given
    tag = "th" if cell.heading else tag
    tint = f";{ALERT}" if cell.alert else f";{BAR.format(cell.share)}" if cell.share else ""
    detail = f' <small style="opacity:.7">({escape(cell.detail)})</small>' if cell.detail else ""
    style = f"text-align:{'right;white-space:nowrap' if right else 'left'};padding:3px 12px{tint}"
    return f'<{tag} style="{style}">{escape(cell.text)}{detail}</{tag}>'


def paragraph(html: str, style: str = "") -> str:
    """A line of prose. MathJax leaves its dollar signs alone."""
    return f'<div {NO_MATHS} style="margin:4px 0;{style}">{html}</div>'


def with_code(text: str) -> str:
    """Text as HTML, with what stands in backticks set as code."""
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text, quote=False))


def printable(text: str) -> str:
    """Text on one line, with nothing in it that a terminal would obey."""
    return "".join(character if character.isprintable() else " " for character in text)
