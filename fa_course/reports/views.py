"""Compiler reports as a table with a column for each kernel, in HTML and in text."""

from collections.abc import Sequence
from html import escape
from typing import Any, NamedTuple

from .sass import FAMILIES, OTHER, Mix, family

# Colours are translucent or inherited, so that they suit a light page and a dark one.
RULE, BAR, ALERT = "rgba(128,128,128,.35)", "rgba(66,133,244,.28)", "rgba(230,120,30,.30)"
CELL = "padding:2px 12px;border:none;background:none;vertical-align:top;"
MEMORY = ("global memory", "shared memory", "local memory")
EXAMPLES = 3


class Cell(NamedTuple):
    text: str
    share: float = 0.0  # drawn as a bar
    alert: bool = False
    detail: str = ""


Section = tuple[str, list[tuple[str, list[Cell]]]]


def _sections(reports: Sequence[Any]) -> list[Section]:
    resources = {
        "registers per thread": lambda r: Cell(str(r.registers)),
        "local memory per thread (spills)": lambda r: Cell(f"{r.stack_bytes:,} B", alert=r.stack_bytes > 0),
        "shared memory per block": lambda r: Cell(f"{r.shared_bytes:,} B"),
        "threads per block": lambda r: Cell(str(r.threads_per_block)),
        "blocks per multiprocessor": lambda r: Cell(
            str(r.blocks_per_multiprocessor or "0: it cannot launch"), alert=not r.blocks_per_multiprocessor
        ),
        "occupancy": lambda r: Cell(f"{r.occupancy:.0%}", r.occupancy, detail=f"{r.warps_per_multiprocessor} warps"),
        "limited by": lambda r: Cell(r.limited_by),
        "float64 instructions": lambda r: Cell(str(r.float64_instructions), alert=r.float64_instructions > 0),
    }
    sections = [("Resources", [(label, list(map(cell, reports))) for label, cell in resources.items()])]
    if any(report.hot_loop for report in reports):
        sections.append(("Instructions in the hottest loop", _mix_rows([report.hot_loop for report in reports])))
    return [*sections, ("Instructions in the whole kernel", _mix_rows([report.instructions for report in reports]))]


def _mix_rows(mixes: list[Mix]) -> list[tuple[str, list[Cell]]]:
    rows = [(name, [_family_cell(mix, name) for mix in mixes]) for name in (*FAMILIES, OTHER)]
    totals = [Cell(f"{mix.total():,}" if mix else "no loop") for mix in mixes]
    return [(name, cells) for name, cells in rows if any(cell.share for cell in cells)] + [("all", totals)]


def _family_cell(mix: Mix, name: str) -> Cell:
    members = Mix({opcode: count for opcode, count in mix.items() if family(opcode) == name})
    if not members:
        return Cell("-")
    named = (members if name in MEMORY else members.by_name).most_common(EXAMPLES)  # a move's suffix gives its width
    detail = named[0][0] if len(named) == 1 else ", ".join(f"{count} {opcode}" for opcode, count in named)
    return Cell(f"{members.total():,}", members.total() / mix.total(), detail=detail)


def _notes(columns: Sequence[Any]) -> list[str]:
    notes = []
    for report in columns:
        if not report:
            notes.append(f"No compiler report for {report.name}: {report.reason}")
            continue
        origin = "Recorded report, compiled" if report.recorded else "Compiled"
        notes.append(f"{origin} for {report.architecture} ({report.device.name}) with CUDA {report.toolkit}.")
        if report.stale:
            notes.append(f"STALE: {report.name} has changed since its report was recorded.")
    if any(columns):
        notes.append("Instructions are counted as they stand in the code, not as often as they run.")
    return list(dict.fromkeys(notes))


def _headings(reports: Sequence[Any]) -> list[str]:
    mixed = len({report.architecture for report in reports}) > 1
    return [r.name + (f", {r.architecture}" if mixed else "") + (" (stale)" if r.stale else "") for r in reports]


def as_text(columns: Sequence[Any]) -> str:
    """The table in ASCII. Opcodes are named only where there is room: for one or two kernels."""
    reports = [report for report in columns if report]
    if not reports:
        return "\n".join(_notes(columns))
    table = [["", *_headings(reports)]]
    for title, rows in _sections(reports):
        table.append([title] + [""] * len(reports))
        for label, cells in rows:
            texts = [f"{c.text} ({c.detail})" if c.detail and len(reports) < 3 else c.text for c in cells]
            table.append([f"  {label}", *texts])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    return "\n".join([*lines, *_notes(columns)])


def as_html(columns: Sequence[Any]) -> str:
    """The table with a bar for each share. The whole kernel's instructions are folded away if it has a loop."""
    reports = [report for report in columns if report]
    parts = []
    if reports:
        sections = _sections(reports)
        parts.append(_html_table(reports, sections[:2]))
        if sections[2:]:
            summary = '<summary style="cursor:pointer">The whole kernel</summary>'
            parts.append(f"<details>{summary}{_html_table(reports, sections[2:])}</details>")
    parts.append(f'<div style="opacity:.75;margin-top:4px">{escape(" ".join(_notes(columns)))}</div>')
    classes = "tex2jax_ignore mathjax_ignore"
    return f'<div class="{classes}" style="font-size:13px;line-height:1.4;overflow-x:auto">{"".join(parts)}</div>'


def _html_table(reports: Sequence[Any], sections: list[Section]) -> str:
    left = f"{CELL}text-align:left;"
    lines: list[str] = []
    for title, rows in sections:
        names = [""] * len(reports) if lines else _headings(reports)
        style = f"{left}padding-top:8px;border-bottom:1px solid {RULE}"
        lines.append("".join(f'<th style="{style}">{escape(text)}</th>' for text in (title, *names)))
        for label, cells in rows:
            lines.append(f'<td style="{left}white-space:nowrap">{label}</td>' + "".join(map(_html_cell, cells)))
    body = "".join(f'<tr style="background:none">{line}</tr>' for line in lines)
    return (
        f'<table style="border-collapse:collapse;table-layout:auto;margin:0;color:inherit;font:inherit">{body}</table>'
    )


def _html_cell(cell: Cell) -> str:
    style = f"{CELL}text-align:left;min-width:9em;"
    if cell.alert:
        style += f"background:{ALERT};font-weight:bold"
    elif cell.share:
        style += f"background:linear-gradient(to right,{BAR} {cell.share:.0%},transparent 0)"
    detail = f' <small style="opacity:.7">({escape(cell.detail)})</small>' if cell.detail else ""
    return f'<td style="{style}">{escape(cell.text)}{detail}</td>'
