"""Lesson 42: the gradient of a parameter that every token uses."""

import numpy as np

from fa_course.exercises.task import Budget, Task, Wrong

ROWS_PER_BLOCK = 32


def spec(d_out: np.ndarray, x: np.ndarray) -> np.ndarray:
    return (d_out * x).sum(axis=0)


def inputs(rng: np.random.Generator, tokens: int, width: int) -> tuple[np.ndarray, ...]:
    return tuple(rng.standard_normal((2, tokens, width), np.float32))


def launch(tokens: int, width: int) -> tuple[tuple[int, int], int]:
    return ((width + 63) // 64, (tokens + 31) // 32), 64


KERNEL = """
        @cuda.jit
        def gain_gradient(d_out, x, d_gain):
            column, first_token = cuda.grid(1), cuda.blockIdx.y * 32
{}
"""
ANSWER = """\
            if column < x.shape[1]:
                total = float32(0)
                for token in range(first_token, min(first_token + 32, x.shape[0])):
                    total += d_out[token, column] * x[token, column]
                cuda.atomic.add(d_gain, column, total)"""

GAIN_GRADIENT = Task(
    name="gain_gradient",
    title="The gradient of a gain",
    statement="""
        A layer computes `out[token, column] = x[token, column] * gain[column]`, as the end of a layer norm does. Given
        `d_out` and `x`, of shape `(tokens, width)`, add the gradient by `gain` to `d_gain`, which starts at zero. Each
        thread has one column, and each block 32 of the tokens.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[dict(tokens=96, width=128), dict(tokens=5, width=3), dict(tokens=range(65, 96), width=range(65, 100))],
    timed=dict(tokens=16384, width=1024),
    out_starts_at=0,
    budgets=[
        Budget(
            "atomics for each thread",
            lambda run: run.trace.atomics * ROWS_PER_BLOCK / (run.tokens * run.width),
            at_most=1,
            blame="atomics",
            advice="Sum the block's tokens in a register first.",
        )
    ],
    skeleton=KERNEL.format("            ...  # how does the loss change with gain[column]?"),
    hints=[
        "Raising `gain[column]` by a little raises `out[token, column]` by `x[token, column]` times as much.",
        "That happens for every token, so the gradient is a sum over them, of `d_out * x`.",
        "The last block may have fewer than 32 tokens, and other blocks add to the same column.",
    ],
    solution=KERNEL.format(ANSWER),
    explanation="""
        What is shared on the way forward is summed on the way back. A gain serves all tokens, as a key serves all
        queries, so its gradient needs atomics or a second pass.
    """,
    wrong=[
        Wrong("cuda.atomic.add(d_gain, column, total)", "d_gain[column] += total", "race"),
        Wrong(" * x[token, column]", "", "wrong"),
        Wrong(
            "total += d_out[token, column] * x[token, column]",
            "cuda.atomic.add(d_gain, column, d_out[token, column] * x[token, column])",
            "atomics for each thread",
        ),
    ],
)
