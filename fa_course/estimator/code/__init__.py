"""Which instructions a compiler would make of a kernel, worked out with no compiler.

The emulator's translation of the kernel is run once on symbols in place of numbers. That inlines its device functions
and unrolls its short loops. Repeated and unused arithmetic is dropped, and what a loop does not change is moved out.
"""
