"""Results as a table to read, and as CSV for a spreadsheet. The classes of rows.py display themselves through it."""

import csv
import io
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from fa_course.table import Table, printable

FORMULA_STARTS = ("=", "+", "-", "@")
CSV_FIELDS = (
    "ladder", "name", "kind", "step", "shape", "options", "precision", "ms", "spread", "tflops", "gbs", "ceiling",
    "share", "predecessor", "vs_predecessor", "peer", "vs_pytorch", "error", "max_error", "extra_bytes", "gpu", "date",
    "recorded", "stale", "note", "origin", "own",
)  # fmt: skip


def of_results(results: Any) -> Table:
    """A row for each time. A column that is empty is left out, and a shape that all rows share goes in the caption.

    A ratio is shown only with the row that it is against, which is added if `results.beside` has it.
    """
    shown = _with_their_rivals(results)
    rows = list(shown)
    several_cases = len({(row.ladder, row.case) for row in rows}) > 1
    earlier = {id(row): _against(row, row.predecessor, row.vs_predecessor, rows) for row in rows}
    peers = {id(row): _against(row, row.peer, row.vs_pytorch, rows) for row in rows}
    labels: dict[str, Callable[[Any], str]] = {
        "ladder": lambda row: row.ladder if len({other.ladder for other in rows}) > 1 else "",
        "shape": lambda row: problem(row) if several_cases else "",
        "name": lambda row: (row.label or row.name) + shown.remarks(row),
        "precision": lambda row: row.precision,
    }
    figures: dict[str, Callable[[Any], str]] = {
        "ms": lambda row: _figure(row.ms),
        "spread": lambda row: _format("{:.1%}", row.spread),
        "TFLOP/s": lambda row: _figure(row.rate) if row.unit == "TFLOP/s" else "",
        "GB/s": lambda row: _figure(row.rate) if row.unit == "GB/s" else "",
        "of ceiling": lambda row: _format("{:.0%}" if row.share >= 0.1 else "{:.1%}", row.share),
        "vs predecessor": lambda row: _ratio(row.vs_predecessor) if earlier[id(row)] else "",
        "vs PyTorch": lambda row: _ratio(row.vs_pytorch) if peers[id(row)] else "",
        "error": lambda row: _format("{:.1e}", row.error),
        "extra MiB": lambda row: _figure((row.extra_bytes or 0) / 2**20),
    }
    columns = {title: [cell(row) for row in rows] for title, cell in labels.items()}
    columns |= {title: [(text := cell(row)) and row.about + text for row in rows] for title, cell in figures.items()}
    columns = {title: cells for title, cells in columns.items() if any(cells)}
    subject = f"{rows[0].ladder} {problem(rows[0])}".strip() + ". " if rows and not several_cases else ""
    cells = list(zip(*columns.values(), strict=True))
    notes = [*_ratio_notes(rows, earlier, peers), *_grouped("", rows), *_grouped("No time for ", results.missing)]
    return Table(subject + shown.caption, list(columns), cells, len(columns.keys() & labels), [*notes, *results.notes])


def _against(row: Any, name: str | None, ratio: float | None, others: Sequence[Any]) -> Any:
    """The row whose time gave a ratio. Its name alone may also fit another precision, or another run."""
    named = (o for o in others if name in (None, o.name) and (o.ladder, o.case) == (row.ladder, row.case) and o != row)
    return next((other for other in named if ratio and math.isclose(other.ms / row.ms, ratio, rel_tol=1e-3)), None)


def _with_their_rivals(results: Any) -> Any:
    """The results, with a predecessor that they lack put before its step, and a peer after the last of its case."""
    rows = list(results)
    for row in results:
        for name, ratio in ((row.predecessor, row.vs_predecessor), (row.peer, row.vs_pytorch)):
            if not _against(row, name, ratio, rows) and (other := _against(row, name, ratio, results.beside)):
                last = max(position for position, each in enumerate(rows) if each.case == row.case)
                rows.insert(last + 1 if other.kind == "peer" else rows.index(row), other)
    return results.of(rows)


