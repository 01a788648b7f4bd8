"""A course on GPU kernel optimisation."""
