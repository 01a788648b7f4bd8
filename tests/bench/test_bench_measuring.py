"""Measuring, from the request to the saved file, on the pretend GPU of conftest.py."""

import math
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

import fa_course as fa
from fa_course import ops
from fa_course.bench.suites import measure, recorded, recording
from fa_course.bench.timing import probes, sizing
from fa_course.cli import app
from fa_course.ops import Benchmark, Case

SHAPE = (1, 2, 5, 4)
STEPS = ["naive", "coalesced"]


def step_of(launch):
    return launch.kernel.py_func.__module__.rpartition(".")[2]


def break_step(monkeypatch, name, change):
    plan = measure._plan

    def broken(operation, entry, case):
        whole = plan(operation, entry, case)
        return replace(whole, launches=[*map(change, whole.launches)]) if entry.name == name else whole

    monkeypatch.setattr(measure, "_plan", broken)


def bench(folder, *arguments):
    return CliRunner().invoke(app, ["bench", *arguments, "--folder", str(folder)], catch_exceptions=False)


@pytest.fixture
def small_benchmarks(monkeypatch):
    benchmarks = (
        Benchmark("one", [Case(SHAPE)], STEPS, ()),
        Benchmark("two", [Case(SHAPE), Case((1, 1, 3, 4))], ["naive"], ()),
    )
    monkeypatch.setattr(ops.operation("attention"), "benchmarks", benchmarks)


def test_rows_have_times_errors_and_ratios(pretend_gpu, capsys):
    pretend_gpu.cost = lambda launch: {"naive": 3.0, "coalesced": 2.0}.get(step_of(launch), 1.0)
    results = fa.benchmark("attention", STEPS, shape=SHAPE)
    row = results["coalesced"]
    assert (row.rounds, row.vs_predecessor, row.step, row.extra_bytes) == ((2.0,) * 5, 1.5, "coalesced", 0)
    assert 0 < row.error < 1e-6 and row.share == pytest.approx(row.tflops / fa.ceilings().fp32_tflops)
    assert results.caption == "Measured on Pretend GPU" and capsys.readouterr() == ("", "")
    assert math.isnan(results.speedup("coalesced", "sdpa")) and "PyTorch is not installed" in repr(results)


def test_ceilings_keep_the_faster_source(pretend_gpu):
    assert fa.ceilings().sources["copy"] == "a copy kernel"
    pretend_gpu.cost = lambda launch: 4.0
    assert fa.ceilings(fresh=True).sources["copy"] == "the driver's copy"
    assert fa.ceilings().copy_gbs == pytest.approx(2 * 2**19 / 2e6, rel=1e-3)


def test_calls_in_a_round_rotate_through_more_memory_than_l2(pretend_gpu):
    pretend_gpu.cost = lambda launch: 0.01
    row = fa.benchmark("attention", "naive", shape=SHAPE)[0]
    inputs = {launch.args[0].pointer for launch in pretend_gpu.launched if step_of(launch) == "naive"}
    assert len(inputs) * row.bytes_moved >= 2 * pretend_gpu.device.l2_bytes


def test_measurements_are_reused_unless_fresh(pretend_gpu):
    fa.benchmark("attention", STEPS, shape=SHAPE)
    pretend_gpu.cost = lambda launch: 7.0
    assert fa.benchmark("attention", "coalesced", shape=SHAPE, causal=False)[0].ms == 1
    again = fa.benchmark("attention", "coalesced", shape=SHAPE, fresh=True)
    assert (again.names, again[0].ms, again[0].vs_predecessor) == (["coalesced"], 7, 1)


def test_scratch_is_counted_once_however_many_sets_rotate(pretend_gpu):
    row = fa.benchmark("attention", "flash_v1", shape=SHAPE)[0]
    assert row.extra_bytes == 2 * (2 * 5) * 4  # a maximum and a sum for each query


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda launch: launch._replace(grid=(1, 1)), "20 of its 40 results are NaN"),
        (lambda launch: launch._replace(args=(*launch.args[:-1], np.float32(0.501))), "error against float64"),
    ],
)
def test_a_wrong_kernel_gets_no_time_and_the_others_go_on(pretend_gpu, monkeypatch, change, message):
    break_step(monkeypatch, "naive", change)
    results = fa.benchmark("attention", STEPS, shape=SHAPE)
    assert results.names == ["coalesced"] and results["coalesced"].vs_predecessor is None
    assert results["naive"].failed and message in results["naive"].note and "FAILED" in repr(results)


