"""Lesson 11: a patch of outputs in registers, so that loads grow with its sides and work with its area."""

import numpy as np

from fa_course.exercises.task import Budget, Run, Task, Wrong


def spec(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.abs(a[:, None] - b[None, :]).sum(axis=2)


def inputs(rng: np.random.Generator, m: int, n: int) -> tuple[np.ndarray, np.ndarray]:
    return rng.standard_normal((m, 16), np.float32), rng.standard_normal((n, 16), np.float32)


def launch(m: int, n: int) -> tuple[tuple[int, int], int]:
    return ((n + 31) // 32, (m + 31) // 32), 64  # 8 x 8 threads for a tile of 32 x 32


def loads_per_term(run: Run) -> float:
    return (run.trace.shared_load_requests + run.trace.global_load_requests) * 32 / (run.m * run.n * 16)


START = """
        from fa_course.hardware import unroll
        from fa_course.kernels.attention.parts.patches import fill, my_column, my_row
        from fa_course.kernels.attention.parts.scalar_tiles import load_tile


        @cuda.jit
        def distances(a, b, out):
            top, left = cuda.blockIdx.y * 32, cuda.blockIdx.x * 32
            a_shared = cuda.shared.array((32, 17), float32)  # 16 columns, and one of padding
            b_shared = cuda.shared.array((32, 17), float32)
            load_tile(a_shared, a, top)
            load_tile(b_shared, b, left)
            cuda.syncthreads()

            patch = cuda.local.array((4, 4), float32)
            fill(patch, float32(0))"""

DISTANCES = Task(
    name="distances",
    title="A patch of distances",
    statement="""
        `a` holds `m` points and `b` holds `n`, each with 16 coordinates. Set `out[i, j]` to the sum of the absolute
        differences between `a[i]` and `b[j]`. The tiles are loaded for you. Each thread has a patch of 4 x 4 outputs,
        whose element `(i, j)` is row `my_row(i)` and column `my_column(j)` of the block's tile.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[
        dict(m=32, n=64),
        dict(m=33, n=31),
        dict(m=1, n=1),
        dict(m=range(35, 60), n=range(65, 90)),
        dict(m=64, n=33),
    ],
    timed=dict(m=1024, n=1024),
    budgets=[
        Budget(
            "loads, shared and global, for each difference",
            loads_per_term,
            at_most=0.6,
            blame="shared_load_requests",
            advice="One coordinate of a patch has 16 differences, and needs only 4 numbers of `a` and 4 of `b`.",
        ),
    ],
    skeleton=START
    + """
            ...  # add each coordinate's 16 differences to the patch, then store the part of it that is inside `out`
    """,
    hints=[
        "Put the loop over the 16 coordinates outside, and the loops over the patch inside it.",
        """
        Follow `score_patch`. Load the 4 numbers of `a` into a local array. Then load the numbers of `b` one at a time,
        and use each 4 times.
        """,
        "Element `(i, j)` belongs at `out[top + my_row(i), left + my_column(j)]`. Guard both indices.",
    ],
    solution=START
    + """
            a_reg = cuda.local.array(4, float32)
            for coordinate in range(16):
                for i in unroll(range(4)):
                    a_reg[i] = a_shared[my_row(i), coordinate]
                for j in unroll(range(4)):
                    b_value = b_shared[my_column(j), coordinate]
                    for i in unroll(range(4)):
                        patch[i, j] += abs(a_reg[i] - b_value)

            for i in unroll(range(4)):
                for j in unroll(range(4)):
                    row, column = top + my_row(i), left + my_column(j)
                    if row < len(a) and column < len(b):
                        out[row, column] = patch[i, j]
    """,
    explanation="""
        That is 8 shared loads for 16 differences, and the rest of the budget goes on filling the tiles. Nothing here is
        a matrix product: a patch pays whenever everything in one set meets everything in another.
    """,
    wrong=[
        Wrong("abs(a_reg[i] -", "abs(a_shared[my_row(i), coordinate] -", "budget"),
        Wrong("- b_value)", "- b_shared[my_column(j), coordinate])", "budget"),
        Wrong("b_shared[my_column(j), coordinate]", "b_shared[my_row(j), coordinate]", "wrong"),
        Wrong("row < len(a) and column < len(b)", "row < len(a)", "out_of_bounds"),
        Wrong("cuda.blockIdx.y * 32", "cuda.blockIdx.y * 31", "shape"),
    ],
)
