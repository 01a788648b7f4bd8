"""Lesson 10: coarsening, so that a value in a register serves several outputs."""

import numpy as np

from fa_course.exercises.task import Budget, StepToBeat, Task, Wrong


def spec(x: np.ndarray, w: np.ndarray) -> np.ndarray:
    return x @ w


def inputs(rng: np.random.Generator, m: int, k: int, n: int) -> tuple[np.ndarray, np.ndarray]:
    return rng.standard_normal((m, k), np.float32), rng.standard_normal((k, n), np.float32)


def launch(m: int, k: int, n: int) -> tuple[tuple[int, int], int]:
    return ((n + 63) // 64, (m + 7) // 8), 64  # a block takes 64 columns of 8 rows


EIGHT_ROWS = Task(
    name="eight_rows",
    title="Eight outputs for one load",
    statement="""
        Multiply `x`, of shape `(m, k)`, by `w`, of shape `(k, n)`, without shared memory. Each thread has 8 rows of one
        column of `out`. Make each element of `w` that it loads serve all 8.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[
        dict(m=16, k=24, n=64),
        dict(m=9, k=5, n=65),
        dict(m=1, k=1, n=1),
        dict(m=range(17, 24), k=range(25, 40), n=range(70, 120)),
    ],
    timed=dict(m=1024, k=1024, n=1024),
    step=StepToBeat("matmul", "coarsened8", (1024, 1024, 1024)),
    budgets=[
        Budget(
            "loads of `w` for every 8 multiply-adds",
            lambda run: run.of("w").global_load_requests * 32 * 8 / (run.m * run.k * run.n),
            at_most=1,
            blame="global_load_requests",
            advice="Put the loop over `k` outside, and load the element of `w` into a variable before the 8 rows.",
        ),
    ],
    skeleton="""
        from fa_course.hardware import unroll


        @cuda.jit
        def eight_rows(x, w, out):
            (m, k), n = x.shape, w.shape[1]
            first_row, column = cuda.blockIdx.y * 8, cuda.grid(1)
            if column >= n:
                return
            totals = cuda.local.array(8, float32)
            for r in unroll(range(8)):
                totals[r] = 0
            ...  # add up the 8 sums together, and store those whose rows exist
    """,
    hints=[
        "The outer loop is `for inner in range(k)`. Its first line loads `w[inner, column]`.",
        """
        The last block may have fewer than 8 rows. Keep the loop at `unroll(range(8))` and put an `if` inside it: a loop
        whose length is known only at run time cannot be unrolled, and `totals` would not stay in registers.
        """,
    ],
    solution="""
        from fa_course.hardware import unroll


        @cuda.jit
        def eight_rows(x, w, out):
            (m, k), n = x.shape, w.shape[1]
            first_row, column = cuda.blockIdx.y * 8, cuda.grid(1)
            if column >= n:
                return
            totals = cuda.local.array(8, float32)
            for r in unroll(range(8)):
                totals[r] = 0
            for inner in range(k):
                w_value = w[inner, column]
                for r in unroll(range(8)):
                    if first_row + r < m:
                        totals[r] += x[first_row + r, inner] * w_value
            for r in unroll(range(8)):
                if first_row + r < m:
                    out[first_row + r, column] = totals[r]
    """,
    explanation="The 8 FMAs of a turn take 8 loads of `x` and one of `w`, where one output at a time would take 16.",
    wrong=[
        Wrong("* w_value", "* w[inner, column]", "budget"),
        Wrong("first_row + r < m", "first_row < m", "out_of_bounds"),
        Wrong("totals[r] += x", "totals[r] = x", "wrong"),
        Wrong("totals[r] = 0", "pass", "uninitialized"),
    ],
)