def test_a_fallback_is_never_recorded_as_the_requested_step(pretend_gpu):
    pretend_gpu.device = replace(pretend_gpu.device, compute_capability=(6, 1))
    results = fa.benchmark("attention", ["async_pipeline", "auto"], shape=SHAPE, precision="fp16")
    assert results.names == ["auto"] and "lacks tensor cores" in results["async_pipeline"].note
    assert "tensor_cores" not in fa.step("attention", results["auto"].step).features
    assert results["auto"].step in results["auto"].label and not recorded.is_stale(results["auto"])


def test_a_shape_too_big_for_the_memory_shrinks_and_says_so(pretend_gpu):
    fa.ceilings()
    pretend_gpu.free = 2**14
    results = fa.benchmark("attention", "naive", shape=(64, 2, 5, 4))
    assert results["naive", (64, 2, 5, 4)].shape == (16, 2, 5, 4)
    assert "shrunk from (64, 2, 5, 4) to fit the GPU's free memory" in repr(results) and "shrunk" in results.caption


def test_no_launch_trips_the_watchdog(pretend_gpu, monkeypatch):
    monkeypatch.setattr(sizing, "SMALL_FLOPS", 1000)
    pretend_gpu.watchdog = True
    pretend_gpu.cost = lambda launch: 100.0 * launch.grid[1] if step_of(launch) == "naive" else 1.0
    row = fa.benchmark("attention", "naive", shape=(32, 2, 5, 4))[0]
    assert (row.shape, row.ms) == ((2, 2, 5, 4), 400) and "watchdog" in row.note
    assert max(map(pretend_gpu.cost, pretend_gpu.launched)) <= sizing.LAUNCH_LIMIT_MS


def test_record_check_and_update(pretend_gpu, small_benchmarks, tmp_path):
    file = tmp_path / "attention.json"
    missing = bench(tmp_path, "attention", "--check")
    assert missing.exit_code == 1 and "missing: attention naive (fp32) at (1, 2, 5, 4) and 1 more" in missing.output
    assert bench(tmp_path, "attention", "--record").exit_code == 0
    assert len(fa.load_results(file)) == 3  # the case that both benchmarks have is there once
    assert bench(tmp_path, "attention", "--check").exit_code == 0

    text = file.read_text(encoding="utf-8")
    file.write_text(text.replace(fa.load_results(file)["coalesced"].code_hash, "0" * 16), encoding="utf-8")
    stale = bench(tmp_path, "attention", "--check")
    assert stale.exit_code == 1 and "stale: attention coalesced" in stale.output
    pretend_gpu.cost = lambda launch: 2.0
    assert bench(tmp_path, "attention", "--update").exit_code == 0
    assert [row.ms for row in fa.load_results(file)] == [2, 2, 1]  # the whole of one case, and nothing else
    assert bench(tmp_path, "attention", "--check").exit_code == 0
    assert "Nothing is stale" in bench(tmp_path, "attention", "--update").output


def test_a_failure_is_reported_and_loses_no_recorded_row(pretend_gpu, small_benchmarks, tmp_path, monkeypatch):
    bench(tmp_path, "attention", "--record")
    pretend_gpu.cost = lambda launch: 2.0
    break_step(monkeypatch, "coalesced", lambda launch: launch._replace(grid=(1, 1)))
    done = bench(tmp_path, "attention", "--record")
    assert done.exit_code == 1 and "FAILED" in done.output
    assert [row.ms for row in fa.load_results(tmp_path / "attention.json")] == [2, 1, 2]


def test_recording_goes_on_in_a_fresh_process_after_a_crash(pretend_gpu, small_benchmarks, tmp_path, monkeypatch):
    def crash(launch):
        pretend_gpu.crashed = True
        pretend_gpu.cuCtxSynchronize()

    def fresh_process(*args):
        pretend_gpu.crashed = False
        return ThreadPoolExecutor(1)

    break_step(monkeypatch, "coalesced", crash)
    monkeypatch.setattr(recording, "ProcessPoolExecutor", fresh_process)
    done = bench(tmp_path, "attention", "--record")
    assert done.exit_code == 1 and "illegal memory access" in done.output
    assert [row.name for row in fa.load_results(tmp_path / "attention.json")] == ["naive", "naive"]


def test_an_interrupted_recording_keeps_what_it_had(pretend_gpu, small_benchmarks, tmp_path):
    def cost(launch):
        if step_of(launch) == "naive" and launch.args[0].shape[1] == 3:
            raise KeyboardInterrupt
        return 1.0

    pretend_gpu.cost = cost
    assert bench(tmp_path, "attention", "--record").exit_code != 0
    assert fa.load_results(tmp_path / "attention.json").names == STEPS


