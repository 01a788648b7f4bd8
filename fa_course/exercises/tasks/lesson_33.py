"""Lesson 33: a producer and a consumer on a ring of tiles."""

import numpy as np

from fa_course.exercises.task import Task, Wrong


def spec(x: np.ndarray, n: int) -> np.ndarray:
    return x.sum(axis=1)


def inputs(rng: np.random.Generator, batch: int, n: int) -> tuple[np.ndarray, np.int32]:
    return rng.standard_normal((batch, n, 32), np.float32), np.int32(n)


def launch(batch: int) -> tuple[int, int]:
    return batch, 64  # warp 0 consumes, and warp 1 produces


START = """
        from numba import uint64

        from fa_course.hardware.hopper import swizzled
        from fa_course.kernels.common.pipeline import Ring, acquire, fill, init_ring, release


        @cuda.jit
        def ring_sums(x, n, out):
            ring = Ring(cuda.shared.array((2, 1, 8, 32), float32, alignment=1024), cuda.shared.array((2, 2), uint64))
            matrix, thread, n_tiles = cuda.blockIdx.x, cuda.threadIdx.x, (n + 7) // 8"""

RING_SUMS = Task(
    name="ring_sums",
    title="Mend a pipeline that hangs",
    statement="""
        The kernel adds up the columns of each matrix in `x`, of shape `(batch, n, 32)`. Thread 32 sends tiles of 8 rows
        through a ring of two stages, and warp 0 adds them. It has two bugs, and either would hang a GPU. Read what the
        emulator says about who waits for what, and mend both.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    maps=dict(x=8),
    shapes=[dict(batch=1, n=40), dict(batch=2, n=3), dict(batch=2, n=range(49, 56))],
    timed=dict(batch=1024, n=512),
    skeleton=START
    + """
            if thread == 0:
                init_ring(ring, 2)
            cuda.syncthreads()  # the barriers are ready
            if thread == 32:
                for count in range(n_tiles):
                    fill(ring, count, x, (matrix, count * 8, 0))
            elif thread < 32:
                total = float32(0)
                for count in range(n_tiles):
                    tile = ring.tiles[acquire(ring, count)]
                    for row in range(8):
                        total += tile[swizzled(tile, row, thread)]
                out[matrix, thread] = total
    """,
    hints=[
        "The producer stops at the third tile, which needs the first stage again. Who tells it that the stage is free?",
        "`init_ring` takes the number of warps that *use* each tile.",
        "Only lane 0 releases. After a product the lanes are in step, but here you need a `cuda.syncwarp()` first.",
    ],
    solution=START
    + """
            if thread == 0:
                init_ring(ring, 1)
            cuda.syncthreads()  # the barriers are ready
            if thread == 32:
                for count in range(n_tiles):
                    fill(ring, count, x, (matrix, count * 8, 0))
            elif thread < 32:
                total = float32(0)
                for count in range(n_tiles):
                    tile = ring.tiles[acquire(ring, count)]
                    for row in range(8):
                        total += tile[swizzled(tile, row, thread)]
                    cuda.syncwarp()  # every lane is done with the tile
                    release(ring, count)
                out[matrix, thread] = total
    """,
    explanation="""
        With at most two tiles, no stage is used again, and the broken kernel works. Test a ring on several laps.
    """,
    wrong=[
        Wrong("init_ring(ring, 1)", "init_ring(ring, 2)", "deadlock"),
        Wrong("release(ring, count)", "pass", "deadlock"),
        Wrong("cuda.syncwarp()", "pass", "race"),
    ],
)
