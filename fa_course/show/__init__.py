"""Everything that a learner looks at: source, tables, pictures of a trace, plots of times. See docs/show.md."""

from .bars import ladder, times
from .code import diff, listing, source
from .diagrams import Matrix, attention_map, matrices, timeline
from .machine import gpu
from .output import Picture, View, figure
from .ownership import owners
from .pipelines import pipeline
from .requests import banks, sectors
from .roofs import roofline
from .style import COLOURS, colour
from .sweeps import heat_map, sweep
from .tables import counters, table
from .variables import variable

__all__ = [
    "COLOURS", "Matrix", "Picture", "View", "attention_map", "banks", "colour", "counters", "diff", "figure", "gpu",
    "heat_map", "ladder", "listing", "matrices", "owners", "pipeline", "roofline", "sectors", "source", "sweep",
    "table", "timeline", "times", "variable",
]  # fmt: skip
