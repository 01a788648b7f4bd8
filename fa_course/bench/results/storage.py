"""Reading a results file. Every later release must go on reading version 1.

Unknown fields are ignored, so that a later release can add some.
"""

import json
import os
from dataclasses import fields
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec.structs import asdict

from . import tables
from .rows import DATE_FORMAT, Ceilings, Environment, Measurement, Origin, Positive, Results, Whole
from .saving import FORMAT, NOT_IN_A_ROW, REQUIRED, UTF8_MARK, VERSION, as_json, save

__all__ = ["FORMAT", "UTF8_MARK", "VERSION", "as_json", "load", "save"]

Source = tuple[Environment, Ceilings | None]

# A row has the fields of a `Measurement`, and the number of its run. One that a file leaves out is UNSET.
_TYPES = {field.name: field.type for field in fields(Measurement) if field.name not in NOT_IN_A_ROW} | {
    "options": dict[str, bool | int | Annotated[float, msgspec.Meta(ge=-1e308, le=1e308)] | str],
    "run": Whole,
}
Row: Any = msgspec.defstruct(
    "Row",
    [(name, kind) if name in REQUIRED else (name, kind, msgspec.UNSET) for name, kind in _TYPES.items()],
    kw_only=True,
)


class Rates(msgspec.Struct):
    copy_gbs: Positive
    fp32_tflops: Positive
    tensor_tflops: Positive | None = None
    sources: dict[str, str] = {}


class Run(msgspec.Struct):
    gpu: str
    date: str
    versions: dict[str, str] = {}
    device: dict[str, Any] = {}
    ceilings: Rates | None = None


class File(msgspec.Struct):
    version: Annotated[int, msgspec.Meta(ge=1, le=VERSION)]
    runs: list[Run]
    rows: list[Row]
    estimates: list[Row] = []
    notes: list[str] = []


def load(path: str | os.PathLike[str]) -> Results:
    """Read a results file. One that cannot be read correctly is a ValueError that says why."""
    content = Path(path).expanduser().read_bytes()
    try:
        return _results(json.loads(content, object_pairs_hook=_object))
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise ValueError(f"Cannot read {path}: {_cause(error)}") from None


def _cause(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        if error.end == len(error.object):
            return "it is truncated in the middle of a character. Copy or save it again."
        return f"byte {error.start} is not {error.encoding.upper()} text. Save it again as UTF-8."
    if not isinstance(error, json.JSONDecodeError):
        return "it is nested too deeply to be a results file." if isinstance(error, RecursionError) else str(error)
    if not (text := error.doc.strip("\0 \t\r\n")):
        return "it is empty. Copy or save it again."
    if text.startswith(",".join(tables.CSV_FIELDS[:3])):
        return "it is a CSV table, which is only for spreadsheets. Load results that were saved as .json."
    if text.startswith("{") and text.count("{") > text.count("}"):
        return f"it is truncated at line {error.lineno}. Copy or save it again."
    return f"it is not valid JSON ({error.msg}: line {error.lineno}, column {error.colno})."


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON object, in which a null counts as absent."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        if value is not None and found.setdefault(key, value) is not value and found[key] != value:
            raise ValueError(f"an object has two different values for {key!r}. Delete the wrong one.")
    return found


def _results(document: Any) -> Results:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f'it is not a results file, which has "format": "{FORMAT}".')
    if isinstance(version := document.get("version"), int | float) and version > VERSION:
        raise ValueError(f"it has format version {version:g}, newer than this release's {VERSION}. Upgrade fa-course.")
    file = msgspec.convert(document, File, strict=False)  # some tools write every number as 1.0
    runs = [_run(run, f"$.runs[{i}]") for i, run in enumerate(file.runs)]
    rows = [_row(row, runs, "recorded", f"$.rows[{i}]") for i, row in enumerate(file.rows)]
    rows += [_row(row, runs, "estimated", f"$.estimates[{i}]") for i, row in enumerate(file.estimates)]
    return Results.of(rows, file.notes)


def _run(run: Run, where: str) -> Source:
    try:  # tools that parse JSON may write a date again in their own time zone
        moment = datetime.fromisoformat(run.date)
        date = (moment.astimezone(UTC) if moment.tzinfo else moment).strftime(DATE_FORMAT)
    except (ValueError, OverflowError):
        raise ValueError(f"`{where}.date` is {run.date!r}, and it must be like 2026-01-31T12:00:00Z.") from None
    environment = Environment(run.gpu, date, run.versions, run.device, recorded=True)
    return environment, Ceilings(**asdict(run.ceilings), environment=environment) if run.ceilings else None


def _row(row: Row, runs: list[Source], origin: Origin, where: str) -> Measurement:
    given = {"label": row.name} | {name: value for name, value in asdict(row).items() if value is not msgspec.UNSET}
    run = given.pop("run", None)
    if (run is None and row.rounds) or (run is not None and run >= len(runs)):
        raise ValueError(f"`{where}` needs a 'run' below {len(runs)}, which says what GPU it was measured on.")
    environment, ceilings = (None, None) if run is None else runs[run]
    return Measurement(**given, environment=environment, ceilings=ceilings, origin=origin)
