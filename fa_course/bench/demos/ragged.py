"""What a ragged length costs. The GPU's clock drifts by more than that, so both lengths share their rounds."""

from collections.abc import Iterator
from dataclasses import replace

from fa_course.bench.results.rows import Measurement
from fa_course.bench.suites import measure
from fa_course.bench.suites.recorded import RAGGED
from fa_course.bench.suites.selection import select


def measure_lengths() -> Iterator[Measurement]:
    """The rows of attention's benchmark "ragged", with the lengths of each head size timed together."""
    heats = select("attention", name=RAGGED)
    for head_dim in dict.fromkeys(heat.case.shape[-1] for heat in heats):
        rows = measure.measure(*(heat for heat in heats if heat.case.shape[-1] == head_dim))
        yield from (replace(row, ladder=RAGGED, kind="demo") for row in rows)
