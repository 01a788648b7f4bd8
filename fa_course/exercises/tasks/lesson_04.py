"""Lesson 04: coalesced loads and a shuffle reduction."""

import numpy as np

from fa_course.exercises.task import Budget, Task, Wrong


def spec(x: np.ndarray) -> np.ndarray:
    return x.sum(axis=1)


def inputs(rng: np.random.Generator, rows: int, d: int) -> np.ndarray:
    return rng.standard_normal((rows, d), np.float32)


def launch(rows: int, d: int) -> tuple[int, int]:
    return (rows + 3) // 4, 128  # four warps a block, and a warp for each row


ROW_SUMS = Task(
    name="row_sums",
    title="A warp for each row",
    statement="""
        Add up each row of the float32 matrix `x`, of shape `(rows, d)`, and store the sums in `out`. Give each row to
        one warp, and make every load of the warp read 32 neighbouring elements.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[
        dict(rows=32, d=128),
        dict(rows=5, d=33),
        dict(rows=1, d=1),
        dict(rows=range(33, 70), d=range(129, 300)),
    ],
    timed=dict(rows=8192, d=1024),
    budgets=[
        Budget(
            "sectors for each load request",
            "load_sectors_per_request",
            at_most=4,
            advice="In one turn of the loop, which elements do lanes 0, 1 and 2 read? They should be neighbours.",
        ),
        Budget(
            "load requests for every 32 elements of `x`",
            lambda run: run.of("x").global_load_requests * 32 / (run.rows * run.d),
            at_most=1,
            blame="global_load_requests",
            advice="Share the row out, so that each load brings in 32 elements that no other lane reads.",
        ),
    ],
    skeleton="""
        @cuda.jit
        def row_sums(x, out):
            rows, d = x.shape
            row = cuda.grid(1) // 32
            lane = cuda.threadIdx.x % 32
            ...  # add up this lane's share of the row, combine the 32 totals, and store the sum
    """,
    hints=[
        "Lane 0 takes columns 0, 32, 64 and so on, and lane 1 takes 1, 33, 65. That is `range(lane, d, 32)`.",
        """
        `total += cuda.shfl_xor_sync(0xFFFFFFFF, total, 16)` adds the total of the lane 16 away. Do the same for 8, 4, 2
        and 1, and every lane has the sum of all 32.
        """,
        "The last block may have warps with no row. Let a whole warp leave together, since a shuffle needs every lane.",
    ],
    solution="""
        @cuda.jit
        def row_sums(x, out):
            rows, d = x.shape
            row = cuda.grid(1) // 32
            lane = cuda.threadIdx.x % 32
            if row >= rows:
                return
            total = float32(0)
            for column in range(lane, d, 32):
                total += x[row, column]
            for halvings in range(5):
                total += cuda.shfl_xor_sync(0xFFFFFFFF, total, 16 >> halvings)
            if lane == 0:
                out[row] = total
    """,
    explanation="""
        When `d` is not a multiple of 32, some lanes leave the first loop a turn early. They still take part in the
        shuffles, with whatever they have added so far.
    """,
    wrong=[
        Wrong("row >= rows", "row > rows", "out_of_bounds"),
        Wrong("range(lane, d, 32)", "range(lane, d // 32 * 32, 32)", "shape"),
        Wrong("range(5)", "range(4)", "wrong"),
        Wrong("float32(0)", "0.0", "float64"),
        Wrong("out[row] = total", "out[row] += total", "nan"),
        Wrong("range(lane, d, 32)", "range(lane * d // 32, (lane + 1) * d // 32)", "sectors for each load request"),
        Wrong(("range(lane, d, 32)", "range(5)"), ("range(d)", "range(0)"), "budget"),
        Wrong("row >= rows", "row >= rows or lane >= d", "inactive_lane"),
    ],
)
