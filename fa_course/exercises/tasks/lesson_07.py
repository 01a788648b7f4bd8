"""Lesson 07: a tile in shared memory, a barrier and padding."""

import numpy as np

from fa_course.exercises.task import Budget, StepToBeat, Task, Wrong


def spec(x: np.ndarray) -> np.ndarray:
    return np.rot90(x)  # out[columns - 1 - column, row] = x[row, column]


def inputs(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    return rng.standard_normal((rows, columns), np.float32)


def launch(rows: int, columns: int) -> tuple[tuple[int, int], tuple[int, int]]:
    return ((columns + 31) // 32, (rows + 31) // 32), (32, 32)  # a block for each tile, a thread for each element


QUARTER_TURN = Task(
    name="quarter_turn",
    title="A quarter turn",
    statement="""
        Turn the float32 matrix `x` anticlockwise, so that its last column becomes the first row of `out`. The kernel
        below is right, but its stores are scattered. Make both its loads and its stores coalesced, with no bank
        conflicts.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[
        dict(rows=64, columns=64),
        dict(rows=33, columns=5),
        dict(rows=1, columns=1),
        dict(rows=range(35, 63), columns=range(65, 95)),
    ],
    timed=dict(rows=4096, columns=4096),
    step=StepToBeat("transpose", "padded", (4096, 4096)),
    budgets=[
        Budget(
            "sectors stored for every 32 elements",
            lambda run: run.trace.global_store_sectors * 32 / (run.rows * run.columns),
            at_most=4,
            blame="global_store_sectors",
            advice="Pass the tile through shared memory, so that `across` can be in the last index of `out` too.",
        ),
        Budget(
            "sectors loaded for every 32 elements",
            lambda run: run.trace.global_load_sectors * 32 / (run.rows * run.columns),
            at_most=4,
            blame="global_load_sectors",
            advice="Read `x` once, along its rows. Only shared memory should be read down a column.",
        ),
        Budget(
            "wavefronts lost to bank conflicts",
            "bank_conflicts",
            at_most=0,
            advice="Which bank is `tile[i, 0]` in, for each `i`? Change the width of the tile so that they all differ.",
        ),
    ],
    skeleton="""
        @cuda.jit
        def quarter_turn(x, out):
            rows, columns = x.shape
            first_row, first_column = cuda.blockIdx.y * 32, cuda.blockIdx.x * 32
            down, across = cuda.threadIdx.y, cuda.threadIdx.x
            row, column = first_row + down, first_column + across
            if row < rows and column < columns:
                out[columns - 1 - column, row] = x[row, column]
    """,
    hints=[
        "Split the last line in two: `x` to `tile[down, across]`, and later the tile to `out`. What goes between them?",
        "In the second half a thread takes another element: row `first_row + across`, column `first_column + down`.",
        "That element needs a guard of its own. A thread with nothing to load may still have something to store.",
    ],
    solution="""
        @cuda.jit
        def quarter_turn(x, out):
            tile = cuda.shared.array((32, 33), float32)
            rows, columns = x.shape
            first_row, first_column = cuda.blockIdx.y * 32, cuda.blockIdx.x * 32
            down, across = cuda.threadIdx.y, cuda.threadIdx.x
            row, column = first_row + down, first_column + across
            if row < rows and column < columns:
                tile[down, across] = x[row, column]
            cuda.syncthreads()
            row, column = first_row + across, first_column + down
            if row < rows and column < columns:
                out[columns - 1 - column, row] = tile[across, down]
    """,
    explanation="""
        It is a transpose that also reverses the order of the rows of `out`. The reversal is free, since it changes
        which row a warp writes and not how its lanes lie along that row.
    """,
    wrong=[
        Wrong("    cuda.syncthreads()\n", "", "race"),
        Wrong("    cuda.syncthreads()", "        cuda.syncthreads()", "barrier"),
        Wrong("= tile[across, down]", "= tile[down, across]", "wrong"),
        Wrong("(32, 33)", "(32, 32)", "wavefronts lost to bank conflicts"),
        Wrong("(32, 33)", "(32, 34)", "wavefronts lost to bank conflicts"),
        Wrong("= tile[across, down]", "= x[row, column]", "sectors loaded for every 32 elements"),
    ],
)
