"""Small inputs that break attention kernels, on every step that takes them: on the GPU if there is one."""

import numpy as np
import pytest

import fa_course as fa
from fa_course.kernels.step import DTYPES
from fa_course.ops import Case
from fa_course.ops.attention import ATTENTION

pytestmark = pytest.mark.usefixtures("any_backend")

STEPS = fa.steps("attention")
MASKED = [None, *(name for name in STEPS if "masks" in fa.step("attention", name).features)]
HALVES = [name for name in STEPS if fa.step("attention", name).precision == "fp16"]


def precision_of(step):
    return fa.step("attention", step).precision if step else "fp32"


def normal(step, *shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype(DTYPES[precision_of(step)]) for shape in shapes]


def assert_close(step, result, expected):
    error = fa.error(result, np.broadcast_to(expected, result.shape))
    assert result.dtype == DTYPES[precision_of(step)]
    assert error.within(ATTENTION.tolerance(precision_of(step), Case(()))), error


def assert_reference(step, q, k, v, **options):
    assert_close(step, fa.attention(q, k, v, step=step, **options), fa.reference("attention", q, k, v, **options))


@pytest.mark.parametrize("step", STEPS)
def test_a_zero_query_gives_the_mean_of_v(step):
    for n in (1, 31, 33, 63, 65, 127, 129):
        k, v = normal(step, (n, 8), (n, 8))
        assert_close(step, fa.attention(np.zeros((n, 8)), k, v, step=step), v.mean(axis=0, dtype=np.float64))


@pytest.mark.parametrize("d", [1, 63, 80, 128])
@pytest.mark.parametrize("step", STEPS)
def test_awkward_head_sizes(step, d):
    assert_reference(step, *normal(step, (2, 9, d), (2, 19, d), (2, 19, d)))


@pytest.mark.parametrize("step", STEPS)
def test_empty_axes(step):
    q, k, none = np.ones((2, 3, 8)), np.ones((2, 5, 8)), np.ones((2, 0, 8))
    np.testing.assert_array_equal(fa.attention(q, none, none, step=step), np.zeros((2, 3, 8)))
    assert fa.attention(none, k, k, step=step).shape == (2, 0, 8)
    assert fa.attention(q[None][:0], k[None][:0], k[None][:0], step=step).shape == (0, 2, 3, 8)


@pytest.mark.parametrize("step", STEPS)
def test_huge_equal_scores_give_the_mean_of_v(step):
    (v,) = normal(step, (40, 64))
    for size in (100, -100, 60000):
        result = fa.attention(np.full((3, 64), abs(size)), np.full((40, 64), size), v, step=step)
        assert_close(step, result, v.mean(axis=0, dtype=np.float64))


@pytest.mark.parametrize("step", STEPS)
def test_a_maximum_that_keeps_growing_or_falling(step):
    (v,) = normal(step, (300, 8))
    q, k = np.zeros((4, 8)), np.zeros((300, 8))
    q[:, 0], k[:, 0] = (0.125, 1, -1, 64), np.arange(300)
    assert_reference(step, q, k, v, scale=0.5)


@pytest.mark.parametrize("step", STEPS)
def test_keys_that_score_minus_infinity_get_no_weight(step):
    k, v = normal(step, (140, 8), (140, 8))
    k[:135, 0] = -np.inf
    assert_reference(step, np.ones((3, 8)), k, v)
    assert_close(step, fa.attention(np.ones((3, 8)), k[:135], v[:135], step=step, scale=2.0), 0)


@pytest.mark.parametrize("step", STEPS)
def test_scales_of_any_sign(step):
    for scale in (0, -0.3):
        assert_reference(step, *normal(step, (5, 8), (20, 8), (20, 8)), scale=scale)


@pytest.mark.parametrize("step", MASKED)
def test_the_query_offset_moves_the_diagonal(step):
    q, k, v = np.zeros((1, 1)), np.ones((2, 1)), [[1], [3]]
    for offset, expected in ((-1, 0), (0, 1), (1, 2), (10**30, 2), (-(10**30), 0)):
        assert_close(step, fa.attention(q, k, v, causal=True, query_offset=offset, step=step), expected)


@pytest.mark.parametrize(("nq", "nk", "offset"), [(140, 140, -1), (260, 70, -135), (5, 200, 195), (130, 260, 63)])
@pytest.mark.parametrize("step", MASKED)
def test_causal_tiles(step, nq, nk, offset):
    assert_reference(step, *normal(step, (nq, 8), (nk, 8), (nk, 8)), causal=True, query_offset=offset)


@pytest.mark.parametrize("step", MASKED)
def test_grouped_heads(step):
    q, k = normal(step, (2, 4, 3, 8), (2, 2, 5, 8))
    v = np.broadcast_to(np.arange(2)[:, None, None], k.shape)
    assert_close(step, fa.attention(q, k, v, step=step), np.array([0, 0, 1, 1])[:, None, None])


@pytest.mark.parametrize("step", HALVES)
def test_input_beyond_float16_names_the_range(step):
    with pytest.raises(ValueError, match="v holds 70000, outside the range of float16 .*65504"):
        fa.attention([[1]], [[1]], [[70000]], step=step)


@pytest.mark.parametrize("step", ["coalesced", "async_pipeline"])
def test_any_layout_and_real_type_is_converted(step):
    q, k, v = normal(step, (6, 8), (8, 8), (8, 8))
    v = np.rint(v * 4)
    frozen = v.copy()
    frozen.flags.writeable = False
    views = [v.T, np.tile(v, 2)[:, ::2], v[::-1], np.broadcast_to(v[0], v.shape), frozen]
    for given in [*views, v.astype(np.float64), v.astype(np.int8), v.astype(">f4"), v.tolist()]:
        before = np.array(given)
        expected = fa.attention(q, k, np.ascontiguousarray(given, v.dtype), step=step)
        np.testing.assert_array_equal(fa.attention(q, k, given, step=step), expected)
        np.testing.assert_array_equal(given, before)
