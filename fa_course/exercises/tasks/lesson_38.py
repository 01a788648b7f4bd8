"""Lesson 38: merging the results of the splits."""

import numpy as np

from fa_course.exercises.task import Budget, Task, Wrong


def spec(parts: np.ndarray, lse: np.ndarray) -> np.ndarray:
    weights = np.exp(lse - lse.max(axis=1, keepdims=True))
    return (weights[:, :, None] * parts).sum(axis=1) / weights.sum(axis=1, keepdims=True)


def inputs(
    rng: np.random.Generator, rows: int, splits: int, d: int, empty: float = 0, centre: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    parts = rng.standard_normal((rows, splits, d), np.float32)
    lse = 3 * rng.standard_normal((rows, splits), np.float32) + np.float32(centre)
    saw_none = rng.random((rows, splits)) < empty
    saw_none[np.arange(rows), rng.integers(splits, size=rows)] = False
    parts[saw_none], lse[saw_none] = 0, -np.inf
    return parts, lse


def launch(rows: int) -> tuple[int, int]:
    return rows, 32  # a warp for each row


REQUESTS = "load requests for `lse` in each row"
KERNEL = """
        import math

        from fa_course.kernels.common.warp import ALL_LANES, warp_max, warp_sum


        @cuda.jit
        def merge_splits(parts, lse, out):
            _, splits, d = parts.shape
            row, lane = cuda.blockIdx.x, cuda.threadIdx.x
{}
"""
GAPS = """\
            mine = ...  # the lse of split number `lane`
            weight = ...  # that split's share of the whole softmax
            ...  # for each split, fetch its weight from its lane, and add its part of column `lane`"""
ANSWER = """\
            mine = lse[row, lane] if lane < splits else float32(-math.inf)
            weight = math.exp(mine - warp_max(mine))
            weight /= warp_sum(weight)
            total = float32(0)
            for split in range(splits):
                its_weight = cuda.shfl_sync(ALL_LANES, weight, split)
                if lane < d:
                    total += its_weight * parts[row, split, lane]
            if lane < d:
                out[row, lane] = total"""

MERGE_SPLITS = Task(
    name="merge_splits",
    title="Merge the splits",
    statement="""
        Each row's keys were split in up to 32 parts. `parts[row, split]` is the attention over one of them, with `d`
        at most 32, and `lse[row, split]` is its log-sum-exp, which may be huge. A split that saw no key has zeros and
        minus infinity, but every row saw some key. Store the attention over all the keys. Read a row's `lse` with one
        request.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[
        dict(rows=4, splits=32, d=32),
        dict(rows=5, splits=range(3, 12), d=21, empty=0.6),
        dict(rows=1, splits=1, d=1),
        dict(rows=3, splits=20, d=8, centre=500),
        dict(rows=2, splits=5, d=4, centre=-1e37),
    ],
    timed=dict(rows=4096, splits=32, d=32),
    budgets=[
        Budget(
            REQUESTS,
            lambda run: run.of("lse").global_load_requests / run.rows,
            at_most=1,
            blame="global_load_requests",
            advice="Let lane `i` load split `i`'s, and hand its weight round with `cuda.shfl_sync`.",
        ),
    ],
    skeleton=KERNEL.format(GAPS),
    hints=[
        "A lane beyond the last split can act as a split that saw no key. It must still take part in every shuffle.",
        "The weights are the softmax of the row's `lse`: subtract `warp_max`, take `math.exp`, divide by `warp_sum`.",
        "`cuda.shfl_sync(ALL_LANES, weight, split)` gives every lane the weight that lane `split` holds.",
    ],
    solution=KERNEL.format(ANSWER),
    explanation="""
        A lane has two jobs in turn: first it stands for a split, and then for a column. A split that saw nothing needs
        no special case, since the exponential of minus infinity is zero.
    """,
    wrong=[
        Wrong("float32(-math.inf)", "float32(0)", "shape"),
        Wrong("float32(-math.inf)", "float32(-1e30)", "wrong"),
        Wrong("mine - warp_max(mine)", "mine", "nan"),
        Wrong("weight /= warp_sum(weight)", "weight /= float32(splits)", "wrong"),
        Wrong(
            "cuda.shfl_sync(ALL_LANES, weight, split)",
            "math.exp(lse[row, split] - warp_max(mine)) / warp_sum(math.exp(mine - warp_max(mine)))",
            REQUESTS,
        ),
    ],
)
