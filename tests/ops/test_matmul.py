"""`fa.matmul`: hard inputs, every tiling, extremes, its choice of step and bad calls."""

from dataclasses import replace

import numpy as np
import pytest

import fa_course as fa
from fa_course.hardware import EMULATED, PROFILES
from fa_course.kernels.matmul.parts import grid
from fa_course.ops import Case, dispatch
from fa_course.ops.matmul import MATMUL

every_step = pytest.mark.parametrize("step", fa.steps("matmul"))
FAST_STEPS = [("register_tiles", "fp32"), ("double_buffered", "fp32"), ("tensor_cores", "fp16")]


def assert_right(result, inputs, case, precision):
    assert fa.error(result, fa.reference("matmul", *inputs)).within(MATMUL.tolerance(precision, case))


@every_step
@pytest.mark.parametrize(("m", "k", "n"), [(2, 5, 3), (17, 17, 17)])
def test_ones_give_k(step, m, k, n, any_backend):
    np.testing.assert_array_equal(fa.matmul(np.ones((m, k)), np.ones((k, n)), step=step), np.full((m, n), k))


@every_step
@pytest.mark.parametrize("k", [8, 9])
def test_infinity_stays_in_its_own_row_and_column(step, k, any_backend):
    a, b = np.ones((2, 3, k)), np.ones((2, k, 8))
    a[0, 1, 0] = b[1, 0, 2] = -np.inf  # just past the end of a row and of a matrix: padding must not read them
    np.testing.assert_array_equal(fa.matmul(a, b, step=step), fa.reference("matmul", a, b))


@pytest.mark.parametrize("step", ["async_pipeline", "tensor_cores", "double_buffered"])
def test_float16_sums_in_float32(step, any_backend):
    a = np.array([[60000] * 20 + [-60000] * 19 + [-59968]], np.float16)  # partial sums pass 65504
    result = fa.matmul(a, np.ones((40, 8), np.float16), step=step)
    np.testing.assert_array_equal(result, np.full((1, 8), 32, np.float16), strict=True)


def test_float32_keeps_its_range(any_backend):
    np.testing.assert_array_equal(fa.matmul([[2.0**100, 2.0**-100]], [[2.0**-100], [2.0**100]]), [[2]])


@pytest.mark.parametrize(("step", "precision"), FAST_STEPS)
@pytest.mark.parametrize("shape", [(125, 136, 504), (127, 35, 501)], ids=["aligned", "unaligned"])
def test_large_tiles_on_ragged_shapes(step, precision, shape):
    """A GPU with one multiprocessor and a T4's shared memory takes the large tiles even for a small product."""
    inputs = MATMUL.make_inputs(Case(shape), precision)
    result, trace = dispatch.trace_call(MATMUL, step, inputs, replace(PROFILES["sm_75"], multiprocessors=1))
    assert (trace.launches[0].grid[0] == 2) == (precision == "fp32" or shape[1] % 8 == 0)
    assert_right(result, inputs, Case(shape), precision)


@pytest.mark.parametrize(
    "shape", [(128, 64, 256), (2, 128, 128, 256), (128, 448, 512), (1, 8, 8), (130, 200, 264), (128, 328, 256)], ids=str
)
def test_the_deep_pipeline_with_fewer_and_more_tiles_than_stages(shape, any_backend):
    inputs = MATMUL.make_inputs(Case(shape), "fp16")
    assert_right(fa.matmul(*inputs, step="async_pipeline"), inputs, Case(shape), "fp16")


@pytest.mark.parametrize(
    ("m", "k", "n", "gpu", "step"),
    [
        (4096, 4096, 4096, "sm_90", "wgmma"),
        (4000, 4000, 4000, "sm_80", "async_pipeline"),
        (4096, 4096, 4096, "sm_89", "tensor_cores"),
        (4096, 4095, 4096, "sm_90", "tensor_cores"),
        (4096, 64, 4096, "sm_80", "tensor_cores"),
        (512, 4096, 512, "sm_90", "tensor_cores"),
    ],
)
def test_only_a_large_product_on_a_large_gpu_takes_the_deep_pipeline(m, k, n, gpu, step):
    assert MATMUL.choose("fp16", [(m, k), (k, n)], {}, PROFILES[gpu]) == step


