"""A trace as its kernel's source, with each line's memory traffic beside it: HTML for Jupyter, text for a terminal.

Neither names a file, so the same kernel gives the same listing on every machine and in every notebook cell.
"""

import math
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping
from html import escape
from typing import NamedTuple

from fa_course.emulator import markup
from fa_course.emulator.counters import Counters, FunctionSource, Itemized, LaunchInfo, Location

LONG_LISTING = 70  # lines; a longer listing keeps only the lines of its device functions that touch memory
HEADER = (("", "", "sectors/", "bank"), ("access", "requests", "request", "conflicts"))
EXCERPT = "  # ... (excerpt)"


class Access(NamedTuple):
    """Loads or stores, of global or shared memory. `cost` and `ideal` are in sectors or in wavefronts."""

    name: str
    requests: int
    cost: int
    ideal: float

    @property
    def shared(self) -> bool:
        return self.name.startswith("shared")

    @property
    def tint(self) -> str:
        """Red from twice the least cost; amber for any bank conflict, or for sectors a quarter unused."""
        waste = self.cost / max(self.ideal, 1)
        return markup.RED if waste >= 2 else markup.AMBER if waste > (1 if self.shared else 4 / 3) else ""

    def cells(self) -> tuple[str, str, str, str]:
        if self.shared:
            return self.name, f"{self.requests:,}", "", f"{self.cost - self.ideal:,.0f}"
        return self.name, f"{self.requests:,}", f"{self.cost / self.requests:.1f}", ""


class Row(NamedTuple):
    """A row of the listing. A line with several kinds of access goes on in rows that have no number."""

    number: str
    code: list[markup.Piece]
    access: Access | None = None
    warned: bool = False


def accesses(counters: Counters) -> list[Access]:
    """The kinds of access that occurred."""
    count = counters.counts()
    for name in ("load_sectors", "load_bytes", "store_sectors", "store_bytes"):  # no thread requests a tile
        count[f"global_{name}"] -= count[f"tile_{name}"]
    found = []
    for space, cost in (("global", "sectors"), ("shared", "wavefronts")):
        for kind in ("load", "store"):
            prefix = f"{space}_{kind}_"
            requests = count[prefix + "requests"]
            ideal = count.get(prefix + "ideal_wavefronts", max(count[prefix + "bytes"] / 32, requests))
            if requests:
                found.append(Access(f"{space} {kind}", requests, count[prefix + cost], ideal))
    return found


def as_text(trace: Itemized) -> str:
    """The listing in plain ASCII, but for the kernel's own characters."""
    busy, quiet = _functions(trace)
    gutter = _Gutter(trace)
    lines = [*_launches(trace), "", *gutter.header()]
    for row in _rows(trace, busy):
        code = "".join(text for text, _ in row.code)
        lines.append(f"{gutter.beside(row)}{row.number:>4}{'!' if row.warned else ' '} {code}")
    if quiet:
        lines += ["", _quiet_summary(quiet)]
    if accesses(trace):
        lines += ["", markup.text_table(*_totals("total", {"": trace}))]
        lines += ["", markup.text_table(*_totals("by array", trace.by_array))]
    lines += ["", *_other_work(trace), *(f"warning: {warning}" for warning in trace.warnings)]
    return "\n".join(line.rstrip() for line in lines).strip("\n")


def as_html(trace: Itemized) -> str:
    """The listing for a notebook, with wasteful accesses tinted."""
    busy, quiet = _functions(trace)
    gutter = _Gutter(trace)
    parts = [markup.paragraph(escape(line), "font-weight:bold") for line in _launches(trace)]
    rows = [(markup.span(line, "font-weight:bold"), "") for line in gutter.header()]
    rows += [_html_row(row, gutter.beside(row)) for row in _rows(trace, busy)]
    parts.append(markup.code_block(rows, gutter.width + 6))
    if quiet:
        rows = [_html_row(row, "") for row in _rows(trace, quiet, whole=True)]
        parts.append(markup.folded(_quiet_summary(quiet), markup.code_block(rows, 6)))
    if accesses(trace):
        parts.append(markup.html_table(*_totals("total", {"": trace})))
        parts.append(markup.folded("The same, array by array", markup.html_table(*_totals("array", trace.by_array))))
    parts += [markup.paragraph(escape(line)) for line in _other_work(trace)]
    for warning in trace.warnings:
        title = f"<b>Warning ({escape(warning.kind)}), line {warning.line}.</b>"
        text = escape(f"{warning.message} {warning.fix}")
        parts.append(markup.paragraph(f"{title} {text}", f"padding:4px 8px;background-color:{markup.AMBER}"))
    return f"<div>{''.join(parts)}</div>"


class _Gutter:
    """The columns left of the source. One that would be empty for the whole trace is left out."""

    def __init__(self, trace: Itemized) -> None:
        cells = [access.cells() for counters in trace.by_line.values() for access in accesses(counters)]
        self.widths = {
            column: max(len(row[column]) for row in (*HEADER, *cells))
            for column in range(4)
            if any(row[column] for row in cells)
        }
        self.width = sum(width + 1 for width in self.widths.values())

    def header(self) -> list[str]:
        return [self._format(HEADER[0]), self._format(HEADER[1]) + " line"] if self.widths else []

    def beside(self, row: Row) -> str:
        return self._format(row.access.cells()) if row.access else " " * self.width

    def _format(self, cells: tuple[str, ...]) -> str:
        return "".join(f"{cells[i]:{'>' if i else '<'}{width}} " for i, width in self.widths.items())