def _ratio_notes(rows: Sequence[Any], earlier: dict[int, Any], peers: dict[int, Any]) -> list[str]:
    """Which row each ratio is against. A predecessor is named unless it is the row above."""
    groups: dict[str, dict[str, None]] = {}
    for above, row in zip([None, *rows], rows, strict=False):
        if other := earlier[id(row)]:
            target = "the row above" if other is above else f"{other.name} in {other.precision}"
            groups.setdefault(target, {})[row.name + " (yours)" * row.own] = None
    usual = ["against the row above"] * bool(groups.pop("the row above", None))
    apart = [f"{', '.join(names)} against {target}" for target, names in groups.items()]
    rivals = dict.fromkeys(f"{peer.label or peer.name} in {peer.precision}" for peer in peers.values() if peer)
    notes = ["vs predecessor: " + ", but ".join(filter(None, [*usual, "; ".join(apart)]))]
    return notes * bool(usual or apart) + ["vs PyTorch: against " + " and ".join(rivals)] * bool(rivals)


def of_ceilings(ceilings: Any) -> Table:
    names = {"copy": ("memory copy", "GB/s"), "fp32": ("fp32", "TFLOP/s"), "tensor": ("fp16 tensor cores", "TFLOP/s")}
    rows = [
        (title, ceilings.sources.get(ceiling, ""), _figure(rate), unit)
        for ceiling, (title, unit) in names.items()
        if (rate := ceilings.rate(ceiling))
    ]
    return Table(ceilings.caption, ("ceiling", "reached by", "rate", "unit"), rows, 2)


def problem(row: Any) -> str:
    """A row's shape and options, in words."""
    return " ".join(filter(None, [str(row.shape) if row.shape else "", _options(row)]))


def as_csv(results: Any) -> str:
    """Every row, with figures in full. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    written = io.StringIO()
    writer = csv.writer(written)
    writer.writerow(CSV_FIELDS)
    for row in (*results, *results.missing):
        worded = {"shape": " x ".join(map(str, row.shape)), "options": _options(row)}
        origin = {name: getattr(row.environment, name, None) for name in ("gpu", "date")}
        special = worded | origin | {"recorded": row.environment and row.origin == "recorded"}
        writer.writerow(csv_cell(special[name] if name in special else getattr(row, name)) for name in CSV_FIELDS)
    return written.getvalue()


def csv_cell(value: Any) -> Any:
    """A value as a spreadsheet should get it."""
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.6g}"
    if isinstance(value, str):
        # Where the list separator is a semicolon, a spreadsheet starts a cell after each one.
        parts = printable(value).split(";")
        return ";".join("'" + part if part.lstrip(' "').startswith(FORMULA_STARTS) else part for part in parts)
    return value


def _grouped(opening: str, rows: Iterable[Any]) -> list[str]:
    """One line for each distinct note, with the rows that it is about."""
    groups: dict[str, list[Any]] = {}
    for row in rows:
        if row.note:
            groups.setdefault("FAILED: " * row.failed + row.remark[1], []).append(row)
    lines = []
    for note, group in groups.items():
        problems = list(dict.fromkeys(filter(None, map(problem, group))))
        where = f" at {len(problems)} shapes" if len(problems) > 2 else " at " * bool(problems) + " and ".join(problems)
        lines.append(f"{opening}{', '.join(dict.fromkeys(row.remark[0] for row in group))}{where}: {note}")
    return lines


def _options(row: Any) -> str:
    return " ".join(key if value is True else f"{key}={value}" for key, value in row.options.items())


def _format(pattern: str, value: float | None) -> str:
    return "" if value is None or math.isnan(value) else pattern.format(value)


def _figure(value: float) -> str:
    """At least three significant digits, and never an exponent."""
    return f"{value:.{max(0, 2 - math.floor(math.log10(value)))}f}" if 0 < value < math.inf else ""


def _ratio(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}x" if value >= 0.1 else f"{value:.2g}x"
