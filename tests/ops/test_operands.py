"""What `prepare` and `bind` offer an operation: optional arrays, other types, several outputs, strides and scratch."""

import numpy as np
import pytest
from numba import cuda

import fa_course as fa
from fa_course.hardware import EMULATED, PROFILES
from fa_course.kernels.step import Launch, Step, ladder
from fa_course.ops import Case, Operand, dispatch
from fa_course.ops.prepare import prepare, prepare_case
from fa_course.ops.softmax import Softmax
from fa_course.runtime import GpuArray, Spec

X = np.random.default_rng(0).standard_normal((4, 16)).astype(np.float16)


@cuda.jit
def shorten(x, out, lengths, counts):
    row, column = cuda.blockIdx.x, cuda.threadIdx.x
    out[0, row, column] = x[0, row, column]
    if column >= lengths[row]:
        out[0, row, column] = 0
    if column == 0:
        counts[row] = lengths[row] + 0.5


def plan(x, out, device, lengths, counts):
    return [Launch(shorten, x.shape[1], x.shape[2], 0, (x, out, lengths, counts))]


class Shorten(Softmax):
    name = "shorten"
    inputs = (Operand("x"), Operand("lengths", np.dtype(np.int32), keyword=True))
    outputs = (Operand("out"), Operand("counts", np.dtype(np.float32), keyword=True))
    steps = ladder(
        name,
        2,
        Step("dense", 0, "", precisions=("fp16",), planner=plan),
        Step("strided", 0, "", precisions=("fp16",), planner=plan, takes={"strides"}),
    )

    def validate(self, *shapes, **options):
        return shapes[0], options

    def output_shapes(self, first, shapes, options):
        return {"out": first, "counts": options["lengths"].shape}


def test_an_operation_may_mix_types_and_have_two_outputs(any_backend):
    out, counts = dispatch.call(Shorten(), [X[:, :8]], "dense", None, lengths=[8, 0, 3, 1])
    np.testing.assert_array_equal(out, X[:, :8] * (np.arange(8) < np.array([[8], [0], [3], [1]])))
    assert counts.dtype == np.float32 and counts.tolist() == [8.5, 0.5, 3.5, 1.5]


@pytest.mark.parametrize(
    ("step", "strides", "copies"), [("dense", (32, 2), 1), ("strided", (32, 2), 0), ("strided", (2, 8), 1)]
)
def test_only_what_a_step_cannot_read_in_place_is_copied(step, strides, copies):
    specs = {"x": Spec((4, 8), X.dtype, strides), "lengths": Spec((4,), np.dtype(np.int32))}
    planned = prepare(Shorten(), step, specs, {}, EMULATED)
    assert len(planned.launches) == 1 + copies and planned.workspace_bytes == 64 * copies
    x = np.lib.stride_tricks.as_strided(X, (4, 8), strides)
    memory = planned.memory({"x": x, "lengths": np.full(4, 8, np.int32)})
    fa.runtime.emulate(planned.bind(memory))
    np.testing.assert_array_equal(memory["out"], x)


def test_a_plan_with_scratch_is_made_once_and_moves_with_its_arrays():
    arguments = fa.ops.operation("attention"), "unfused", Case((1, 2, 40, 16)), "fp32", EMULATED
    planned = prepare_case(*arguments)
    assert planned is prepare_case(*arguments) and planned.workspace
    regions = [*planned.inputs.items(), *planned.outputs.items(), *enumerate(planned.workspace)]
    memory = {name: GpuArray(n << 20, spec.shape, spec.dtype) for n, (name, spec) in enumerate(regions, 1)}
    pointers = {arg.pointer >> 20 for launch in planned.bind(memory) for arg in launch.args if hasattr(arg, "pointer")}
    assert pointers == set(range(1, len(regions) + 1))


def test_equal_options_of_another_type_are_validated_again():
    fa.attention(X, X, X, causal=True, query_offset=1, step="masked")
    with pytest.raises(TypeError, match="query_offset is 1.0"):
        fa.attention(X, X, X, causal=True, query_offset=1.0, step="masked")
    with pytest.raises(TypeError, match=r"scale is \[1\]"):
        fa.attention(X, X, X, scale=[1])


@pytest.mark.parametrize(
    ("columns", "gpu", "why"), [(16, "sm_75", "T4 lacks the shared memory"), (15, "sm_90", "rows of")]
)
def test_a_fallback_warns_every_time_and_names_the_kernel_that_ran(columns, gpu, why):
    deep, a, b = fa.step("matmul", "async_pipeline"), X, np.ones((16, columns), np.float16)
    for _ in range(2):
        with pytest.warns(fa.FallbackWarning, match=f"{why}.* 'tensor_cores' runs instead of 'async_pipeline'"):
            fa.trace_step(deep, a, b, device=PROFILES[gpu])
    with pytest.warns(fa.FallbackWarning, match=why):
        assert deep.plan(a, b, a @ b, device=PROFILES[gpu])[0].kernel.py_func.__module__.endswith("tensor_cores")
    with pytest.raises(ValueError, match="has no fallback"):
        fa.trace_step(deep.replace(), a, b, device=PROFILES[gpu])


def test_an_array_that_speaks_only_dlpack_is_taken():
    class Foreign:
        __dlpack__, __dlpack_device__ = X.__dlpack__, X.__dlpack_device__

    np.testing.assert_array_equal(fa.transpose(Foreign()), X.T)
