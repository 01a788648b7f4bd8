"""Variables after a run, the origin of a NaN, values that nobody set, and the chain of calls in an error."""

import math
import pickle

import numpy as np
import pytest
from numba import cuda, float32
from numba.types import float16

import fa_course as fa
from fa_course.hardware import load_a, load_b, mma, store_accumulator

ALL = 0xFFFFFFFF


@cuda.jit(device=True)
def add_tile(total, tile, n):
    for i in range(n):
        total += tile[i]
    return total


@cuda.jit
def sums(x, out, n):
    tile = cuda.shared.array(8, float32)
    kept = cuda.local.array(2, float32)
    t = cuda.threadIdx.x
    row = x[cuda.blockIdx.x]
    total = float32(0)
    for start in range(0, len(row), 4):
        if t < 4:
            side = 1
            tile[t] = row[start + t]
        else:
            side = 2  # noqa: F841 (only the debugger reads it)
        cuda.syncthreads()
        total = add_tile(total, tile, n)
        cuda.syncthreads()  # done
    kept[0] = total
    out[cuda.grid(1)] += total


@pytest.fixture
def summed():
    x, out = np.arange(24, dtype=np.float32).reshape(2, 12), np.ones(12, np.float32)
    return x, out, fa.trace(sums)[2, 6](x, out, 4)


def test_a_variable_at_any_turn(summed):
    x, _, t = summed
    running = x.cumsum(axis=1)[:, None].repeat(6, axis=1)
    np.testing.assert_array_equal(t.variable("total", "total += tile", turn=5), running[..., 5])
    np.testing.assert_array_equal(t.variable("total", "total += tile", when={"start": 8, "i": 1}), running[..., 9])
    np.testing.assert_array_equal(t.variable("total", "for start", turn=1), running[..., 3])
    np.testing.assert_array_equal(t.variable("total", "= add_tile", turn=-1), running[..., 11])
    np.testing.assert_array_equal(t.variable("total"), running[..., 11])
    assert t.variable("t", sums.py_func.__code__.co_firstlineno + 4).dtype == np.int32


def test_branches_tiles_and_local_arrays(summed):
    x, _, t = summed
    assert t.variable("side", "# done")[1].tolist() == [1, 1, 1, 1, 2, 2]
    assert t.variable("t", "side = 2")[0].tolist() == [None] * 4 + [4, 5]
    assert t.variable("tile", "# done", turn=2)[1].tolist() == [20, 21, 22, 23] + [None] * 4
    assert t.variable("kept")[0, 3].tolist() == [66, None]
    np.testing.assert_array_equal(t.variable("row"), x)


def test_asking_sees_the_arguments_as_they_were_and_changes_nothing(summed):
    x, out, t = summed
    x[:], after = 0, out.copy()
    assert t.variable("out", "kept[0] =")[0].tolist() == [1] * 12
    assert t.variable("total")[0, 0] == 66
    np.testing.assert_array_equal(out, after)


def test_blocks_of_several_batches():
    x = np.arange(80, dtype=np.float32).reshape(20, 4)
    t = fa.trace(sums)[20, 1024](x, np.zeros(20 * 1024, np.float32), 4)
    np.testing.assert_array_equal(t.variable("total")[:, 1023], x.sum(axis=1))


@pytest.mark.parametrize(
    "args, options, text",
    [
        (("totl",), {}, "It has: .*total"),
        (("total", "syncthreads"), {}, "2 lines match"),
        (("total", "nowhere"), {}, "no statement .* contains 'nowhere'"),
        (("total", 100000), {}, "sums [0-9]+-"),
        (("total", "# done"), {"turn": 3}, "more than 3 times"),
        (("total", "# done"), {"when": {"start": 3}}, "no thread ran"),
        (("total", "t = cuda.thread"), {}, "has no value after line"),
        (("total",), {"turn": 1}, "need a line"),
        (("total",), {"launch": 1}, "from 0 to 0"),
    ],
)
def test_a_question_with_no_answer_says_why(summed, args, options, text):
    with pytest.raises(ValueError, match=text):
        summed[2].variable(*args, **options)


