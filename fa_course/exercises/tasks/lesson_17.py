"""Lesson 17: float16 in memory, float32 in the sums."""

import numpy as np

from fa_course.exercises.task import Budget, Task, Wrong


def spec(x: np.ndarray) -> np.ndarray:
    return np.sqrt((x * x).mean(axis=1))


def inputs(rng: np.random.Generator, rows: int, d: int, spread: int) -> np.ndarray:
    return (spread * rng.standard_normal((rows, d), np.float32)).astype(np.float16)


def launch(rows: int, d: int) -> tuple[int, int]:
    return (rows + 3) // 4, 128  # a warp for each row


REQUESTS = "load requests for every 256 elements of `x`"

ROOT_MEAN_SQUARE = Task(
    name="root_mean_square",
    title="Store narrow, sum wide",
    statement="""
        `x` is float16, of shape `(rows, d)`, and `d` is a multiple of 8. Store the root mean square of each row in
        `out`, which is float16 too. Load 8 numbers at a time. The elements may be in the thousands: every answer fits
        in float16, but not everything on the way to it does.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[
        dict(rows=8, d=512, spread=1),
        dict(rows=8, d=512, spread=1000),
        dict(rows=1, d=8, spread=1),
        dict(rows=range(9, 12), d=328, spread=30),
    ],
    timed=dict(rows=4096, d=2048, spread=1),
    out_dtype=np.float16,
    budgets=[
        Budget(
            REQUESTS,
            lambda run: run.of("x").global_load_requests * 256 / (run.rows * run.d),
            at_most=1,
            blame="global_load_requests",
            advice="One `load16` by a whole warp brings 32 x 8 float16 numbers.",
        ),
        Budget(
            "sectors for each load request",
            "load_sectors_per_request",
            at_most=16,
            advice="Neighbouring lanes should load neighbouring vectors.",
        ),
    ],
    skeleton="""
        import math

        from fa_course.hardware import load16, unroll
        from fa_course.kernels.common.warp import warp_sum


        @cuda.jit
        def root_mean_square(x, out):
            rows, d = x.shape
            row, lane = cuda.grid(1) // 32, cuda.threadIdx.x % 32
            ...  # add up this lane's squares, combine the lanes' totals, and store the root of the mean
    """,
    hints=[
        "Lane `lane` loads the vectors that start at `range(8 * lane, d, 256)`. Each is a tuple of 8 float16 numbers.",
        "The product of two float16 is a float16, and 256 squared is too big for one. Widen with `float32(...)` first.",
    ],
    solution="""
        import math

        from fa_course.hardware import load16, unroll
        from fa_course.kernels.common.warp import warp_sum


        @cuda.jit
        def root_mean_square(x, out):
            rows, d = x.shape
            row, lane = cuda.grid(1) // 32, cuda.threadIdx.x % 32
            if row >= rows:
                return
            total = float32(0)
            for column in range(8 * lane, d, 256):
                halves = load16(x, (row, column))
                for e in unroll(range(8)):
                    wide = float32(halves[e])
                    total += wide * wide
            total = warp_sum(total)
            if lane == 0:
                out[row] = math.sqrt(total / float32(d))
    """,
    explanation="""
        A float32 total is not enough: each number must be widened before it is squared. This kernel does one FMA for
        each number that it loads, so memory is its limit, and here half the bytes are worth having.
    """,
    wrong=[
        Wrong("float32(halves[e])", "halves[e]", "wrong"),
        Wrong("float32(halves[e])", "float32(x[row, column + e])", REQUESTS),
        Wrong("range(8 * lane, d, 256)", "range(4 * lane, d, 128)", "misaligned"),
        Wrong("total / float32(d)", "total / d", "float64"),
    ],
)
