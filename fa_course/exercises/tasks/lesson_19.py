"""Lesson 19: a patch of accumulators, so that each fragment is loaded once."""

import numpy as np

from fa_course.exercises.task import Budget, Task, Wrong


def spec(p: np.ndarray, v: np.ndarray) -> np.ndarray:
    return p @ v


def inputs(rng: np.random.Generator, nq: int, nk: int, d: int) -> tuple[np.ndarray, np.ndarray]:
    return rng.random((nq, nk)).astype(np.float16), rng.standard_normal((nk, d)).astype(np.float16)


def launch(nq: int, nk: int, d: int) -> tuple[int, int]:
    return (nq + 31) // 32, 32  # one warp for every 32 queries


KERNEL = """
        from numba.types import float16

        from fa_course.hardware import load_a, load_b, mma, store_accumulator, unroll
        from fa_course.kernels.attention.parts.fragments import clear
        from fa_course.kernels.attention.parts.half_tiles import load_tile


        @cuda.jit
        def reuse_fragments(p, v, out):
            p_shared = cuda.shared.array((32, 64 + 8), float16, alignment=32)
            v_shared = cuda.shared.array((64, 64 + 8), float16, alignment=32)
            o_shared = cuda.shared.array((32, 64), float32, alignment=32)
            o_reg = cuda.local.array((2, 4, 8), float32)
            first_row = cuda.blockIdx.x * 32
            load_tile(p_shared, p, first_row, 32)
            load_tile(v_shared, v, 0, 32)
            clear(o_reg)
            cuda.syncwarp()  # the tiles are complete
{}
            for i in unroll(range(2)):
                for j in unroll(range(4)):
                    store_accumulator(o_shared, (16 * i, 16 * j), o_reg[i, j])
            cuda.syncwarp()  # the output is complete
            for row in range(min(32, out.shape[0] - first_row)):
                for column in range(cuda.threadIdx.x, out.shape[1], 32):
                    out[first_row + row, column] = o_shared[row, column]
"""
WASTEFUL = """
            for i in unroll(range(2)):  # rearrange these loops
                for j in unroll(range(4)):
                    for key in unroll(range(0, 64, 16)):
                        mma(o_reg[i, j], load_a(p_shared, (16 * i, key)), load_b(v_shared, (key, 16 * j)))
"""
ANSWER = """
            for key in unroll(range(0, 64, 16)):
                upper, lower = load_a(p_shared, (0, key)), load_a(p_shared, (16, key))
                for j in unroll(range(4)):
                    values = load_b(v_shared, (key, 16 * j))
                    mma(o_reg[0, j], upper, values)
                    mma(o_reg[1, j], lower, values)
"""

REUSE_FRAGMENTS = Task(
    name="reuse_fragments",
    title="Load each fragment once",
    statement="""
        The kernel computes `p @ v` for float16 weights `p` of shape `(nq, nk)` and values `v` of shape `(nk, d)`, where
        `nk` and `d` are at most 64. Each warp makes 32 rows with 32 products, and loads 64 fragments. Make that 24.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[
        dict(nq=64, nk=64, d=64),
        dict(nq=37, nk=40, d=24),
        dict(nq=1, nk=1, d=1),
        dict(nq=range(33, 64), nk=range(49, 56), d=range(49, 56)),
    ],
    timed=dict(nq=65536, nk=64, d=64),
    tolerance=1e-4,
    budgets=[
        Budget(
            "fragment loads for each warp",
            lambda run: run.trace.fragment_loads * 32 / run.nq,
            at_most=24,
            blame="fragment_loads",
            advice="`p_shared` holds 8 fragments and `v_shared` 16. Which of them do you load more than once?",
        ),
        Budget("FLOPs outside the tensor cores", "flops", at_most=0, advice="Leave all the arithmetic to `mma`."),
    ],
    skeleton=KERNEL.format(WASTEFUL),
    hints=[
        "Make the loop over the keys the outer one. One turn of it needs 2 fragments of p and 4 of v, for 8 products.",
        """
        An operand can wait in a variable: `upper = load_a(p_shared, (0, key))`. Load both left operands first, and then
        use each right operand twice.
        """,
    ],
    solution=KERNEL.format(ANSWER),
    explanation="""
        The same 32 products run in another order. With the keys outside, all 8 accumulators are live at once, which
        is the price in registers. In return, neighbouring products add to different accumulators, so none has to
        wait for the one before.
    """,
    wrong=[
        Wrong("lower, values)", "lower, load_b(v_shared, (key, 16 * j)))", "fragment loads for each warp"),
        Wrong("(key, 16 * j))", "(16 * j, key))", "wrong"),
        Wrong("(16, key)", "(1, key)", "misaligned"),
    ],
)