def test_an_error_has_its_calls_and_its_variables():
    with pytest.raises(fa.KernelError) as caught:
        fa.trace(sums)[1, 8](np.ones((1, 4), np.float32), np.zeros(8, np.float32), 9)
    error = caught.value
    assert (error.kind, error.source) == ("out_of_bounds", "total += tile[i]")
    assert [call.source for call in error.calls] == ["total = add_tile(total, tile, n)"]
    assert str(error).index("add_tile(") < str(error).index("total += ")
    assert error.variable("i").tolist() == [[8] * 8] and error.variable("start")[0, 0] == 0
    assert error.variable("total", "total += tile", turn=1)[0, 0] == 2
    assert pickle.loads(pickle.dumps(error)).calls == error.calls


def test_a_fault_found_before_the_run_has_its_calls_too():
    with pytest.raises(fa.KernelError) as caught:
        fa.trace(sums)[1, 8](np.ones((1, 4), np.float32), np.zeros(8, np.float32), None)
    assert "range(n)" in caught.value.source and "add_tile(" in caught.value.calls[0].source


def test_an_error_names_a_notebooks_cell():
    shell = pytest.importorskip("IPython.core.interactiveshell").InteractiveShell
    cell = (
        "import fa_course as fa, numpy as np\ndef kernel(x):\n    x[1] = 0\ntry: fa.trace(kernel)[1, 1](np.ones(1))\n"
    )
    try:
        shell.instance().run_cell(cell + "except fa.KernelError as error: text = str(error)")
        assert "Cell In[1], line 3" in shell.instance().user_ns["text"]
    finally:
        shell.clear_instance()


def test_a_step_and_its_pictures():
    q, k, v = np.random.default_rng(0).standard_normal((3, 40, 32), np.float32)
    t = fa.trace_step(fa.step("attention", "padded"), q, k, v)
    np.testing.assert_array_equal(t.variable("k_shared", "score_patch16(s_reg")[0, :32, :32], k[:32])
    assert "q_shared at the kernel's end" in fa.show.variable(t, "q_shared", part=np.s_[:4, :4]).alt
    assert "by thread and element" in fa.show.variable(t, "row_max").alt
    with pytest.raises(ValueError, match="trace the kernel again"):
        pickle.loads(pickle.dumps(t)).variable("row_max")


def test_a_step_or_its_factory_is_not_a_kernel():
    with pytest.raises(TypeError, match=r"fa.trace_step\(step"):
        fa.trace(fa.step("attention", "padded"))
    with pytest.raises(TypeError, match=r"fa.trace\(kernel\(head_dim"):
        fa.trace(fa.kernels.attention.padded.kernel)


def test_cpu_tensors_are_written_in_place():
    torch = pytest.importorskip("torch")
    out = torch.zeros(4)
    fa.trace(sums)[1, 4](torch.ones(1, 4, requires_grad=True), out, 4)
    assert out.tolist() == [4] * 4
    if fa.hardware.backend() != "gpu":
        fa.launch(sums)[1, 4](torch.ones(1, 4), out, 3)
        assert out.tolist() == [4 + 3] * 4


@cuda.jit
def softmax(x, out, visible, subtract):
    weights = cuda.shared.array(4, float32)
    t = cuda.threadIdx.x
    score = x[t] if t < visible else float32(-math.inf)
    harmless = float32(1) / (float32(1) / float32(t - t))
    top = float32(-math.inf) if subtract else harmless
    for i in range(visible if subtract else 0):
        top = max(top, x[i])
    shifted = score - top
    weights[t] = math.exp(shifted)
    cuda.syncthreads()
    out[0, t] = weights[t] / add_tile(float32(0), weights, 4)
    out[1, t] = score


@pytest.mark.parametrize(
    "first, visible, subtract, source, text",
    [
        (100, 3, True, None, ""),
        (100, 3, False, "math.exp", "An infinity first arises on this line, and it reaches `out[0, 0]`."),
        (1, 0, True, "shifted = ", "A NaN first arises on this line, and it reaches `out[0, 0]` and 3 more."),
        (math.nan, 3, False, "score = x", "a NaN that `x` held"),
    ],
)
def test_the_line_where_a_nan_or_infinity_arose(first, visible, subtract, source, text):
    t = fa.trace(softmax)[1, 4](np.array([first, 1, 2, 3], np.float32), np.zeros((2, 4), np.float32), visible, subtract)
    assert len(t.warnings) == (source is not None)
    for warning in t.warnings:
        assert warning.kind == "not_finite" and text in warning.message
        assert source in t.source_line((warning.file, warning.line))


