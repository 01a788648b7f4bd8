"""Lesson 32: one product's sums as the next one's left operand."""

import numpy as np

from fa_course.exercises.task import Budget, Task, Wrong


def spec(q: np.ndarray, k: np.ndarray, v: np.ndarray) -> np.ndarray:
    return np.maximum(q @ k.T, 0) @ v


def inputs(rng: np.random.Generator, n: int) -> tuple[np.ndarray, ...]:
    return tuple(rng.standard_normal((rows, 64)).astype(np.float16) for rows in (n, 32, 32))


def launch(n: int) -> tuple[int, int]:
    return -(-n // 64), 128  # a warpgroup for every 64 queries


START = """
        from numba import uint32, uint64
        from numba.types import float16

        from fa_course.hardware import hopper, unroll
        from fa_course.kernels.common.warpgroup import column_of, half_of, row_of


        @cuda.jit
        def relu_attention(q, k, v, out):
            q_tile = cuda.shared.array((1, 64, 64), float16, alignment=1024)
            k_tile = cuda.shared.array((1, 32, 64), float16, alignment=1024)
            v_tile = cuda.shared.array((1, 32, 64), float16, alignment=1024)
            landed = cuda.shared.array(1, uint64)
            first_row, warp = cuda.blockIdx.x * 64, cuda.threadIdx.x // 32
            if cuda.threadIdx.x == 0:
                hopper.init_barrier(landed, 0, 1)
                hopper.proxy_fence()
                hopper.arrive_expecting(landed, 0, (64 + 32 + 32) * 128)
                hopper.copy_tile_in(q_tile, q, (first_row, 0), landed, 0)
                hopper.copy_tile_in(k_tile, k, (0, 0), landed, 0)
                hopper.copy_tile_in(v_tile, v, (0, 0), landed, 0)
            cuda.syncthreads()  # the barrier is ready
            hopper.wait_phase(landed, 0, 0)
            s_reg, o_reg, p_reg = hopper.accumulator(32), hopper.accumulator(64), cuda.local.array(8, uint32)
            hopper.start_product_transposed(s_reg, q_tile, k_tile, False, 64)
            hopper.finish_product(s_reg, 0)"""
END = """
            for e in unroll(range(len(o_reg))):
                row = first_row + warp * 16 + row_of(half_of(e))
                if row < out.shape[0]:
                    out[row, column_of(e)] = o_reg[e]
"""

RELU_ATTENTION = Task(
    name="relu_attention",
    title="From one product to the next, in registers",
    statement="""
        This is attention with `max(score, 0)` in place of the softmax, on 32 keys. The scores are in `s_reg`. Turn them
        into a left operand in `p_reg`, and multiply that by V.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    maps=dict(q=64, k=32, v=32),
    shapes=[dict(n=64), dict(n=3), dict(n=range(70, 120))],
    timed=dict(n=2**18),
    budgets=[
        Budget(
            "stores to shared memory",
            "shared_store_requests",
            at_most=0,
            advice="A left operand may stay in registers: its words are laid out as the accumulator's pairs are.",
        )
    ],
    skeleton=START
    + """
            ...  # fill p_reg
            ...  # o_reg = weights @ V"""
    + END,
    hints=[
        "Word `w` holds the elements `2 * w` and `2 * w + 1`: `hopper.round_pair(v_tile, first, second)` makes it.",
        "Write `float32(0)` in the `max`, and `unroll` the loop so that both arrays stay in registers.",
    ],
    solution=START
    + """
            for word in unroll(range(len(p_reg))):
                first, second = max(s_reg[2 * word], float32(0)), max(s_reg[2 * word + 1], float32(0))
                p_reg[word] = hopper.round_pair(v_tile, first, second)
            hopper.start_product(o_reg, p_reg, v_tile, False)
            hopper.finish_product(o_reg, 0)"""
    + END,
    wrong=[
        Wrong("v_tile, first, second", "v_tile, second, first", "wrong"),
        Wrong("hopper.finish_product(o_reg, 0)", "pass", "race"),
        Wrong("range(len(p_reg))", "range(4)", "uninitialized"),
        Wrong(
            "hopper.start_product(",
            "cuda.shared.array(128, uint32)[cuda.threadIdx.x] = p_reg[0]; hopper.start_product(",
            "stores to shared memory",
        ),
    ],
)
