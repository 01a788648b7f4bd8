"""Results as a table: plain text for a terminal, HTML for Jupyter, and CSV for a spreadsheet."""

import csv
import html
import io
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from .rows import Ceilings, Measurement, Results

FORMULA_STARTS = ("=", "+", "-", "@")
CSV_FIELDS = (
    "ladder", "name", "kind", "step", "shape", "options", "precision", "ms", "spread", "tflops", "gbs", "ceiling",
    "share", "predecessor", "vs_predecessor", "peer", "vs_pytorch", "error", "max_error", "extra_bytes", "gpu", "date",
    "recorded", "stale", "note",
)  # fmt: skip


@dataclass(frozen=True)
class Table:
    """Cells of text. The first `labels` columns are set to the left, and the figures after them to the right."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int
    notes: Sequence[str] = ()

    def text(self) -> str:
        grid = RichTable(box=box.Box("    \n" * 2 + " -  \n" + "    \n" * 5), show_edge=False, padding=(0, 1, 0, 0))
        for position, title in enumerate(self.header):
            grid.add_column(Text(title), justify="left" if position < self.labels else "right", no_wrap=True)
        for row in self.rows:
            grid.add_row(*(Text(_printable(cell)) for cell in row))
        drawn = io.StringIO()
        if self.rows:
            Console(file=drawn, width=1000, color_system=None, force_jupyter=False, legacy_windows=False).print(grid)
        lines = [self.caption, *drawn.getvalue().splitlines(), *self.notes]
        return "\n".join(_printable(line).rstrip() for line in lines)

    def html(self) -> str:
        def line(tag: str, cells: Sequence[str]) -> str:
            sides = ["left"] * self.labels + ["right"] * len(cells)
            parts = (
                f'<{tag} style="text-align:{side}">{html.escape(cell)}</{tag}>'
                for side, cell in zip(sides, cells, strict=False)
            )
            return f"<tr>{''.join(parts)}</tr>"

        body = "".join(line("td", row) for row in self.rows)
        style = "margin-left:0;white-space:nowrap;table-layout:auto;font-variant-numeric:tabular-nums"
        grid = f'<table style="{style}"><thead>{line("th", self.header)}</thead><tbody>{body}</tbody></table>'
        notes = "".join(f'<div style="opacity:0.8">{html.escape(note)}</div>' for note in self.notes)
        opening = '<div class="tex2jax_ignore mathjax_ignore" style="overflow-x:auto">'
        return f"{opening}<div><b>{html.escape(self.caption)}</b></div>{grid if self.rows else ''}{notes}</div>"


def of_results(results: Results) -> Table:
    """A row for each time. A column that is empty is left out, and a shape that all rows share goes in the caption."""
    rows = list(results)
    several_cases = len({(row.ladder, row.case) for row in rows}) > 1
    labels: dict[str, Callable[[Measurement], str]] = {
        "ladder": lambda row: row.ladder if len({other.ladder for other in rows}) > 1 else "",
        "shape": lambda row: problem(row) if several_cases else "",
        "name": lambda row: (row.label or row.name) + " (stale)" * row.stale,
        "precision": lambda row: row.precision,
    }
    figures: dict[str, Callable[[Measurement], str]] = {
        "ms": lambda row: _figure(row.ms),
        "spread": lambda row: _format("{:.1%}", row.spread),
        "TFLOP/s": lambda row: _figure(row.rate) if row.unit == "TFLOP/s" else "",
        "GB/s": lambda row: _figure(row.rate) if row.unit == "GB/s" else "",
        "of ceiling": lambda row: _format("{:.0%}" if row.share >= 0.1 else "{:.1%}", row.share),
        "vs predecessor": lambda row: _ratio(row.vs_predecessor),
        "vs PyTorch": lambda row: _ratio(row.vs_pytorch),
        "error": lambda row: _format("{:.1e}", row.error),
        "extra MiB": lambda row: _figure((row.extra_bytes or 0) / 2**20),
    }
    columns = {title: [cell(row) for row in rows] for title, cell in (labels | figures).items()}
    columns = {title: cells for title, cells in columns.items() if any(cells)}
    subject = f"{rows[0].ladder} {problem(rows[0])}".strip() + ". " if rows and not several_cases else ""
    cells = list(zip(*columns.values(), strict=True))
    return Table(subject + results.caption, list(columns), cells, len(columns.keys() & labels), _notes(results))


def of_ceilings(ceilings: Ceilings) -> Table:
    names = {"copy": ("memory copy", "GB/s"), "fp32": ("fp32", "TFLOP/s"), "tensor": ("fp16 tensor cores", "TFLOP/s")}
    rows = [
        (title, ceilings.sources.get(ceiling, ""), _figure(rate), unit)
        for ceiling, (title, unit) in names.items()
        if (rate := ceilings.rate(ceiling))
    ]
    return Table(ceilings.caption, ("ceiling", "reached by", "rate", "unit"), rows, 2)


def problem(row: Measurement) -> str:
    """A row's shape and options, in words."""
    return " ".join(filter(None, [str(row.shape) if row.shape else "", _options(row)]))


def as_csv(results: Results) -> str:
    """Every row, with figures in full. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    written = io.StringIO()
    writer = csv.writer(written)
    writer.writerow(CSV_FIELDS)
    for row in (*results, *results.missing):
        worded = {"shape": " x ".join(map(str, row.shape)), "options": _options(row)}
        origin = {name: getattr(row.environment, name, None) for name in ("gpu", "date", "recorded")}
        special = worded | origin
        writer.writerow(csv_cell(special[name] if name in special else getattr(row, name)) for name in CSV_FIELDS)
    return written.getvalue()


def csv_cell(value: Any) -> Any:
    """A value as a spreadsheet should get it."""
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.6g}"
    if isinstance(value, str):
        # Where the list separator is a semicolon, a spreadsheet starts a cell after each one.
        parts = _printable(value).split(";")
        return ";".join("'" + part if part.lstrip(' "').startswith(FORMULA_STARTS) else part for part in parts)
    return value


def _notes(results: Results) -> list[str]:
    labels = {row.name: row.label for row in results if row.kind == "peer"}
    rivals = dict.fromkeys(f"{labels.get(row.peer, row.peer)} in {row.precision}" for row in results if row.peer)
    notes = ["vs PyTorch: against " + " and ".join(rivals)] if rivals else []
    return [*notes, *_grouped("", results), *_grouped("No time for ", results.missing), *results.notes]


def _grouped(opening: str, rows: Iterable[Measurement]) -> list[str]:
    """One line for each distinct note, with the rows that it is about."""
    groups: dict[str, list[Measurement]] = {}
    for row in rows:
        if row.note:
            groups.setdefault("FAILED: " * row.failed + row.note, []).append(row)
    lines = []
    for note, group in groups.items():
        problems = list(dict.fromkeys(filter(None, map(problem, group))))
        where = f" at {len(problems)} shapes" if len(problems) > 2 else " at " * bool(problems) + " and ".join(problems)
        lines.append(f"{opening}{', '.join(dict.fromkeys(row.name for row in group))}{where}: {note}")
    return lines


def _options(row: Measurement) -> str:
    return " ".join(key if value is True else f"{key}={value}" for key, value in row.options.items())


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _format(pattern: str, value: float | None) -> str:
    return "" if value is None or math.isnan(value) else pattern.format(value)


def _figure(value: float) -> str:
    """At least three significant digits, and never an exponent."""
    return f"{value:.{max(0, 2 - math.floor(math.log10(value)))}f}" if 0 < value < math.inf else ""


def _ratio(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}x" if value >= 0.1 else f"{value:.2g}x"
