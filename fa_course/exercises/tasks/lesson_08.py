"""Lesson 08: a loop over tiles that the whole block shares."""

import numpy as np

from fa_course.exercises.task import Budget, Task, Wrong


def spec(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.abs(points[:, None] - others).min(axis=1)


def inputs(rng: np.random.Generator, n: int, n_others: int, apart: float = 0) -> tuple[np.ndarray, np.ndarray]:
    return rng.standard_normal(n, np.float32), apart + rng.standard_normal(n_others, np.float32)


def launch(n: int, n_others: int) -> tuple[int, int]:
    return (n + 63) // 64, 64  # a thread for each point


NEAREST = Task(
    name="nearest",
    title="The nearest neighbour",
    statement="""
        `points` and `others` are float32 positions on a line. Set `out[i]` to the distance from `points[i]` to the
        nearest of `others`. Let each block bring `others` into shared memory, 64 at a time.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[
        dict(n=128, n_others=192),
        dict(n=3, n_others=70),
        dict(n=70, n_others=1),
        dict(n=range(130, 190), n_others=range(130, 190)),
        dict(n=3, n_others=5, apart=1e37),
    ],
    timed=dict(n=16384, n_others=1024),
    budgets=[
        Budget(
            "reads of `others` by each block",
            lambda run: run.of("others").global_load_sectors * 8 / (run.n_others * (run.n // 64)),
            at_most=1,
            blame="global_load_sectors",
            advice="Each thread should load one element of each tile, and then read all 64 from shared memory.",
        ),
        Budget(
            "reads of each element of `points`",
            lambda run: run.of("points").global_load_bytes / (4 * run.n),
            at_most=1,
            blame="global_load_bytes",
            advice="Load the thread's own point before the loops, and keep it in a variable.",
        ),
    ],
    skeleton="""
        @cuda.jit
        def nearest(points, others, out):
            tile = cuda.shared.array(64, float32)
            i, thread = cuda.grid(1), cuda.threadIdx.x
            point = points[min(i, len(points) - 1)]  # a thread with no point of its own stays to help
            best = float32(np.inf)
            for first in range(0, len(others), 64):
                tile[thread] = ...  # this thread's part of the tile, if there is one
                ...  # wait, compare `point` with the whole tile, and wait again
            if i < len(points):
                out[i] = best
    """,
    hints=[
        "Thread `thread` loads `others[first + thread]`. Guard that load, but keep the barriers outside the guard.",
        "The last tile has only `len(others) - first` elements. Stop there, or you will compare with leftovers.",
        "One barrier says that the tile is full, and another that it is free to be overwritten.",
    ],
    solution="""
        @cuda.jit
        def nearest(points, others, out):
            tile = cuda.shared.array(64, float32)
            i, thread = cuda.grid(1), cuda.threadIdx.x
            point = points[min(i, len(points) - 1)]  # a thread with no point of its own stays to help
            best = float32(np.inf)
            for first in range(0, len(others), 64):
                if first + thread < len(others):
                    tile[thread] = others[first + thread]
                cuda.syncthreads()  # the tile is full
                for j in range(min(64, len(others) - first)):
                    best = min(best, abs(point - tile[j]))
                cuda.syncthreads()  # the tile is free
            if i < len(points):
                out[i] = best
    """,
    explanation="""
        All the lanes read the same `tile[j]`, which is a broadcast and takes one wavefront. Filling the end of the last
        tile with infinity would work too, and would let the inner loop always run to 64. Zeros would not.
    """,
    wrong=[
        Wrong("        cuda.syncthreads()  # the tile is full\n", "", "race"),
        Wrong("        cuda.syncthreads()  # the tile is free\n", "", "race"),
        Wrong("range(min(64, len(others) - first))", "range(64)", "uninitialized"),
        Wrong("if first + thread < len(others):", "if thread < len(others):", "out_of_bounds"),
        Wrong("point - tile[j]", "point - others[first + j]", "reads of `others` by each block"),
        Wrong("point - tile[j]", "points[min(i, len(points) - 1)] - tile[j]", "reads of each element of `points`"),
        Wrong("float32(np.inf)", "float32(1e30)", "wrong"),
    ],
)
