"""Lesson 22a: an operand that does not change is loaded once."""

import numpy as np

from fa_course.exercises.task import Budget, Task, Wrong


def spec(q: np.ndarray, k: np.ndarray) -> np.ndarray:
    return q @ k.T


def inputs(rng: np.random.Generator, nq: int, nk: int) -> tuple[np.ndarray, np.ndarray]:
    return rng.standard_normal((nq, 64)).astype(np.float16), rng.standard_normal((nk, 64)).astype(np.float16)


def launch(nq: int) -> tuple[int, int]:
    return (nq + 15) // 16, 32  # one warp for every 16 queries


KERNEL = """
        from numba import uint32
        from numba.types import float16

        from fa_course.hardware import load_a, load_b_transposed, mma, unroll
        from fa_course.kernels.attention.parts.fragment_softmax import column_of, half_of, row_of
        from fa_course.kernels.attention.parts.fragments import WORDS, clear, keep
        from fa_course.kernels.attention.parts.half_tiles import load_tile


        @cuda.jit
        def kept_queries(q, k, out):
{}
                cuda.syncwarp()  # every lane is done with the tile
                for e in unroll(range(8)):
                    row, column = first_row + row_of(0, half_of(e)), first_key + column_of(0, e)
                    if row < out.shape[0] and column < out.shape[1]:
                        out[row, column] = s_reg[0, 0, e]
"""
WASTEFUL = """\
            q_shared = cuda.shared.array((16, 64 + 8), float16, alignment=32)
            k_shared = cuda.shared.array((16, 64 + 8), float16, alignment=32)
            q_reg = cuda.local.array(WORDS, uint32)  # one left operand
            s_reg = cuda.local.array((1, 1, 8), float32)
            first_row = cuda.blockIdx.x * 16
            load_tile(q_shared, q, first_row, 32)
            for first_key in range(0, k.shape[0], 16):
                load_tile(k_shared, k, first_key, 32)
                cuda.syncwarp()  # the tiles are complete
                clear(s_reg)
                for step in unroll(range(4)):
                    keep(q_reg, load_a(q_shared, (0, 16 * step)))
                    mma(s_reg[0, 0], q_reg, load_b_transposed(k_shared, (0, 16 * step)))"""
ANSWER = """\
            tile = cuda.shared.array((16, 64 + 8), float16, alignment=32)
            q_reg = cuda.local.array((4, WORDS), uint32)  # a left operand for each step
            s_reg = cuda.local.array((1, 1, 8), float32)
            first_row = cuda.blockIdx.x * 16
            load_tile(tile, q, first_row, 32)
            cuda.syncwarp()  # the queries are complete
            for step in unroll(range(4)):
                keep(q_reg[step], load_a(tile, (0, 16 * step)))
            cuda.syncwarp()  # every lane has its queries
            for first_key in range(0, k.shape[0], 16):
                load_tile(tile, k, first_key, 32)
                cuda.syncwarp()  # the keys are complete
                clear(s_reg)
                for step in unroll(range(4)):
                    mma(s_reg[0, 0], q_reg[step], load_b_transposed(tile, (0, 16 * step)))"""

KEPT_QUERIES = Task(
    name="kept_queries",
    title="Load the queries once",
    statement="""
        `q` is `(nq, 64)` and `k` is `(nk, 64)`, both float16. The kernel writes their scores to the float32 `out`, of
        shape `(nq, nk)`. It is right, but it loads the same four fragments of Q for every tile of keys. Load them once.
        Then the queries no longer need a tile of their own, so make do with one tile of shared memory.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[dict(nq=32, nk=64), dict(nq=21, nk=40), dict(nq=1, nk=1), dict(nq=range(33, 48), nk=range(17, 32))],
    timed=dict(nq=65536, nk=256),
    budgets=[
        Budget(
            "fragment loads in each warp, beyond one of K for each product",
            lambda run: (run.trace.fragment_loads - run.trace.mmas) * 16 / run.nq,
            at_most=4,
            blame="fragment_loads",
            advice="Give `q_reg` room for all four left operands, and fill it before the loop over the keys.",
        ),
        Budget(
            "bytes of shared memory",
            "shared_bytes",
            at_most=16 * 72 * 2,
            advice="Once the queries are in registers, the keys can have their tile.",
        ),
    ],
    skeleton=KERNEL.format(WASTEFUL),
    hints=[
        "With the shape `(4, WORDS)`, `q_reg[step]` is one left operand.",
        "Lanes load fragments that others copied in, and then overwrite them with keys. Each needs a `syncwarp` first.",
    ],
    solution=KERNEL.format(ANSWER),
    explanation="""
        Each product now takes one fragment load where it took two. `resident_queries` keeps Q's tile all the same: at
        d = 128 it has no registers for Q, and has to go back to that tile in every turn.
    """,
    wrong=[
        Wrong("cuda.syncwarp()  # the queries are complete", "pass", "race"),
        Wrong("s_reg[0, 0], q_reg[step]", "s_reg[0, 0], q_reg[0]", "wrong"),
        Wrong("s_reg[0, 0], q_reg[step]", "s_reg[0, 0], load_a(tile, (0, 16 * step))", "wrong"),
    ],
)
