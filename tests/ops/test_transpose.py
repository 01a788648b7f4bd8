"""`fa.transpose`: ragged tiles, extremes, grids that overflow and bad calls."""

import numpy as np
import pytest

import fa_course as fa
from fa_course.kernels.transpose.parts import grid
from fa_course.ops.transpose import TRANSPOSE

every_step = pytest.mark.parametrize("step", fa.steps("transpose", every=True))


def numbered(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


@every_step
@pytest.mark.parametrize("shape", [(1, 1), (1, 65), (65, 1), (63, 65), (64, 128), (2, 3, 5, 7), (0, 3), (0, 2, 3)])
def test_every_element_reaches_its_place(step, shape, any_backend):
    x = numbered(*shape)
    result = fa.transpose(x, step=step)
    np.testing.assert_array_equal(result, x.swapaxes(-1, -2), strict=True)
    assert result.flags.c_contiguous and not np.shares_memory(result, x)


@every_step
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_extreme_values_arrive_unchanged(step, dtype, any_backend):
    limits = np.finfo(dtype)
    x = np.array([[limits.max, limits.min, limits.smallest_subnormal, -0.0], [np.inf, -np.inf, np.nan, 0]], dtype)
    result = fa.transpose(x, step=step)
    np.testing.assert_array_equal(result, x.T, strict=True)
    assert np.signbit(result[3]).tolist() == [True, False]


@every_step
def test_more_rows_than_a_grid_holds(step, monkeypatch, any_backend):
    monkeypatch.setattr(grid, "MAX_GRID_YZ", 1)
    x = numbered(2, 130, 3)
    assert len(fa.trace_step(fa.step("transpose", step), x).launches) == 3
    np.testing.assert_array_equal(fa.transpose(x, step=step), x.swapaxes(1, 2))


def test_views_and_integers_are_converted(any_backend):
    x = np.arange(60).reshape(6, 10)[::-2, 1::3]
    np.testing.assert_array_equal(fa.transpose(x), x.T.astype(np.float32), strict=True)


def test_bad_calls():
    x = numbered(2, 3)
    with pytest.raises(ValueError, match=r"x has shape \(3,\): give it at least two axes"):
        fa.transpose(x[0])
    with pytest.raises(ValueError, match=r"out has shape \(2, 3\).*\(3, 2\)"):
        fa.transpose(x, out=np.zeros_like(x))
    with pytest.raises(ValueError, match="out overlaps x"):
        fa.transpose(x, out=x.reshape(3, 2))
    with pytest.raises(ValueError, match="split it"):
        TRANSPOSE.validate((1, 2**32))
    np.testing.assert_array_equal(x, numbered(2, 3))


@pytest.mark.gpu
@every_step
@pytest.mark.parametrize("shape", [(65_537, 2, 3), (2**22 + 1, 2), (2**16 + 1, 2**15 + 1)])
def test_huge_shapes(step, shape):
    torch = pytest.importorskip("torch")
    if torch.cuda.mem_get_info()[0] < 12 * 2**30:
        pytest.skip("needs 12 GiB of GPU memory")
    x = torch.randn(shape, dtype=torch.float16, device="cuda")
    assert torch.equal(fa.transpose(x, step=step), x.mT)
