"""Lesson 37: a sliding window over sequences of different lengths."""

import numpy as np

from fa_course.exercises.task import Budget, Task, Wrong


def spec(q: np.ndarray, k: np.ndarray, lengths: np.ndarray, window: int) -> np.ndarray:
    i, j = np.ogrid[: q.shape[1], : q.shape[1]]
    seen = (i - window < j) & (j <= i) & (j < lengths[:, None, None])
    return np.where(seen, np.exp(q[:, :, None] * k[:, None, :]), 0).sum(axis=2)


def inputs(rng: np.random.Generator, n: int, window: int, shortest: int, batch: int = 2) -> tuple[np.ndarray, ...]:
    q, k = rng.uniform(-1, 1, (2, batch, n)).astype(np.float32)
    lengths = np.linspace(shortest, n, batch).astype(np.int32)
    k[np.arange(n) >= lengths[:, None]] = np.nan
    return q, k, lengths, np.int64(window)  # type: ignore[return-value]


def launch(n: int, batch: int) -> tuple[tuple[int, int], int]:
    return ((n + 31) // 32, batch), 32  # a thread for each query


TILES = "tiles of keys loaded"
KERNEL = """
        import math


        @cuda.jit
        def window_sums(q, k, lengths, window, out):
            k_shared = cuda.shared.array(32, float32)
            b, first_row, thread = cuda.blockIdx.y, cuda.blockIdx.x * 32, cuda.threadIdx.x
            n, row = q.shape[1], first_row + thread
            query, total = q[b, min(row, n - 1)], float32(0)
{}
            for first_key in range(start, stop, 32):
                if first_key + thread < stop:
                    k_shared[thread] = k[b, first_key + thread]
                cuda.syncthreads()  # the tile is complete
{}
                cuda.syncthreads()  # everyone is done with it
            if row < n:
                out[b, row] = total
"""
GAPS = (
    """\
            start = ...  # the first key that any row of this block sees
            stop = ...  # and one past the last""",
    """\
                ...  # add math.exp(query * key) to the total, for each key of the tile that this row sees""",
)
ANSWER = (
    """\
            start = max(first_row - window + 1, 0)
            stop = min(first_row + 32, lengths[b])""",
    """\
                for j in range(min(32, stop - first_key)):
                    if row - window < first_key + j <= row:
                        total += math.exp(query * k_shared[j])""",
)

WINDOW_SUMS = Task(
    name="window_sums",
    title="Skip at both ends",
    statement="""
        Each query and each key is one number: `q` and `k` are `(batch, n)`. For query `i` of sequence `b`, add up
        `exp(query * key)` over the keys `j` with `i - window < j <= i` and `j < lengths[b]`. The keys beyond a length
        are NaN. A block must not load a tile of 32 keys that none of its queries sees.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[
        dict(batch=2, n=192, window=33, shortest=64),
        dict(batch=3, n=range(70, 90), window=range(2, 30), shortest=0),
        dict(batch=2, n=40, window=1, shortest=33),
        dict(batch=2, n=45, window=1000, shortest=7),
    ],
    timed=dict(batch=8, n=1024, window=128, shortest=512),
    budgets=[
        Budget(
            TILES,
            lambda run: run.of("k").global_load_requests,
            at_most=15,
            blame="global_load_requests",
            advice="The long sequence's blocks need 1, 2, 2, 2, 2 and 2 tiles, and the short one's 1, 2 and 1.",
        ),
    ],
    skeleton=KERNEL.format(*GAPS),
    hints=[
        "The block's first row sees furthest back, to key `first_row - window + 1`. There is no key before key 0.",
        "Its last row, `first_row + 31`, sees furthest ahead, unless the sequence ends first.",
        "The last tile may be short: use only its keys before `stop`. Test each of those against this row's window.",
    ],
    solution=KERNEL.format(*ANSWER),
    explanation="""
        Far beyond a sequence's end, `start` passes `stop`, the loop never runs, and the block writes zeros. This
        solution starts its tiles at the first key that is seen, where `general` rounds that down to a whole tile.
        Either is right, as long as each row tests its own window.
    """,
    wrong=[
        Wrong("max(first_row - window + 1, 0)", "0", TILES),
        Wrong("first_row - window + 1, 0", "first_row - window + 2, 0", "wrong"),
        Wrong("min(first_row + 32, lengths[b])", "min(first_row + 32, n)", "nan"),
        Wrong("min(first_row + 32, lengths[b])", "lengths[b]", TILES),
        Wrong("row - window < first_key", "row - window <= first_key", "wrong"),
    ],
)
