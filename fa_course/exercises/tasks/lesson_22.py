"""Lesson 22: a causal mask that skips tiles, with an offset and grouped heads."""

import numpy as np

from fa_course.exercises.task import Budget, Task, Wrong


def spec(q: np.ndarray, k: np.ndarray, offset: int) -> np.ndarray:
    k = np.repeat(k, len(q) // len(k), axis=0)
    seen = np.tri(q.shape[1], k.shape[1], offset)  # 1 where j <= i + offset
    return (np.exp(q[:, :, None] * k[:, None, :]) * seen).sum(axis=2)


def inputs(
    rng: np.random.Generator, heads: int, kv_heads: int, nq: int, nk: int, offset: int
) -> tuple[np.ndarray, np.ndarray, np.int64]:
    q, k = rng.uniform(-1, 1, (heads, nq)), rng.uniform(-1, 1, (kv_heads, nk))
    return q.astype(np.float32), k.astype(np.float32), np.int64(offset)


def launch(heads: int, kv_heads: int, nq: int, nk: int, offset: int) -> tuple[tuple[int, int], int]:
    return ((nq + 31) // 32, heads), 32  # a thread for each query


KERNEL = """
        import math


        @cuda.jit
        def causal_sums(q, k, offset, out):
            k_shared = cuda.shared.array(32, float32)
            (heads, nq), (kv_heads, nk) = q.shape, k.shape
            head, first_row, thread = cuda.blockIdx.y, cuda.blockIdx.x * 32, cuda.threadIdx.x
            row = first_row + thread
            query, total = q[head, min(row, nq - 1)], float32(0)
{}
            for first_key in range(0, keys_seen, 32):
                if first_key + thread < nk:
                    k_shared[thread] = k[kv_head, first_key + thread]
                cuda.syncthreads()  # the tile is complete
{}
                cuda.syncthreads()  # everyone is done with it
            if row < nq:
                out[head, row] = total
"""
GAPS = (
    """\
            kv_head = ...
            keys_seen = ...  # by any row of this block""",
    """\
                ...  # add math.exp(query * key) to the total, for each key of the tile that this row sees""",
)
ANSWER = (
    """\
            kv_head = head // (heads // kv_heads)
            keys_seen = min(nk, first_row + 32 + offset)  # by the block's last row""",
    """\
                for j in range(min(32, nk - first_key)):
                    if first_key + j <= row + offset:
                        total += math.exp(query * k_shared[j])""",
)

CAUSAL_SUMS = Task(
    name="causal_sums",
    title="Stop at the diagonal",
    statement="""
        Each query and each key is one number: `q` is `(heads, nq)` and `k` is `(kv_heads, nk)`, with grouped heads. For
        query `i`, add up `exp(query * key)` over the keys `j <= i + offset`. That is the denominator of its softmax.
        A block must not load a tile of 32 keys that none of its queries sees.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[
        dict(heads=4, kv_heads=2, nq=128, nk=128, offset=0),
        dict(heads=3, kv_heads=1, nq=37, nk=90, offset=53),
        dict(heads=2, kv_heads=2, nq=70, nk=45, offset=-35),
        dict(heads=1, kv_heads=1, nq=1, nk=65, offset=64),
        dict(heads=6, kv_heads=2, nq=range(33, 64), nk=range(33, 64), offset=range(1, 20)),
        dict(heads=1, kv_heads=1, nq=32, nk=40, offset=1),
        dict(heads=1, kv_heads=1, nq=8, nk=35, offset=33),
    ],
    timed=dict(heads=16, kv_heads=4, nq=512, nk=512, offset=0),
    budgets=[
        Budget(
            "tiles of keys loaded for each head",
            lambda run: run.of("k").global_load_requests / run.heads,
            at_most=10,
            blame="global_load_requests",
            advice="The four blocks of a head need 1, 2, 3 and 4 tiles. How many keys does a block's last row see?",
        ),
    ],
    skeleton=KERNEL.format(*GAPS),
    hints=[
        "With 4 query heads and 2 key heads, heads 0 and 1 read key head 0, and heads 2 and 3 read key head 1.",
        """
        The block's last row is `first_row + 31`. `keys_seen` must be the same for all its threads, since there are
        barriers in the loop, and never more than `nk`.
        """,
        "Key `first_key + j` counts if it exists, and is at most `row + offset`.",
    ],
    solution=KERNEL.format(*ANSWER),
    explanation="""
        A negative offset can make `keys_seen` zero or less. The loop then never runs, and the block writes zeros. This
        solution tests the mask in every tile. To test only where the diagonal crosses, as `masked` does, ask first
        whether `first_key + 31 > first_row + offset`.
    """,
    wrong=[
        Wrong("min(nk, first_row + 32 + offset)", "nk", "tiles of keys loaded for each head"),
        Wrong("first_row + 32 + offset", "first_row + 32", "wrong"),
        Wrong("head // (heads // kv_heads)", "head % kv_heads", "wrong"),
        Wrong("<= row + offset", "< row + offset", "wrong"),
        Wrong("first_row + 32 + offset", "first_row + 31 + offset", "wrong"),
        Wrong("min(32, nk - first_key)", "32", "shape"),
    ],
)
