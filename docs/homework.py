"""An instructor's file to copy: one task of their own, and one of the course's with other points and a hidden case."""

from dataclasses import replace

import numpy as np

import fa_course as fa
from fa_course.exercises import course_task


def spec(x):
    return x.max(axis=1)


def inputs(rng, rows, d, centre=0):
    return centre + rng.standard_normal((rows, d), np.float32)


def launch(rows):
    return (rows + 3) // 4, 128  # a warp for each row


ROW_MAX = fa.Task(
    name="row_max",
    title="The largest of each row",
    statement="Store the largest element of each row of the float32 matrix `x` in `out`, with coalesced loads.",
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[dict(rows=8, d=128), dict(rows=5, d=33), dict(rows=1, d=1)],
    hidden=[dict(rows=7, d=77, centre=-1234)],
    points=4,
    budgets=[
        fa.Budget(
            "load requests for every 32 elements",
            lambda run: run.of("x").global_load_requests * 32 / (run.rows * run.d),
            at_most=1,
            advice="Share the row out among the lanes.",
        ),
        fa.Budget(
            "sectors for each load request",
            "load_sectors_per_request",
            at_most=4,
            advice="Neighbouring lanes should read neighbouring elements.",
        ),
    ],
    skeleton="""
        from fa_course.kernels.common.warp import warp_max


        @cuda.jit
        def row_max(x, out):
            row, lane = divmod(cuda.grid(1), 32)
            ...
    """,
    hints=["Each lane finds the largest of its own share first."],
    solution="""
        from fa_course.kernels.common.warp import warp_max


        @cuda.jit
        def row_max(x, out):
            row, lane = divmod(cuda.grid(1), 32)
            if row < len(x):
                best = float32(-np.inf)
                for column in range(lane, x.shape[1], 32):
                    best = max(best, x[row, column])
                best = warp_max(best)
                if lane == 0:
                    out[row] = best
    """,
    wrong=[
        fa.Wrong("-np.inf", "-1000", "wrong"),
        fa.Wrong("range(lane, x.shape[1], 32)", "range(x.shape[1])", "budget"),
    ],
)

SMOOTH = replace(course_task("smooth"), points=2, hidden=[dict(n=1001)])
