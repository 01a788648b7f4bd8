"""Turns a kernel's source into Python that runs many threads at once.

Types are inferred as Numba infers them, once for each set of argument types. In the code that comes out, `m` is the
mask of active threads, `v_x` is the kernel's variable `x`, and each operation acts on all threads together.
"""
