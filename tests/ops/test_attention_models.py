"""Attention as models call it: the hard inputs, what gets skipped, which step runs, and that nothing is repacked."""

import numpy as np
import pytest

import fa_course as fa
from fa_course.hardware import EMULATED, PROFILES
from fa_course.hardware.dtypes import BFLOAT16, DTYPES
from fa_course.ops import Case, dispatch
from fa_course.ops.attention import ATTENTION, TOLERANCES
from fa_course.ops.prepare import prepare, prepare_case
from fa_course.runtime import Spec, emulate

MASKING = [name for name, step in ATTENTION.steps.items() if step.takes_option("causal")]
GENERAL = [("general_fp32", "fp32"), ("general", "fp16"), ("split_keys_fp32", "fp32"), ("split_keys", "bf16")]
each_general_step = pytest.mark.parametrize(("step", "precision"), GENERAL)


def inputs(precision, *shape):
    return ATTENTION.make_inputs(Case(shape), precision)


def assert_close(result, expected, precision):
    assert fa.error(result, expected).within(TOLERANCES[precision]), fa.error(result, expected)


@pytest.mark.parametrize("step", [None, *MASKING])
def test_keys_beyond_the_last_diagonal_may_hold_nan(any_backend, step):
    precision = ATTENTION.step(step).precision if step else "fp32"
    q, k, v = inputs(precision, 1, 2, 1, 8, 64)
    k[..., 5:, :] = v[..., 5:, :] = np.nan
    result = fa.attention(np.zeros_like(q), k, v, causal=True, query_offset=4, step=step)
    assert_close(result, v[..., :5, :].mean(axis=-2, keepdims=True, dtype=np.float64), precision)


@each_general_step
def test_the_shortest_and_longest_windows_and_lengths(any_backend, step, precision):
    q, k, v = inputs(precision, 2, 1, 40, 32)
    np.testing.assert_array_equal(fa.attention(q, k, v, causal=True, window=1, step=step), v)
    plain = fa.attention(q, k, v, causal=True, step=step)
    np.testing.assert_array_equal(fa.attention(q, k, v, causal=True, window=10**30, step=step), plain)
    out, lse = fa.attention(q, k, v, causal=True, key_lengths=[0, 40], return_lse=True, step=step)
    assert not out[0].any() and (lse[0] == -np.inf).all() and (out[1] == plain[1]).all()


@pytest.mark.parametrize("offset", [-9, -8, -2, 4, 5, 6, 8, 100])
def test_a_window_at_any_offset_is_the_mask_that_defines_it(offset):
    q, k, v = inputs("fp32", 1, 1, 8, 5, 8)
    behind = np.arange(8)[:, None] + offset - np.arange(5)
    expected = fa.reference("attention", q, k, v, attn_mask=(behind >= 0) & (behind < 3), return_lse=True)
    found = fa.attention(q, k, v, causal=True, query_offset=offset, window=3, return_lse=True)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_no_keys_give_zeros_and_an_lse_of_minus_infinity(any_backend):
    out, lse = fa.attention(np.ones((3, 4)), np.ones((0, 4)), np.ones((0, 6)), return_lse=True)
    assert out.shape == (3, 6) and not out.any() and lse.tolist() == [-np.inf] * 3


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"key_lengths": [-1, 2]}, ValueError, "key_lengths holds -1"),
        ({"key_lengths": [2**32 + 1, 2]}, ValueError, "from 0 to k's 6 keys"),
        ({"key_lengths": [1, 2, 3]}, ValueError, r"one length for each element of the batch, in shape \(2,\)"),
        ({"key_lengths": [1.0, 2.0]}, TypeError, "pass integers"),
        ({"window": 2}, ValueError, "pass causal=True too"),
        ({"window": 0, "causal": True}, ValueError, "window is 0"),
        ({"softcap": 0}, ValueError, "softcap is 0"),
        ({"attn_mask": np.ones((4, 5), bool)}, ValueError, r"broadcasts to the scores' shape, \(2, 1, 4, 6\)"),
        ({"attn_mask": np.broadcast_to(True, (4, 5))}, ValueError, r"attn_mask has shape \(4, 5\)"),
        ({"attn_mask": np.ones(6, int)}, TypeError, "pass booleans"),
        ({"return_lse": True, "step": "masked"}, ValueError, "does not take return_lse=True: use step='hopper'"),
    ],
)
def test_a_wrong_option_is_named(options, error, words):
    with pytest.raises(error, match=words):
        fa.attention(*inputs("fp16", 2, 1, 4, 6, 8), **options)


