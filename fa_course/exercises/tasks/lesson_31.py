"""Lesson 31: one product by a warpgroup, and its accumulator's layout."""

import numpy as np

from fa_course.exercises.task import Budget, Task, Wrong


def spec(q: np.ndarray, k: np.ndarray) -> np.ndarray:
    return q @ k.T


def inputs(rng: np.random.Generator, n: int) -> tuple[np.ndarray, ...]:
    return tuple(rng.standard_normal((rows, 64)).astype(np.float16) for rows in (n, 32))


def launch(n: int) -> tuple[int, int]:
    return -(-n // 64), 128  # a warpgroup for every 64 queries


START = """
        from numba import uint64
        from numba.types import float16

        from fa_course.hardware import hopper, unroll
        from fa_course.kernels.common.warpgroup import column_of, half_of, row_of


        @cuda.jit
        def warpgroup_scores(q, k, out):
            q_tile = cuda.shared.array((1, 64, 64), float16, alignment=1024)
            k_tile = cuda.shared.array((1, 32, 64), float16, alignment=1024)
            landed = cuda.shared.array(1, uint64)
            first_row, warp = cuda.blockIdx.x * 64, cuda.threadIdx.x // 32
            if cuda.threadIdx.x == 0:
                hopper.init_barrier(landed, 0, 1)
                hopper.proxy_fence()
                hopper.arrive_expecting(landed, 0, (64 + 32) * 128)
                hopper.copy_tile_in(q_tile, q, (first_row, 0), landed, 0)
                hopper.copy_tile_in(k_tile, k, (0, 0), landed, 0)
            cuda.syncthreads()  # the barrier is ready
            hopper.wait_phase(landed, 0, 0)
            s_reg = hopper.accumulator(32)"""

WARPGROUP_SCORES = Task(
    name="warpgroup_scores",
    title="Scores in one product",
    statement="""
        Compute `q @ k.T` for `n` queries and 32 keys, with d = 64. The tiles are fetched for you.
        `hopper.start_product_transposed(acc, a, b, add, depth)` starts `a @ b.T`. Then store each thread's sums
        straight into `out`, an ordinary float32 array of shape `(n, 32)`.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    maps=dict(q=64, k=32),
    shapes=[dict(n=64), dict(n=3), dict(n=range(70, 120))],
    timed=dict(n=2**18),
    budgets=[Budget("products", "products", at_most=1, advice="One product takes the whole depth of 64.")],
    skeleton=START
    + """
            ...  # start the product, and wait for it
            for e in unroll(range(len(s_reg))):
                ...  # store element e
    """,
    hints=[
        "`add` is `False`, as there is nothing to add to yet. `hopper.finish_product(s_reg, 0)` waits.",
        "Warp `w` has the rows from `16 * w` on, and element `e` is in row `row_of(half_of(e))` of those.",
        "The copy engine minded the edge on the way in. On the way out, that is your job again.",
    ],
    solution=START
    + """
            hopper.start_product_transposed(s_reg, q_tile, k_tile, False, 64)
            hopper.finish_product(s_reg, 0)
            for e in unroll(range(len(s_reg))):
                row = first_row + warp * 16 + row_of(half_of(e))
                if row < out.shape[0]:
                    out[row, column_of(e)] = s_reg[e]
    """,
    wrong=[
        Wrong("hopper.finish_product(s_reg, 0)", "pass", "race"),
        Wrong("False, 64", "True, 64", "uninitialized"),
        Wrong("False, 64", "False, 32", "wrong"),
        Wrong("if row < out.shape[0]:", "if True:", "out_of_bounds"),
        Wrong(
            "hopper.finish",
            "hopper.start_product_transposed(s_reg, q_tile, k_tile, False, 64); hopper.finish",
            "products",
        ),
    ],
)
