"""Each tensor-core step's idea shows in the emulator's counters."""

import numpy as np
import pytest

import fa_course as fa

Q, K, V = np.random.default_rng(0).standard_normal((3, 1, 512, 64)).astype(np.float16)


def trace(step, *inputs, ladder="attention", **options):
    return fa.trace_step(fa.step(ladder, step), *(inputs or (Q[:, :128], K[:, :256], V[:, :256])), **options)


def test_tensor_cores_do_both_products():
    after = trace("tensor_cores")
    assert after.tensor_flops == 4 * 128 * 256 * 64
    assert after.flops < trace("half_precision").flops / 10


def test_register_softmax_stores_only_the_inputs_to_shared_memory():
    inputs_bytes = 2 * (128 + 2 * 256) * 64
    assert trace("register_softmax").shared_store_bytes == inputs_bytes < trace("tensor_cores").shared_store_bytes / 3


def test_async_pipeline_makes_every_load_asynchronous_and_changes_nothing_else():
    before, after = trace("register_softmax"), trace("async_pipeline")
    assert before.async_copies == 0 and after.async_copies == after.global_load_requests
    assert (after.global_load_sectors, after.mmas, after.bank_conflicts) == (before.global_load_sectors, before.mmas, 0)


def test_masked_skips_the_hidden_tiles():
    assert trace("masked", Q, K, V, causal=True).mmas * 16 == trace("masked", Q, K, V).mmas * (1 + 2 + 3 + 4)


def test_deferred_rescale_shuffles_for_its_first_tile_only_unless_it_loses_a_bet():
    before, after = trace("resident_queries"), trace("deferred_rescale")
    searches = [one.lines_with("max(value, cuda.shfl_xor_sync").shuffles for one in (before, after)]
    assert searches[0] == 4 * searches[1] and before.mmas == after.mmas
    outlier = np.concatenate([8 * Q[:, :1], K[:, :255]], axis=1)
    assert trace("deferred_rescale", Q[:, :128], outlier, V[:, :256]).mmas > after.mmas


def test_tuned_skips_the_tiles_that_a_warp_cannot_see():
    assert trace("tuned", causal=True).mmas * 4 == trace("deferred_rescale", causal=True).mmas * 3


def test_tuned_shuffles_less_and_stores_whole_sectors():
    before, after = (trace(step, Q[:, :128], np.tile(K, (4, 1)), np.tile(V, (4, 1))) for step in ("masked", "tuned"))
    assert after.shuffles < before.shuffles * 0.7
    assert after.global_store_sectors * 32 == after.global_store_bytes == before.global_store_sectors * 16


@pytest.mark.parametrize(("head_dim", "times_loaded"), [(64, 1), (128, 8)])
@pytest.mark.parametrize("step", ["resident_queries", "tuned"])
def test_queries_are_loaded_once_if_they_fit_the_registers(step, head_dim, times_loaded):
    q, k, v = (np.tile(x[:, :rows], head_dim // 64) for x, rows in ((Q, 128), (K, 256), (V, 256)))
    assert trace(step, q, k, v).lines_with("load_a(q_shared").fragment_loads == times_loaded * 8 * head_dim // 16


def test_the_deep_matmul_copies_b_asynchronously_and_a_through_registers():
    found = trace("async_pipeline", np.tile(Q[0, :128], 4), np.tile(K[0, :256], 4), ladder="matmul")
    assert found.mmas == 128 * 256 * 256 // 16**3
    assert found.async_copies == (4 + 2) * 64 * 256 * 2 // 512 < found.global_load_requests  # two tiles ahead


@pytest.mark.parametrize("name", fa.steps("ablation"))
def test_an_ablation_has_just_the_features_that_it_names(name):
    found = trace(name, Q[:, :128, :32], K[:, :64, :32], V[:, :64, :32], ladder="ablation")
    used = {"vectors": found.global_load16_requests, "tensor_cores": found.mmas, "async_copy": found.async_copies}
    assert ("+".join(feature for feature, count in used.items() if count) or "none") == name
