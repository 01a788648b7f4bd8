"""Times as data: rows, their tables and their file. Nothing here runs or plans a kernel."""

from .rows import DATE_FORMAT, Ceilings, Environment, Measurement, Results, Shape

__all__ = ["DATE_FORMAT", "Ceilings", "Environment", "Measurement", "Results", "Shape"]
