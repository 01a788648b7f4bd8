"""Lesson 28: a bias, a different gate and the product, in one kernel."""

import numpy as np

from fa_course.exercises.task import Budget, Task, Wrong


def spec(x: np.ndarray, bias: np.ndarray) -> np.ndarray:
    values, gates = np.split(x + bias, 2, axis=1)
    return values * gates / (1 + np.exp(-gates))


def inputs(rng: np.random.Generator, rows: int, h: int, spread: float = 1) -> tuple[np.ndarray, np.ndarray]:
    x = rng.standard_normal((rows, 2 * h), np.float32)
    x[:, h:] *= spread
    return x, rng.standard_normal(2 * h, np.float32)


def launch(rows: int, h: int) -> tuple[int, int]:
    return (rows * h // 4 + 127) // 128, 128  # a thread for every four results


SWIGLU = Task(
    name="swiglu",
    title="SwiGLU, with its bias",
    statement="""
        Llama gates with SiLU, `g / (1 + exp(-g))`, in place of GELU. `x` is float32 of shape `(rows, 2 * h)`, where `h`
        is a multiple of 4. Add `bias` to each row, and multiply the first `h` columns by the SiLU of the last `h`.
        Move 16 bytes at a time, and make three trips through memory. Gates may be as large as ±300.
    """,
    spec=spec,
    inputs=inputs,
    launch=launch,
    shapes=[
        dict(rows=8, h=128),
        dict(rows=5, h=36),
        dict(rows=1, h=4),
        dict(rows=range(20, 40), h=52, spread=70),
    ],
    timed=dict(rows=4096, h=1280),
    budgets=[
        Budget(
            "trips through memory, the size of `out` each",
            lambda run: (
                (run.trace.global_load_bytes + run.trace.global_store_bytes - run.of("bias").global_load_bytes)
                / (4 * run.rows * run.h)
            ),
            at_most=3,
            blame="global_load_bytes",
            advice="Read the values, read the gates, write the result. Keep all that lies between in registers.",
        ),
        Budget(
            "requests for every 128 results",
            lambda run: (run.trace.global_load_requests + run.trace.global_store_requests) * 128 / (run.rows * run.h),
            at_most=5,
            blame="global_load_requests",
            advice="A warp makes 128 results with four `load16` and one `store16`.",
        ),
    ],
    skeleton="""
        import math

        from fa_course.hardware import load16, store16, unroll


        @cuda.jit
        def swiglu(x, bias, out):
            rows, h = out.shape
            row, column = divmod(4 * cuda.grid(1), h)
            out_reg = cuda.local.array(4, float32)
            ...  # load four values, their gates and the biases of both; fill out_reg with math.exp's help; store it
    """,
    hints=[
        "`load16(x, (row, column))` gives four values, and their gates are `h` columns on. `bias` takes one index.",
        "Loop with `for i in unroll(range(4))`, and write `float32(1)`: a bare `1` would make the sum float64.",
        "`exp(300)` is infinite in float32. A number over infinity is 0, but infinity over infinity is NaN.",
    ],
    solution="""
        import math

        from fa_course.hardware import load16, store16, unroll


        @cuda.jit
        def swiglu(x, bias, out):
            rows, h = out.shape
            row, column = divmod(4 * cuda.grid(1), h)
            out_reg = cuda.local.array(4, float32)
            if row < rows:
                values, gates = load16(x, (row, column)), load16(x, (row, column + h))
                value_bias, gate_bias = load16(bias, column), load16(bias, column + h)
                for i in unroll(range(4)):
                    gate = gates[i] + gate_bias[i]
                    out_reg[i] = (values[i] + value_bias[i]) * gate / (float32(1) + math.exp(-gate))
                store16(out, (row, column), out_reg)
    """,
    explanation="""
        As a kernel of its own, the bias would cost four more trips, to read all of `x` and write it back. Here it costs
        two additions and two loads that the cache serves, since every row reads the same bias.
    """,
    wrong=[
        Wrong("row < rows", "row <= rows", "out_of_bounds"),
        Wrong("load16(bias, column + h)", "load16(bias, column)", "wrong"),
        Wrong("float32(1)", "1", "float64"),
        Wrong("/ (float32(1) + math.exp(-gate))", "* math.exp(gate) / (float32(1) + math.exp(gate))", "nan"),
        Wrong("gate_bias[i]\n", "bias[column + h + i]\n", "requests for every 128 results"),
        Wrong("gates[i] +", "load16(x, (row, column + h))[i] +", "trips through memory, the size of `out` each"),
    ],
)
