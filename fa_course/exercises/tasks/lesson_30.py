"""Lesson 30: a tile in and out by the copy engine."""

import numpy as np

from fa_course.exercises.task import Task, Wrong


def spec(x: np.ndarray) -> np.ndarray:
    return np.roll(x, 1, axis=1)


def inputs(rng: np.random.Generator, n: int) -> np.ndarray:
    return rng.standard_normal((n, 32), np.float32)


def launch(n: int) -> tuple[int, int]:
    return -(-n // 8), 256  # a block for every 8 rows, and a thread for each element


START = """
        from numba import uint64

        from fa_course.hardware import hopper


        @cuda.jit
        def roll_rows(x, out):
            x_tile = cuda.shared.array((1, 8, 32), float32, alignment=1024)
            out_tile = cuda.shared.array((1, 8, 32), float32, alignment=1024)
            landed = cuda.shared.array(1, uint64)
            corner = cuda.blockIdx.x * 8, 0
            row, column = divmod(cuda.threadIdx.x, 32)
            if cuda.threadIdx.x == 0:
                hopper.init_barrier(landed, 0, 1)
                hopper.proxy_fence()"""

ROLL_ROWS = Task(
    name="roll_rows",
    title="There and back, by the copy engine",
    statement="""
        Move each element of `x`, of shape `(n, 32)`, one column to the right, and the last column round to the first.
        `x` and `out` arrive as tensor maps for tiles of 8 rows, so only the copy engine can reach them. `n` need not be
        a multiple of 8, and your kernel needs no guard for that.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    maps=dict(x=8, out=8),
    shapes=[dict(n=16), dict(n=1), dict(n=range(17, 24))],
    timed=dict(n=2**18),
    skeleton=START
    + """
                ...  # say how many bytes will come, and start the copy
            cuda.syncthreads()  # the barrier is ready
            ...  # wait for the tile, and move this thread's element to out_tile
            ...  # make out_tile ready for the copy engine
            if cuda.threadIdx.x == 0:
                ...  # send it out
    """,
    hints=[
        "The tile is 8 lines of 128 bytes. All of them are counted, even those beyond the end of the array.",
        "Both tiles are swizzled: `tile[hopper.swizzled(tile, row, column)]` is the element at that row and column.",
        "Each thread fences its own write, then the block meets, and thread 0 must not leave before its copy has.",
    ],
    solution=START
    + """
                hopper.arrive_expecting(landed, 0, 8 * 128)
                hopper.copy_tile_in(x_tile, x, corner, landed, 0)
            cuda.syncthreads()  # the barrier is ready
            hopper.wait_phase(landed, 0, 0)
            value = x_tile[hopper.swizzled(x_tile, row, column)]
            out_tile[hopper.swizzled(out_tile, row, (column + 1) % 32)] = value
            hopper.proxy_fence()  # of this thread's write
            cuda.syncthreads()  # the tile is complete
            if cuda.threadIdx.x == 0:
                hopper.copy_tile_out(out, corner, out_tile)
                hopper.wait_tiles_out()
    """,
    explanation="""
        Tiles this small are for learning. A block moves 1 KiB, so its time goes on starting, setting up and waiting.
    """,
    wrong=[
        Wrong("8 * 128", "16 * 128", "deadlock"),
        Wrong("hopper.wait_phase(landed, 0, 0)", "pass", "race"),
        Wrong("hopper.proxy_fence()  # of", "# of", "race"),
        Wrong("hopper.swizzled(x_tile, row, column)", "0, row, column", "wrong"),
    ],
)
