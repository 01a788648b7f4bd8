"""The unfused and wide steps: their ideas in the counters, their masks and extremes, and their scratch memory."""

import math
from functools import cache

import numpy as np
import pytest

import fa_course as fa
from fa_course.hardware import PROFILES
from fa_course.kernels.attention import wide_naive
from fa_course.kernels.attention.parts import four_stages
from fa_course.ops import Case
from fa_course.ops.attention import ATTENTION
from fa_course.ops.attention_benchmarks import PERCEIVER_GRID, WIDE_LADDER
from fa_course.ops.dispatch import plan_case, trace_call

VARIANTS = [
    (step.name, precision)
    for step in ATTENTION.steps.values()
    if "wide" in step.features
    for precision in step.precisions
]
each_variant = pytest.mark.parametrize(("step", "precision"), VARIANTS)


def check(step, precision, case, device=PROFILES["sm_90"]):
    inputs = ATTENTION.make_inputs(case, precision)
    result, trace = trace_call(ATTENTION, step, inputs, device, **case.options)
    error = fa.error(result, ATTENTION.reference(*inputs, **case.options))
    assert error.within(ATTENTION.tolerance(precision, case))
    return trace


@cache
def traced(step, precision="fp32"):
    return check(step, precision, Case((1, 1, 16, 128, 256)))


def test_a_warp_per_row_works_out_each_score_once():
    naive, warp = (check(step, "fp32", Case((1, 1, 4, 8, 256))) for step in ("wide_naive", "wide_warp"))
    assert naive.flops > 50 * warp.flops


def test_a_tile_of_queries_shares_each_load():
    assert traced("wide_warp").global_load_bytes > 7 * traced("wide_tiled").global_load_bytes


def test_vectors_move_the_same_bytes_in_a_quarter_of_the_requests():
    tiled, vectorized = traced("wide_tiled"), traced("wide_vectorized")
    assert tiled.global_load_bytes == vectorized.global_load_bytes
    assert tiled.global_load_requests == 4 * vectorized.global_load_requests


def test_tensor_cores_do_both_products():
    assert traced("wide_tensor_cores", "fp16").tensor_flops == 4 * 16 * 128 * 256


def test_only_unfused_steps_write_scores_to_global_memory():
    output, scores, keys = 16 * 256 * 4, 16 * 128 * 4, 128 * 256 * 4
    assert traced("wide_vectorized").global_store_bytes == output
    assert traced("unfused").global_store_bytes == output + 2 * scores + keys
    assert traced("unfused_naive").global_load_sectors > 20 * traced("unfused").global_load_sectors


@each_variant
@pytest.mark.parametrize("offset", [-17, 120])
def test_masks_and_grouped_heads(step, precision, offset):
    check(step, precision, Case((1, 4, 2, 19, 136, 8), {"causal": True, "query_offset": offset}))


@pytest.mark.parametrize(("step", "precision"), [("wide_vectorized", "fp32"), ("wide_tensor_cores", "fp16")])
def test_hidden_tiles_are_skipped(step, precision):
    full, causal = (check(step, precision, Case((1, 1, 8, 256, 16), {"causal": flag})) for flag in (False, True))
    assert causal.global_load_sectors < 0.6 * full.global_load_sectors


@pytest.mark.parametrize(("step", "precision"), [variant for variant in VARIANTS if variant[0] != "wide_naive"])
@pytest.mark.parametrize("d", [1021, 1024])
def test_the_widest_heads_fit_a_t4(step, precision, d):
    check(step, precision, Case((1, 1, 3, 8, d)), PROFILES["sm_75"])


@each_variant
def test_huge_equal_scores_give_the_mean(step, precision, any_backend):
    v = ATTENTION.make_inputs(Case((1, 1, 24, 136)), precision)[2]
    k = np.full_like(v, 60_000)
    for q in (k[..., :2, :], -k[..., :2, :]):
        expected = np.broadcast_to(v.mean(axis=-2, dtype=np.float64), q.shape).astype(
            v.dtype
        )  # as well as v's type can
        assert fa.error(fa.attention(q, k, v, step=step), expected).absolute < 1e-3


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("budget", [1, 3000, 20_000])
def test_chunks_of_rows_and_of_heads_give_the_same_result(precision, budget, monkeypatch):
    monkeypatch.setattr(four_stages, "SCRATCH_BYTES", budget)
    shape = (1, 2, 1, 3, 40, 8) if budget == 1 else (1, 6, 3, 17, 40, 8)
    assert len(check("unfused", precision, Case(shape, {"causal": True, "query_offset": 9})).launches) > 4


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("shape", [(1, 1, 32768, 1024), (64, 32, 2048, 256), (1, 8, 1, 16384, 16384, 256)])
def test_scratch_is_bounded(precision, shape, monkeypatch):
    arrays, scratch = [], four_stages.scratch
    monkeypatch.setattr(four_stages, "scratch", lambda *args: arrays.append(scratch(*args)) or arrays[-1])
    plan_case(ATTENTION, "unfused", Case(shape), precision, PROFILES["sm_90"])
    assert 0 < sum(array.nbytes for array in arrays) <= four_stages.SCRATCH_BYTES


def test_tiny_weights_keep_their_digits_in_fp16():
    """Unscaled, all but the first of these weights would be rounded to zero."""
    n_keys = four_stages.MANY_KEYS + 8
    q, k, v = np.ones((1, 8), np.float16), np.zeros((n_keys, 8), np.float16), np.full((n_keys, 8), 1000, np.float16)
    k[0, 0], v[0] = 18, 0
    result = fa.attention(q, k, v, scale=1, step="unfused")
    np.testing.assert_allclose(result, 1000 * (n_keys - 1) / (math.exp(18) + n_keys - 1), rtol=1e-3)


def test_the_naive_step_runs_in_slices(monkeypatch):
    assert len(plan_case(ATTENTION, "wide_naive", Case((1, 1, 1024, 1024)), "fp32", PROFILES["sm_75"])[1]) > 8
    monkeypatch.setattr(wide_naive, "PRODUCTS_PER_LAUNCH", 1)
    assert len(check("wide_naive", "fp32", Case((1, 1, 5200, 3, 8)), PROFILES["sm_75"]).launches) == 2


@pytest.mark.parametrize(
    ("shape", "precision", "expected"),
    [
        ((1, 1, 4096, 1024), "fp32", "unfused"),
        ((1, 1, 4096, 1024), "fp16", "unfused"),
        ((32, 8, 1, 1024, 256), "fp32", "split_keys_fp32"),
        ((32, 8, 1, 1024, 256), "fp16", "split_keys"),
    ],
)
def test_many_queries_go_unfused_and_few_go_fused(shape, precision, expected):
    case = Case(shape, {"causal": True, "query_offset": 1023})
    assert plan_case(ATTENTION, "auto", case, precision, PROFILES["sm_90"])[0].name == expected


@pytest.mark.gpu
@pytest.mark.parametrize("step", WIDE_LADDER)
def test_cross_attention_matches_pytorch(step):
    torch = pytest.importorskip("torch")
    for case in PERCEIVER_GRID:
        q, k, v = (torch.randn(shape, device="cuda") for shape in ATTENTION.input_shapes(case.shape))
        expected = torch.nn.functional.scaled_dot_product_attention(q, k, v)
        torch.testing.assert_close(fa.attention(q, k, v, step=step), expected, rtol=0, atol=1e-4)
