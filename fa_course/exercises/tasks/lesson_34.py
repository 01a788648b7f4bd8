"""Lesson 34: arithmetic on one product's sums while the next product runs."""

import numpy as np

from fa_course.exercises.task import Budget, Run, Task, Wrong


def spec(q: np.ndarray, k: np.ndarray) -> np.ndarray:
    return np.exp2(q @ k.T).sum(axis=1)


def inputs(rng: np.random.Generator, n: int) -> tuple[np.ndarray, ...]:
    return tuple((rng.standard_normal((rows, 64)) / 3).astype(np.float16) for rows in (n, 128))


def launch(n: int) -> tuple[int, int]:
    return -(-n // 64), 128  # a warpgroup for every 64 queries


def idle_waits(run: Run) -> int:
    """How often the warpgroup waits for its newest product, after which the tensor cores have nothing to do."""
    newest, waited_for = None, set()
    for number, event in enumerate(run.trace.events):
        newest = number if event.kind == "product" else newest
        if event.kind == "wait" and newest in event.after:
            waited_for.add(newest)
    return len(waited_for)


START = """
        from numba import uint64
        from numba.types import float16

        from fa_course.hardware import exp2, hopper, unroll
        from fa_course.kernels.attention.parts.fragment_softmax import quad_sum
        from fa_course.kernels.common.warpgroup import column_of, half_of, row_of


        @cuda.jit(device=True, forceinline=True)
        def add_weights(sums, s_reg):
            for e in unroll(range(len(s_reg))):
                sums[half_of(e)] += exp2(s_reg[e])


        @cuda.jit
        def busy_sums(q, k, out):
            q_tile = cuda.shared.array((1, 64, 64), float16, alignment=1024)
            k_tiles = cuda.shared.array((4, 1, 32, 64), float16, alignment=1024)
            landed, sums = cuda.shared.array(1, uint64), cuda.local.array(2, float32)
            first_row, warp = cuda.blockIdx.x * 64, cuda.threadIdx.x // 32
            if cuda.threadIdx.x == 0:
                hopper.init_barrier(landed, 0, 1)
                hopper.proxy_fence()
                hopper.arrive_expecting(landed, 0, (64 + 128) * 128)
                hopper.copy_tile_in(q_tile, q, (first_row, 0), landed, 0)
                for tile in range(4):
                    hopper.copy_tile_in(k_tiles[tile], k, (32 * tile, 0), landed, 0)
            cuda.syncthreads()  # the barrier is ready
            hopper.wait_phase(landed, 0, 0)
            sums[0], sums[1] = float32(0), float32(0)
"""
END = """

            for half in unroll(range(2)):
                row, total = first_row + warp * 16 + row_of(half), quad_sum(sums[half])
                if column_of(0) == 0 and row < len(out):
                    out[row] = total
"""

BUSY_SUMS = Task(
    name="busy_sums",
    title="Keep the tensor cores busy",
    statement="""
        The kernel computes the softmax's denominators, on 128 keys in four tiles. It is right, but the tensor cores
        stand still during every `add_weights`. Rewrite its middle part so that a product is always under way, until
        there are none left.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    maps=dict(q=64, k=32),
    shapes=[dict(n=64), dict(n=3), dict(n=range(70, 120))],
    timed=dict(n=2**17),
    budgets=[
        Budget(
            "waits with the tensor cores idle",
            idle_waits,
            at_most=1,
            advice="Start the next product first. `finish_product(acc, 1)` then waits for all but that one.",
        )
    ],
    skeleton=START
    + """
            s_reg = hopper.accumulator(32)
            for tile in unroll(range(4)):
                hopper.start_product_transposed(s_reg, q_tile, k_tiles[tile], False, 64)
                hopper.finish_product(s_reg, 0)
                add_weights(sums, s_reg)"""
    + END,
    hints=[
        "You need two accumulators: the tensor cores fill one while you read the other.",
        "Registers have no addresses, so you cannot swap the two. Take the tiles in pairs, an even one and an odd one.",
    ],
    solution=START
    + """
            even, odd = hopper.accumulator(32), hopper.accumulator(32)
            hopper.start_product_transposed(even, q_tile, k_tiles[0], False, 64)
            for tile in unroll(range(0, 4, 2)):
                hopper.start_product_transposed(odd, q_tile, k_tiles[tile + 1], False, 64)
                hopper.finish_product(even, 1)
                add_weights(sums, even)
                if tile + 2 < 4:
                    hopper.start_product_transposed(even, q_tile, k_tiles[tile + 2], False, 64)
                hopper.finish_product(odd, tile + 2 < 4)
                add_weights(sums, odd)"""
    + END,
    explanation="""
        This is lesson 15's double buffering, with accumulators for buffers and the tensor cores for the memory.
    """,
    wrong=[
        Wrong("finish_product(odd, tile + 2 < 4)", "finish_product(odd, 1)", "race"),
        Wrong("finish_product(even, 1)", "finish_product(even, 0)", "waits with the tensor cores idle"),
    ],
)
