"""Lesson 21: a pipeline of async copies through two buffers."""

import numpy as np

from fa_course.exercises.task import Budget, Task, Wrong


def spec(x: np.ndarray) -> np.ndarray:
    return x.sum(axis=1)


def inputs(rng: np.random.Generator, batch: int, n: int) -> np.ndarray:
    return rng.standard_normal((batch, n, 128), np.float32)


def launch(batch: int, n: int) -> tuple[int, int]:
    return batch, 128  # a block for each matrix, and a thread for each column


STREAMED_SUMS = Task(
    name="streamed_sums",
    title="Two buffers, filled in the background",
    statement="""
        The kernel adds up the columns of each float32 matrix in `x`, of shape `(batch, n, 128)`. Tiles of 4 rows pass
        through shared memory: a thread copies one vector of the tile, and then adds one column. It is right, but it
        waits for every tile. Use async copies and two buffers, so that the next tile is on its way while this one is
        added, with one barrier for each tile.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[dict(batch=2, n=32), dict(batch=3, n=13), dict(batch=1, n=1), dict(batch=2, n=range(17, 20))],
    timed=dict(batch=128, n=1024),
    budgets=[
        Budget(
            "loads from global memory that are not async copies",
            lambda run: run.trace.global_load_requests - run.trace.async_copies,
            at_most=0,
            blame="global_load_requests",
            advice="`copy_async(tile, to, x, at)` does the work of `store16(tile, to, load16(x, at))`.",
        ),
        Budget(
            "barriers for each tile",
            lambda run: run.trace.barriers * 4 / (run.batch * run.n),
            at_most=1,
            blame="barriers",
            advice="With two buffers, one barrier says that this tile is complete and that the last one is free.",
        ),
    ],
    skeleton="""
        from fa_course.hardware import load16, store16


        @cuda.jit
        def streamed_sums(x, out):
            tile = cuda.shared.array((4, 128), float32, alignment=16)
            matrix, n, thread = cuda.blockIdx.x, x.shape[1], cuda.threadIdx.x
            row, column = thread // 32, thread % 32 * 4  # of the vector that this thread copies
            total = float32(0)
            for first in range(0, n, 4):
                if first + row < n:
                    store16(tile, (row, column), load16(x, (matrix, first + row, column)))
                cuda.syncthreads()  # the tile is complete
                for i in range(min(4, n - first)):
                    total += tile[i, thread]
                cuda.syncthreads()  # everyone is done with it
            out[matrix, thread] = total
    """,
    hints=[
        "Give the shared array the shape `(2, 4, 128)`, and start to copy the first tile before the loop.",
        """
        Each turn is: wait, barrier, start and commit the copy of the *next* tile into the other buffer, and then add up
        this one. Why is it not safe to start that copy before the barrier?
        """,
    ],
    solution="""
        from fa_course.hardware import commit_copies, copy_async, wait_copies


        @cuda.jit
        def streamed_sums(x, out):
            tiles = cuda.shared.array((2, 4, 128), float32, alignment=16)
            matrix, n, thread = cuda.blockIdx.x, x.shape[1], cuda.threadIdx.x
            row, column = thread // 32, thread % 32 * 4  # of the vector that this thread copies
            total = float32(0)
            if row < n:
                copy_async(tiles, (0, row, column), x, (matrix, row, column))
            commit_copies()
            for first in range(0, n, 4):
                buffer = first // 4 % 2
                wait_copies(0)
                cuda.syncthreads()  # this tile is complete, and everyone is done with the other buffer
                if first + 4 + row < n:
                    copy_async(tiles, (1 - buffer, row, column), x, (matrix, first + 4 + row, column))
                commit_copies()
                for i in range(min(4, n - first)):
                    total += tiles[buffer, i, thread]
            out[matrix, thread] = total
    """,
    explanation="""
        The copy starts after the barrier, because until then a slower warp may still be reading that buffer. Four
        additions cover little of a copy's latency. With more buffers you could keep several groups in flight, and that
        is what `wait_copies(1)` and beyond are for.
    """,
    wrong=[
        Wrong("wait_copies(0)", "pass", "race"),
        Wrong("wait_copies(0)", "wait_copies(1)", "race"),
        Wrong("1 - buffer", "buffer", "race"),
        Wrong("if first + 4 + row < n:", "if first + row < n:", "out_of_bounds"),
        Wrong("    out[matrix", "        cuda.syncthreads()\n    out[matrix", "barriers for each tile"),
    ],
)