def test_another_gpu_cannot_replace_only_part_of_a_recording(pretend_gpu, small_benchmarks, tmp_path):
    bench(tmp_path, "attention", "--record")
    pretend_gpu.device = replace(pretend_gpu.device, name="Another GPU")
    with pytest.raises(ValueError, match="recorded on Pretend GPU, and this is Another GPU"):
        bench(tmp_path, "attention", "naive", "--record")


def test_demonstrations_time_their_own_kernels(pretend_gpu):
    pretend_gpu.cost = lambda launch: 5.0 if launch.kernel is probes.decay_float64 else 2.0
    assert fa.timing_demo("float64").speedup("float32", "float64") == pytest.approx(2.5)
    assert fa.timing_demo("copy_size").shapes == [(1024,), (4096,), (16384,), (65536,)]
    assert fa.timing_demo("l2").names == ["same_arrays", "rotated"]


def test_the_ragged_demonstration_lets_both_lengths_take_turns(pretend_gpu, monkeypatch):
    cases = [Case((1, 1, n, 16)) for n in (15, 16)]
    monkeypatch.setattr(ops.operation("attention"), "benchmarks", [Benchmark("ragged", cases, ["tuned"], (), "fp16")])
    pretend_gpu.cost = lambda launch: 20.0
    results = fa.timing_demo("ragged")
    assert [(row.kind, row.step, row.shape[2]) for row in results] == [("demo", "tuned", 15), ("demo", "tuned", 16)]
    assert not any(map(recorded.is_stale, results)) and recorded.is_stale(replace(results[0], code_hash="other"))
    lengths = [launch.args[0].shape[1] for launch in pretend_gpu.launched if step_of(launch) == "tuned"]
    assert lengths[-10:] == [15, 16, 16, 15] * 2 + [15, 16]


def test_the_ragged_demonstration_shrinks_so_that_both_lengths_fit(pretend_gpu, monkeypatch):
    cases = [Case((8, 1, n, 16)) for n in (15, 16)]
    monkeypatch.setattr(ops.operation("attention"), "benchmarks", [Benchmark("ragged", cases, ["tuned"], (), "fp16")])
    fa.ceilings()
    pretend_gpu.cost, pretend_gpu.free = lambda launch: 20.0, 2**15
    results = fa.timing_demo("ragged")
    assert [row.shrunk_from for row in results] == [case.shape for case in cases]
    assert sum(row.bytes_moved for row in results) <= pretend_gpu.free and "shrunk" in results.caption


def test_a_measurement_keeps_no_gpu_memory(pretend_gpu, monkeypatch):
    fa.ceilings()
    allocated, freed = len(pretend_gpu.memory), []
    monkeypatch.setattr("fa_course.runtime.gpu_array._free", lambda pointer, ordinal: freed.append(pointer))
    break_step(monkeypatch, "naive", lambda launch: launch._replace(grid=(1, 1)))
    pretend_gpu.launched = deque(maxlen=0)
    fa.benchmark("attention", ["naive", "flash_v1"], shape=SHAPE)
    assert len(freed) == len(pretend_gpu.memory) - allocated > 0


def test_a_learners_step_is_timed_beside_its_original_and_again_after_an_edit(pretend_gpu):
    naive = fa.step("transpose", "naive")

    def twice(x, out, device):
        return naive.plan(x, out, device=device) * 2

    first = fa.benchmark("transpose", naive.replace(name="mine"), shape=(8, 8), peers=False)
    second = fa.benchmark("transpose", naive.replace(name="mine", plan=twice), shape=(8, 8), peers=False)
    assert (first["mine"].vs_predecessor, second["mine"].vs_predecessor) == (1, 0.5)
    assert second["mine"].own and first["mine"].code_hash != second["mine"].code_hash and "naive" in repr(second)


def test_a_step_with_its_own_reference_is_checked_against_that(pretend_gpu):
    naive = fa.step("softmax", "naive")
    wrong = naive.replace(name="wrong", reference=lambda x: x)
    right = naive.replace(name="right", reference=lambda x: fa.reference("softmax", x))
    results = fa.benchmark("softmax", [wrong, right], shape=(8, 8), peers=False)
    assert results["wrong"].failed and results["right"].ms > 0


def test_a_new_precision_is_held_against_the_predecessor_in_its_own(pretend_gpu):
    results = fa.benchmark("matmul", ["double_buffered", "tensor_cores"], shape=(16, 16, 16), peers=False)
    assert [row.precision for row in (*results, *results.beside) if row.name == "double_buffered"] == ["fp32"]
    assert results["tensor_cores"].vs_predecessor
