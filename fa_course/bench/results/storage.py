"""The results file, as docs/results-format.md describes it. Every later release must go on reading version 1."""

import json
import math
import os
import sys
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fa_course.paths import write_atomically

from . import tables
from .rows import DATE_FORMAT, Ceilings, Environment, Measurement, Results

FORMAT = "fa_course.results"
VERSION = 1
UTF8_MARK = "\ufeff"  # without it, Excel does not take a CSV file for UTF-8

Kind = tuple[str, Callable[[Any], bool]]  # in words, and as a test


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value <= sys.float_info.max


def _is_whole(value: Any) -> bool:
    return _is_number(value) and value == int(value)


def _is_scalar(value: Any) -> bool:
    return value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))


def _list_of(test: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list) and all(map(test, value))


def _object_of(test: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, dict) and all(map(test, value.values()))


TEXT: Kind = "text", lambda value: isinstance(value, str)
FLAG: Kind = "true or false", lambda value: isinstance(value, bool)
NUMBER: Kind = "a number, 0 or more", _is_number
POSITIVE: Kind = "a number above 0", lambda value: _is_number(value) and value > 0
WHOLE: Kind = "a whole number, 0 or more", _is_whole
SHAPE: Kind = "a list of whole numbers", _list_of(_is_whole)
TIMES: Kind = "a list of numbers above 0", _list_of(POSITIVE[1])
TEXTS: Kind = "a list of text", _list_of(TEXT[1])
NAMED_TEXTS: Kind = "an object of text values", _object_of(TEXT[1])
OPTIONS: Kind = "an object of numbers, text and flags", _object_of(_is_scalar)
OBJECT: Kind = "an object", lambda value: isinstance(value, dict)
OBJECTS: Kind = "a list of objects", _list_of(OBJECT[1])

# For each kind of object, the fields that it must have and those that it may have.
FILE = {"runs": OBJECTS, "rows": OBJECTS}, {"notes": TEXTS}
RUN = {"gpu": TEXT, "date": TEXT}, {"versions": NAMED_TEXTS, "device": OBJECT, "ceilings": OBJECT}
CEILINGS = {"copy_gbs": POSITIVE, "fp32_tflops": POSITIVE}, {"tensor_tflops": POSITIVE, "sources": NAMED_TEXTS}
ROW = (
    {"ladder": TEXT, "name": TEXT, "kind": TEXT, "shape": SHAPE, "precision": TEXT, "rounds": TIMES},
    {
        "options": OPTIONS, "step": TEXT, "label": TEXT, "flops": NUMBER, "bytes_moved": WHOLE, "ceiling": TEXT,
        "error": NUMBER, "max_error": NUMBER, "extra_bytes": WHOLE, "predecessor": TEXT, "vs_predecessor": POSITIVE,
        "peer": TEXT, "vs_pytorch": POSITIVE, "shrunk_from": SHAPE, "code_hash": TEXT, "note": TEXT, "failed": FLAG,
        "own": FLAG, "run": WHOLE,
    },
)  # fmt: skip


def save(results: Results, path: str | os.PathLike[str]) -> None:
    """Write JSON, or CSV if the name says so."""
    is_csv = Path(path).suffix.lower() == ".csv"
    write_atomically(Path(path).expanduser(), UTF8_MARK + tables.as_csv(results) if is_csv else as_json(results))


def as_json(results: Results) -> str:
    """The text of a results file. Each row is one line, so that a diff shows which rows changed."""
    runs: list[dict[str, Any]] = []
    rows = []
    for row in (*results, *results.missing):
        default = Measurement(row.ladder, row.name, row.shape, row.precision, label=row.name)
        fields = {name: getattr(row, name) for name in ROW[0]}
        for name in ROW[1]:
            if name != "run" and getattr(row, name) != getattr(default, name):
                fields[name] = getattr(row, name)
        if row.rounds:
            fields["ms"] = row.ms
        if row.environment:
            run = _run(row.environment, row.ceilings)
            runs += [run] * (run not in runs)
            fields["run"] = runs.index(run)
        rows.append(fields)

    def lines(items: Any) -> str:
        return ",".join("\n" + json.dumps(item, separators=(",", ":"), allow_nan=False) for item in items)

    return (
        f'{{"format":"{FORMAT}","version":{VERSION},\n"notes":[{lines(results.notes)}],\n'
        f'"runs":[{lines(runs)}\n],\n"rows":[{lines(rows)}\n]}}\n'
    )


