"""Lesson 00: a thread for each element, a bounds guard, and float32 constants."""

import numpy as np

from fa_course.exercises.task import Budget, Task, Wrong


def spec(x: np.ndarray) -> np.ndarray:
    return (x[:-2] + x[1:-1] + x[2:]) / 3


def inputs(rng: np.random.Generator, n: int) -> np.ndarray:
    return rng.standard_normal(n + 2, np.float32)


def launch(n: int) -> tuple[int, int]:
    return (n + 63) // 64, 64  # a thread for each of the n outputs, rounded up to whole blocks


SMOOTH = Task(
    name="smooth",
    title="A moving average",
    statement="""
        Smooth the float32 array `x`: `out[i]` is the mean of `x[i]`, `x[i + 1]` and `x[i + 2]`. So `out` has `n`
        elements and `x` has two more. Give each element of `out` to one thread, and keep the arithmetic in float32.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[dict(n=250), dict(n=1), dict(n=64), dict(n=range(257, 320))],
    timed=dict(n=2**22),
    float32_only=True,
    budgets=[
        Budget(
            "lanes at work in an average warp",
            "lanes_per_statement",
            at_least=24,
            blame="warp_statements",
            advice="A few threads are doing all the work. Take the loop away, and let each thread do one element.",
        )
    ],
    skeleton="""
        @cuda.jit
        def smooth(x, out):
            i = ...  # which element is this thread's?
            if ...:  # is there such an element?
                out[i] = ...
    """,
    hints=[
        "`cuda.grid(1)` is the thread's number in the whole grid.",
        "The two arrays differ in length. Which one has an element for every thread that should work?",
        "A float32 divided by a plain `3` is a float64. Write `float32(3)`.",
    ],
    solution="""
        @cuda.jit
        def smooth(x, out):
            i = cuda.grid(1)
            if i < out.size:
                out[i] = (x[i] + x[i + 1] + x[i + 2]) / float32(3)
    """,
    explanation="""
        Three threads read each element of `x`, and that is fine: any number of threads may read the same place. What
        matters is that each element of `out` has just one writer.
    """,
    wrong=[
        Wrong("out.size", "x.size", "out_of_bounds"),
        Wrong("cuda.grid(1)", "cuda.threadIdx.x", "unwritten"),
        Wrong("float32(3)", "3", "float64"),
        Wrong("x[i + 2]", "x[i + 1]", "wrong"),
        Wrong(
            "if i < out.size:",
            "for i in range(out.size if cuda.grid(1) == 0 else 0):",
            "lanes at work in an average warp",
        ),
        Wrong("(x[i] +", "(np.float64(x[i]) +", "float64"),
        Wrong("x[i + 2])", "x[i + 2] * np.exp(float32(0) * x[i]))", "wont_compile"),
    ],
)