@pytest.mark.parametrize("name", ["naive", "padded", "async_pipeline", "tuned"])
def test_a_nan_is_followed_through_a_step_to_its_own_row(name):
    q, k, v = np.random.default_rng(0).standard_normal((3, 20, 16), np.float32)
    step = fa.step("attention", name)
    assert fa.trace_step(step, q, k, v).warnings == []
    q[3, 5] = np.nan
    warnings = fa.trace_step(step, q, k, v).warnings
    assert {warning.kind for warning in warnings} == {"not_finite"}
    assert any("a NaN that `q" in warning.message and " 3, 0]`" in warning.message for warning in warnings)


@cuda.jit
def past_the_edge(x, out, use):
    tile, other = cuda.shared.array(32, float32), cuda.shared.array(32, float32)
    t = cuda.threadIdx.x
    inside = t < len(x)
    if inside:
        tile[t] = x[t]
    value = tile[t] * float32(0)
    other[t] = value + float32(1)
    cuda.syncthreads()
    if inside and value == 0:
        out[t] = other[t]
    if use == 1:
        out[t] = other[31 - t]
    elif use == 2:
        out[t] = x[int(value)]
    elif use == 3:
        if value > 0:
            out[t] = 1
    elif use == 4:
        neighbour = cuda.shfl_down_sync(ALL, value, 1)
        if inside:
            out[t] = neighbour
    elif use == 5:
        cuda.atomic.add(out, 31, value)
    elif use == 6:
        out[t] = value if inside else float32(0)


@pytest.mark.parametrize("use, text", [(1, "reaches `out`"), (2, "index"), (3, "branch"), (4, "`out`"), (5, "`out`")])
def test_an_unwritten_element_is_an_error_once_it_matters(use, text):
    with pytest.raises(fa.KernelError) as caught:
        fa.trace(past_the_edge)[1, 32](np.ones(20, np.float32), np.zeros(32, np.float32), use)
    error = caught.value
    assert (error.kind, error.source) == ("uninitialized", "value = tile[t] * float32(0)")
    assert "thread 20 of block 0 reads `tile[20]`" in error.message and text in error.message
    assert error.variable("tile").count() == 20


@pytest.mark.parametrize("use", [0, 6])
def test_and_not_before(use):
    out = np.zeros(32, np.float32)
    assert not fa.trace(past_the_edge)[1, 32](np.ones(20, np.float32), out, use).warnings
    assert out.sum() == (20 if use == 0 else 0)


@pytest.mark.parametrize("rows, columns, sound", [(5, 9, True), (6, 9, False), (5, 10, False)])
def test_tensor_cores_spoil_only_the_rows_and_columns_that_were_unwritten(rows, columns, sound):
    @cuda.jit
    def kernel(out):
        a, b = cuda.shared.array((16, 16), float16, 32), cuda.shared.array((16, 16), float16, 32)
        c, acc = cuda.shared.array((16, 16), float32, 32), cuda.local.array(8, float32)
        t = cuda.threadIdx.x
        acc[:] = 0
        if t < 16:
            a[:5, t] = 1
            b[t, :9] = 1
        cuda.syncthreads()
        mma(acc, load_a(a, (0, 0)), load_b(b, (0, 0)))
        store_accumulator(c, (0, 0), acc)
        cuda.syncthreads()
        if t < len(out):
            for column in range(out.shape[1]):
                out[t, column] = c[t, column]

    out = np.zeros((rows, columns), np.float32)
    if sound:
        fa.trace(kernel)[1, 32](out)
        assert (out == 16).all()
    else:
        with pytest.raises(fa.KernelError, match=r"uninitialized: .* `(a\[5, 0|b\[0, 9)\]`"):
            fa.trace(kernel)[1, 32](out)


def test_a_shuffle_of_a_variable_that_some_lanes_never_set():
    @cuda.jit
    def kernel(x, out, broadcast):
        lane = cuda.laneid
        if lane < len(x):
            total = x[lane]
        if broadcast:
            total = cuda.shfl_sync(ALL, total, 0)
        for step in (16, 8, 4, 2, 1):
            total += cuda.shfl_down_sync(ALL, total * float32(1), step)
        if lane == 0:
            out[0] = total

    x, out = np.ones(32, np.float32), np.zeros(1, np.float32)
    for args in ((x, out, False), (x[:20], out, True)):
        fa.trace(kernel)[1, 32](*args)
        assert out[0] == 32
    with pytest.raises(fa.KernelError, match="uninitialized: .* thread 20 of block 0, which never set `total`"):
        fa.trace(kernel)[1, 32](x[:20], out, False)