def test_an_unknown_option_of_the_reference_is_named():
    with pytest.raises(TypeError, match="fa.attention has no option 'unknown'"):
        fa.reference("attention", *inputs("fp32", 1, 1, 2, 2), unknown=1)


@each_general_step
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_lengths_on_a_gpu_are_clamped(step, precision, dtype):
    """Planned as for a GPU's arrays, and run on the emulator, which reports any read out of bounds."""
    arrays = dict(zip("qkv", inputs(precision, 3, 1, 2, 300, 16), strict=True))
    arrays["key_lengths"] = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 7], dtype)
    plan = prepare(ATTENTION, step, {name: Spec(a.shape, a.dtype) for name, a in arrays.items()}, {}, EMULATED)
    memory = plan.memory(arrays)
    emulate(plan.bind(memory))
    assert_close(memory["out"], fa.reference("attention", *map(arrays.get, "qkv"), key_lengths=[0, 300, 7]), precision)


@each_general_step
def test_rows_that_a_mask_hides_are_as_in_pytorch(any_backend, step, precision):
    torch = pytest.importorskip("torch")
    q, k, v = inputs(precision, 1, 1, 4, 300, 32)
    mask = np.zeros((4, 300), np.float32)
    mask[0], mask[1], mask[2, 1:], mask[3, :-1] = -np.inf, np.finfo(np.float32).min, -np.inf, np.finfo(np.float32).min
    tensors = (torch.from_numpy(array.astype(np.float32)) for array in (q, k, v, mask))
    result = fa.attention(q, k, v, attn_mask=mask, step=step)
    assert_close(result, torch.nn.functional.scaled_dot_product_attention(*tensors), precision)
    assert not result[0, 0, 0].any() and not fa.attention(q, k, v, attn_mask=mask == 0, step=step)[0, 0, :2].any()


def test_a_mask_broadcasts_over_several_batch_axes():
    rng = np.random.default_rng(0)
    q, k, v = rng.standard_normal((3, 2, 3, 2, 5, 8))
    options = {"attn_mask": rng.random((3, 1, 5, 5)) < 0.7, "key_lengths": [[5, 4, 3], [2, 1, 0]], "return_lse": True}
    for pair in zip(fa.attention(q, k, v, **options), fa.reference("attention", q, k, v, **options), strict=True):
        np.testing.assert_allclose(*pair, atol=1e-5)


@pytest.mark.parametrize("step", [None, "general", "general_fp32", "split_keys", "split_keys_fp32"])
def test_bfloat16_keeps_its_range(any_backend, step):
    q, k, v = inputs("bf16", 1, 1, 20, 300, 64)
    v = (v.astype(np.float32) * 1e20).astype(BFLOAT16)
    result = fa.attention(q, k, v, step=step)
    assert result.dtype == BFLOAT16 and fa.error(result, fa.reference("attention", q, k, v)).relative < 8e-3


def test_bfloat16_is_never_narrowed_and_tensors_stay_tensors():
    torch = pytest.importorskip("torch")
    x = torch.randn(2, 20, 16, generator=torch.Generator().manual_seed(0)).bfloat16()
    for result in (fa.attention(x, x, x), fa.matmul(x, x.mT), fa.rope(x), fa.geglu(x)):
        assert result.dtype == torch.bfloat16
    assert fa.attention(x, x.half(), x).dtype == fa.attention(x, x, x, step="naive").dtype == torch.float32
    with pytest.raises(TypeError, match="'masked' runs in float16, which lacks the range of bfloat16"):
        fa.attention(x, x, x, step="masked")


def test_a_t4_runs_bfloat16_without_its_tensor_cores():
    q, k, v = inputs("bf16", 1, 1, 40, 128)
    with pytest.warns(fa.FallbackWarning, match="T4 lacks tensor cores for bfloat16"):
        result, trace = dispatch.trace_call(ATTENTION, "general", (q, k, v), PROFILES["sm_75"])
    assert not trace.mmas
    assert_close(result, fa.reference("attention", q, k, v), "bf16")
    assert dispatch.trace_call(ATTENTION, "general", (q, k, v), PROFILES["sm_80"])[1].mmas


