"""Lesson 01: the same arithmetic for fewer bytes."""

import numpy as np

from fa_course.exercises.task import Budget, Task, Wrong


def spec(x: np.ndarray) -> np.ndarray:
    guess = x
    for _ in range(6):
        guess = (guess + x / guess) * 0.5
    return guess


def inputs(rng: np.random.Generator, n: int) -> np.ndarray:
    return rng.uniform(1, 1000, n).astype(np.float32)


def launch(n: int) -> tuple[int, int]:
    return (n + 127) // 128, 128


NEWTON_ROOT = Task(
    name="newton_root",
    title="The same arithmetic for fewer bytes",
    statement="""
        Newton's method improves a guess at the square root of `x` by averaging the guess with `x / guess`. This kernel
        takes six such steps for each element. Work out how many bytes a thread loads and stores, and run the cell to
        see if you were right. Then change the kernel so that it moves as few as it possibly can.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[dict(n=256), dict(n=1), dict(n=range(129, 250))],
    timed=dict(n=2**22),
    float32_only=True,
    budgets=[
        Budget(
            "bytes moved for each element",
            lambda run: (run.trace.global_load_bytes + run.trace.global_store_bytes) / run.n,
            at_most=8,
            blame="global_load_bytes",
            advice="Every `x[i]` and `out[i]` is a trip to global memory. A variable lives in a register.",
        )
    ],
    skeleton="""
        @cuda.jit
        def newton_root(x, out):
            i = cuda.grid(1)
            if i < out.size:
                out[i] = x[i]
                for _ in range(6):
                    out[i] = (out[i] + x[i] / out[i]) * float32(0.5)
    """,
    hints=[
        "The least is one load and one store: 8 bytes. Neither can be inside the loop.",
        "You need two variables, one for the number and one for the guess.",
    ],
    solution="""
        @cuda.jit
        def newton_root(x, out):
            i = cuda.grid(1)
            if i < out.size:
                number = x[i]
                guess = number
                for _ in range(6):
                    guess = (guess + number / guess) * float32(0.5)
                out[i] = guess
    """,
    explanation="""
        The first version asks for 8 + 6 × 16 = 104 bytes, so this one has 13 times its arithmetic intensity. A GPU
        would not be 13 times faster, since the compiler and the caches save many of the repeated trips. But the
        compiler cannot save them all: for all it knows `x` and `out` are the same array, so after each store it has to
        load `x[i]` again.
    """,
    wrong=[
        Wrong("number / guess", "x[i] / guess", "bytes moved for each element"),
        Wrong("number / guess", "guess / guess", "wrong"),
        Wrong("float32(0.5)", "0.5", "float64"),
        Wrong("number = x[i]", "number = np.float64(x[i])", "float64"),
    ],
)
