"""With no GPU: choosing rows, looking them up, and the command line."""

import json
import math
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from numba import cuda
from typer.testing import CliRunner

import fa_course as fa
from fa_course import ops
from fa_course.bench import Ceilings, Environment, Measurement, Results
from fa_course.bench.suites import estimated, recorded
from fa_course.bench.suites.selection import select, standard_heats
from fa_course.cli import app
from fa_course.fingerprint import fingerprint
from fa_course.hardware import EMULATED
from fa_course.ops import Benchmark, Case

SMALL, BIG = (1, 2, 64, 64), (1, 2, 256, 64)
RUN = Environment("Example GPU", "2026-01-02T03:04:05Z", device=asdict(EMULATED))
ATTENTION = ops.operation("attention")


def row(name, shape, ms, precision="fp32", step=None, **more):
    kind = "step" if name in (*ATTENTION.steps, "auto") else "peer"
    if kind == "step":
        more |= {"step": step or name, "code_hash": fingerprint(ATTENTION.step(step or name))}
    known = {"flops": 1e9, "ceiling": "fp32", "environment": RUN, "ceilings": Ceilings(1000, 10, None, RUN)}
    return Measurement("attention", name, shape, precision, kind=kind, rounds=(ms,) * 5, **known, **more)


@pytest.fixture
def data(tmp_path, monkeypatch):
    benchmarks = (
        Benchmark("ladder", [Case(SMALL)], ("naive", "coalesced"), ("sdpa",)),
        Benchmark("length", [Case(SMALL), Case(BIG)], ("naive", "coalesced"), ()),
        Benchmark("causal", [Case(BIG, {"causal": True})], ("auto",), (), "fp16"),
    )
    monkeypatch.setattr(ATTENTION, "benchmarks", benchmarks)
    monkeypatch.setattr(recorded, "data_dir", lambda: tmp_path)
    rows = [row("naive", SMALL, 4), row("coalesced", SMALL, 2, vs_predecessor=2.0), row("sdpa", SMALL, 1)]
    rows += [row("naive", BIG, 64), row("coalesced", BIG, 8, vs_predecessor=8.0)]
    rows += [row("auto", BIG, 0.5, "fp16", "hopper", options={"causal": True})]
    Results.of(rows).save(recorded.path_of("attention"))
    return recorded.path_of("attention")


def bench(*arguments):
    return CliRunner().invoke(app, ["bench", *map(str, arguments)], catch_exceptions=False)


def test_recorded_rows_are_labelled(data, capsys):
    results = fa.benchmark("attention")
    assert results.names == ["naive", "coalesced", "sdpa"] and results.recorded and capsys.readouterr() == ("", "")
    for shown in (repr(results), results._repr_html_(), repr(results["naive"]), repr(fa.ceilings())):
        assert "Recorded on Example GPU (2026-01-02)" in shown
    assert "coalesced fp32 2.00 0.0% 0.500 5.0% 2.00x" in " ".join(repr(results).split())


def test_picking_from_results(data):
    results = fa.benchmark("attention", name="length")
    assert results.shapes == [SMALL, BIG] and results["naive", BIG].ms == 64
    assert results.speedup("coalesced", "naive") == pytest.approx(4) == results.geometric_mean("vs_predecessor")
    assert [ratio for _, ratio in results.speedups("coalesced", "naive")] == [2, 8]
    assert [found.ms for found in results.filter(shape=BIG)] == [64, 8]
    assert [found.ms for found in results.filter("naive", causal=False, where=lambda found: found.ms < 5)] == [4]
    with pytest.raises(KeyError, match="2 rows"):
        results["naive"]
    with pytest.raises(KeyError, match="their names are naive, coalesced"):
        results.speedup("naive", "niave")


def test_what_is_left_open_follows_the_named_benchmarks(data):
    assert fa.benchmark("attention", "auto", causal=True)["auto"].ms == 0.5
    assert fa.benchmark("attention", "coalesced", shape=[BIG, np.array(SMALL)], peers=False).shapes == [BIG, SMALL]
    assert fa.benchmark("attention", fa.step("attention", "naive"), causal=False, scale=None).names == ["naive", "sdpa"]
    assert fa.benchmark("attention", "naive", name="length").names == ["naive"]


@pytest.fixture
def no_estimates(monkeypatch):
    def refuse(heat, entry):
        raise fa.CannotEstimate("a loop runs for too long")

    monkeypatch.setattr(estimated, "estimate_of", refuse)


def test_a_shape_with_no_record_and_no_estimate_gets_a_message_and_no_time(data, capsys, no_estimates):
    results = fa.benchmark("attention", ["naive", "coalesced"], shape=(1, 2, 100, 64))
    printed = capsys.readouterr()
    assert "No time was recorded for sdpa, eager at (1, 2, 100, 64)" in printed.out and not printed.err
    assert "sdpa was recorded at" in printed.out and "cannot be estimated: a loop" in results._repr_html_()
    figures = results["naive"].ms, results["naive"].share, results.speedup("naive", "sdpa"), results.geometric_mean()
    assert list(results) == [] and all(map(math.isnan, figures))