@every_step
def test_more_rows_than_a_grid_holds(step, monkeypatch, any_backend):
    monkeypatch.setattr(grid, "MAX_GRID_YZ", 1)
    case, precision = Case((2, 70, 8, 8)), fa.step("matmul", step).precision
    inputs = MATMUL.make_inputs(case, precision)
    assert_right(fa.matmul(*inputs, step=step), inputs, case, precision)


@pytest.mark.parametrize(("m", "k", "n"), [(0, 2, 3), (2, 0, 3), (2, 3, 0)])
def test_empty_axes(m, k, n, any_backend):
    result = fa.matmul(np.ones((m, k)), np.ones((k, n)))
    np.testing.assert_array_equal(result, np.zeros((m, n), np.float32), strict=True)


def test_precision_follows_the_inputs(any_backend):
    half = np.ones((2, 2), np.float16)
    assert fa.matmul(half, half).dtype == np.float16
    assert fa.matmul(half, half.astype(np.float32)).dtype == np.float32


def test_without_tensor_cores_plain_numba_runs():
    case = Case((20, 24, 16))
    inputs = MATMUL.make_inputs(case, "fp16")
    with pytest.warns(fa.FallbackWarning, match="'double_buffered' runs instead"):
        result, trace = dispatch.trace_call(
            MATMUL, "tensor_cores", inputs, replace(EMULATED, compute_capability=(6, 1))
        )
    assert result.dtype == np.float16 and trace.mmas == 0
    assert_right(result, inputs, case, "fp16")


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_tolerance_notices_one_lost_term(precision):
    case = Case((32, 4096, 32))
    a, b = (x.astype(np.float64) for x in MATMUL.make_inputs(case, precision))
    wrong = a @ b
    wrong[5, 7] -= 1
    assert not fa.error(wrong, a @ b).within(MATMUL.tolerance(precision, case))


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ((3,), (3, 2), r"a has shape \(3,\): give it at least two axes"),
        ((2, 3), (3,), r"b has shape \(3,\): give it at least two axes"),
        ((2, 3), (2, 3), "give b as many rows as a has columns"),
        ((4, 2, 3), (3, 2), "the same batch axes"),
    ],
)
def test_bad_shapes(a, b, message):
    with pytest.raises(ValueError, match=message):
        fa.matmul(np.ones(a), np.ones(b))


def test_other_bad_calls():
    x = np.ones((2, 2), np.float32)
    with pytest.raises(ValueError, match="65,?504"):
        fa.matmul(x * 1e5, x, step="tensor_cores")
    with pytest.raises(ValueError, match="out overlaps b"):
        fa.matmul(x.copy(), x, out=x)
    with pytest.raises(ValueError, match="split them"):
        MATMUL.validate((1, 2**32), (2**32, 1))
    assert (x == 1).all()


@pytest.mark.gpu
@every_step
@pytest.mark.parametrize(
    "shape", [(65_537, 1, 8, 8), (1, 2**23 + 1, 8, 256), (1, 2**16 + 1, 2**15, 8), (3, 1031, 1033, 1035)]
)
def test_huge_shapes(step, shape):
    """Past the grid's z and y axes, past 2**31 elements of out and of a, and large unaligned tiles."""
    torch = pytest.importorskip("torch")
    if torch.cuda.mem_get_info()[0] < 12 * 2**30:
        pytest.skip("needs 12 GiB of GPU memory")
    dtype = torch.float16 if fa.step("matmul", step).precision == "fp16" else torch.float32
    a, b = (torch.randint(-1, 2, size, dtype=dtype, device="cuda") for size in MATMUL.input_shapes(shape))
    expected = a[-2:, -200:].double() @ b[-2:].double()  # small integers, so exact
    assert torch.equal(fa.matmul(a, b, step=step)[-2:, -200:].double(), expected)
