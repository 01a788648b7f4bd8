"""Runs kernels that use Hopper's primitives, a block at a time, with its warpgroups taking turns.

Copies and products happen at once. What is checked is whether the kernel has *made sure* that they have happened, so
a bug shows whichever order the turns were taken in.
"""
