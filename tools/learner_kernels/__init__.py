"""Kernels as a learner would write them, in families of variants, with their times on an H100.

They test `fa.estimate`. The first set has been used to improve the model. The second is kept out of that, so as to
test it fairly. tools/time_learner_kernels.py times them.
"""

import importlib
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from fa_course.paths import data_dir

SETS = ("first", "second")
TIMES = data_dir() / "estimate" / "learner_kernels.json"


class Variant(NamedTuple):
    """One way to solve a family's problem. An array whose values do not matter is a placeholder."""

    family: str
    name: str
    kernel: Any
    grid: Any
    block: Any
    args: tuple[Any, ...]

    @property
    def key(self) -> str:
        return f"{self.family}: {self.name}"


def variants(title: str) -> Iterator[Variant]:
    for family in importlib.import_module(f"{__name__}.{title}").FAMILIES:
        for name, kernel, grid, block, *args in family():
            yield Variant(family.__name__.replace("_", " "), name, kernel, grid, block, tuple(args))


def read_times() -> dict[str, Any]:
    return json.loads(TIMES.read_bytes()) if TIMES.exists() else {}
