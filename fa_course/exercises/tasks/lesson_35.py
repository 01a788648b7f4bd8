"""Lesson 35: jobs of unequal length, shared out among a fixed number of blocks."""

import numpy as np

from fa_course.exercises.task import Budget, Run, Task, Wrong

BLOCKS, THREADS = 4, 32


def spec(x: np.ndarray) -> np.ndarray:
    return np.tril(x).sum(axis=1)


def inputs(rng: np.random.Generator, n: int) -> np.ndarray:
    return rng.standard_normal((n, n), np.float32)


def launch() -> tuple[int, int]:
    return 4, 32  # a GPU of four multiprocessors, with one warp on each


def imbalance(run: Run) -> float:
    """Row `i` has `i + 1` elements, and is the work of the block that stores its sum."""
    blocks = run.trace.arrays[run.names["out"]].last_writer // THREADS
    work = np.bincount(blocks, np.arange(1, run.n + 1), BLOCKS)
    return float(work.max() / work.mean())


START = """
        from fa_course.kernels.common.warp import warp_sum


        @cuda.jit
        def balanced_rows(x, out):
            n, block, blocks, lane = len(x), cuda.blockIdx.x, cuda.gridDim.x, cuda.threadIdx.x"""

BALANCED_ROWS = Task(
    name="balanced_rows",
    title="Equal shares of a triangle",
    statement="""
        Four persistent blocks add up each row of `x` as far as the diagonal. The kernel is right, but the last block
        gets the longest row of every four, and the others then wait for it. Share the rows out evenly.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[dict(n=16), dict(n=1), dict(n=range(33, 40, 2)), dict(n=range(10, 16, 2))],
    timed=dict(n=1024),
    budgets=[
        Budget(
            "times the average work in the busiest block",
            imbalance,
            at_most=1.01,
            advice="The first row and the last together are as long as the second and the last but one.",
        )
    ],
    skeleton=START
    + """
            for row in range(block, n, blocks):
                total = float32(0)
                for column in range(lane, row + 1, 32):
                    total += x[row, column]
                total = warp_sum(total)
                if lane == 0:
                    out[row] = total
    """,
    hints=[
        "Loop over pairs of rows: `pair` and `n - 1 - pair`.",
        "If `n` is odd, the middle row is its own partner. How many pairs are there then?",
    ],
    solution=START
    + """
            for pair in range(block, (n + 1) // 2, blocks):
                for row in (pair, n - 1 - pair):
                    total = float32(0)
                    for column in range(lane, row + 1, 32):
                        total += x[row, column]
                    total = warp_sum(total)
                    if lane == 0:
                        out[row] = total
    """,
    explanation="""
        An odd `n` does its middle row twice, which is harmless here because both times store the same sum.
    """,
    wrong=[Wrong("(n + 1) // 2", "n // 2", "unwritten"), Wrong("row + 1, 32", "row, 32", "wrong")],
)
