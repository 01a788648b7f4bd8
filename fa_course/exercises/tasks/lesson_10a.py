"""Lesson 10a: a local array whose every index is a constant, so that it stays in registers."""

import numpy as np

from fa_course.exercises.task import Budget, Task, Wrong


def spec(x: np.ndarray, w: np.ndarray) -> np.ndarray:
    return np.sum([w[t] * x[t : len(x) - 4 + t] for t in range(5)], axis=0)


def inputs(rng: np.random.Generator, m: int, n: int) -> tuple[np.ndarray, np.ndarray]:
    return rng.standard_normal((m + 4, n), np.float32), rng.standard_normal(5, np.float32)


def launch(m: int, n: int) -> tuple[tuple[int, int], int]:
    return ((n + 63) // 64, (m + 7) // 8), 64  # a block takes 64 columns of 8 rows


X_LOADS, W_LOADS = "loads of `x` for every 8 outputs", "loads of `w` for every 8 outputs"

FIVE_ROWS = Task(
    name="five_rows",
    title="A window in registers",
    statement="""
        Each row of `out`, of shape `(m, n)`, is a weighted sum of 5 neighbouring rows of `x`, which has `m + 4`. A
        thread has 8 rows of one column. The kernel below is right, and makes 40 loads of `x` and 40 of `w`. Load each
        number once, and index your local arrays only with the variables of unrolled loops.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[dict(m=16, n=64), dict(m=9, n=65), dict(m=1, n=1), dict(m=range(17, 24), n=range(70, 120))],
    timed=dict(m=2048, n=2048),
    budgets=[
        Budget(
            X_LOADS,
            lambda run: run.of("x").global_load_requests * 32 * 8 / (run.m * run.n),
            at_most=12,
            blame="global_load_requests",
            advice="A thread's 8 outputs need only 12 rows of `x`. Load those into a local array first.",
        ),
        Budget(
            W_LOADS,
            lambda run: run.of("w").global_load_requests * 32 * 8 / (run.m * run.n),
            at_most=5,
            blame="global_load_requests",
            advice="The 5 weights are the same for every output. Keep them in a local array too.",
        ),
    ],
    skeleton="""
        from fa_course.hardware import unroll


        @cuda.jit
        def five_rows(x, w, out):
            first_row, column = cuda.blockIdx.y * 8, cuda.grid(1)
            if column >= out.shape[1]:
                return
            for row in range(first_row, min(first_row + 8, len(out))):
                total = float32(0)
                for t in unroll(range(5)):
                    total += w[t] * x[row + t, column]
                out[row, column] = total
    """,
    hints=[
        "Fill `window = cuda.local.array(12, float32)` with rows `first_row` onwards, and zeros past the end of `x`.",
        """
        `window[row - first_row + t]` is right, but its index is known only at run time. Loop over `unroll(range(8))`
        instead, and put an `if` inside for the rows that do not exist.
        """,
    ],
    solution="""
        from fa_course.hardware import unroll


        @cuda.jit
        def five_rows(x, w, out):
            first_row, column = cuda.blockIdx.y * 8, cuda.grid(1)
            if column >= out.shape[1]:
                return
            weights, window = cuda.local.array(5, float32), cuda.local.array(12, float32)
            for t in unroll(range(5)):
                weights[t] = w[t]
            for r in unroll(range(12)):
                window[r] = x[first_row + r, column] if first_row + r < len(x) else float32(0)
            for r in unroll(range(8)):
                total = float32(0)
                for t in unroll(range(5)):
                    total += weights[t] * window[r + t]
                if first_row + r < len(out):
                    out[first_row + r, column] = total
    """,
    explanation="Both loops are unrolled, so `r + t` is a constant in each of the 40 FMAs, and names a register.",
    wrong=[
        Wrong("window[r + t]", "(x[first_row + r + t, column] if first_row + r < len(out) else float32(0))", X_LOADS),
        Wrong("weights[t] *", "w[t] *", W_LOADS),
        Wrong("unroll(range(12))", "unroll(range(8))", "uninitialized"),
        Wrong(" if first_row + r < len(x) else float32(0)", "", "out_of_bounds"),
    ],
)
