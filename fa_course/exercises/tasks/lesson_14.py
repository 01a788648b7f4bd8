"""Lesson 14: vector loads down a column of a tile, with padding and with a swizzle."""

from dataclasses import replace

import numpy as np

from fa_course.exercises.task import Budget, Task, Wrong


def spec(x: np.ndarray) -> np.ndarray:
    return (x * x).sum(axis=1)


def inputs(rng: np.random.Generator, rows: int) -> np.ndarray:
    return rng.standard_normal((rows, 32), np.float32)


def launch(rows: int) -> tuple[int, int]:
    return (rows + 63) // 64, 64  # a thread for each row


CONFLICTS = "bank conflicts"
BYTES = "bytes of shared memory"

ROW_ENERGY = Task(
    name="row_energy",
    title="Down a column, by the vector",
    statement="""
        `x` is float32, of shape `(rows, 32)`. Store the sum of the squares of each row in `out`. A block copies its 64
        rows into a shared tile with coalesced vector loads. Then each thread reads its own row back with `load16`. No
        access may have a bank conflict.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[dict(rows=128), dict(rows=1), dict(rows=65), dict(rows=range(130, 190))],
    timed=dict(rows=2**18),
    budgets=[
        Budget(
            "sectors loaded for each row",
            lambda run: run.of("x").global_load_sectors / run.rows,
            at_most=4,
            blame="global_load_sectors",
            advice="A row is 4 sectors. Let 8 neighbouring threads copy its 8 vectors.",
        ),
        Budget(
            "vector loads from shared memory by each warp",
            lambda run: run.trace.shared_load16_requests * 32 / run.rows,
            at_least=8,
            advice="Read the row from the tile with `load16`.",
        ),
        Budget(
            CONFLICTS,
            "bank_conflicts",
            at_most=0,
            advice="Threads 0 to 7 read the same vector of rows 0 to 7. In which slot does each of those lie?",
        ),
    ],
    skeleton="""
        from fa_course.hardware import load16, store16


        @cuda.jit
        def row_energy(x, out):
            me, first_row = cuda.threadIdx.x, cuda.blockIdx.x * 64
            ...  # declare the tile, with alignment=16
            ...  # copy the block's rows into it, 8 threads to a row
            ...  # add up the squares of row `me`, and store the sum
    """,
    hints=[
        "Thread `me` copies vector `me % 8` of the rows `range(me // 8, 64, 8)`, as far as they exist.",
        "A row of 32 floats is 8 vectors, so every row starts in slot 0. Make it an odd number of vectors.",
    ],
    solution="""
        from fa_course.hardware import load16, store16


        @cuda.jit
        def row_energy(x, out):
            me, first_row = cuda.threadIdx.x, cuda.blockIdx.x * 64
            tile = cuda.shared.array((64, 36), float32, alignment=16)
            column = me % 8 * 4
            for row in range(me // 8, 64, 8):
                if first_row + row < len(x):
                    store16(tile, (row, column), load16(x, (first_row + row, column)))
            cuda.syncthreads()
            if first_row + me < len(x):
                total = float32(0)
                for start in range(0, 32, 4):
                    a, b, c, d = load16(tile, (me, start))
                    total += a * a + b * b + c * c + d * d
                out[first_row + me] = total
    """,
    explanation="A row is now 9 vectors. The stores never had a conflict: the 8 lanes of a phase fill one row.",
    wrong=[
        Wrong("(64, 36)", "(64, 32)", CONFLICTS),
        Wrong("(64, 36)", "(64, 40)", CONFLICTS),
        Wrong("(64, 36)", "(64, 33)", "misaligned"),
        Wrong("    cuda.syncthreads()\n", "", "race"),
        Wrong("load16(tile, (me, start))", "load16(x, (first_row + me, start))", "sectors loaded for each row"),
    ],
)

ROW_ENERGY_SWIZZLED = replace(
    ROW_ENERGY,
    name="row_energy_swizzled",
    title="The same, with no padding",
    statement="Solve `row_energy` again, still with no bank conflicts, in a tile of exactly 64 x 32 floats.",
    budgets=[
        *ROW_ENERGY.budgets,
        Budget(BYTES, "shared_bytes", at_most=64 * 32 * 4, advice="Move the vectors about within their rows."),
    ],
    skeleton="""
        from fa_course.hardware import load16, store16


        @cuda.jit
        def row_energy_swizzled(x, out):
            me, first_row = cuda.threadIdx.x, cuda.blockIdx.x * 64
            tile = cuda.shared.array((64, 32), float32, alignment=16)
            ...  # as before, with other columns of the tile
    """,
    hints=[
        "Vector `c` of row `r` starts at column `(c ^ (r % 8)) * 4` of the tile. Its place in `x` does not change.",
        "Use that formula both when you store and when you load.",
    ],
    solution="""
        from fa_course.hardware import load16, store16


        @cuda.jit
        def row_energy_swizzled(x, out):
            me, first_row = cuda.threadIdx.x, cuda.blockIdx.x * 64
            tile = cuda.shared.array((64, 32), float32, alignment=16)
            mine = me % 8
            for row in range(me // 8, 64, 8):
                if first_row + row < len(x):
                    store16(tile, (row, (mine ^ (row % 8)) * 4), load16(x, (first_row + row, mine * 4)))
            cuda.syncthreads()
            if first_row + me < len(x):
                total = float32(0)
                for vector in range(8):
                    a, b, c, d = load16(tile, (me, (vector ^ (me % 8)) * 4))
                    total += a * a + b * b + c * c + d * d
                out[first_row + me] = total
    """,
    explanation="""
        A sum may be taken in any order, so here it would be enough to swizzle the loads alone. A dot product with
        another row has to know which columns it has read, and needs both.
    """,
    wrong=[
        Wrong("(vector ^ (me % 8))", "vector", CONFLICTS),
        Wrong("(vector ^ (me % 8))", "(vector ^ (me % 4))", CONFLICTS),
        Wrong(
            ("(64, 32)", "(mine ^ (row % 8))", "(vector ^ (me % 8))"),
            ("(64, 36)", "mine", "vector"),
            BYTES,
        ),
    ],
)
