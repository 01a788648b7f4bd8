"""Lesson 09: swapping two loops, so that the outer one can become the grid."""

import numpy as np

from fa_course.exercises.task import Budget, Run, Task, Wrong


def spec(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return np.exp(-((points[:, None] - centres) ** 2)).sum(axis=1)


def inputs(rng: np.random.Generator, n: int, n_centres: int) -> tuple[np.ndarray, np.ndarray]:
    return rng.standard_normal(n, np.float32), rng.standard_normal(n_centres, np.float32)


def launch(n: int, n_centres: int) -> tuple[int, int]:
    return (n + 63) // 64, 64  # enough blocks to give each point a thread


def blocks_that_write(run: Run) -> int:
    out = run.trace.arrays[run.names["out"]]
    return len(np.unique(out.last_writer // out.threads_per_block))


DENSITY = Task(
    name="density",
    title="Swap the loops",
    statement="""
        Put a bell curve on each of `centres`, and set `out[i]` to their total height at `points[i]`. The kernel below
        is right, but it has the centres outside and the points inside, so it can use only one of the blocks that it is
        given. Rewrite it so that every block works, and no sum is put away before it is finished.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[
        dict(n=256, n_centres=128),
        dict(n=3, n_centres=70),
        dict(n=70, n_centres=1),
        dict(n=range(65, 128), n_centres=range(130, 150)),
    ],
    timed=dict(n=16384, n_centres=512),
    budgets=[
        Budget(
            "blocks writing to `out`",
            blocks_that_write,
            at_least=4,
            advice="The points do not depend on each other. Let the grid take the place of the loop over them.",
        ),
        Budget(
            "writes of each element of `out`",
            lambda run: run.of("out").global_store_bytes / (4 * run.n),
            at_most=1,
            blame="global_store_bytes",
            advice="A thread now has one point, so its total can stay in a register until the last tile is done.",
        ),
        Budget(
            "reads of `centres` by each block",
            lambda run: run.of("centres").global_load_sectors * 8 / (run.n_centres * (run.n // 64)),
            at_most=1,
            blame="global_load_sectors",
            advice="Keep the tile: the threads of a block should still share their loads of `centres`.",
        ),
    ],
    skeleton="""
        import math


        @cuda.jit
        def density(points, centres, out):
            tile = cuda.shared.array(64, float32)
            thread = cuda.threadIdx.x
            if cuda.blockIdx.x > 0:
                return  # a second block would race with the first for `out`
            for first in range(0, len(centres), 64):
                if first + thread < len(centres):
                    tile[thread] = centres[first + thread]
                cuda.syncthreads()
                for i in range(thread, len(points), 64):
                    point = points[i]
                    total = out[i] if first > 0 else float32(0)
                    for j in range(min(64, len(centres) - first)):
                        total += math.exp(-((point - tile[j]) ** 2))
                    out[i] = total
                cuda.syncthreads()
    """,
    hints=[
        "Imagine the loop over `i` outside. Its turns do not depend on each other, so it can be the grid.",
        "With `i = cuda.grid(1)`, the point and its total are set up before the loop over the tiles.",
        "The last block may have threads with no point. They must still load their part of each tile.",
    ],
    solution="""
        import math


        @cuda.jit
        def density(points, centres, out):
            tile = cuda.shared.array(64, float32)
            i, thread = cuda.grid(1), cuda.threadIdx.x
            point = points[min(i, len(points) - 1)]
            total = float32(0)
            for first in range(0, len(centres), 64):
                if first + thread < len(centres):
                    tile[thread] = centres[first + thread]
                cuda.syncthreads()
                for j in range(min(64, len(centres) - first)):
                    total += math.exp(-((point - tile[j]) ** 2))
                cuda.syncthreads()
            if i < len(points):
                out[i] = total
    """,
    explanation="""
        `centres` is now read once by every block, where before it was read once in all. That is the price of the swap,
        and it buys a block for every 64 points.
    """,
    wrong=[
        Wrong("cuda.grid(1), cuda", "cuda.threadIdx.x, cuda", "unwritten"),
        Wrong("point = points[min(i, len(points) - 1)]", "point = points[i]", "out_of_bounds"),
        Wrong(
            "    if i < len(points):\n        out[i] = total",
            "        if i < len(points):\n            out[i] = total",
            "writes of each element of `out`",
        ),
        Wrong("point - tile[j]", "point - centres[first + j]", "reads of `centres` by each block"),
    ],
)
