"""Lesson 05: the online normaliser, and merging it across a warp."""

import numpy as np

from fa_course.exercises.task import Budget, Task, Wrong


def spec(x: np.ndarray) -> np.ndarray:
    m = x.max(axis=1)
    return m + np.log(np.exp(x - m[:, None]).sum(axis=1))


def inputs(rng: np.random.Generator, rows: int, columns: int, centre: float = 0, spread: float = 3) -> np.ndarray:
    return centre + spread * rng.standard_normal((rows, columns), np.float32)


def launch(rows: int) -> tuple[int, int]:
    return (rows + 3) // 4, 128  # four warps a block, and a warp for each row


LOGSUMEXP = Task(
    name="logsumexp",
    title="The logarithm of a sum, in one pass",
    statement="""
        For each row of the float32 matrix `x`, store the logarithm of the sum of its exponentials in `out`. Give each
        row to a warp, and read each element once. The values are finite, but may be far from zero on either side.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[
        dict(rows=8, columns=256),
        dict(rows=5, columns=7),
        dict(rows=range(9, 20), columns=range(65, 200), centre=200),
        dict(rows=3, columns=45, centre=-200),
        dict(rows=2, columns=40, centre=-1e37),
        dict(rows=2, columns=100, spread=100),
    ],
    timed=dict(rows=16384, columns=512),
    budgets=[
        Budget(
            "reads of each element of `x`",
            lambda run: run.of("x").global_load_bytes / (4 * run.rows * run.columns),
            at_most=1,
            blame="global_load_bytes",
            advice="Load each value into a variable once, and update the maximum and the sum from it together.",
        ),
        Budget(
            "sectors for every 32 elements of `x`",
            lambda run: run.of("x").global_load_sectors * 32 / (run.rows * run.columns),
            at_most=4,
            blame="global_load_sectors",
            advice="Deal the columns out, so that the 32 lanes read 32 neighbours in each turn of the loop.",
        ),
    ],
    skeleton="""
        import math

        from fa_course.kernels.common.constants import LOWEST
        from fa_course.kernels.common.warp import warp_max, warp_sum


        @cuda.jit
        def logsumexp(x, out):
            row, lane = cuda.grid(1) // 32, cuda.threadIdx.x % 32
            if row >= x.shape[0]:
                return
            my_max, my_sum = LOWEST, float32(0)
            ...  # one pass over this lane's columns
            row_max = warp_max(...)
            row_sum = warp_sum(...)
            if lane == 0:
                out[row] = row_max + math.log(row_sum)
    """,
    hints=[
        "For each value, find the new maximum first. Keep the old one until you have corrected the sum with it.",
        "The old sum is multiplied by `math.exp(my_max - new_max)`, and the new term is `math.exp(value - new_max)`.",
        "Each lane's sum is against its own maximum. Bring it to `row_max` before the warp adds them up.",
    ],
    solution="""
        import math

        from fa_course.kernels.common.constants import LOWEST
        from fa_course.kernels.common.warp import warp_max, warp_sum


        @cuda.jit
        def logsumexp(x, out):
            row, lane = cuda.grid(1) // 32, cuda.threadIdx.x % 32
            if row >= x.shape[0]:
                return
            my_max, my_sum = LOWEST, float32(0)
            for column in range(lane, x.shape[1], 32):
                value = x[row, column]
                new_max = max(my_max, value)
                my_sum = my_sum * math.exp(my_max - new_max) + math.exp(value - new_max)
                my_max = new_max
            row_max = warp_max(my_max)
            row_sum = warp_sum(my_sum * math.exp(my_max - row_max))
            if lane == 0:
                out[row] = row_max + math.log(row_sum)
    """,
    explanation="""
        In a row shorter than the warp, some lanes never enter the loop. They bring `(LOWEST, 0)` to the merge, which
        changes neither the maximum nor the sum.
    """,
    wrong=[
        Wrong("my_sum * math.exp(my_max - new_max) +", "my_sum +", "wrong"),
        Wrong("warp_sum(my_sum * math.exp(my_max - row_max))", "warp_sum(my_sum)", "wrong"),
        Wrong("= LOWEST, float32(0)", "= float32(0), float32(0)", "wrong"),
        Wrong("max(my_max, value)", "max(my_max, x[row, column])", "reads of each element of `x`"),
        Wrong(
            "range(lane, x.shape[1], 32)",
            "range(lane * x.shape[1] // 32, (lane + 1) * x.shape[1] // 32)",
            "sectors for every 32 elements of `x`",
        ),
        Wrong("= LOWEST,", "= float32(-1e30),", "wrong"),
        Wrong("max(my_max, value)", "value", "nan"),
    ],
)
