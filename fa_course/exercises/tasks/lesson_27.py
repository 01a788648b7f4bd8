"""Lesson 27: one kernel that turns both q and k."""

import numpy as np

from fa_course.exercises.task import Budget, Task, Wrong
from fa_course.kernels.rope.parts.table import angles


def spec(q: np.ndarray, k: np.ndarray, cos: np.ndarray, sin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    def turned(x: np.ndarray) -> np.ndarray:
        a, b = np.split(x, 2, axis=1)
        return np.hstack([a * cos - b * sin, b * cos + a * sin])

    return turned(q), turned(k)


def inputs(rng: np.random.Generator, n: int, half: int) -> tuple[np.ndarray, ...]:
    q, k = rng.standard_normal((2, n, 2 * half), np.float32)
    angle = angles(1000, n, 2 * half, 10000.0)
    return q, k, np.cos(angle).astype(np.float32), np.sin(angle).astype(np.float32)


def launch(n: int, half: int) -> tuple[int, int]:
    return (n * half + 127) // 128, 128  # a thread for each entry of cos


TURN_BOTH = Task(
    name="turn_both",
    title="Turn q and k together",
    statement="""
        `q` and `k` are float32 of shape `(n, 2 * half)`, and columns `i` and `i + half` make a pair. `cos` and `sin`,
        of shape `(n, half)`, hold each pair's angle. Turn both arrays in one kernel, reading every input once and
        writing every output once.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[dict(n=16, half=32), dict(n=7, half=11), dict(n=1, half=1), dict(n=range(20, 50), half=range(33, 70))],
    timed=dict(n=65536, half=64),
    budgets=[
        Budget(
            "bytes loaded for each byte of input",
            lambda run: run.trace.global_load_bytes / (4 * 6 * run.n * run.half),
            at_most=1,
            blame="global_load_bytes",
            advice="Load the two members of each pair, the cosine and the sine into variables, and use those twice.",
        ),
        Budget(
            "bytes stored for each byte of output",
            lambda run: run.trace.global_store_bytes / (4 * 4 * run.n * run.half),
            at_most=1,
            blame="global_store_bytes",
            advice="Finish each result in a register before you store it.",
        ),
        Budget(
            "sectors for each load request",
            "load_sectors_per_request",
            at_most=4,
            advice="Neighbouring threads should take neighbouring pairs of one row.",
        ),
    ],
    skeleton="""
        @cuda.jit
        def turn_both(q, k, cos, sin, q_out, k_out):
            n, half = cos.shape
            ...  # find this thread's row and pair, load six numbers, and store four
    """,
    hints=[
        "`row, i = divmod(cuda.grid(1), half)` puts neighbouring threads on neighbouring columns. Guard `row`.",
        "With `a, b = q[row, i], q[row, i + half]`, the pair becomes `a * c - b * s` and `b * c + a * s`.",
    ],
    solution="""
        @cuda.jit
        def turn_both(q, k, cos, sin, q_out, k_out):
            n, half = cos.shape
            row, i = divmod(cuda.grid(1), half)
            if row < n:
                c, s = cos[row, i], sin[row, i]
                a, b = q[row, i], q[row, i + half]
                q_out[row, i] = a * c - b * s
                q_out[row, i + half] = b * c + a * s
                a, b = k[row, i], k[row, i + half]
                k_out[row, i] = a * c - b * s
                k_out[row, i + half] = b * c + a * s
    """,
    explanation="""
        The two turns share no arithmetic, only an input. Fusing them still saves a launch and one reading of the
        table, and when a model decodes one token at a time, the launch is most of the cost.
    """,
    out_dtype=(np.float32, np.float32),
    wrong=[
        Wrong("row < n", "row <= n", "out_of_bounds"),
        Wrong("a * c - b * s", "a * c + b * s", "wrong"),
        Wrong("b * c + a * s", "b * cos[row, i] + a * sin[row, i]", "bytes loaded for each byte of input"),
        Wrong(
            "k_out[row, i] = a * c - b * s",
            "k_out[row, i] = a * c\n        k_out[row, i] -= b * s",
            "bytes stored for each byte of output",
        ),
        Wrong(
            ("row, i = divmod(cuda.grid(1), half)", "row < n"),
            ("i, row = divmod(cuda.grid(1), n)", "i < half"),
            "sectors for each load request",
        ),
    ],
)
