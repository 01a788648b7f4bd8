"""Lesson 22b: a running maximum that moves only when it must."""

import numpy as np

from fa_course.exercises.task import Budget, Task, Wrong


def spec(x: np.ndarray) -> np.ndarray:
    return np.logaddexp.reduce(x, axis=1)


def inputs(rng: np.random.Generator, rows: int, n: int, jump: int) -> np.ndarray:
    x = rng.standard_normal((rows, n), np.float32) - np.float32(jump)
    x[np.arange(rows), rng.integers(n // 2, n, rows)] += jump  # one value, late in each row, towers over the rest
    return x


def launch(rows: int) -> tuple[int, int]:
    return rows, 32  # a warp for each row


KERNEL = """
        import math

        from fa_course.kernels.common.constants import LOWEST, MINUS_INFINITY
        from fa_course.kernels.common.warp import ALL_LANES, warp_max, warp_sum


        @cuda.jit
        def lazy_lse(x, out):
            row, lane, n = cuda.blockIdx.x, cuda.threadIdx.x, x.shape[1]
            m, total = LOWEST, float32(0)  # the warp's maximum, and the lane's share of the sum
            for first in range(0, n, 32):
                value = x[row, first + lane] if first + lane < n else MINUS_INFINITY
{}
                total += math.exp(value - m)
            total = warp_sum(total)
            if lane == 0:
                out[row] = m + math.log(total)
"""
CAREFUL = """\
                new_m = max(m, warp_max(value))
                total *= math.exp(m - new_m)
                m = new_m"""
ANSWER = """\
                if not cuda.all_sync(ALL_LANES, value < m + float32(10)):
                    new_m = max(m, warp_max(value))
                    total *= math.exp(m - new_m)
                    m = new_m"""

LAZY_LSE = Task(
    name="lazy_lse",
    title="Move the maximum only when it must",
    statement="""
        The kernel writes `log(sum(exp(x[row])))` to `out[row]`, with a warp for each row of the float32 `x`. It is
        right, but it spends five shuffles on the maximum of every 32 values. Keep the old maximum unless it is far too
        small. Some rows hold a value that is hundreds above those before it, and `exp` overflows float32 at about 88.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[
        dict(rows=2, n=512, jump=0),
        dict(rows=3, n=150, jump=300),
        dict(rows=4, n=200, jump=9),
        dict(rows=1, n=1, jump=0),
        dict(rows=2, n=range(65, 96), jump=120),
    ],
    timed=dict(rows=4096, n=4096, jump=0),
    budgets=[
        Budget(
            "shuffles and votes for each ordinary row",
            lambda run: run.trace.shuffles / run.rows,
            at_most=5 + 16 + 5,
            blame="shuffles",
            advice="Five shuffles find the first maximum, and five add the shares. A tile needs only one vote.",
        ),
    ],
    skeleton=KERNEL.format(CAREFUL),
    hints=[
        "A lane can see for itself whether its value is within 10 of `m`. Its weight is then at most about 22,000.",
        """
        Shuffles need the whole warp, so all lanes must take the branch together: `cuda.all_sync(ALL_LANES, safe)` tells
        each of them whether all are safe. The first tile needs no special case, since `m` starts so low.
        """,
    ],
    solution=KERNEL.format(ANSWER),
    explanation="""
        A lane has one value a tile here, so it can vote before it takes the exponential. In `deferred_rescale` it has
        64. Comparing each would cost as much as finding their maximum, so that kernel votes on their sum, afterwards.
    """,
    wrong=[
        Wrong("not cuda.all_sync(ALL_LANES, value < m + float32(10))", "first == 0", "wrong"),
        Wrong("total *= math.exp(m - new_m)", "pass", "wrong"),
        Wrong("m + float32(10)", "m", "shuffles and votes for each ordinary row"),
    ],
)