def test_a_changed_kernel_is_marked_stale(data):
    rows = list(fa.load_results(data))
    Results.of([replace(rows[0], code_hash="0"), *rows[1:]]).save(data)
    results = fa.benchmark("attention")
    assert results.stale == ["naive"] and "Stale" in results.caption and "naive (stale)" in repr(results)
    assert bench("attention", "--check").exit_code == 1


def test_auto_is_stale_when_another_step_would_be_chosen(data, monkeypatch):
    assert bench("attention", "--check").exit_code == 0
    monkeypatch.setattr(ATTENTION, "choose", lambda *args: "masked")
    fa.ops.prepare.forget()
    assert not fa.load_results(data).stale  # the time is still that of the step which the row names
    assert "stale: attention auto" in bench("attention", "--check").output


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"steps": "niave"}, ValueError, "no such step: use one of naive"),
        ({"steps": []}, ValueError, "steps is empty"),
        ({"steps": 3}, TypeError, "a name or a list"),
        ({"steps": "naive", "causal": True}, ValueError, "does not take causal=True: use one of .*masked"),
        ({"steps": "naive", "precision": "fp16"}, ValueError, "does not take fp16"),
        ({"precision": "fp8"}, ValueError, "fp32, fp16, bf16"),
        ({"shape": (1, 2)}, ValueError, r"takes \(batch, heads, n, d\)"),
        ({"shape": (1, 2, 0, 4)}, ValueError, "sizes of 1 or more"),
        ({"shape": (1, 2, 3.5, 4)}, TypeError, "whole numbers"),
        ({"shape": "1,2,3,4"}, TypeError, "whole numbers"),
        ({"name": "lenght"}, ValueError, "use one of ladder, length"),
        ({"peers": ["cudnn"]}, ValueError, "no such peer"),
        ({"casual": True}, TypeError, "no option 'casual'"),
    ],
)
def test_a_bad_request_names_the_fix(data, arguments, error, message):
    with pytest.raises(error, match=message):
        fa.benchmark("attention", **arguments)


@pytest.mark.parametrize("ladder", ops.operations())
def test_every_named_benchmark_asks_only_for_what_is_recorded_by_default(ladder):
    operation = ops.operation(ladder)
    standard = {(heat.key, entry) for heat in standard_heats(operation) for entry in heat.entries}
    for benchmark in operation.benchmarks:
        asked = {(heat.key, entry) for heat in select(ladder, name=benchmark.name) for entry in heat.entries}
        assert asked <= standard and {entry.name for _, entry in asked} == {*benchmark.steps, *benchmark.peers}
        assert set(benchmark.steps) <= {*operation.steps, "auto"}


def test_time_kernel_says_that_it_cannot(capsys):
    @cuda.jit
    def fill(x):
        x[0] = 1

    assert math.isnan(fa.time_kernel(fill)[1, 1](np.zeros(1, np.float32)).ms)
    assert "Cannot time fill without a GPU" in capsys.readouterr().out
    with pytest.raises(TypeError, match="cuda.jit"):
        fa.time_kernel(print)
    with pytest.raises(ValueError, match="no grid"):
        fa.time_kernel(fill)(np.zeros(1))


def test_the_command_prints_and_saves(data, tmp_path):
    done = bench("attention", "naive,coalesced", "--shape", "1x2x256x64", "--json", "-", "--csv", tmp_path / "t.csv")
    assert done.exit_code == 0 and "Recorded on Example GPU" in done.stderr
    assert [found["ms"] for found in json.loads(done.stdout)["rows"]] == [64, 8]
    assert len((tmp_path / "t.csv").read_text(encoding="utf-8-sig").splitlines()) == 3
    assert "0.500" in bench("attention", "auto", "--option", "causal=True").stdout
    assert "Example GPU" in bench("--load", Path(__file__).parent / "fixtures" / "results_v1.json").stdout


def test_the_command_fails_with_no_record_and_no_estimate_and_overwrites_nothing(data, no_estimates):
    before = data.read_bytes()
    done = bench("attention", "naive", "--shape", "1,1,1,1", "--json", data)
    assert done.exit_code == 1 and "No time was recorded" in done.stdout and data.read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--record"], "takes a GPU"),
        (["--check", "--record"], "give one of them"),
        (["--shape", "1,1,1,1"], "name the ladder"),
        (["attention", "--shape", "big"], "whole numbers"),
        (["attention", "naive", "--check"], "takes no steps"),
        (["attention", "--json", "."], "name of a file"),
        (["attention", "--json", "-", "--csv", "-"], "its own file"),
    ],
)
def test_the_command_refuses_what_makes_no_sense(data, arguments, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        bench(*arguments)
