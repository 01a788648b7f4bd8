"""What a ragged length costs. The GPU's clock drifts by more than that, so both lengths share their rounds."""

from collections.abc import Iterator
from dataclasses import replace

from fa_course import ops

from . import measure
from .recorded import RAGGED
from .results import Measurement
from .selection import standard_heats


def measure_lengths() -> Iterator[Measurement]:
    """The rows of attention's benchmark "ragged", with the lengths of each head size timed together."""
    attention = ops.operation("attention")
    benchmark = next(benchmark for benchmark in attention.benchmarks if benchmark.name == RAGGED)
    heats = standard_heats(attention, [benchmark])
    for head_dim in dict.fromkeys(heat.case.shape[-1] for heat in heats):
        rows = measure.time_together(attention, [heat for heat in heats if heat.case.shape[-1] == head_dim])
        yield from (replace(row, ladder=RAGGED, kind="demo") for row in rows)
