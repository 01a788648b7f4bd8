"""A course on GPU kernel optimisation."""

from .sample import sample

__all__ = [
    "sample",
]
