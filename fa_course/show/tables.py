"""Tables: the counters of several traces side by side, and a lesson's own figures."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape
from numbers import Integral, Real
from typing import Any

from fa_course.absent import Absent
from fa_course.emulator import Counters, markup
from fa_course.emulator.result import COUNTER_NAMES

from .output import View

USUAL_COUNTERS = (
    "global_load_requests", "global_load_sectors", "load_sectors_per_request", "global_store_requests",
    "global_store_sectors", "shared_load_wavefronts", "shared_store_wavefronts", "bank_conflicts", "barriers",
)  # fmt: skip
LABELS = {
    "load_sectors_per_request": "sectors per load request",
    "store_sectors_per_request": "sectors per store request",
    "global_load16_requests": "16-byte global load requests",
    "global_store16_requests": "16-byte global store requests",
    "shared_load16_requests": "16-byte shared load requests",
    "shared_store16_requests": "16-byte shared store requests",
    "shared_bytes": "shared memory a block (bytes)",
    "flops": "FLOPs",
    "fmas": "fused multiply-adds",
    "mmas": "tensor-core products",
    "products": "warpgroup products",
    "tensor_flops": "tensor-core FLOPs",
    "lanes_per_statement": "active lanes per statement",
}
Measure = str | Callable[[Any], float]


def number(value: float) -> str:
    """A figure as the course prints it: integers in full, anything else to three significant digits."""
    if isinstance(value, Integral) or 999.5 <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value:#.3g}".rstrip(".") if value else "0"


def table(rows: Iterable[Any] | Mapping[Any, Any], header: Sequence[str] = (), *, title: str = "") -> View:
    """A small table. `rows` holds dicts, whose keys head the columns, or sequences; or is one dict, a row an entry."""
    if isinstance(rows, Mapping):
        rows = [
            {"": key, **row} if isinstance(row, Mapping) else (key, *(row if isinstance(row, tuple | list) else [row]))
            for key, row in rows.items()
        ]
    cells = list(rows)
    if not cells:
        words = f"{title.rstrip('.')}: nothing to show." if title else "Nothing to show: the table has no rows."
        return View(markup.paragraph(escape(words)), words).show()
    if all(isinstance(row, Mapping) for row in cells):
        keys = list(dict.fromkeys(key for row in cells for key in row))
        header, cells = header or keys, [[row.get(key) for key in keys] for row in cells]
    if any(isinstance(row, str) or not isinstance(row, Iterable) for row in cells):
        raise TypeError("rows holds a single value: make each row a tuple, a list or a dict")
    cells = [list(row) for row in cells]
    lengths = {len(row) for row in cells} | ({len(header)} if header else set())
    if len(lengths) > 1:
        raise ValueError(f"the rows and header have {sorted(lengths)} cells: give them all the same number")
    texts = [[_cell(value) for value in row] for row in cells]
    right = [all(_looks_numeric(text) for text in column) for column in zip(*texts, strict=True)]
    return _view([str(name) for name in header], texts, right, title)


def counters(
    *traces: Counters | Mapping[str, Counters],
    only: Sequence[str] | Mapping[str, Measure] | None = None,
    array: str | None = None,
) -> View:
    """Counters side by side, with the change from the first to the last.

    Pass traces, or one dict of them by label. `only` lists the counters to show, or is a dict from a row's label to a
    counter's name or to a function of a trace. `array` counts that array's traffic alone.
    """
    columns = _by_label(traces)
    if array is not None:
        known = dict.fromkeys(name for trace in columns.values() for name in getattr(trace, "by_array", {}))
        if array not in known:
            raise ValueError(f"array is {array!r}, which no trace touched: use one of {', '.join(known)}")
        columns = {label: getattr(trace, "by_array", {}).get(array, Counters()) for label, trace in columns.items()}
    if only is None:
        only = [name for name in USUAL_COUNTERS if any(getattr(trace, name) for trace in columns.values())]
    if not isinstance(only, Mapping):
        only = {LABELS.get(name, name.replace("_", " ")): name for name in ([only] if isinstance(only, str) else only)}
    compared = len(columns) > 1
    rows = []
    for label, measure in only.items():
        values = [_measure(trace, measure) for trace in columns.values()]
        rows.append([label, *map(number, values), *([_change(values[0], values[-1])] if compared else [])])
    header = ["counter" if array is None else f"counter, for {array}", *columns, *(["change"] if compared else [])]
    return _view(header, rows, [position > 0 for position in range(len(header))])


def _by_label(traces: Sequence[Any]) -> dict[str, Any]:
    if len(traces) == 1 and isinstance(traces[0], Mapping):
        columns = {str(label): trace for label, trace in traces[0].items()}
    else:
        labels = {1: ["count"], 2: ["before", "after"]}.get(len(traces), [f"trace {i + 1}" for i in range(len(traces))])
        columns = dict(zip(labels, traces, strict=True))
    if not columns or not all(isinstance(trace, Counters) for trace in columns.values()):
        raise TypeError("counters takes traces, or one dict of them by label; name the counters with only=[...]")
    return columns


def _measure(trace: Counters, measure: Measure) -> Any:
    value = measure(trace) if callable(measure) else getattr(trace, measure, None)
    if not isinstance(value, Real):
        derived = [name for name, member in vars(Counters).items() if isinstance(member, property)]
        raise ValueError(f"{measure!r} is not a counter: use one of {', '.join([*COUNTER_NAMES, *derived])}")
    return value


def _change(first: float, last: float) -> str:
    if first == last:
        return "same"
    if first <= 0 or last <= 0:
        return "new" if not first else "gone" if not last else ""
    return f"{number(float(max(first, last) / min(first, last)))}x {'more' if last > first else 'fewer'}"


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, Absent):
        return repr(value)
    return number(value) if isinstance(value, Real) and not isinstance(value, bool) else str(value)  # type: ignore[arg-type]


def _looks_numeric(text: str) -> bool:
    return text.lstrip("+-")[:1].isdigit() or text.lstrip("+-") in ("", "inf", "nan")


def _view(header: list[str], rows: list[list[str]], right: list[bool], title: str = "") -> View:
    html, text = markup.html_table(header, rows, right), markup.text_table(header, rows, right)
    if title:
        html, text = markup.paragraph(escape(title), "font-weight:bold") + html, f"{title}\n{text}"
    return View(html, text).show()
