"""Lesson 07a: a reduction across a warp, then a block, then the grid."""

import numpy as np

from fa_course.exercises.task import Budget, Task, Wrong


def spec(x: np.ndarray) -> np.ndarray:
    return (x * x).sum(keepdims=True)


def inputs(rng: np.random.Generator, n: int) -> np.ndarray:
    return rng.standard_normal(n, np.float32)


def launch(n: int) -> tuple[int, int]:
    return (n + 1023) // 1024, 256  # eight warps a block, and up to four elements for each thread


SQUARED_LENGTH = Task(
    name="squared_length",
    title="One sum from the whole grid",
    statement="""
        Add up the squares of the `n` elements of the float32 array `x`, into `out[0]`, which starts at zero. A thread
        may have several elements. Make one atomic for each block.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[dict(n=4096), dict(n=1), dict(n=300), dict(n=range(2049, 3000))],
    timed=dict(n=2**24),
    out_starts_at=0,
    budgets=[
        Budget(
            "atomics for each block",
            lambda run: run.trace.atomics / launch(run.n)[0],
            at_most=1,
            blame="atomics",
            advice="Let the warps meet in shared memory, and let one thread add the block's total to `out`.",
        ),
        Budget(
            "sectors for every 32 elements of `x`",
            lambda run: run.of("x").global_load_sectors * 32 / run.n,
            at_most=4,
            blame="global_load_sectors",
            advice="Deal the elements out, so that the 32 lanes read 32 neighbours in each turn of the loop.",
        ),
    ],
    skeleton="""
        from fa_course.kernels.common.warp import warp_sum


        @cuda.jit
        def squared_length(x, out):
            slots = cuda.shared.array(8, float32)
            warp, lane = cuda.threadIdx.x // 32, cuda.threadIdx.x % 32
            total = float32(0)
            for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):  # gridsize counts all the threads
                value = x[i]
                total += ...
            total = warp_sum(total)
            ...  # add up the block's eight warps, and add that to out[0]
    """,
    hints=[
        "Lane 0 of each warp stores the warp's total in `slots[warp]`. Then comes a barrier, outside every `if`.",
        "After the barrier, one thread can add up the eight slots in a loop.",
        "Other blocks are adding to `out[0]` too, so use `cuda.atomic.add(out, 0, total)`.",
    ],
    solution="""
        from fa_course.kernels.common.warp import warp_sum


        @cuda.jit
        def squared_length(x, out):
            slots = cuda.shared.array(8, float32)
            warp, lane = cuda.threadIdx.x // 32, cuda.threadIdx.x % 32
            total = float32(0)
            for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):  # gridsize counts all the threads
                value = x[i]
                total += value * value
            total = warp_sum(total)
            if lane == 0:
                slots[warp] = total
            cuda.syncthreads()
            if cuda.threadIdx.x == 0:
                for other in range(1, 8):
                    total += slots[other]
                cuda.atomic.add(out, 0, total)
    """,
    explanation="""
        Each level is slower than the one before, and has less to do: 1,024 numbers become 256 in registers, 8 by
        shuffles and 1 in shared memory, and only that one joins the queue for `out[0]`.
    """,
    wrong=[
        Wrong("    cuda.syncthreads()\n", "", "race"),
        Wrong("cuda.atomic.add(out, 0, total)", "out[0] += total", "race"),
        Wrong("range(1, 8)", "range(8)", "wrong"),
        Wrong("if cuda.threadIdx.x == 0:", "if lane == 0:", "wrong"),
        Wrong(("if cuda.threadIdx.x == 0:", "range(1, 8)"), ("if lane == 0:", "range(0)"), "atomics for each block"),
        Wrong("float32(0)", "0.0", "float64"),
    ],
)
