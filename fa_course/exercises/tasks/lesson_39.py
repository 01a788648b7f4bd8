"""Lesson 39: the gradient of a softmax, from recomputed weights."""

import numpy as np

from fa_course.exercises.task import Budget, Task, Wrong


def spec(scores: np.ndarray, lse: np.ndarray, d_weights: np.ndarray) -> np.ndarray:
    weights = np.exp(scores - lse[:, None])
    return weights * (d_weights - (weights * d_weights).sum(axis=1, keepdims=True))


def inputs(rng: np.random.Generator, rows: int, n: int) -> tuple[np.ndarray, ...]:
    scores, d_weights = rng.standard_normal((2, rows, n), np.float32)
    scores[::2] += 100  # exp(score) alone would overflow
    return scores, np.logaddexp.reduce(scores.astype(np.float64), axis=1).astype(np.float32), d_weights


def launch(rows: int, n: int) -> tuple[int, int]:
    return rows, 32  # a warp for each row


KERNEL = """
        import math

        from fa_course.kernels.common.warp import warp_sum


        @cuda.jit
        def softmax_backward(scores, lse, d_weights, out):
            row, lane = cuda.blockIdx.x, cuda.threadIdx.x
{}
"""
ANSWER = """\
            shift, delta = lse[row], float32(0)
            for j in range(lane, scores.shape[1], 32):
                delta += math.exp(scores[row, j] - shift) * d_weights[row, j]
            delta = warp_sum(delta)
            for j in range(lane, scores.shape[1], 32):
                out[row, j] = math.exp(scores[row, j] - shift) * (d_weights[row, j] - delta)"""

SOFTMAX_BACKWARD = Task(
    name="softmax_backward",
    title="The gradient of a softmax",
    statement="""
        `scores` and `d_weights` have shape `(rows, n)`, and `lse` holds each row's log-sum-exp. Write the gradient by
        the scores to `out`: `p * (d_weights - delta)`, where `p` is the row's softmax and `delta` is the row's sum of
        `p * d_weights`. Each block is one warp, and has one row.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[dict(rows=4, n=128), dict(rows=3, n=5), dict(rows=range(2, 7), n=range(65, 96))],
    timed=dict(rows=16384, n=1024),
    budgets=[
        Budget(
            "reads of each score",
            lambda run: run.of("scores").global_load_sectors * 8 / (run.rows * run.n),
            at_most=2,
            blame="global_load_sectors",
            advice="`lse` saves the passes for the maximum and the sum. Let the lanes share one pass for `delta`.",
        )
    ],
    skeleton=KERNEL.format("            ...  # one pass for delta, and one for the result"),
    hints=[
        "A weight is `math.exp(scores[row, j] - lse[row])`. It needs no maximum, and no division.",
        "Each lane takes the columns `range(lane, n, 32)`, and `warp_sum` adds up the lanes' shares of `delta`.",
        "Work each weight out again in the second pass. A row of any length cannot be kept in registers.",
    ],
    solution=KERNEL.format(ANSWER),
    explanation="""
        No result can be written until `delta` is known, so the row is read twice. In attention, that first pass would
        mean two more matrix products. Taking `delta` from `d_out * out` avoids them.
    """,
    wrong=[
        Wrong("delta = warp_sum(delta)", "pass", "wrong"),
        Wrong("(d_weights[row, j] - delta)", "d_weights[row, j]", "wrong"),
        Wrong(
            ("range(lane, scores.shape[1], 32):\n        delta", "delta = warp_sum(delta)"),
            ("range(scores.shape[1]):\n        delta", "pass"),
            "reads of each score",
        ),
    ],
)
