"""A kernel that shows which elements of a fragment each lane holds."""

import numpy as np
from numba import cuda, float32
from numba.types import float16

from fa_course.hardware import Array, as_operand, load_a, load_b, mma
from fa_course.kernels.common.constants import ZERO


@cuda.jit
def layout_probe(found: Array) -> None:
    """Multiply a tile numbered 0 to 255 by the identity, twice: once from shared memory, once from registers."""
    numbers = cuda.shared.array((16, 16), float16, alignment=32)
    identity = cuda.shared.array((16, 16), float16, alignment=32)
    acc = cuda.local.array((2, 8), float32)
    lane = cuda.threadIdx.x
    for e in range(8):
        row, column = divmod(lane * 8 + e, 16)
        numbers[row, column] = float32(row * 16 + column)
        identity[row, column] = float32(row == column)
        acc[0, e] = acc[1, e] = ZERO
    cuda.syncthreads()
    mma(acc[0], load_a(numbers, (0, 0)), load_b(identity, (0, 0)))
    mma(acc[1], as_operand(acc[0]), load_b(identity, (0, 0)))
    for e in range(8):
        found[0, lane, e], found[1, lane, e] = acc[0, e], acc[1, e]


def assumed_layout() -> np.ndarray:
    """What the probe finds where the course's assumption holds: `row * 16 + column`, by lane and element."""
    lane, e = np.ogrid[:32, :8]
    return (lane // 4 + 8 * (e // 2 % 2)) * 16 + 2 * (lane % 4) + e % 2 + 8 * (e // 4)
