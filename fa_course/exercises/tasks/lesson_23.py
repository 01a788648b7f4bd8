"""Lesson 23: accumulators that leave by way of shared memory, in whole sectors."""

import numpy as np

from fa_course.exercises.task import Budget, Task, Wrong


def spec(q: np.ndarray, k: np.ndarray) -> np.ndarray:
    return q @ k.T


def inputs(rng: np.random.Generator, nq: int, d: int) -> tuple[np.ndarray, np.ndarray]:
    return rng.standard_normal((nq, d)).astype(np.float16), rng.standard_normal((64, d)).astype(np.float16)


def launch(nq: int) -> tuple[int, int]:
    return (nq + 15) // 16, 32  # one warp for every 16 queries


KERNEL = """
        from numba.types import float16

        from fa_course.hardware import load16, store16, store_pair, unroll
        from fa_course.kernels.attention.parts.fragment_softmax import column_of, half_of, row_of
        from fa_course.kernels.attention.parts.fragments import score_tile
        from fa_course.kernels.attention.parts.half_tiles import load_tile


        @cuda.jit
        def whole_sectors(q, k, out):
            q_shared = cuda.shared.array((16, 64 + 8), float16, alignment=32)
            k_shared = cuda.shared.array((64, 64 + 8), float16, alignment=32)
            s_reg = cuda.local.array((1, 4, 8), float32)
            lane, first_row = cuda.threadIdx.x, cuda.blockIdx.x * 16
            load_tile(q_shared, q, first_row, 32)
            load_tile(k_shared, k, 0, 32)
            cuda.syncwarp()  # the tiles are complete
            score_tile(s_reg, q_shared, k_shared, 0)
{}
"""
GAPS = """\
            for j in unroll(range(4)):
                for e in unroll(range(0, 8, 2)):
                    row, column = row_of(0, half_of(e)), column_of(j, e)
                    ...  # put s_reg[0, j, e] and s_reg[0, j, e + 1] in shared memory
            ...  # copy the rows that exist from there to out, 16 bytes a lane"""
ANSWER = """\
            cuda.syncwarp()  # every lane is done with the queries
            for j in unroll(range(4)):
                for e in unroll(range(0, 8, 2)):
                    row, column = row_of(0, half_of(e)), column_of(j, e)
                    store_pair(q_shared, (row, column), s_reg[0, j, e], s_reg[0, j, e + 1])
            cuda.syncwarp()  # the scores are all there
            for down in unroll(range(0, 16, 4)):
                row, column = down + lane // 8, lane % 8 * 8
                if first_row + row < out.shape[0]:
                    store16(out, (first_row + row, column), load16(q_shared, (row, column)))"""

WHOLE_SECTORS = Task(
    name="whole_sectors",
    title="Leave through shared memory",
    statement="""
        `q` is `(nq, d)` and `k` is `(64, d)`, where `d` is at most 64. Write their scores to `out`, of shape
        `(nq, 64)`. All three are float16. The scores are computed for you, in four accumulators. Get them out in as
        few requests and sectors as can hold them, with no more shared memory than the kernel already has.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[dict(nq=32, d=64), dict(nq=21, d=40), dict(nq=1, d=1), dict(nq=range(33, 48), d=range(9, 16))],
    timed=dict(nq=65536, d=64),
    out_dtype=np.float16,
    budgets=[
        Budget(
            "sectors stored for each row",
            lambda run: run.trace.global_store_sectors / run.nq,
            at_most=4,
            blame="global_store_sectors",
            advice="A row is 128 bytes, or 4 sectors. Each request must fill every sector that it touches.",
        ),
        Budget(
            "store requests for each warp",
            lambda run: run.trace.global_store_requests * 16 / run.nq,
            at_most=4,
            blame="global_store_requests",
            advice="With `store16`, a warp writes 512 bytes at once: four whole rows.",
        ),
        Budget(
            "bytes of shared memory",
            "shared_bytes",
            at_most=(16 + 64) * 72 * 2,
            advice="Once the scores are in registers, nobody needs the queries.",
        ),
    ],
    skeleton=KERNEL.format(GAPS),
    hints=[
        "`q_shared` has room for the 16 x 64 scores. `store_pair(array, (row, column), a, b)` writes two neighbours.",
        "Eight lanes of 16 bytes cover a row, so lane `lane` takes row `lane // 8`, from column `lane % 8 * 8`.",
        "Lanes overwrite what others read, and then read what others wrote. Each of those needs a `cuda.syncwarp()`.",
    ],
    solution=KERNEL.format(ANSWER),
    explanation="""
        The padding that serves the fragment loads serves these stores too. Each row starts 4 banks after the last, and
        a quad writes 4 words, so the 8 quads of a request cover the 32 banks once.
    """,
    wrong=[
        Wrong("down + lane // 8, lane % 8 * 8", "lane % 16, lane // 16 * 32 + down * 2", "sectors stored for each row"),
        Wrong("cuda.syncwarp()  # the scores are all there", "pass", "race"),
        Wrong("if first_row + row < out.shape[0]:", "if True:", "out_of_bounds"),
        Wrong("s_reg[0, j, e], s_reg[0, j, e + 1])", "s_reg[0, j, e + 1], s_reg[0, j, e])", "wrong"),
    ],
)
