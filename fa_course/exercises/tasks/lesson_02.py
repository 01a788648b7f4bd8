"""Lesson 02: the safe softmax."""

import numpy as np

from fa_course.exercises.task import Budget, Task, Wrong


def spec(scores: np.ndarray) -> np.ndarray:
    exponentials = np.exp(scores - scores.max(axis=1, keepdims=True))
    weights = exponentials / exponentials.sum(axis=1, keepdims=True)
    return weights.max(axis=1)


def inputs(rng: np.random.Generator, nq: int, nk: int, around: float) -> np.ndarray:
    return (around + 2 * rng.standard_normal((nq, nk))).astype(np.float32)


def launch(nq: int, nk: int, around: float) -> tuple[int, int]:
    return (nq + 63) // 64, 64  # a thread for each query


TOP_WEIGHT = Task(
    name="top_weight",
    title="How sharp is each query's aim?",
    statement="""
        `scores` is a float32 matrix of shape `(nq, nk)`. Store in `out[row]` the largest weight of that row's softmax,
        with a thread for each row. The scores may all lie around 0, around 200 or far below zero.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[
        dict(nq=64, nk=16, around=0),
        dict(nq=5, nk=1, around=0),
        dict(nq=70, nk=range(17, 40), around=200),
        dict(nq=range(2, 60), nk=9, around=-200),
        dict(nq=3, nk=5, around=-1e37),
    ],
    timed=dict(nq=32768, nk=64, around=0),
    budgets=[
        Budget(
            "passes over the scores",
            lambda run: round(run.of("scores").global_load_bytes / (4 * run.nq * run.nk)),
            at_most=2,
            blame="global_load_bytes",
            advice="Two passes over the row are enough. Once you have the maximum and the sum, what is the top weight?",
        )
    ],
    skeleton="""
        import math


        @cuda.jit
        def top_weight(scores, out):
            nq, nk = scores.shape
            row = cuda.grid(1)
            if row < nq:
                ...  # max(a, b) and math.exp(x) both work in a kernel
    """,
    hints=[
        "Go along the row twice: once for the maximum m, and once for the sum ℓ of `math.exp(score - m)`.",
        "Start the maximum at the row's first score. Starting at 0 goes wrong when every score is negative.",
        "The largest weight belongs to the largest score, whose exponential is `exp(m - m)`.",
    ],
    solution="""
        import math


        @cuda.jit
        def top_weight(scores, out):
            nq, nk = scores.shape
            row = cuda.grid(1)
            if row < nq:
                row_max = scores[row, 0]
                for key in range(1, nk):
                    row_max = max(row_max, scores[row, key])
                row_sum = float32(0)
                for key in range(nk):
                    row_sum += math.exp(scores[row, key] - row_max)
                out[row] = float32(1) / row_sum
    """,
    explanation="""
        The top weight is 1 / ℓ. Two numbers, m and ℓ, sum up a row of any length: with them you can turn any of its
        scores into a weight.
    """,
    wrong=[
        Wrong((" - row_max)", "float32(1) /"), (")", "math.exp(row_max) /"), "nan"),
        Wrong("row_max = scores[row, 0]", "row_max = max(float32(0), scores[row, 0])", "shape"),
        Wrong("row_sum = float32(0)", "row_sum = 0.0", "float64"),
        Wrong(
            "out[row] = float32(1) / row_sum",
            "top = float32(0)\n        for key in range(nk):\n"
            "            top = max(top, math.exp(scores[row, key] - row_max) / row_sum)\n        out[row] = top",
            "passes over the scores",
        ),
        Wrong("row_max = scores[row, 0]", "row_max = float32(-1e30)", "wrong"),
    ],
)
