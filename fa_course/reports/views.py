"""Compiler reports as a table with a column for each kernel, in HTML and in text."""

from collections.abc import Sequence
from typing import Any

from fa_course.emulator.markup import folded
from fa_course.table import Cell, Row, Table

from .sass import FAMILIES, OTHER, Mix, family

MEMORY = ("global memory", "shared memory", "local memory")
EXAMPLES = 3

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
    if not reports:
        return []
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
            notes += f"No compiler report for {report.name}: {report.reason}".splitlines()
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


def _table(reports: Sequence[Any], sections: list[Section], notes: Sequence[str] = (), details: bool = True) -> Table:
    rows: list[Row] = []
    for title, lines in sections:
        rows.append([Cell(title, heading=True), *[""] * len(reports)])
        rows += [[f"  {label}", *(cell if details else cell.text for cell in cells)] for label, cells in lines]
    return Table("", ["", *_headings(reports)], rows, 1 + len(reports), notes)


def as_text(columns: Sequence[Any]) -> str:
    """The table in ASCII. Opcodes are named only where there is room: for one or two kernels."""
    reports = [report for report in columns if report]
    return _table(reports, _sections(reports), _notes(columns), len(reports) < 3).text()


def as_html(columns: Sequence[Any]) -> str:
    """The table with a bar for each share. The whole kernel's instructions are folded away if it has a loop."""
    reports = [report for report in columns if report]
    sections = _sections(reports)
    whole = folded("The whole kernel", _table(reports, sections[2:]).html()) if sections[2:] else ""
    return _table(reports, sections[:2], _notes(columns)).html() + whole
