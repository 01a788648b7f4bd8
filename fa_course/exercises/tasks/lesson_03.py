"""Lesson 03: a thread for each row, sums in a local array, and a count of sectors."""

import numpy as np

from fa_course.exercises.task import Budget, Task, Wrong


def spec(p: np.ndarray, v: np.ndarray) -> np.ndarray:
    return p @ v


def inputs(rng: np.random.Generator, nq: int, nk: int) -> tuple[np.ndarray, np.ndarray]:
    return rng.dirichlet(np.ones(nk), nq).astype(np.float32), rng.standard_normal((nk, 8), np.float32)


def launch(nq: int, nk: int) -> tuple[int, int]:
    return (nq + 63) // 64, 64  # a thread for each query


WEIGHTED_VALUES = Task(
    name="weighted_values",
    title="The second half of attention",
    statement="""
        The weights `p` have shape `(nq, nk)` and the values `v` have shape `(nk, 8)`. Compute `out = p @ v` with a
        thread for each row. Before you write anything, look across the warp: how many sectors does one request for `p`
        cost, and one for `v`? The budget leaves room for the costly one only once for each key.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[dict(nq=64, nk=16), dict(nq=1, nk=1), dict(nq=range(65, 100), nk=range(17, 40))],
    timed=dict(nq=32768, nk=128),
    budgets=[
        Budget(
            "sectors stored for each row",
            lambda run: run.trace.global_store_sectors / run.nq,
            at_most=8,
            blame="global_store_sectors",
            advice="Keep the row's 8 sums in a local array, and store them when they are finished.",
        ),
        Budget(
            "sectors loaded for each warp and key",
            lambda run: run.trace.global_load_sectors / (run.nq / 32 * run.nk),
            at_most=40,
            blame="global_load_sectors",
            advice="A load of `p` costs 32 sectors and a load of `v` costs 1. Use each weight for all 8 columns.",
        ),
    ],
    skeleton="""
        @cuda.jit
        def weighted_values(p, v, out):
            nq, nk = p.shape
            row = cuda.grid(1)
            if row >= nq:
                return
            ...  # add up the rows of v, each times its weight, and store the 8 sums
    """,
    hints=[
        "`cuda.local.array(8, float32)` holds the sums. It starts as rubbish, so set it to zero.",
        "Put the loop over the keys outside and the loop over the columns inside. Load the weight between the two.",
    ],
    solution="""
        @cuda.jit
        def weighted_values(p, v, out):
            nq, nk = p.shape
            row = cuda.grid(1)
            if row >= nq:
                return
            o_local = cuda.local.array(8, float32)
            for column in range(8):
                o_local[column] = float32(0)
            for key in range(nk):
                weight = p[row, key]
                for column in range(8):
                    o_local[column] += weight * v[key, column]
            for column in range(8):
                out[row, column] = o_local[column]
    """,
    explanation="""
        For each key, a warp makes one scattered request for `p` and 8 broadcasts from `v`: 32 + 8 = 40 sectors. With
        the loops the other way round you would need no local array, but each column would load the weights again, for
        8 × (32 + 1) = 264.
    """,
    wrong=[
        Wrong("weight * v", "p[row, key] * v", "sectors loaded for each warp and key"),
        Wrong("o_local[column] = float32(0)", "pass", "uninitialized"),
        Wrong("row >= nq", "row > nq", "out_of_bounds"),
        Wrong(
            "* v[key, column]\n",
            "* v[key, column]\n            out[row, column] = o_local[column]\n",
            "sectors stored for each row",
        ),
    ],
)
