"""Emulates a few of a launch's blocks, and a few turns of their long loops, and scales up what they do."""
