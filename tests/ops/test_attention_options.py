"""Windows, lengths, masks, caps, `lse`, v's own head size and strides, in combination and against float64."""

import numpy as np
import pytest

import fa_course as fa
from fa_course.hardware import backend
from fa_course.hardware.dtypes import DTYPES
from fa_course.ops import error
from fa_course.ops.attention import ATTENTION, TOLERANCES
from fa_course.runtime import GpuArray

SEEDS = range(6)
HEAD_SIZES = [(32, 32), (24, 40), (21, 21)]  # few, as a GPU compiles a kernel for each


def laid_out(rng, shape, dtype):
    """Random (batch, heads, n, d): dense, a model's (batch, n, heads, d), or the start of a longer cache."""
    batch, heads, n, d = shape
    match rng.integers(3):
        case 0:
            return rng.standard_normal(shape).astype(dtype)
        case 1:
            return rng.standard_normal((batch, n, heads, d)).astype(dtype).swapaxes(1, 2)
    return rng.standard_normal((batch, heads, n + 5, d)).astype(dtype)[:, :, :n]


def random_call(seed, precision, most_queries=150, most_keys=200, head_sizes=HEAD_SIZES):
    rng, dtype = np.random.default_rng([seed, list(DTYPES).index(precision)]), DTYPES[precision]
    batch, kv_heads, group = (int(n) for n in rng.integers(1, 3, 3))
    nq, nk = int(rng.integers(1, most_queries + 1)), int(rng.integers(1, most_keys + 1))
    d, dv = head_sizes[seed % len(head_sizes)]
    q = laid_out(rng, (batch, kv_heads * group, nq, d), dtype)
    k, v = (laid_out(rng, (batch, kv_heads, nk, size), dtype) for size in (d, dv))
    options, ends = {"return_lse": True}, np.full(batch, nk)
    if rng.random() < 0.6:
        options |= {"causal": True, "query_offset": int(rng.integers(-3, nk + 3))}
        ends = np.clip(ends, 0, max(nq + options["query_offset"], 0))
        if rng.random() < 0.6:
            options["window"] = int(rng.integers(1, nk + 2))
    if rng.random() < 0.5:
        options["key_lengths"] = rng.integers(0, nk + 1, batch)
        ends = np.minimum(ends, options["key_lengths"])
    if rng.random() < 0.5:
        shape = [n if rng.random() < 0.7 else 1 for n in (*q.shape[:3], nk)][rng.integers(3) :]
        added = np.where(rng.random(shape) < 0.2, -np.inf, rng.standard_normal(shape))
        options["attn_mask"] = (added > -0.5, added.astype(np.float32), added.astype(dtype))[rng.integers(3)]
    if rng.random() < 0.4:
        options["softcap"] = float(rng.uniform(0.5, 5))
    if rng.random() < 0.3:
        options["scale"] = float(rng.uniform(-0.3, 0.3))
    for element, end in enumerate(ends):
        k[element, :, end:] = v[element, :, end:] = np.nan
    return (q, k, v), options


def placed(value):
    """An array where the backend in use keeps its own, with the strides that it has."""
    if not isinstance(value, np.ndarray) or backend() != "gpu":
        return value
    whole = value if value.base is None else value.base
    copy = GpuArray.from_host(whole)
    return GpuArray(copy.pointer + value.ctypes.data - whole.ctypes.data, value.shape, value.dtype, value.strides, copy)


def assert_right(inputs, options, precision, step=None):
    results = fa.attention(*map(placed, inputs), **{name: placed(value) for name, value in options.items()}, step=step)
    out, lse = (result.to_host() if isinstance(result, GpuArray) else result for result in results)
    expected, expected_lse = ATTENTION.reference(*inputs, **options)
    assert out.dtype == DTYPES[precision] and lse.dtype == np.float32
    assert error(out, expected).within(TOLERANCES[precision]), error(out, expected)
    np.testing.assert_allclose(lse, expected_lse, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("precision", DTYPES)
@pytest.mark.parametrize("seed", SEEDS)
def test_options_in_combination_without_tensor_cores(any_backend, seed, precision):
    assert_right(*random_call(seed, precision), precision, "general_fp32")


@pytest.mark.parametrize(("seed", "precision"), [*enumerate(DTYPES)])
def test_options_on_heads_wider_than_a_tile(any_backend, seed, precision):
    assert_right(*random_call(seed, precision, 20, 50, [(300, 72), (40, 260), (264, 264)]), precision)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("seed", SEEDS)
def test_options_in_combination_on_tensor_cores(any_backend, seed, precision):
    assert_right(*random_call(seed, precision), precision, "general")


@pytest.mark.parametrize("precision", DTYPES)
@pytest.mark.parametrize("seed", SEEDS)
def test_options_in_combination_when_decoding(any_backend, seed, precision):
    step = "split_keys_fp32" if precision == "fp32" else "split_keys"
    assert_right(*random_call(seed, precision, (1, 3, 40)[seed // 2 % 3], 700), precision, step)


@pytest.mark.parametrize("seed", range(3))
def test_options_in_combination_on_float32_in_pieces(any_backend, seed):
    assert_right(*random_call(seed, "fp32", head_sizes=[(24, 40)]), "fp32", "tensor_cores_fp32")
