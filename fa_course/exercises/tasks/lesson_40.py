"""Lesson 40: dQ from a transposed dS, summed over blocks with atomics."""

import numpy as np

from fa_course.exercises.task import Budget, Task, Wrong

KEYS_PER_BLOCK = 64


def spec(ds_t: np.ndarray, k: np.ndarray) -> np.ndarray:
    return ds_t.T @ k


def inputs(rng: np.random.Generator, nk: int, nq: int, d: int) -> tuple[np.ndarray, np.ndarray]:
    return rng.standard_normal((nk, nq)).astype(np.float16), rng.standard_normal((nk, d)).astype(np.float16)


def launch(nk: int, nq: int, d: int) -> tuple[tuple[int, int, int], int]:
    return ((nk + 63) // 64, (nq + 15) // 16, (d + 15) // 16), 32


KERNEL = """
        from numba.types import float16

        from fa_course.hardware import load_a, load_a_transposed, load_b, mma
        from fa_course.kernels.attention.parts.fragment_softmax import column_of, half_of, row_of


        @cuda.jit(device=True)
        def copy_strip(tile, x, first_row, first_column):  # with zeros beyond the edges of x
            top, column = divmod(cuda.threadIdx.x, 16)
            for row in range(top, 64, 2):
                tile[row, column] = 0
                if first_row + row < x.shape[0] and first_column + column < x.shape[1]:
                    tile[row, column] = x[first_row + row, first_column + column]


        @cuda.jit
        def query_gradient(ds_t, k, dq):
            ds_shared = cuda.shared.array((64, 16), float16, alignment=32)
            k_shared = cuda.shared.array((64, 16), float16, alignment=32)
            acc = cuda.local.array(8, float32)
            first_key, first_query, first_column = cuda.blockIdx.x * 64, cuda.blockIdx.y * 16, cuda.blockIdx.z * 16
            copy_strip(ds_shared, ds_t, first_key, first_query)
            copy_strip(k_shared, k, first_key, first_column)
            cuda.syncwarp()  # the strips are complete
{}
"""
ANSWER = """\
            for e in range(8):
                acc[e] = 0
            for key in range(0, 64, 16):
                mma(acc, load_a_transposed(ds_shared, (key, 0)), load_b(k_shared, (key, 0)))
            for e in range(8):
                query, column = first_query + row_of(0, half_of(e)), first_column + column_of(0, e)
                if query < dq.shape[0] and column < dq.shape[1]:
                    cuda.atomic.add(dq, (query, column), acc[e])"""

QUERY_GRADIENT = Task(
    name="query_gradient",
    title="The fifth product",
    statement="""
        Add `ds_t.T @ k` to the float32 `dq`, which starts at zero. `ds_t` is `(nk, nq)` and `k` is `(nk, d)`, both in
        float16. Each block is one warp. It has 64 of the keys, and one 16 x 16 tile of `dq`, to which the blocks with
        the other keys add too. Its strips of both inputs are already in shared memory.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[
        dict(nk=128, nq=32, d=32),
        dict(nk=5, nq=19, d=21),
        dict(nk=range(129, 190), nq=range(3, 16), d=range(17, 32)),
    ],
    timed=dict(nk=1024, nq=1024, d=64),
    tolerance=1e-4,
    out_starts_at=0,
    budgets=[
        Budget(
            "atomics on each element of dq from each block",
            lambda run: run.trace.atomics / (run.nq * run.d * run.nk / KEYS_PER_BLOCK),
            at_most=1,
            blame="atomics",
            advice="Sum over all the block's keys in the accumulator first, and add it to `dq` once.",
        ),
        Budget(
            "tensor-core products for every 4,096 multiply-adds",
            lambda run: run.trace.mmas * 4096 / (run.nk * run.nq * run.d),
            at_least=1,
            advice="Let `mma` multiply: one call takes care of 16 keys.",
        ),
    ],
    skeleton=KERNEL.format("            ...  # sum over the 64 keys in acc, and add acc to dq"),
    hints=[
        "`ds_shared` has a key in each row, and the left operand needs a query in each row.",
        "Element `e` of a lane's accumulator is row `row_of(0, half_of(e))` and column `column_of(0, e)` of the tile.",
        "Other blocks add to the same elements: use `cuda.atomic.add(dq, (query, column), acc[e])`, inside the edges.",
    ],
    solution=KERNEL.format(ANSWER),
    explanation="""
        The more keys a block has, the fewer atomics there are. That is why the lesson's kernel gathers dS from all its
        warps in shared memory, when each warp could have added a share of its own.
    """,
    wrong=[
        Wrong("load_a_transposed(ds_shared", "load_a(ds_shared", "wrong"),
        Wrong("cuda.atomic.add(dq, (query, column), acc[e])", "dq[query, column] += acc[e]", "race"),
        Wrong(
            ("for e in range(8):\n        query", "\n        if query", "cuda.atomic.add(dq, (query, column), acc[e])"),
            (
                "    for e in range(8):\n            query",
                "\n            if query",
                "    cuda.atomic.add(dq, (query, column), acc[e])\n            acc[e] = 0",
            ),
            "atomics on each element of dq from each block",
        ),
    ],
)
