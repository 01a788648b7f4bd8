"""Lesson 25: scores of wide rows, with each load shared and 16 bytes wide."""

import numpy as np

from fa_course.exercises.task import Budget, Task, Wrong


def spec(q: np.ndarray, k: np.ndarray) -> np.ndarray:
    return q @ k.T


def inputs(rng: np.random.Generator, nq: int, nk: int, d: int) -> tuple[np.ndarray, np.ndarray]:
    return rng.standard_normal((nq, d), np.float32), rng.standard_normal((nk, d), np.float32)


def launch(nq: int, nk: int, d: int) -> tuple[tuple[int, int], int]:
    return ((nk + 3) // 4, (nq + 7) // 8), 128  # a block has 4 keys, one for each warp, and 8 queries


WIDE_SCORES = Task(
    name="wide_scores",
    title="Eight scores from one key",
    statement="""
        Compute the scores `q @ k.T` of wide float32 rows, where `d` is a multiple of 4. Each warp takes one key and
        eight queries, and its lanes share out the columns. Load the key once for all eight, and move 16 bytes at a
        time.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[
        dict(nq=16, nk=8, d=512),
        dict(nq=3, nk=5, d=132),
        dict(nq=1, nk=1, d=4),
        dict(nq=range(9, 16), nk=range(9, 12), d=1000),
    ],
    timed=dict(nq=512, nk=1024, d=1024),
    budgets=[
        Budget(
            "queries served by each load of a key",
            lambda run: run.nq * run.nk * run.d * 4 / max(run.of("k").global_load_bytes, 1),
            at_least=8,
            blame="global_load_bytes",
            advice="Load four columns of the key first, and loop over the eight queries inside that.",
        ),
        Budget(
            "bytes for each load request",
            lambda run: run.trace.global_load_bytes / max(run.trace.global_load_requests, 1),
            at_least=512,
            blame="global_load_requests",
            advice="Use `load16` for both `q` and `k`, in all 32 lanes.",
        ),
        Budget(
            "sectors for each load request",
            "load_sectors_per_request",
            at_most=16,
            advice="Lane 0 starts at column 0 and lane 1 at column 4. Then the whole warp moves on by 128.",
        ),
    ],
    skeleton="""
        from fa_course.hardware import load16, unroll
        from fa_course.kernels.common.warp import warp_sum


        @cuda.jit
        def wide_scores(q, k, out):
            (nq, d), nk = q.shape, k.shape[0]
            key, lane = divmod(cuda.grid(1), 32)
            first_row = 8 * cuda.blockIdx.y
            if key >= nk:
                return
            s_reg = cuda.local.array(8, float32)
            for row in unroll(range(8)):
                s_reg[row] = 0
            ...  # add this lane's columns to all eight scores; then combine the lanes, and store
    """,
    hints=[
        "This lane's columns start at `range(4 * lane, d, 128)`, and `load16(k, (key, column))` gives four of them.",
        "Past the last query, load the last one again with `min(first_row + row, nq - 1)`, and guard only the store.",
        "Call `warp_sum` eight times, after the loop over the columns and outside any `if` that splits the warp.",
    ],
    solution="""
        from fa_course.hardware import load16, unroll
        from fa_course.kernels.common.warp import warp_sum


        @cuda.jit
        def wide_scores(q, k, out):
            (nq, d), nk = q.shape, k.shape[0]
            key, lane = divmod(cuda.grid(1), 32)
            first_row = 8 * cuda.blockIdx.y
            if key >= nk:
                return
            s_reg = cuda.local.array(8, float32)
            for row in unroll(range(8)):
                s_reg[row] = 0
            for column in range(4 * lane, d, 128):
                k_values = load16(k, (key, column))
                for row in unroll(range(8)):
                    q_values = load16(q, (min(first_row + row, nq - 1), column))
                    for i in unroll(range(4)):
                        s_reg[row] += q_values[i] * k_values[i]
            for row in unroll(range(8)):
                score = warp_sum(s_reg[row])
                if lane == 0 and first_row + row < nq:
                    out[first_row + row, key] = score
    """,
    explanation="""
        Now the queries are the larger cost: eight loads of `q` for each of `k`. That is why `score_tile` keeps them in
        shared memory, and gives each team four keys.
    """,
    wrong=[
        Wrong("min(first_row + row, nq - 1)", "first_row + row", "out_of_bounds"),
        Wrong("warp_sum(s_reg[row])", "s_reg[row]", "wrong"),
        Wrong("range(4 * lane, d, 128)", "range(lane, d, 128)", "misaligned"),
        Wrong("* k_values[i]", "* load16(k, (key, column))[i]", "queries served by each load of a key"),
        Wrong("q_values[i] *", "q[min(first_row + row, nq - 1), column + i] *", "bytes for each load request"),
        Wrong(
            "range(4 * lane, d, 128)",
            "range(lane * d // 128 * 4, (lane + 1) * d // 128 * 4, 4)",
            "sectors for each load request",
        ),
    ],
)
