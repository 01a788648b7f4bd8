"""Lesson 20: a reduction along the rows of an accumulator, in its registers."""

import numpy as np

from fa_course.exercises.task import Budget, Task, Wrong


def spec(q: np.ndarray, k: np.ndarray) -> np.ndarray:
    return (q @ k.T).max(axis=1)


def inputs(rng: np.random.Generator, nq: int, nk: int, d: int, shift: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """A `shift` makes every score negative, so that the zero score of a missing key would win."""
    q, k = rng.standard_normal((nq, d)) + shift, rng.standard_normal((nk, d)) - shift
    return q.astype(np.float16), k.astype(np.float16)


def launch(nq: int, nk: int, d: int) -> tuple[int, int]:
    return (nq + 15) // 16, 32  # one warp for every 16 queries


KERNEL = """
        from numba.types import float16

        from fa_course.hardware import unroll
        from fa_course.kernels.attention.parts.fragments import score_tile
        from fa_course.kernels.attention.parts.half_tiles import load_tile


        @cuda.jit
        def best_scores(q, k, out):
            q_shared = cuda.shared.array((16, 32 + 8), float16, alignment=32)
            k_shared = cuda.shared.array((16, 32 + 8), float16, alignment=32)
            s_reg = cuda.local.array((1, 1, 8), float32)
            best = cuda.local.array(2, float32)  # of this lane's share of its upper row, and of its lower row
            best[0] = best[1] = -np.inf
            lane, first_row = cuda.threadIdx.x, cuda.blockIdx.x * 16
            load_tile(q_shared, q, first_row, 32)
            for first_key in range(0, k.shape[0], 16):
                load_tile(k_shared, k, first_key, 32)
                cuda.syncwarp()  # the tiles are complete
                score_tile(s_reg, q_shared, k_shared, 0)
                cuda.syncwarp()  # and have been read before the next keys arrive
                for e in unroll(range(8)):
{}
"""
GAPS = """\
                    ...  # take s_reg[0, 0, e] into best, if its key exists
            for half in unroll(range(2)):
                ...  # combine the quad's four results, and store the row's"""
ANSWER = """\
                    half, column = e // 2 % 2, 2 * (lane % 4) + e % 2 + 8 * (e // 4)
                    if first_key + column < k.shape[0]:
                        best[half] = max(best[half], s_reg[0, 0, e])
            for half in unroll(range(2)):
                for distance in range(1, 3):
                    best[half] = max(best[half], cuda.shfl_xor_sync(0xFFFFFFFF, best[half], distance))
                row = first_row + lane // 4 + 8 * half
                if lane % 4 == 0 and row < q.shape[0]:
                    out[row] = best[half]"""

BEST_SCORES = Task(
    name="best_scores",
    title="Row maxima, without leaving the registers",
    statement="""
        For each row of the float16 `q`, of shape `(nq, d)`, find its largest score with any row of `k`, of shape
        `(nk, d)`, where `d` is at most 32. The scores are computed for you, one accumulator at a time. Use the fragment
        layout to reduce them where they lie.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[
        dict(nq=32, nk=64, d=32),
        dict(nq=21, nk=37, d=24, shift=2),
        dict(nq=1, nk=1, d=1),
        dict(nq=range(33, 48), nk=range(17, 32), d=range(9, 16)),
        dict(nq=2, nk=3, d=32, shift=65000),
        dict(nq=96, nk=29, d=32),
        dict(nq=2, nk=13, d=8, shift=2),
    ],
    timed=dict(nq=16384, nk=512, d=32),
    tolerance=1e-4,
    budgets=[
        Budget(
            "bytes stored to shared memory for each byte of the tiles",
            lambda run: run.trace.shared_store_bytes / (run.nq / 16 * (16 + run.nk) * run.d * 2),
            at_most=1,
            blame="shared_store_bytes",
            advice="Only q and k belong in shared memory. A lane can work out where each of its scores lies.",
        ),
        Budget(
            "shuffles for each warp",
            lambda run: run.trace.shuffles * 16 / run.nq,
            at_most=4,
            blame="shuffles",
            advice="A row lies within one quad, and nobody needs its maximum until the loop is over.",
        ),
    ],
    skeleton=KERNEL.format(GAPS),
    hints=[
        "Element `e` is in half `e // 2 % 2`, and in column `2 * (lane % 4) + e % 2 + 8 * (e // 4)`.",
        "A key beyond the end of k has a score of 0, which beats every negative score. Leave it out.",
        """
        Shuffles at distances 1 and 2 give the whole quad its maximum. The upper row is `lane // 4`, and the lower one
        is 8 further down.
        """,
    ],
    solution=KERNEL.format(ANSWER),
    explanation="""
        Attention has to shuffle for every tile, because its weights need the maximum at once. Here nothing does, so the
        shuffles wait until the end, as those for attention's sums do.
    """,
    wrong=[
        Wrong("if first_key + column < k.shape[0]:", "if True:", "shape"),
        Wrong("e // 2 % 2, 2", "e // 4, 2", "wrong"),
        Wrong("range(1, 3)", "range(1, 2)", "wrong"),
        Wrong("range(1, 3)", "range(1, 4)", "shuffles for each warp"),
        Wrong("-np.inf", "-1e10", "wrong"),
        Wrong("k.shape[0], 16)", "k.shape[0], 17)", "shape"),
        Wrong("8 * (e // 4)", "9 * (e // 4)", "shape"),
        Wrong("8 * (e // 4)", "7 * (e // 4)", "shape"),
    ],
)
