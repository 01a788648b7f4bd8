"""Times the emulator against Numba's simulator on a tiled matmul, and shows how it scales. Needs no GPU.

python tools/emulator_speed.py
"""

import os
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda, float32

TILE = 16


@cuda.jit
def tiled_matmul(a: Any, b: Any, c: Any) -> None:
    a_shared = cuda.shared.array((TILE, TILE), float32)
    b_shared = cuda.shared.array((TILE, TILE), float32)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    column, row = cuda.grid(2)
    total = float32(0)
    for start in range(0, a.shape[1], TILE):
        a_shared[y, x] = a[row, start + x]
        b_shared[y, x] = b[start + y, column]
        cuda.syncthreads()
        for i in range(TILE):
            total += a_shared[y, i] * b_shared[i, x]
        cuda.syncthreads()
    c[row, column] = total


def seconds(launcher: Any, m: int, k: int, n: int, clock: Callable[[], float] = time.process_time) -> float:
    """CPU time for one launch, whose result is checked."""
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((m, k), np.float32), rng.standard_normal((k, n), np.float32)
    c = np.zeros((m, n), np.float32)
    started = clock()
    launcher[(n // TILE, m // TILE), (TILE, TILE)](a, b, c)
    elapsed = clock() - started
    np.testing.assert_allclose(c, a @ b, atol=1e-3)
    return elapsed


def simulator_seconds() -> float:
    """Numba picks its simulator on import, so this takes another process."""
    command = [sys.executable, __file__, "--simulator"]
    return float(subprocess.check_output(command, env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}, encoding="utf-8"))


def emulator_seconds(m: int, k: int, n: int) -> float:
    """The best of three, with every check and counter on. The first also translates the kernel."""
    from fa_course.emulator import trace

    return min(seconds(trace(tiled_matmul), m, k, n, time.thread_time) for _ in range(3))


def emulator_peak_bytes(m: int, k: int, n: int) -> int:
    from fa_course.emulator import trace

    tracemalloc.start()
    try:
        seconds(trace(tiled_matmul), m, k, n)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def main() -> None:
    simulator, emulator = simulator_seconds(), emulator_seconds(64, 64, 64)
    print(f"64 x 64 x 64: simulator {simulator:.2f} s, emulator {emulator:.4f} s, {simulator / emulator:.0f}x\n")
    print(f"{'m x k x n':>18} {'work':>6} {'CPU seconds':>12} {'peak MB':>8}")
    for m, k, n in [(128, 128, 128), (1280, 128, 128), (128, 1280, 128)]:
        cost = f"{emulator_seconds(m, k, n):12.3f} {emulator_peak_bytes(m, k, n) / 1e6:8.1f}"
        print(f"{f'{m} x {k} x {n}':>18} {m * k * n // 128**3:5}x {cost}")


if __name__ == "__main__":
    if "--simulator" in sys.argv:
        print(seconds(tiled_matmul, 64, 64, 64))
    else:
        main()
