"""Lesson 41: a product over the rows of two tiles, added to global memory by the copy engine."""

import numpy as np

from fa_course.exercises.task import Task, Wrong


def spec(x: np.ndarray, d_out: np.ndarray) -> np.ndarray:
    return x.T @ d_out


def inputs(rng: np.random.Generator, n: int) -> tuple[np.ndarray, ...]:
    return tuple(rng.standard_normal((n, columns)).astype(np.float16) for columns in (64, 32))


def launch(n: int) -> tuple[int, int]:
    return -(-n // 64), 128  # a warpgroup for every 64 tokens


START = """
        from numba import uint64
        from numba.types import float16

        from fa_course.hardware import hopper, unroll
        from fa_course.kernels.common.warpgroup import column_of, half_of, row_of


        @cuda.jit
        def weight_gradient(x, d_out, out):
            x_tile = cuda.shared.array((1, 64, 64), float16, alignment=1024)
            d_out_tile = cuda.shared.array((1, 64, 64), float16, alignment=1024)
            out_tile = cuda.shared.array((1, 64, 32), float32, alignment=1024)
            landed, corner, warp = cuda.shared.array(1, uint64), (cuda.blockIdx.x * 64, 0), cuda.threadIdx.x // 32
            if cuda.threadIdx.x == 0:
                hopper.init_barrier(landed, 0, 1)
                hopper.proxy_fence()
                hopper.arrive_expecting(landed, 0, 2 * 64 * 128)
                hopper.copy_tile_in(x_tile, x, corner, landed, 0)
                hopper.copy_tile_in(d_out_tile, d_out, corner, landed, 0)
            cuda.syncthreads()  # the barrier is ready
            hopper.wait_phase(landed, 0, 0)
            acc = hopper.accumulator(32)"""

WEIGHT_GRADIENT = Task(
    name="weight_gradient",
    title="The gradient of a linear layer",
    statement="""
        For `y = x @ w`, the gradient of `w` is `x.T @ d_out`, a sum over all `n` tokens. Each block has 64 of them.
        Compute its share, of 64 x 32, and have the copy engine add that to `out`, which starts at zero.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    maps=dict(x=64, d_out=64, out=64),
    out_starts_at=0,
    shapes=[dict(n=128), dict(n=3), dict(n=range(130, 190))],
    timed=dict(n=2**16),
    skeleton=START
    + """
            ...  # acc = x_tile.T @ d_out_tile
            ...  # write it to out_tile
            if cuda.threadIdx.x == 0:
                ...  # add that to out
    """,
    hints=[
        "`hopper.start_product_left_transposed(acc, a, b, add)` starts `a.T @ b`.",
        "The way out is lesson 30's, fence and barrier included, with `hopper.add_tile_out` for `copy_tile_out`.",
    ],
    solution=START
    + """
            hopper.start_product_left_transposed(acc, x_tile, d_out_tile, False)
            hopper.finish_product(acc, 0)
            for e in unroll(range(len(acc))):
                out_tile[hopper.swizzled(out_tile, warp * 16 + row_of(half_of(e)), column_of(e))] = acc[e]
            hopper.proxy_fence()  # of this thread's writes
            cuda.syncthreads()  # the tile is complete
            if cuda.threadIdx.x == 0:
                hopper.add_tile_out(out, (0, 0), out_tile)
                hopper.wait_tiles_out()
    """,
    explanation="""
        Rows beyond `n` arrive as zeros, and add nothing. Every block adds to the same 8 KiB, and those additions take
        turns: for speed, a block would first add up many tiles in its accumulator.
    """,
    wrong=[
        Wrong("add_tile_out", "copy_tile_out", "race"),
        Wrong("start_product_left_transposed", "start_product", "wrong"),
        Wrong("hopper.proxy_fence()  # of", "# of", "race"),
    ],
)
