"""Writing a results file, as docs/results-format.md describes it. storage.py reads it."""

import json
import os
from dataclasses import fields
from pathlib import Path
from typing import Any

from fa_course.paths import write_atomically

from . import tables

FORMAT = "fa_course.results"
VERSION = 1
UTF8_MARK = "\ufeff"  # without it, Excel does not take a CSV file for UTF-8
REQUIRED = ("ladder", "name", "kind", "shape", "precision", "rounds")
NOT_IN_A_ROW = ("stale", "origin", "environment", "ceilings")


def save(results: Any, path: str | os.PathLike[str]) -> None:
    """Write JSON, or CSV if the name says so."""
    is_csv = Path(path).suffix.lower() == ".csv"
    write_atomically(Path(path).expanduser(), UTF8_MARK + tables.as_csv(results) if is_csv else as_json(results))


def as_json(results: Any) -> str:
    """The text of a results file. Each row is one line, so that a diff shows which rows changed."""
    lists: dict[str, list[Any]] = {"runs": [], "rows": []}
    for row in (*results, *results.missing):
        usual: dict[str, Any] = {field.name: field.default for field in fields(row)}
        usual |= {"options": {}, "label": row.name}
        saved = {name: getattr(row, name) for name in REQUIRED}
        saved |= {name: value for name, value in vars(row).items() if name not in NOT_IN_A_ROW and value != usual[name]}
        if row.rounds:
            saved["ms"] = row.ms
        if row.environment:
            run = {name: value for name, value in vars(row.environment).items() if name != "recorded"}
            if row.ceilings:
                run["ceilings"] = {name: value for name, value in vars(row.ceilings).items() if name != "environment"}
            lists["runs"] += [run] * (run not in lists["runs"])
            saved["run"] = lists["runs"].index(run)
        # Estimates are kept apart, so that a release that knows of none cannot take them for recorded times.
        lists.setdefault("estimates" if row.origin == "estimated" else "rows", []).append(saved)

    def lines(items: Any) -> str:
        return ",".join("\n" + json.dumps(item, separators=(",", ":"), allow_nan=False) for item in items)

    body = ",\n".join(f'"{name}":[{lines(items)}\n]' for name, items in lists.items())
    return f'{{"format":"{FORMAT}","version":{VERSION},\n"notes":[{lines(results.notes)}],\n{body}}}\n'