def _run(environment: Environment, ceilings: Ceilings | None) -> dict[str, Any]:
    run = {name: getattr(environment, name) for name in ("gpu", "date", "versions", "device")}
    if ceilings:
        run["ceilings"] = {name: getattr(ceilings, name) for name in (*CEILINGS[0], *CEILINGS[1])}
    return run


def load(path: str | os.PathLike[str]) -> Results:
    """Read a results file. One that cannot be read correctly is a ValueError that says why."""
    content = Path(path).expanduser().read_bytes()
    try:
        return _results(_parse(content))
    except ValueError as error:
        raise ValueError(f"Cannot read {path}: {error}") from None


def _parse(content: bytes) -> Any:
    """JSON in UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        if error.end == len(content):
            raise ValueError("it is truncated in the middle of a character. Copy or save it again.") from None
        raise ValueError(f"byte {error.start} is not {error.encoding.upper()} text. Save it again as UTF-8.") from None
    text = text.lstrip("\ufeff").rstrip("\0\x1a \t\r\n")
    if not text:
        raise ValueError("it is empty. Copy or save it again.")
    if text.startswith(",".join(tables.CSV_FIELDS[:3])):
        raise ValueError("it is a CSV table, which is only for spreadsheets. Load results that were saved as .json.")
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        if text.lstrip().startswith("{") and (text.count("{") > text.count("}") or error.pos == len(text)):
            raise ValueError(f"it is truncated at line {error.lineno}. Copy or save it again.") from None
        raise ValueError(f"it is not valid JSON ({error.msg}: line {error.lineno}, column {error.colno}).") from None
    except RecursionError:
        raise ValueError("it is nested too deeply to be a results file.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            raise ValueError(f"an object has two different values for {key!r}. Delete the wrong one.")
    return found


def _results(document: Any) -> Results:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f'it is not a results file, which has "format": "{FORMAT}".')
    version = _fields(document, ({"version": POSITIVE}, {}), "the file")["version"]
    if version > VERSION:
        raise ValueError(f"it has format version {version}, newer than this release's {VERSION}. Upgrade fa-course.")
    top = _fields(document, FILE, "the file")
    runs = [_read_run(run, f"run {number}") for number, run in enumerate(top["runs"])]
    rows = [_read_row(row, runs, f"row {number}") for number, row in enumerate(top["rows"], 1)]
    return Results.of(rows, top.get("notes", ()))


def _fields(given: Mapping[str, Any], layout: tuple[dict[str, Kind], dict[str, Kind]], where: str) -> dict[str, Any]:
    """The known fields of an object, checked. Others are ignored, so that a later release can add some."""
    found: dict[str, Any] = {}
    for name, kind in (layout[0] | layout[1]).items():
        value = given.get(name)
        if value is None:
            if name in layout[0]:
                raise ValueError(f"{where} has no {name!r}, which must be {kind[0]}.")
        elif not kind[1](value):
            raise ValueError(f"{where} has {name!r} set to {json.dumps(value)[:60]}, and it must be {kind[0]}.")
        elif kind is SHAPE:
            found[name] = tuple(map(int, value))
        else:
            found[name] = int(value) if kind is WHOLE else tuple(value) if kind is TIMES else value
    return found


def _read_run(given: Mapping[str, Any], where: str) -> tuple[Environment, Ceilings | None]:
    fields = _fields(given, RUN, where)
    rates = fields.pop("ceilings", None)
    fields["date"] = _in_utc(fields["date"], where)
    environment = Environment(**fields, recorded=True)
    if rates is None:
        return environment, None
    rates = _fields(rates, CEILINGS, f"{where}'s 'ceilings'")
    rates.setdefault("tensor_tflops", None)
    return environment, Ceilings(**rates, environment=environment)


def _in_utc(date: str, where: str) -> str:
    """A date in the one form that sorts as text. Tools that parse JSON may write it again in their own time zone."""
    try:
        moment = datetime.fromisoformat(date)
        return (moment.astimezone(UTC) if moment.tzinfo else moment).strftime(DATE_FORMAT)
    except (ValueError, OverflowError):
        raise ValueError(f"{where} has 'date' set to {date!r}, and it must be like 2026-01-31T12:00:00Z.") from None


def _read_row(given: Mapping[str, Any], runs: list[tuple[Environment, Ceilings | None]], where: str) -> Measurement:
    fields = _fields(given, ROW, where)
    run = fields.pop("run", None)
    if (run is None and fields["rounds"]) or (run is not None and run >= len(runs)):
        raise ValueError(f"{where} needs a 'run' below {len(runs)}, which says what GPU it was measured on.")
    environment, ceilings = (None, None) if run is None else runs[run]
    return Measurement(**{"label": fields["name"], **fields}, environment=environment, ceilings=ceilings)