def _html_row(row: Row, gutter: str) -> tuple[str, str]:
    number = f"{row.number:>4}{'!' if row.warned else ' '} " if row.number else " " * 6
    html = markup.spans([(gutter, ""), (number, markup.FAINT if row.number else ""), *row.code])
    tint = row.access.tint if row.access else ""
    return html, tint or (markup.AMBER if row.warned else markup.GREY if row.access else "")


def _functions(trace: Itemized) -> tuple[list[FunctionSource], list[FunctionSource]]:
    """The functions to list, and the device functions to fold away because they have nothing beside them."""
    noted = _noted_lines(trace)
    busy, quiet = [], []
    for source in trace.sources:
        has_notes = any(Location(source.file, source.first_line + i) in noted for i in range(len(source.lines)))
        if has_notes or _is_kernel(trace, source):
            busy.append(source)
        else:
            quiet.append(source)
    return busy, quiet


def _is_kernel(trace: Itemized, source: FunctionSource) -> bool:
    return any(launch.kernel == source.name for launch in trace.launches)


def _noted_lines(trace: Itemized) -> set[Location]:
    return {location for location, counters in trace.by_line.items() if accesses(counters)} | _warned_lines(trace)


def _warned_lines(trace: Itemized) -> set[Location]:
    return {Location(warning.file, warning.line) for warning in trace.warnings}


def _rows(trace: Itemized, sources: list[FunctionSource], whole: bool = False) -> Iterator[Row]:
    whole = whole or sum(len(source.lines) for source in sources) <= LONG_LISTING
    for position, source in enumerate(sources):
        if position:
            yield Row("", [])
        yield from _function_rows(trace, source, whole or _is_kernel(trace, source))


def _function_rows(trace: Itemized, source: FunctionSource, whole: bool) -> Iterator[Row]:
    lines = textwrap.dedent("\n".join(line.rstrip() for line in source.lines)).split("\n")
    noted, warned = _noted_lines(trace), _warned_lines(trace)
    definition = next((i for i, line in enumerate(lines) if line.lstrip().startswith("def ")), 0)
    wanted = [i for i in range(len(lines)) if Location(source.file, source.first_line + i) in noted]
    kept = set(range(definition, len(lines))) if whole else {definition, *_with_their_loops(lines, wanted)}
    for i, code in enumerate(markup.colour_lines(lines)):
        location = Location(source.file, source.first_line + i)
        if i in kept:
            found = accesses(trace.by_line.get(location, Counters()))
            if i == definition and len(kept) < len(lines) - definition:
                code = [*code, (EXCERPT, markup.FAINT)]
            yield Row(str(location.line), code, found[0] if found else None, location in warned)
            yield from (Row("", [("    (the same line)", markup.FAINT)], access) for access in found[1:])


def _with_their_loops(lines: list[str], wanted: list[int]) -> Iterator[int]:
    """Some lines, and the `for`, `while` and `if` lines that they lie under."""
    for last in wanted:
        depth = math.inf
        for i in range(last, -1, -1):
            if lines[i].strip() and _indent(lines[i]) < depth:
                depth = _indent(lines[i])
                yield i


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _quiet_summary(quiet: list[FunctionSource]) -> str:
    return f"Device functions with no memory traffic: {', '.join(dict.fromkeys(source.name for source in quiet))}"


def _launches(trace: Itemized) -> list[str]:
    counted = Counter(_describe(launch) for launch in trace.launches)
    return [text if count == 1 else f"{text} ({count} launches)" for text, count in counted.items()] or ["No launches."]


def _describe(launch: LaunchInfo) -> str:
    shared = f", {launch.shared_bytes:,} bytes of shared memory a block" if launch.shared_bytes else ""
    return f"{launch.kernel}: {_extent(launch.grid, 'block')} of {_extent(launch.block, 'thread')}{shared}"


def _extent(sizes: tuple[int, ...], noun: str) -> str:
    while len(sizes) > 1 and sizes[-1] == 1:
        sizes = sizes[:-1]
    return f"{' x '.join(map(str, sizes))} {noun}{'' if sizes == (1,) else 's'}"


def _totals(heading: str, groups: Mapping[str, Counters]) -> tuple[list[str], list[list[str]], list[bool]]:
    table = [[heading, "requests", "sectors", "wavefronts", "per request", "bank conflicts"]]
    for group, counters in groups.items():
        for access in accesses(counters):
            name, requests, _, conflicts = access.cells()
            costs = ["", f"{access.cost:,}"] if access.shared else [f"{access.cost:,}", ""]
            label = f"{group}: {name}s" if group else f"{name}s"
            table.append([label, requests, *costs, f"{access.cost / access.requests:.1f}", conflicts])
    used = [column for column in range(6) if any(row[column] for row in table[1:])]
    header, *rows = ([row[column] for column in used] for row in table)
    return header, rows, [column > 0 for column in used]


def _other_work(trace: Itemized) -> list[str]:
    counts = {
        "FLOPs": trace.flops,
        "tensor-core products": trace.mmas,
        "async copies": trace.async_copies,
        "tile copies": trace.tile_copies,
        "bytes in tile copies": trace.tile_load_bytes + trace.tile_store_bytes,
        "warpgroup products": trace.products,
        "barriers": trace.barriers + trace.group_barriers,
        "mbarrier waits": trace.barrier_waits,
        "shuffles": trace.shuffles,
        "atomics": trace.atomics,
    }
    counted = "; ".join(f"{name}: {count:,}" for name, count in counts.items() if count)
    return [counted] if counted else []
