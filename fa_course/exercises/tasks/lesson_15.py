"""Lesson 15: a second buffer in place of a second barrier."""

import numpy as np

from fa_course.exercises.task import Budget, Task, Wrong


def spec(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.abs(x[:, None] - y).sum(axis=1)


def inputs(rng: np.random.Generator, n: int, m: int) -> tuple[np.ndarray, np.ndarray]:
    return rng.standard_normal(n, np.float32), rng.standard_normal(m, np.float32)


def launch(n: int, m: int) -> tuple[int, int]:
    return (n + 63) // 64, 64  # a thread for each element of x


BARRIERS = "barriers, for 8 tiles"
BYTES = "bytes of shared memory"

TOTAL_DISTANCE = Task(
    name="total_distance",
    title="One barrier a tile",
    statement="""
        For each of the `n` numbers in `x`, add up its distances to the `m` numbers in `y`. Stream `y` through shared
        memory in tiles of 64, with one barrier a tile, and ask for each tile before you compute with the one before it.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[dict(n=64, m=512), dict(n=1, m=1), dict(n=65, m=129), dict(n=range(70, 128), m=range(200, 250))],
    timed=dict(n=1024, m=8192),
    budgets=[
        Budget(
            BARRIERS,
            "barriers",
            at_most=9,
            advice="If the next tile goes to another buffer, nobody need wait before storing it.",
        ),
        Budget(BYTES, "shared_bytes", at_most=2 * 64 * 4, advice="Two tiles of 64 floats are enough."),
        Budget(
            "load requests for `y`",
            lambda run: run.of("y").global_load_requests,
            at_most=18,
            blame="global_load_requests",
            advice="Each thread should load one element of each tile, and read the others from shared memory.",
        ),
    ],
    skeleton="""
        @cuda.jit
        def total_distance(x, y, out):
            tile = cuda.shared.array(64, float32)
            me, i, m = cuda.threadIdx.x, cuda.grid(1), len(y)
            mine, total = x[min(i, len(x) - 1)], float32(0)
            for first in range(0, m, 64):
                tile[me] = y[min(first + me, m - 1)]
                cuda.syncthreads()
                for j in range(min(64, m - first)):
                    total += abs(mine - tile[j])
                cuda.syncthreads()
            if i < len(x):
                out[i] = total
    """,
    hints=[
        "Make the tile `(2, 64)`, and keep a variable `buffer` that flips between 0 and 1 at the end of each turn.",
        """
        Load the first element into a variable before the loop. A turn is then: store the variable, barrier, load the
        next element into it, compute.
        """,
    ],
    solution="""
        @cuda.jit
        def total_distance(x, y, out):
            tile = cuda.shared.array((2, 64), float32)
            me, i, m = cuda.threadIdx.x, cuda.grid(1), len(y)
            mine, total = x[min(i, len(x) - 1)], float32(0)
            coming, buffer = y[min(me, m - 1)], 0
            for first in range(0, m, 64):
                tile[buffer, me] = coming
                cuda.syncthreads()  # this buffer is full, and the other is free
                coming = y[min(first + 64 + me, m - 1)]
                for j in range(min(64, m - first)):
                    total += abs(mine - tile[buffer, j])
                buffer = 1 - buffer
            if i < len(x):
                out[i] = total
    """,
    explanation="""
        Nothing uses `coming` until the next turn, so its load has the whole inner loop in which to arrive. The `min`
        keeps the fetch after the last tile inside `y`.
    """,
    wrong=[
        Wrong("buffer = 1 - buffer", "buffer = 0", "race"),
        Wrong("buffer = 1 - buffer", "cuda.syncthreads()", BARRIERS),
        Wrong("first + 64 + me", "first + me", "wrong"),
        Wrong("y[min(first + 64 + me, m - 1)]", "y[first + 64 + me]", "out_of_bounds"),
        Wrong(("(2, 64)", "1 - buffer"), ("(8, 64)", "buffer + 1"), BYTES),
    ],
)
