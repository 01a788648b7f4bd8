"""The part that runs inside a notebook's kernel. Verdicts go from the checker to a file, not through any output."""

import json
from pathlib import Path
from typing import Any

from fa_course.exercises import Exercise, Verdict, api, catalogue


def start(path: str) -> None:
    """Add each verdict from now on to a file, at once, so that it outlives a crash."""

    def write(verdict: Verdict) -> None:
        with open(path, "a", encoding="utf-8") as file:
            file.write("\n" + json.dumps([verdict.exercise, verdict.kind, verdict.message]))

    api.listeners.append(write)


def check_the_rest(path: str, names: list[str], namespace: dict[str, Any]) -> None:
    """Check the kernels that have an exercise's name, where the learner has deleted the call of `check`."""
    checked = read(Path(path))
    for name in names:
        if name not in checked and name in namespace:
            Exercise(catalogue.find(name)).check(namespace[name])


def read(path: Path) -> dict[str, tuple[str, str]]:
    """The kind and message of each exercise's verdict. A pass stands, even if the learner then breaks the kernel."""
    verdicts: dict[str, tuple[str, str]] = {}
    for line in path.read_text(encoding="utf-8", errors="replace").splitlines() if path.exists() else []:
        try:
            name, kind, message = json.loads(line)
        except ValueError:  # blank, or cut short by a crash
            continue
        if name not in verdicts or verdicts[name][0] != "passed":
            verdicts[name] = kind, message
    return verdicts
