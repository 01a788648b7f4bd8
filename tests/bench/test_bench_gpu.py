"""Measuring on a real GPU."""

import math
import os

import numpy as np
import pytest
from numba import cuda, float32
from typer.testing import CliRunner

import fa_course as fa
from fa_course import ops
from fa_course.bench.timing import contenders, probes, sizing, stopwatch, workload
from fa_course.cli import app
from fa_course.hardware import default_device
from fa_course.kernels.step import Launch
from fa_course.runtime import GpuArray

pytestmark = pytest.mark.gpu

alone = pytest.mark.skipif(
    int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)) > 1, reason="compares times, so it needs the GPU to itself"
)

SHAPE = (2, 4, 200, 64)


def needs_torch():
    if problem := contenders.torch_problem():
        pytest.skip(problem)


@cuda.jit
def add_one(x):
    i = cuda.grid(1)
    if i < x.size:
        x[i] += float32(1)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_inputs_are_unit_normal_and_differ_by_seed(dtype):
    a, b = (stopwatch.random_array((2**20 + 1,), dtype, seed).to_host().astype(np.float64) for seed in (0, 1))
    assert abs(a.mean()) < 0.005 and abs(a.std() - 1) < 0.005 and abs((a**4).mean() - 3) < 0.05
    assert abs(a @ b / a.size) < 0.005 and abs(a[1:] @ a[:-1] / a.size) < 0.005


def test_the_copy_probe_copies_and_a_strided_part_is_fetched():
    x, out = stopwatch.random_array((4100,)), GpuArray.empty((4100,), np.float32)
    stopwatch.run(probes.copying(x, out))
    np.testing.assert_array_equal(workload.fetch(out.reshape(41, 100)[3:, 7:9]), x.to_host().reshape(41, 100)[3:, 7:9])


@alone
def test_ceilings_are_physically_possible():
    found, device = fa.ceilings(), default_device()
    print(found)
    assert 10 < found.copy_gbs < 20_000
    assert 0.05 < found.fp32_tflops / device.multiprocessors < 128 * 2 * 3.5e-3  # 128 lanes at 3.5 GHz
    assert (found.tensor_tflops is not None) == device.has_tensor_cores
    assert found.caption == f"Measured on {device.name}"


def test_steps_are_checked_timed_and_compared(capsys):
    results = fa.benchmark("attention", ["naive", "coalesced"], shape=SHAPE)
    assert capsys.readouterr() == ("", "")
    print(results)
    row = results["coalesced"]
    assert len(row.rounds) == 5 and 0 < row.share < 1 and 0 < row.error < 1e-5 and row.extra_bytes == 0
    assert row.vs_predecessor == pytest.approx(results["naive"].ms / row.ms, rel=1e-3)
    assert not results.recorded and default_device().name in results.caption
    assert fa.benchmark("attention", "coalesced", shape=SHAPE)["coalesced"] is row
    again = fa.benchmark("attention", "coalesced", shape=SHAPE, peers=False, fresh=True)
    assert again.names == ["coalesced"] and again[0].rounds != row.rounds and again[0].vs_predecessor


def test_peers_run_in_true_fp32_and_report_their_memory():
    needs_torch()
    import torch

    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        results = fa.benchmark("attention", "naive", shape=SHAPE, fresh=True)
        assert torch.backends.cuda.matmul.allow_tf32
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False
    assert results["eager"].error < 1e-5  # TF32 gives 3e-4
    assert results["eager"].extra_bytes >= 2 * 4 * 200 * 200 * 4
    assert results["naive"].vs_pytorch == pytest.approx(results.speedup("naive", "sdpa"), rel=1e-3)


def test_a_peer_that_refuses_is_noted():
    needs_torch()
    results = fa.benchmark("attention", "auto", shape=SHAPE, causal=True, query_offset=3)
    assert results["sdpa"].note.startswith("refused") and not results["sdpa"].failed
    assert results["auto"].step in fa.steps("attention") and results["auto"].peer == "eager"


