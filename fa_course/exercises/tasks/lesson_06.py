"""Lesson 06: a weighted sum that follows the running maximum."""

import numpy as np

from fa_course.exercises.task import Budget, Task, Wrong


def spec(s: np.ndarray, v: np.ndarray) -> np.ndarray:
    weights = np.exp(s - s.max(axis=1, keepdims=True))
    return weights @ v / weights.sum(axis=1, keepdims=True)


def inputs(
    rng: np.random.Generator, nq: int, nk: int, d: int, spread: int = 2, centre: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    scores = centre + spread * rng.standard_normal((nq, nk), np.float32)
    return scores, rng.standard_normal((nk, d), np.float32)


def launch(nq: int) -> tuple[int, int]:
    return (nq + 3) // 4, 128  # four warps a block, and a warp for each row


SOFTMAX_TIMES_V = Task(
    name="softmax_times_v",
    title="Softmax times V, in one pass",
    statement="""
        The scores `s` are `(nq, nk)` and the values `v` are `(nk, d)`, with `d` at most 32. Set `out` to the softmax of
        each row of `s`, times `v`. A warp owns a row of `out`, and a lane one column of it. Go over the keys once, and
        expect some scores to be far too large for `math.exp`.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[
        dict(nq=8, nk=48, d=32),
        dict(nq=5, nk=1, d=3),
        dict(nq=range(9, 20), nk=range(33, 70), d=range(5, 32), spread=100),
        dict(nq=2, nk=5, d=4, centre=-1e37),
    ],
    timed=dict(nq=4096, nk=1024, d=32),
    budgets=[
        Budget(
            "reads of each score",
            lambda run: run.of("s").global_load_sectors / (run.nq * run.nk),
            at_most=1,
            blame="global_load_sectors",
            advice="Do not look for the maximum first. Load a score once, and rescale the sums if it is a record.",
        ),
        Budget(
            "writes of each element of `out`",
            lambda run: run.of("out").global_store_bytes / (4 * run.nq * run.d),
            at_most=1,
            blame="global_store_bytes",
            advice="Keep the weighted sum in a variable, and store it after the last key.",
        ),
    ],
    skeleton="""
        import math

        from fa_course.kernels.common.constants import LOWEST


        @cuda.jit
        def softmax_times_v(s, v, out):
            row, column = cuda.grid(1) // 32, cuda.threadIdx.x % 32
            if row >= out.shape[0] or column >= out.shape[1]:
                return  # there are no shuffles here, so spare lanes may leave
            row_max, row_sum, o = LOWEST, float32(0), float32(0)
            for key in range(s.shape[1]):
                score = s[row, key]
                ...  # if it is a new maximum, rescale
                weight = math.exp(...)
                ...  # add this key to both sums
            out[row, column] = o / row_sum
    """,
    hints=[
        "Two things were computed against the old maximum: `row_sum` and `o`. Both need the same factor.",
        "The factor is `math.exp(row_max - score)`. Work it out before you overwrite `row_max`.",
    ],
    solution="""
        import math

        from fa_course.kernels.common.constants import LOWEST


        @cuda.jit
        def softmax_times_v(s, v, out):
            row, column = cuda.grid(1) // 32, cuda.threadIdx.x % 32
            if row >= out.shape[0] or column >= out.shape[1]:
                return  # there are no shuffles here, so spare lanes may leave
            row_max, row_sum, o = LOWEST, float32(0), float32(0)
            for key in range(s.shape[1]):
                score = s[row, key]
                if score > row_max:
                    rescale = math.exp(row_max - score)
                    row_max, row_sum, o = score, row_sum * rescale, o * rescale
                weight = math.exp(score - row_max)
                row_sum += weight
                o += weight * v[key, column]
            out[row, column] = o / row_sum
    """,
    explanation="""
        The `if` only saves work. You could take `max` and rescale at every key, as lesson 05 did: the factor is 1
        whenever the maximum has not moved.
    """,
    wrong=[
        Wrong("o * rescale", "o", "wrong"),
        Wrong("row_sum * rescale", "row_sum", "wrong"),
        Wrong(("if score > row_max:", "score - row_max"), ("if False:", "score"), "nan"),
        Wrong(
            "    for key in range(s.shape[1]):\n",
            "    for key in range(s.shape[1]):\n        row_max = max(row_max, s[row, key])\n"
            "    for key in range(s.shape[1]):\n",
            "reads of each score",
        ),
        Wrong("    out[row, column] =", "        out[row, column] =", "writes of each element of `out`"),
        Wrong("= LOWEST,", "= float32(-1e30),", "nan"),
    ],
)
