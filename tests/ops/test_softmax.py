"""`fa.softmax`: hard inputs, extremes, its choice of step and bad calls."""

import numpy as np
import pytest

import fa_course as fa
from fa_course.hardware import EMULATED
from fa_course.kernels.softmax import block_online
from fa_course.kernels.softmax.parts import grid
from fa_course.ops import Case
from fa_course.ops.softmax import SOFTMAX

every_step = pytest.mark.parametrize("step", fa.steps("softmax"))
LARGEST = np.finfo(np.float32).max


def assert_right(result, x, precision="fp32"):
    assert fa.error(result, fa.reference("softmax", x)).within(SOFTMAX.tolerance(precision, Case(x.shape)))


def test_reference_on_a_row_worked_by_hand():
    np.testing.assert_allclose(fa.reference("softmax", np.log([1, 3, 4]) + 900), [1 / 8, 3 / 8, 1 / 2])


@every_step
@pytest.mark.parametrize("n", [1, 31, 32, 33, 257])
def test_equal_values_share_equally(step, n, any_backend):
    np.testing.assert_allclose(fa.softmax(np.full((5, n), 7.0), step=step), np.full((5, n), 1 / n), rtol=1e-6)


@every_step
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_minus_infinity_gets_no_share(step, dtype, any_backend):
    x = np.full((3, 301), -np.inf, dtype)
    x[0, -1] = x[1, 0] = 0
    result = fa.softmax(x, step=step)
    assert result.dtype == dtype
    np.testing.assert_array_equal(result, x == 0)


@every_step
def test_extreme_values(step, any_backend):
    noise = np.random.default_rng(0).standard_normal(70)
    x = np.array([noise + 1e4, noise - 1e4, noise * 1e30, np.full(70, -LARGEST), np.sign(noise) * LARGEST], np.float32)
    assert_right(fa.softmax(x, step=step), x)


@every_step
def test_a_max_that_moves_at_every_value(step, any_backend):
    x = np.linspace(-20, 20, 300, dtype=np.float32)[None]
    np.testing.assert_allclose(fa.softmax(x, step=step), fa.reference("softmax", x), rtol=1e-5)


@every_step
def test_float16_sums_in_float32(step, any_backend):
    x = np.full((1, 2100), 65504, np.float16)  # a float16 sum would stop growing at 2048
    np.testing.assert_array_equal(fa.softmax(x, step=step), np.float16(1 / 2100))


@every_step
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_row_with_no_answer_is_nan_and_spoils_no_other(step, poison, any_backend):
    x = np.zeros((2, 64), np.float32)
    x[0, 40] = poison
    result = fa.softmax(x, step=step)
    assert np.isnan(result[0]).all()
    np.testing.assert_array_equal(result[1], 1 / 64)


@pytest.mark.parametrize("n", [1, 600, 1025, 4096, 5000, 40_001])
def test_every_block_size(n, any_backend):
    (x,) = SOFTMAX.make_inputs(Case((2, n)))
    assert_right(fa.softmax(x, step="block_online"), x)


def test_longer_rows_get_more_threads():
    chosen = [SOFTMAX.choose("fp32", [(1000, n)], {}, EMULATED) for n in (2, 128, 4096)]
    assert chosen == fa.steps("softmax")
    assert block_online.block_size(1024) < block_online.block_size(4096) < block_online.block_size(10**6) == 1024


@every_step
def test_more_rows_than_a_grid_holds(step, monkeypatch):
    monkeypatch.setattr(grid, "MAX_BLOCKS", 1 if step == "naive" else 20)
    (x,) = SOFTMAX.make_inputs(Case((131, 3)))
    assert len(fa.trace_step(fa.step("softmax", step), x).launches) > 1
    assert_right(fa.softmax(x, step=step), x)


@pytest.mark.parametrize("shape", [(7,), (2, 3, 4, 5), (0, 5), (5, 0)])
def test_any_leading_axes(shape, any_backend):
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    assert_right(fa.softmax(x), x)


def test_bad_calls():
    x = np.ones((2, 3), np.float32)
    with pytest.raises(ValueError, match="x is a single number"):
        fa.softmax(1.0)
    with pytest.raises(TypeError, match="x "):
        fa.softmax(x + 1j)
    with pytest.raises(ValueError, match="use one of naive, warp_online, block_online"):
        fa.softmax(x, step="online")
    with pytest.raises(ValueError, match="out overlaps x"):
        fa.softmax(x, out=x)
    assert (x == 1).all()


@pytest.mark.gpu
@every_step
def test_more_than_2_to_the_31_elements(step):
    torch = pytest.importorskip("torch")
    if torch.cuda.mem_get_info()[0] < 10 * 2**30:
        pytest.skip("needs 10 GiB of GPU memory")
    x = torch.zeros((2**23 + 1, 256), dtype=torch.float16, device="cuda")
    x[-1, -1] = 100
    assert fa.softmax(x, step=step)[-2:, -2:].tolist() == [[1 / 256, 1 / 256], [0, 1]]
