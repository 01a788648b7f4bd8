"""Lesson 36: bfloat16 heads, read where a model leaves them."""

import numpy as np

from fa_course.exercises.task import Budget, Task, Wrong
from fa_course.hardware.dtypes import BFLOAT16


def spec(qkv: np.ndarray, heads: int) -> np.ndarray:
    q, k, _ = qkv.reshape(len(qkv), 3, heads, -1).transpose(1, 2, 0, 3)  # each is (heads, n, d)
    return (k @ q[:, -1, :, None])[..., 0]


def inputs(rng: np.random.Generator, n: int, heads: int, d: int, spread: float = 1) -> tuple[np.ndarray, np.int64]:
    return (spread * rng.standard_normal((n, 3 * heads * d), np.float32)).astype(BFLOAT16), np.int64(heads)


def launch(n: int, heads: int) -> tuple[tuple[int, int], int]:
    return (n, heads), 32  # a warp for each score


SECTORS = "sectors loaded for each score"
KERNEL = """
        from fa_course.kernels.common.warp import warp_sum


        @cuda.jit
        def last_scores(qkv, heads, out):
            token, head, lane = cuda.blockIdx.x, cuda.blockIdx.y, cuda.threadIdx.x
            last, d = len(qkv) - 1, qkv.shape[1] // (3 * heads)
{}
            total = warp_sum(total)
            if lane == 0:
                out[head, token] = total
"""
GAPS = """\
            q_start, k_start = ..., ...  # the columns at which this head's query and key begin
            total = float32(0)
            ...  # add this lane's share of the products"""
ANSWER = """\
            q_start, k_start = head * d, (heads + head) * d
            total = float32(0)
            for i in range(lane, d, 32):
                total += float32(qkv[last, q_start + i]) * float32(qkv[token, k_start + i])"""

LAST_SCORES = Task(
    name="last_scores",
    title="Find the heads where they lie",
    statement="""
        `qkv` is what a layer's first matmul leaves: bfloat16, with a row for each token. A row holds the token's
        queries for all the heads, then its keys, then its values. Store in `out[head, token]` the dot product of the
        *last* token's query with that token's key, in float32. The elements may be in the billions.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[
        dict(n=6, heads=4, d=64),
        dict(n=range(3, 9), heads=3, d=21),
        dict(n=1, heads=1, d=1),
        dict(n=4, heads=2, d=80, spread=1e9),
    ],
    timed=dict(n=2048, heads=12, d=64),
    budgets=[
        Budget(
            SECTORS,
            lambda run: run.trace.global_load_sectors / (run.n * run.heads),
            at_most=8,
            blame="global_load_sectors",
            advice="A query and a key of 64 numbers fill 4 sectors each. Let neighbouring lanes read neighbours.",
        ),
    ],
    skeleton=KERNEL.format(GAPS),
    hints=[
        "The queries of all the heads take `heads * d` columns. The keys begin after them, in the same order of heads.",
        "Lane `lane` takes the elements `range(lane, d, 32)` of the query, in row `last`, and of the key.",
        "The product of two bfloat16 is rounded to bfloat16's 8 bits. Widen each with `float32(...)` first.",
    ],
    solution=KERNEL.format(ANSWER),
    explanation="""
        The kernel is told of no strides, yet it uses two: the next token is a whole row further on, and the next head
        is `d` columns further on. Nothing is copied, and a request is as well coalesced as on a contiguous array.
    """,
    wrong=[
        Wrong("head * d, (heads + head) * d", "3 * head * d, (3 * head + 1) * d", "wrong"),
        Wrong("qkv[last,", "qkv[token,", "wrong"),
        Wrong(
            "float32(qkv[last, q_start + i]) * float32(qkv[token, k_start + i])",
            "float32(qkv[last, q_start + i] * qkv[token, k_start + i])",
            "wrong",
        ),
        Wrong("range(lane, d, 32)", "range(d if lane == 0 else 0)", SECTORS),
    ],
)
