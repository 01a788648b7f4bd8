"""What translated kernels run on: masks, memories, warps and the checks that watch them.

A value is either the same in every thread, and then a scalar, or a NumPy vector with one entry for each thread.
Integers of every type are Python ints or int64 vectors; a uint64 is kept as the int64 with the same bits. Floats have
their own NumPy type. Entries of inactive threads hold anything at all.
"""
