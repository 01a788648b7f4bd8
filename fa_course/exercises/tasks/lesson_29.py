"""Lesson 29: one new token for each sequence of a padded batch."""

import numpy as np

from fa_course.exercises.task import Budget, Run, Task, Wrong


def spec(q: np.ndarray, k: np.ndarray, v: np.ndarray, start: np.ndarray) -> np.ndarray:
    out = np.empty_like(q)
    for b, first in enumerate(start):
        scores = k[b, first:] @ q[b]
        weights = np.exp(scores - scores.max())
        out[b] = weights @ v[b, first:] / weights.sum()
    return out


def starts(batch: int, nk: int) -> np.ndarray:
    return (7 * np.arange(batch) % nk).astype(np.int32)


def inputs(
    rng: np.random.Generator, batch: int, nk: int, d: int, spread: float = 0.3, centre: float = 0
) -> tuple[np.ndarray, ...]:
    q = rng.standard_normal((batch, d), np.float32) * np.float32(spread)
    k, v = rng.standard_normal((2, batch, nk, d), np.float32)
    if centre:  # of the scores
        q[:, 0], k[:, :, 0] = centre, 1
    return q, k, v, starts(batch, nk)


def launch(batch: int, nk: int, d: int) -> tuple[int, int]:
    return batch, 32  # a warp for each sequence


def reads_of_the_cache(run: Run) -> float:
    real_bytes = 2 * 4 * run.d * int((run.nk - starts(run.batch, run.nk)).sum())
    return (run.of("k").global_load_bytes + run.of("v").global_load_bytes) / real_bytes


DECODE = Task(
    name="decode",
    title="Decode a padded batch",
    statement="""
        Each sequence `b` has one query `q[b]`, already scaled, and a KV cache `k[b]` and `v[b]` of shape `(nk, d)`,
        with `d` at most 32. The rows before `start[b]` are padding, and at least one row is not. Compute the attention
        of the whole batch in one launch. Read each real key and value once, and the padding never. Scores may be in the
        hundreds.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[
        dict(batch=4, nk=24, d=32),
        dict(batch=3, nk=17, d=21),
        dict(batch=1, nk=1, d=1),
        dict(batch=range(5, 9), nk=range(30, 50), d=32, spread=12),
        dict(batch=2, nk=5, d=4, centre=-1e37),
    ],
    timed=dict(batch=2048, nk=128, d=32),
    budgets=[
        Budget(
            "bytes of `k` and `v` loaded for each byte that is not padding",
            reads_of_the_cache,
            at_most=1,
            blame="global_load_bytes",
            advice="Begin the loop at `start[b]`, and keep a running maximum so that one pass is enough.",
        ),
        Budget(
            "load requests for each key of the cache",
            lambda run: run.trace.global_load_requests / (run.batch * run.nk),
            at_most=2,
            blame="global_load_requests",
            advice="Give each lane a column, so that one request reads a whole key and another a whole value.",
        ),
    ],
    skeleton="""
        import math

        from fa_course.kernels.common.warp import warp_sum


        @cuda.jit
        def decode(q, k, v, start, out):
            _, nk, d = k.shape
            b, lane = cuda.blockIdx.x, cuda.threadIdx.x
            row_max, row_sum, total = float32(-math.inf), float32(0), float32(0)
            ...  # for each real key: a score by warp_sum, then the online softmax with math.exp
    """,
    hints=[
        "Lane `i` looks after column `i`. A lane beyond `d` loads nothing, but still brings a zero to `warp_sum`.",
        "The padding needs no mask: `for key in range(start[b], nk)`.",
        """
        As in lesson 06: when the maximum grows, multiply `row_sum` and `total` by `exp(old_max - new_max)`. Divide
        once, at the end.
        """,
    ],
    solution="""
        import math

        from fa_course.kernels.common.warp import warp_sum


        @cuda.jit
        def decode(q, k, v, start, out):
            _, nk, d = k.shape
            b, lane = cuda.blockIdx.x, cuda.threadIdx.x
            row_max, row_sum, total = float32(-math.inf), float32(0), float32(0)
            query = q[b, lane] if lane < d else float32(0)
            for key in range(start[b], nk):
                score = warp_sum(query * k[b, key, lane] if lane < d else float32(0))
                new_max = max(row_max, score)
                shrink, weight = math.exp(row_max - new_max), math.exp(score - new_max)
                row_max, row_sum = new_max, row_sum * shrink + weight
                if lane < d:
                    total = total * shrink + weight * v[b, key, lane]
            if lane < d:
                out[b, lane] = total / row_sum
    """,
    explanation="""
        This is the kernel of lesson 06 with a different first key. With one query there is no reuse for a tile to win,
        so the early layout is a good one again. For a small batch, the next step is to share each sequence's keys among
        several warps and merge their maxima and sums, as `block_online` does in lesson 07a.
    """,
    wrong=[
        Wrong("range(start[b], nk)", "range(nk)", "wrong"),
        Wrong("total * shrink", "total", "wrong"),
        Wrong(
            "warp_sum(query * k[b, key, lane] if lane < d else float32(0))",
            "warp_sum(query * k[b, key, lane]) if lane < d else float32(0)",
            "barrier",
        ),
        Wrong(("float32(-math.inf)", "max(row_max, score)"), ("float32(0)", "row_max"), "nan"),
        Wrong(
            ("range(start[b], nk)", "        new_max ="),
            ("range(nk)", "        if key < start[b]:\n            continue\n        new_max ="),
            "bytes of `k` and `v` loaded for each byte that is not padding",
        ),
        Wrong("float32(-math.inf)", "float32(-1e30)", "nan"),
    ],
)