@pytest.mark.parametrize(("fault", "message"), [("skip", "never written"), ("scale", "error against float64")])
def test_a_wrong_kernel_gets_no_time(fault, message):
    def faulty(q, k, v, out, device, scale=None):
        (launch,) = naive.plan(q, k, v, out, device=device)
        if fault == "skip":
            return [launch._replace(grid=(launch.grid[0], launch.grid[1] - 1))]
        return [launch._replace(args=(*launch.args[:-1], np.float32(0.126)))]

    naive = fa.step("attention", "naive")
    row = fa.benchmark("attention", naive.replace(name="faulty", plan=faulty), shape=SHAPE, peers=False)["faulty"]
    assert row.failed and math.isnan(row.ms) and message in row.note


@alone
def test_a_shape_shrinks_to_fit_memory_and_the_watchdog(monkeypatch):
    shape = (64, 8, 512, 64)
    fa.ceilings()
    with monkeypatch.context() as patch:
        patch.setattr(stopwatch, "free_bytes", lambda: 2**28)
        results = fa.benchmark("attention", "naive", shape=shape, peers=False, fresh=True)
    assert results["naive", shape].shape[0] < 64 and "memory" in repr(results) and "shrunk" in results.caption
    limit = results[0].ms / 2
    monkeypatch.setattr(stopwatch, "has_watchdog", lambda: True)
    monkeypatch.setattr(sizing, "LAUNCH_LIMIT_MS", limit)
    row = fa.benchmark("attention", "naive", shape=shape, peers=False, fresh=True)[0]
    assert row.shrunk_from == shape and "watchdog" in row.note and row.ms < 1.2 * limit


@alone
def test_time_kernel_agrees_with_the_steps_method_and_leaves_arguments_alone():
    x = np.ones(2**24, np.float32)
    row = fa.time_kernel(add_one, bytes_moved=2 * x.nbytes)[x.size // 256, 256](x)
    print(row)
    assert (x == 1).all() and 0.2 < row.share < 1.2
    (rounds,) = stopwatch.time_launches([Launch(add_one, x.size // 256, 256, 0, (GpuArray.from_host(x),))])
    assert np.median(rounds) == pytest.approx(row.ms, rel=0.5)
    on_gpu = cuda.to_device(x[:64])
    assert fa.time_kernel(add_one)[1, 32](on_gpu[::2]).ms < 0.02 and (on_gpu.copy_to_host() == 1).all()


@pytest.mark.parametrize(
    ("demo", "slower", "faster"),
    [
        ("no_sync", "events", "host_clock"),
        ("first_call", "first_call", "second_call"),
        ("launch_overhead", "python_loop", "graph"),
        ("l2", "rotated", "same_arrays"),
        ("float64", "float64", "float32"),
    ],
)
@alone
def test_each_demonstration_shows_its_effect(demo, slower, faster):
    results = fa.timing_demo(demo)
    print(results)
    assert results.speedup(faster, slower) > 1.1


def test_both_lengths_of_the_ragged_demonstration_are_checked_and_timed():
    ours = fa.timing_demo("ragged").filter("auto")
    assert [row.shape[2:] for row in ours] == [(4000, 64), (4096, 64), (4000, 128), (4096, 128)]
    assert all(len(row.rounds) == 5 and row.error < 1e-3 for row in ours) and not ours.stale


@alone
def test_copies_reach_the_ceiling_only_when_big():
    results = fa.timing_demo("copy_size")
    assert results[0].share < 0.1 and 0.8 < results[-1].share < 1.1


def test_recorded_rows_come_back_without_a_gpu(tmp_path, monkeypatch):
    request = ["bench", "attention", "coalesced", "--shape", "2,4,200,64", "--no-peers", "--folder", str(tmp_path)]
    done = CliRunner().invoke(app, [*request, "--record"], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    saved = fa.load_results(tmp_path / "attention.json")
    assert saved.names == ["naive", "coalesced"] and not saved.stale and saved.ceilings.copy_gbs
    assert saved[0].flops == ops.operation("attention").flops(ops.Case(SHAPE))
    monkeypatch.setenv("FA_COURSE_BACKEND", "emulator")
    assert f"Recorded on {saved.environment.gpu}" in CliRunner().invoke(app, request).output
