"""What a results file holds, as docs/results-format.md describes it, and how it is written.

Every later release must go on reading version 1. Unknown fields are ignored, so that a later release can add some.
"""

import json
import os
import sys
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct, structs

from fa_course.paths import write_atomically

from . import tables

FORMAT = "fa_course.results"
VERSION = 1
UTF8_MARK = "\ufeff"  # without it, Excel does not take a CSV file for UTF-8

Whole = Annotated[int, Meta(ge=0)]
Number = Annotated[float, Meta(ge=0, le=sys.float_info.max)]
Positive = Annotated[float, Meta(gt=0, le=sys.float_info.max)]
Finite = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]


class Rates(Struct):
    copy_gbs: Positive
    fp32_tflops: Positive
    tensor_tflops: Positive | None = None
    sources: dict[str, str] = {}


class Run(Struct):
    gpu: str
    date: str
    versions: dict[str, str] = {}
    device: dict[str, Any] = {}
    ceilings: Rates | None = None


class Row(Struct):
    ladder: str
    name: str
    kind: str
    shape: tuple[Whole, ...]
    precision: str
    rounds: tuple[Positive, ...]
    options: dict[str, bool | int | Finite | str] = {}
    step: str | None = None
    label: str | None = None
    flops: Number = 0.0
    bytes_moved: Whole = 0
    ceiling: str = ""
    error: Number | None = None
    max_error: Number | None = None
    extra_bytes: Whole | None = None
    predecessor: str | None = None
    vs_predecessor: Positive | None = None
    peer: str | None = None
    vs_pytorch: Positive | None = None
    shrunk_from: tuple[Whole, ...] | None = None
    code_hash: str | None = None
    note: str = ""
    failed: bool = False
    own: bool = False
    axes: tuple[str, ...] = ()
    lesson: Whole | None = None
    place: Whole | None = None
    run: Whole | None = None


class Version(Struct):
    version: Positive


class File(Struct):
    runs: list[Run]
    rows: list[Row]
    estimates: list[Row] = []  # apart, so that a release that knows no estimates cannot take them for recorded times
    notes: list[str] = []


def save(results: Any, path: str | os.PathLike[str]) -> None:
    """Write JSON, or CSV if the name says so."""
    is_csv = Path(path).suffix.lower() == ".csv"
    write_atomically(Path(path).expanduser(), UTF8_MARK + tables.as_csv(results) if is_csv else as_json(results))


def as_json(results: Any) -> str:
    """The text of a results file. Each row is one line, so that a diff shows which rows changed."""
    lists: dict[str, list[Any]] = {"runs": [], "rows": []}
    usual: dict[str, Any] = {field.name: field.default for field in structs.fields(Row)[:-1]} | {"options": {}}
    for row in (*results, *results.missing):
        defaults = usual | {"label": row.name}
        fields = {name: getattr(row, name) for name in usual if getattr(row, name) != defaults[name]}
        if row.rounds:
            fields["ms"] = row.ms
        if row.environment:
            run = {name: getattr(row.environment, name) for name in Run.__struct_fields__[:-1]}
            if row.ceilings:
                run["ceilings"] = {name: getattr(row.ceilings, name) for name in Rates.__struct_fields__}
            lists["runs"] += [run] * (run not in lists["runs"])
            fields["run"] = lists["runs"].index(run)
        lists.setdefault("estimates" if row.origin == "estimated" else "rows", []).append(fields)

    def lines(items: Any) -> str:
        return ",".join("\n" + json.dumps(item, separators=(",", ":"), allow_nan=False) for item in items)

    body = ",\n".join(f'"{name}":[{lines(items)}\n]' for name, items in lists.items())
    return f'{{"format":"{FORMAT}","version":{VERSION},\n"notes":[{lines(results.notes)}],\n{body}}}\n'