@pytest.mark.parametrize("step", ["split_keys", "split_keys_fp32"])
def test_a_split_with_no_visible_key_adds_nothing(any_backend, step):
    q, k, v = inputs("fp16", 2, 4, 1, 1, 5000, 32)  # more splits than a warp merges at once
    options = {"key_lengths": [3, 5000], "attn_mask": np.arange(5000) % 2500 < 200}
    k[0, :, 3:] = v[0, :, 3:] = np.nan
    assert_close(fa.attention(q, k, v, **options, step=step), fa.reference("attention", q, k, v, **options), "fp16")


def test_windows_and_lengths_skip_hidden_tiles():
    def products(**options):
        return fa.trace_step(fa.step("attention", "general"), *inputs("fp16", 1, 1, 512, 16), **options).mmas

    tile = products() // 32  # of 128 queries and 64 keys
    assert products(causal=True) == (2 + 4 + 6 + 8) * tile
    assert products(causal=True, window=64) == (2 + 3 + 3 + 3) * tile
    assert products(key_lengths=[65]) == 4 * 2 * tile


def test_heads_that_share_keys_read_them_once():
    q, k, v = inputs("fp16", 1, 8, 2, 1, 1024, 64)
    traces = [fa.trace_step(fa.step("attention", name), q, k, v) for name in ("split_keys", "general")]
    assert traces[0].global_load_bytes < 1.1 * (k.nbytes + v.nbytes) < traces[1].global_load_bytes / 3


@pytest.mark.parametrize("gpu", PROFILES)
@pytest.mark.parametrize("precision", DTYPES)
def test_few_queries_split_their_keys_on_any_gpu(gpu, precision):
    plan = prepare_case(ATTENTION, "auto", Case((1, 32, 8, 1, 8192, 128)), precision, PROFILES[gpu])
    assert plan.step.name.startswith("split_keys") and not plan.fallback
    assert np.prod(plan.launches[0].grid) >= PROFILES[gpu].multiprocessors
    assert plan.launches[0].shared_bytes <= PROFILES[gpu].shared_bytes_per_block


@pytest.mark.parametrize("gpu", ["sm_80", "sm_90"])
@pytest.mark.parametrize("precision", DTYPES)
def test_a_models_layout_takes_one_launch_and_no_scratch(gpu, precision):
    case = Case((2, 32, 8, 4096, 4096, 128), {"causal": True, "layout": "model"})
    plan = prepare_case(ATTENTION, "auto", case, precision, PROFILES[gpu])
    assert len(plan.launches) == 1 and not plan.workspace and plan.outputs["out"].strides


@each_general_step
def test_the_result_is_written_in_a_models_layout(step, precision):
    case = Case((2, 4, 2, 5, 300, 24), {"layout": "model"})
    plan, (q, k, v) = prepare_case(ATTENTION, step, case, precision, EMULATED), inputs(precision, *case.shape)
    stored = {"q": q, "k": k, "v": v, "out": np.full_like(q, np.nan)}
    memory = plan.memory({name: array.swapaxes(1, 2).copy().swapaxes(1, 2) for name, array in stored.items()})
    emulate(plan.bind(memory))
    assert len(plan.launches) == 1 + step.startswith("split")
    assert_close(memory["out"], fa.reference("attention", q, k, v), precision)


def test_flops_count_only_the_pairs_that_are_seen():
    case = Case((2, 3, 4, 6, 8), {"causal": True, "query_offset": 2, "window": 2, "key_lengths": [6, 4]})
    assert ATTENTION.flops(case) == 4 * 3 * 8 * (8 + 5)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["int32", "int64"])
def test_one_graph_decodes_as_the_cache_grows(kind):
    torch = pytest.importorskip("torch")
    q, k, v = (
        torch.randn(2, n, h, 128, device="cuda").bfloat16().transpose(1, 2) for n, h in ((1, 8), *[(900, 2)] * 2)
    )
    lengths, graph = torch.ones(2, dtype=getattr(torch, kind), device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = fa.attention(q, k, v, key_lengths=lengths)
        with pytest.raises(ValueError, match="keep it on the GPU"):
            fa.attention(q, k, v, key_lengths=[1, 2])
    for now in ([1, 2], [64, 65], [900, 333]):
        lengths.copy_(torch.tensor(now))
        graph.replay()
        expected = fa.reference("attention", *(x.double().cpu() for x in (q, k, v)), key_lengths=now)
        assert_close(out.double().cpu(), expected, "bf16")
        assert torch.equal(fa.attention(q, k, v, key_lengths=now), out)
