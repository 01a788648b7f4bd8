"""Lesson 16: tiles stored transposed, so that a patch is fed by vector loads."""

import numpy as np

from fa_course.exercises.task import Budget, StepToBeat, Task, Wrong


def spec(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a @ b.T


def inputs(rng: np.random.Generator, m: int, k: int, n: int) -> tuple[np.ndarray, np.ndarray]:
    return rng.standard_normal((m, k), np.float32), rng.standard_normal((n, k), np.float32)


def launch(m: int, k: int, n: int) -> tuple[tuple[int, int], int]:
    return ((n + 31) // 32, (m + 31) // 32), 64  # a block for each 32 x 32 outputs, and a thread for each 4 x 4


SHARED_LOADS = "shared loads by a thread for every 16 FMAs"

TIMES_TRANSPOSED = Task(
    name="times_transposed",
    title="Two loads, sixteen FMAs",
    statement="""
        Compute `a @ b.T`, where `a` is `(m, k)` and `b` is `(n, k)`. A thread owns the 4 x 4 outputs from `(i, j)` of
        its block's tile. Write the main loop: store 16 columns of each matrix in its shared tile, transposed, and feed
        the patch with one vector load from each. The sizes may be anything, so use scalar loads for global memory.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[
        dict(m=32, k=32, n=64),
        dict(m=1, k=1, n=1),
        dict(m=33, k=17, n=5),
        dict(m=range(40, 64), k=35, n=37),
        dict(m=64, k=2, n=3),
    ],
    timed=dict(m=1024, k=1024, n=1024),
    step=StepToBeat("matmul", "register_tiles", (1024, 1024, 1024)),
    budgets=[
        Budget(
            SHARED_LOADS,
            lambda run: run.trace.shared_load_requests * 32 * 16 / (run.m * run.k * run.n),
            at_most=2,
            blame="shared_load_requests",
            advice="For one step along k, a thread's four numbers of `a` lie side by side in the transposed tile.",
        ),
        Budget(
            "sectors loaded from global memory",
            "global_load_sectors",
            at_most=512,
            advice="A block should load each element once, with neighbouring threads on neighbouring columns.",
        ),
    ],
    skeleton="""
        from fa_course.hardware import load16, unroll


        @cuda.jit
        def times_transposed(a, b, out):
            (m, k), n, me = a.shape, len(b), cuda.threadIdx.x
            top, left = cuda.blockIdx.y * 32, cuda.blockIdx.x * 32
            i, j = me // 8 * 4, me % 8 * 4
            a_shared = cuda.shared.array((16, 36), float32, alignment=16)  # [step along k, row of a]
            b_shared = cuda.shared.array((16, 36), float32, alignment=16)  # [step along k, row of b]
            patch = cuda.local.array((4, 4), float32)
            for e in unroll(range(16)):
                patch[e // 4, e % 4] = 0
            for first in range(0, k, 16):
                ...  # fill both tiles, with zeros past the edges
                ...  # add their product to the patch
            for e in unroll(range(16)):
                if top + i + e // 4 < m and left + j + e % 4 < n:
                    out[top + i + e // 4, left + j + e % 4] = patch[e // 4, e % 4]
    """,
    hints=[
        """
        Thread `me` copies column `first + me % 16` of the rows `range(me // 16, 32, 4)`. What it reads from
        `a[top + row, first + me % 16]` goes to `a_shared[me % 16, row]`.
        """,
        "`load16(a_shared, (inner, i))` and `load16(b_shared, (inner, j))` are all that one step along k needs.",
        "There is one buffer for each matrix, so a turn needs two barriers.",
    ],
    solution="""
        from fa_course.hardware import load16, unroll


        @cuda.jit
        def times_transposed(a, b, out):
            (m, k), n, me = a.shape, len(b), cuda.threadIdx.x
            top, left = cuda.blockIdx.y * 32, cuda.blockIdx.x * 32
            i, j = me // 8 * 4, me % 8 * 4
            a_shared = cuda.shared.array((16, 36), float32, alignment=16)  # [step along k, row of a]
            b_shared = cuda.shared.array((16, 36), float32, alignment=16)  # [step along k, row of b]
            patch = cuda.local.array((4, 4), float32)
            for e in unroll(range(16)):
                patch[e // 4, e % 4] = 0
            for first in range(0, k, 16):
                column = first + me % 16
                for row in range(me // 16, 32, 4):
                    a_shared[me % 16, row] = a[top + row, column] if top + row < m and column < k else float32(0)
                    b_shared[me % 16, row] = b[left + row, column] if left + row < n and column < k else float32(0)
                cuda.syncthreads()  # both tiles are complete
                for inner in range(16):
                    a_strip, b_strip = load16(a_shared, (inner, i)), load16(b_shared, (inner, j))
                    for e in unroll(range(16)):
                        patch[e // 4, e % 4] += a_strip[e // 4] * b_strip[e % 4]
                cuda.syncthreads()  # everyone is done with them
            for e in unroll(range(16)):
                if top + i + e // 4 < m and left + j + e % 4 < n:
                    out[top + i + e // 4, left + j + e % 4] = patch[e // 4, e % 4]
    """,
    explanation="To go further, give each tile a second buffer and remove a barrier, as `double_buffered` does.",
    wrong=[
        Wrong("a_strip[e // 4] * b_strip[e % 4]", "a_shared[inner, i + e // 4] * b_strip[e % 4]", SHARED_LOADS),
        Wrong("a_strip[e // 4] * b_strip[e % 4]", "a_strip[e % 4] * b_strip[e // 4]", "wrong"),
        Wrong("cuda.syncthreads()  # everyone is done with them", "pass", "race"),
        Wrong("(16, 36)", "(16, 33)", "misaligned"),
        Wrong("cuda.blockIdx.y * 32", "cuda.blockIdx.y * 31", "shape"),
    ],
)
