"""Lesson 24: the softmax stage of one chunk of causal attention."""

import numpy as np

from fa_course.exercises.task import Budget, Task, Wrong


def spec(scores: np.ndarray, first_row: int) -> np.ndarray:
    visible = np.tri(len(scores), scores.shape[1], first_row, dtype=bool)  # row i sees keys 0 to first_row + i
    masked = np.where(visible, scores, -np.inf)
    weights = np.exp(masked - masked.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def inputs(
    rng: np.random.Generator, rows: int, n_keys: int, first_row: int, spread: float = 1, centre: float = 0
) -> tuple[np.ndarray, np.int32]:
    return centre + rng.standard_normal((rows, n_keys), np.float32) * np.float32(spread), np.int32(first_row)


def launch(rows: int, n_keys: int, first_row: int) -> tuple[int, int]:
    return (rows + 3) // 4, 128  # a warp for each row


CHUNK_SOFTMAX = Task(
    name="chunk_softmax",
    title="The softmax of a chunk",
    statement="""
        `scores` is one chunk of a causal attention's scores, already scaled: its row 0 belongs to query `first_row`.
        There are at most 256 keys. Write each row's weights to `out`, with zeros for the keys that the query does not
        see. Load each visible score once, and load no hidden one.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[
        dict(rows=16, n_keys=256, first_row=100),
        dict(rows=7, n_keys=33, first_row=0),
        dict(rows=1, n_keys=1, first_row=0),
        dict(rows=range(21, 40), n_keys=range(70, 90), first_row=69, spread=100),
        dict(rows=2, n_keys=40, first_row=35, centre=-1e37),
    ],
    timed=dict(rows=16384, n_keys=256, first_row=0),
    budgets=[
        Budget(
            "loads of each visible score",
            lambda run: run.trace.global_load_bytes / 4 / np.tri(run.rows, run.n_keys, run.first_row).sum(),
            at_most=1,
            blame="global_load_bytes",
            advice="Load the visible scores into `s_reg`, and make the later passes over `s_reg`.",
        ),
        Budget(
            "sectors for each load request",
            "load_sectors_per_request",
            at_most=4,
            advice="The lane number belongs in the last index: a lane's i-th key is `32 * i + lane`.",
        ),
    ],
    skeleton="""
        import math

        from fa_course.hardware import unroll
        from fa_course.kernels.common.warp import warp_max, warp_sum


        @cuda.jit
        def chunk_softmax(scores, first_row, out):
            rows, n_keys = scores.shape
            row, lane = divmod(cuda.grid(1), 32)
            if row >= rows:
                return
            s_reg = cuda.local.array(8, float32)  # this lane's share of the row
            ...  # load the visible scores and find their maximum; take exponentials and add them; store the weights
    """,
    hints=[
        "Row `row` is query `first_row + row`, so it sees `min(n_keys, first_row + row + 1)` keys.",
        "Put `float32(-math.inf)` in `s_reg` for a hidden key. Its exponential is 0, so it needs no more special care.",
        "A matmul will read every element of `out`, so the last loop must store the zeros too.",
    ],
    solution="""
        import math

        from fa_course.hardware import unroll
        from fa_course.kernels.common.warp import warp_max, warp_sum


        @cuda.jit
        def chunk_softmax(scores, first_row, out):
            rows, n_keys = scores.shape
            row, lane = divmod(cuda.grid(1), 32)
            if row >= rows:
                return
            s_reg = cuda.local.array(8, float32)  # this lane's share of the row
            n_visible = min(n_keys, first_row + row + 1)
            row_max, row_sum = float32(-math.inf), float32(0)
            for i in unroll(range(8)):
                key = 32 * i + lane
                s_reg[i] = scores[row, key] if key < n_visible else float32(-math.inf)
                row_max = max(row_max, s_reg[i])
            row_max = warp_max(row_max)
            for i in unroll(range(8)):
                s_reg[i] = math.exp(s_reg[i] - row_max)
                row_sum += s_reg[i]
            row_sum = warp_sum(row_sum)
            for i in unroll(range(8)):
                key = 32 * i + lane
                if key < n_keys:
                    out[row, key] = s_reg[i] / row_sum
    """,
    explanation="""
        The lesson's kernel takes rows of any length, so it reads each three times and leaves the cache to make that
        cheap. Notice what the mask did not save you: every zero is still stored, and the next stage multiplies by it.
    """,
    wrong=[
        Wrong("first_row + row + 1", "row + 1", "wrong"),
        Wrong("min(n_keys, first_row + row + 1)", "first_row + row + 1", "out_of_bounds"),
        Wrong("if key < n_keys:", "if key < n_visible:", "unwritten"),
        Wrong("s_reg[i] - row_max", "s_reg[i]", "nan"),
        Wrong(
            "max(row_max, s_reg[i])",
            "max(row_max, scores[row, min(key, n_visible - 1)])",
            "loads of each visible score",
        ),
        Wrong(
            ("32 * i + lane\n        s_reg", "32 * i + lane\n        if"),
            ("8 * lane + i\n        s_reg", "8 * lane + i\n        if"),
            "sectors for each load request",
        ),
        Wrong("row_sum = float32(-math.inf)", "row_sum = float32(-1e30)", "nan"),
    ],
)
