"""Lesson 13: 16-byte loads and stores, and a fallback for rows that are not aligned."""

import numpy as np

from fa_course.exercises.task import Budget, Task, Wrong


def spec(x: np.ndarray, bias: np.ndarray) -> np.ndarray:
    return x + bias


def inputs(rng: np.random.Generator, rows: int, d: int) -> tuple[np.ndarray, np.ndarray]:
    return rng.standard_normal((rows, d), np.float32), rng.standard_normal(d, np.float32)


def launch(rows: int, d: int) -> tuple[int, int]:
    return (rows + 3) // 4, 128  # four warps a block, and a warp for each row


ADD_BIAS = Task(
    name="add_bias",
    title="Four at a time",
    statement="""
        Add the vector `bias` to every row of `x`, of shape `(rows, d)`. The kernel below is right, and coalesced. Make
        it move 16 bytes a lane whenever `d` is a multiple of 4, and keep it right when `d` is not.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[
        dict(rows=8, d=256),
        dict(rows=5, d=132),
        dict(rows=3, d=130),
        dict(rows=1, d=1),
        dict(rows=range(9, 20), d=range(257, 400, 2)),
    ],
    timed=dict(rows=8192, d=1024),
    budgets=[
        Budget(
            "load requests for every 128 outputs",
            lambda run: run.trace.global_load_requests * 128 / (run.rows * run.d),
            at_most=2,
            blame="global_load_requests",
            advice="Use `load16` for both `x` and `bias`: a warp then takes 128 numbers in each request.",
        ),
        Budget(
            "store requests for every 128 outputs",
            lambda run: run.trace.global_store_requests * 128 / (run.rows * run.d),
            at_most=1,
            blame="global_store_requests",
            advice="Gather the four sums in a tuple, and write them with one `store16`.",
        ),
        Budget(
            "sectors for each load request",
            "load_sectors_per_request",
            at_most=16,
            advice="Neighbouring lanes should take neighbouring vectors, so that two of them use up a sector.",
        ),
    ],
    skeleton="""
        from fa_course.hardware import load16, store16


        @cuda.jit
        def add_bias(x, bias, out):
            rows, d = x.shape
            row, lane = cuda.grid(1) // 32, cuda.threadIdx.x % 32
            if row >= rows:
                return
            for column in range(lane, d, 32):
                out[row, column] = x[row, column] + bias[column]
    """,
    hints=[
        "Keep the loop that you have, under an `else`. Write a new one under `if d % 4 == 0`.",
        "Lane 0 takes columns 0 to 3, and lane 1 takes 4 to 7. One turn of the warp covers 128 columns.",
        "`load16(x, (row, column))` and `load16(bias, column)` give tuples. Add them element by element.",
    ],
    solution="""
        from fa_course.hardware import load16, store16


        @cuda.jit
        def add_bias(x, bias, out):
            rows, d = x.shape
            row, lane = cuda.grid(1) // 32, cuda.threadIdx.x % 32
            if row >= rows:
                return
            if d % 4 == 0:
                for column in range(4 * lane, d, 128):
                    a, b = load16(x, (row, column)), load16(bias, column)
                    store16(out, (row, column), (a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]))
            else:
                for column in range(lane, d, 32):
                    out[row, column] = x[row, column] + bias[column]
    """,
    explanation="""
        Every thread takes the same side of the `if`, so there is no divergence. Expect a modest gain on a GPU: this
        kernel waits for global memory, and the same bytes still have to come from there.
    """,
    wrong=[
        Wrong("d % 4 == 0", "d % 2 == 0", "misaligned"),
        Wrong("range(4 * lane, d, 128)", "range(lane, d, 128)", "misaligned"),
        Wrong("range(4 * lane, d, 128)", "range(4 * lane, d // 128 * 128, 128)", "shape"),
        Wrong(
            "load16(bias, column)",
            "(bias[column], bias[column + 1], bias[column + 2], bias[column + 3])",
            "load requests for every 128 outputs",
        ),
    ],
)
