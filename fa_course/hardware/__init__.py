"""What Numba lacks: 16-byte moves, tensor cores, asynchronous copies and unrolling, with no inline PTX.

The emulator knows each of these primitives, so a kernel that uses them runs with or without a GPU.
"""

from typing import Any, TypeAlias

from .arithmetic import exp2, reciprocal
from .async_copy import commit_copies, copy_async, copy_word_async, wait_copies
from .detect import backend, default_device
from .device import EMULATED, PROFILES, Device
from .memory import load16, load_pair, store16, store_pair, view
from .problems import GpuUnusable
from .tensor_cores import (
    as_operand,
    as_operand_like,
    load_a,
    load_a_transposed,
    load_accumulator,
    load_b,
    load_b_transposed,
    mma,
    store_accumulator,
)
from .unroll import unroll

Array: TypeAlias = Any  # an array in any of the GPU's memories; Numba works out its type at the launch
Kernel: TypeAlias = Any  # what `cuda.jit` returns

__all__ = [
    "EMULATED", "PROFILES", "Array", "Device", "GpuUnusable", "Kernel", "as_operand", "backend", "commit_copies",
    "as_operand_like", "copy_async", "copy_word_async", "load_a_transposed",
    "default_device", "exp2", "load16", "load_a", "load_accumulator", "load_b", "load_b_transposed",
    "load_pair", "mma", "reciprocal", "store16", "store_accumulator", "store_pair", "unroll", "view", "wait_copies",
]  # fmt: skip
