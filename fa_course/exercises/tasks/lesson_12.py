"""Lesson 12: two tiles that take turns in one buffer of dynamic shared memory."""

import numpy as np

from fa_course.exercises.task import Budget, Task, Wrong


def spec(x: np.ndarray, w1: np.ndarray, w2: np.ndarray) -> np.ndarray:
    return np.maximum(x @ w1, 0) @ w2


def inputs(rng: np.random.Generator, rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    w1, w2 = rng.standard_normal((2, 32, 32), np.float32)
    return rng.standard_normal((rows, 32), np.float32), w1, w2


def launch(rows: int) -> tuple[int, int, int]:
    return (rows + 7) // 8, 256, 4 * (8 * 32 + 32 * 32)  # a warp for each row; room for 8 rows and ONE matrix


START = """
        from fa_course.hardware import view
        from fa_course.kernels.attention.parts.scalar_tiles import load_tile


        @cuda.jit(device=True)
        def times_column(row, w_shared, column):
            total = float32(0)
            for inner in range(32):
                total += row[inner] * w_shared[inner, column]
            return total


        @cuda.jit
        def two_layers(x, w1, w2, out):
            warp, lane = cuda.threadIdx.x // 32, cuda.threadIdx.x % 32
            first_row = cuda.blockIdx.x * 8
            shared = cuda.shared.array(0, float32)"""

TWO_LAYERS = Task(
    name="two_layers",
    title="Two matrices, one buffer",
    statement="""
        Pass each row of `x`, of shape `(rows, 32)`, through a tiny neural network whose weights `w1` and `w2` are
        32 x 32. A block takes 8 rows, and a thread one column of one row. The launch gives you dynamic shared memory
        for 8 rows and one matrix of weights, so each buffer must serve twice.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[dict(rows=16), dict(rows=9), dict(rows=1), dict(rows=range(25, 32))],
    timed=dict(rows=65536),
    budgets=[
        Budget(
            "bytes of shared memory for each block",
            lambda run: run.trace.shared_bytes,
            at_most=5120,
            advice="Declare no array of a fixed size. Cut both tiles out of the dynamic buffer with `view`.",
        ),
        Budget(
            "loads of each weight by each block",
            lambda run: (run.of("w1").global_load_bytes + run.of("w2").global_load_bytes) / 8192 / (run.rows / 8),
            at_most=1,
            blame="global_load_requests",
            advice="Copy `w2` over `w1` in shared memory, once everyone has finished with `w1`.",
        ),
    ],
    skeleton=START
    + """
            ...  # cut out two tiles; load x and w1; first layer; swap in its result and w2; second layer; store
    """,
    hints=[
        "`view(shared, 0, (8, 32))` is a tile for the rows. The tile for the weights starts where that one ends.",
        """
        Keep the first layer's result, `max(times_column(...), float32(0))`, in a variable. Once nobody needs `x` or
        `w1`, write it over this thread's element of the rows, and load `w2` over `w1`.
        """,
        "There are three barriers: the tiles are full, the tiles are free, and the tiles are full again.",
    ],
    solution=START
    + """
            rows_shared = view(shared, 0, (8, 32))
            w_shared = view(shared, rows_shared.size, (32, 32))

            load_tile(rows_shared, x, first_row)
            load_tile(w_shared, w1, 0)
            cuda.syncthreads()  # x and w1 are complete
            hidden = max(times_column(rows_shared[warp], w_shared, lane), float32(0))
            cuda.syncthreads()  # everyone is done with them

            rows_shared[warp, lane] = hidden
            load_tile(w_shared, w2, 0)
            cuda.syncthreads()  # the hidden rows and w2 are complete
            if first_row + warp < len(x):
                out[first_row + warp, lane] = times_column(rows_shared[warp], w_shared, lane)
    """,
    explanation="""
        Four separate tiles would take twice the memory, and need one barrier fewer. The variable `hidden` is what makes
        the swap possible: for a moment, the first layer's result lives only in registers.
    """,
    wrong=[
        Wrong("cuda.syncthreads()  # everyone is done with them", "pass", "race"),
        Wrong("cuda.syncthreads()  # the hidden rows and w2 are complete", "pass", "race"),
        Wrong("rows_shared.size, (32, 32)", "4 * rows_shared.size, (32, 32)", "out_of_bounds"),
        Wrong(
            "view(shared, rows_shared.size, (32, 32))",
            "cuda.shared.array((32, 32), float32)",
            "bytes of shared memory for each block",
        ),
        Wrong(
            ("load_tile(w_shared, w2, 0)", "] = times_column(rows_shared[warp], w_shared,"),
            ("pass", "] = times_column(rows_shared[warp], w2,"),
            "loads of each weight by each block",
        ),
    ],
)
