"""Lesson 18: a product on tensor cores."""

import numpy as np

from fa_course.exercises.task import Budget, Task, Wrong


def spec(q: np.ndarray, k: np.ndarray) -> np.ndarray:
    return q @ k.T


def inputs(rng: np.random.Generator, nq: int, nk: int, d: int) -> tuple[np.ndarray, np.ndarray]:
    return rng.standard_normal((nq, d)).astype(np.float16), rng.standard_normal((nk, d)).astype(np.float16)


def launch(nq: int, nk: int, d: int) -> tuple[tuple[int, int], int]:
    return ((nq + 15) // 16, (nk + 15) // 16), 32  # one warp for each 16 x 16 tile of scores


KERNEL = """
        from numba.types import float16

        from fa_course.hardware import load_a, load_b_transposed, mma, store_accumulator


        @cuda.jit(device=True)
        def copy_piece(tile, x, first_row, first_column):  # with zeros beyond the edges of x
            top, column = divmod(cuda.threadIdx.x, 16)
            for row in range(top, 16, 2):
                tile[row, column] = 0
                if first_row + row < x.shape[0] and first_column + column < x.shape[1]:
                    tile[row, column] = x[first_row + row, first_column + column]


        @cuda.jit
        def mma_scores(q, k, out):
            q_shared = cuda.shared.array((16, 16), float16, alignment=32)
            k_shared = cuda.shared.array((16, 16), float16, alignment=32)
            s_shared = cuda.shared.array((16, 16), float32, alignment=32)
            acc = cuda.local.array(8, float32)
            first_query, first_key = cuda.blockIdx.x * 16, cuda.blockIdx.y * 16
{}
            top, column = divmod(cuda.threadIdx.x, 16)
            for row in range(top, 16, 2):
                if first_query + row < out.shape[0] and first_key + column < out.shape[1]:
                    out[first_query + row, first_key + column] = s_shared[row, column]
"""
GAP = """
            ...  # clear the accumulator, add a product for each 16 columns of q and k, and store it in s_shared
"""
ANSWER = """
            for e in range(8):
                acc[e] = 0
            for first_column in range(0, q.shape[1], 16):
                copy_piece(q_shared, q, first_query, first_column)
                copy_piece(k_shared, k, first_key, first_column)
                cuda.syncwarp()  # the pieces are complete
                mma(acc, load_a(q_shared, (0, 0)), load_b_transposed(k_shared, (0, 0)))
                cuda.syncwarp()  # and have been read before the next ones arrive
            store_accumulator(s_shared, (0, 0), acc)
            cuda.syncwarp()  # the scores are complete
"""

MMA_SCORES = Task(
    name="mma_scores",
    title="Scores on a tensor core",
    statement="""
        Compute `q @ k.T` for float16 `q` of shape `(nq, d)` and `k` of shape `(nk, d)`, into the float32 `out`. Each
        block is one warp, and makes one 16 x 16 tile. Copying a piece in and writing the tile out are done for you.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[
        dict(nq=32, nk=48, d=64),
        dict(nq=5, nk=19, d=21),
        dict(nq=1, nk=1, d=1),
        dict(nq=range(17, 40), nk=range(33, 48), d=range(33, 48)),
    ],
    timed=dict(nq=1024, nk=1024, d=64),
    tolerance=1e-4,
    budgets=[
        Budget(
            "FLOPs outside the tensor cores",
            "flops",
            at_most=0,
            advice="`mma` multiplies and adds: let it keep the running sums in `acc`.",
        ),
        Budget(
            "tensor-core products for every 4,096 multiply-adds",
            lambda run: run.trace.mmas * 4096 / (run.nq * run.nk * run.d),
            at_most=1,
            blame="mmas",
            advice="One `mma` takes care of 16 columns of q and k.",
        ),
    ],
    skeleton=KERNEL.format(GAP),
    hints=[
        "Step along d with `range(0, q.shape[1], 16)`. Each turn copies one piece of q and one of k, and multiplies.",
        "`k_shared` has a key in each row, and the product needs a key in each column: use `load_b_transposed`.",
        """
        Lanes read what other lanes wrote, so you need `cuda.syncwarp()` three times: after the copies, before the next
        turn's copies, and after `store_accumulator`.
        """,
    ],
    solution=KERNEL.format(ANSWER),
    explanation="""
        Nothing in the loop knows about ragged edges, since the zeros take care of them. With two loads for each
        `mma`, this is the 1 x 1 patch of the lesson's table. The next lesson's exercise improves on it.
    """,
    wrong=[
        Wrong("load_b_transposed", "load_b", "wrong"),
        Wrong("acc[e] = 0", "pass", "uninitialized"),
        Wrong("cuda.syncwarp()  # the pieces are complete", "pass", "race"),
        Wrong("range(0, q.shape[1], 16)", "range(0, q.shape[1] - 15, 16)", "shape"),
        Wrong(
            "mma(acc, load_a(q_shared, (0, 0)), load_b_transposed(k_shared, (0, 0)))",
            "for e in range(8):\n"
            "            i, j = cuda.laneid // 4 + 8 * (e // 2 % 2), 2 * (cuda.laneid % 4) + e % 2 + 8 * (e // 4)\n"
            "            for c in range(16):\n"
            "                acc[e] += float32(q_shared[i, c]) * float32(k_shared[j, c])",
            "FLOPs outside the tensor cores",
        ),
    ],
)
