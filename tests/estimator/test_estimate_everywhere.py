"""With no GPU, estimates stand in for times, and never pass for them."""

from dataclasses import replace

import pytest
from matplotlib.text import Text

import fa_course as fa
from fa_course.bench.suites import tuning
from fa_course.estimator.accuracy import known_error
from fa_course.exercises import Exercise, catalogue

RECORDED, UNRECORDED = (8192, 8192), (3000, 3000)


@pytest.fixture(scope="module")
def mixed():
    return fa.benchmark("transpose", ["tiled", "padded"], shape=[RECORDED, UNRECORDED], precision="fp32")


def words(picture):
    return " ".join(text.get_text().replace("\n", " ") for text in picture.figure.findobj(Text))


def test_an_unrecorded_shape_is_estimated_and_saved_as_such(mixed, tmp_path):
    assert [row.origin for row in mixed.filter("padded")] == ["recorded", "estimated"]
    assert mixed["padded", UNRECORDED].ms == pytest.approx(
        fa.estimate(fa.step("transpose", "padded"), shape=UNRECORDED).ms, rel=0.01
    )
    for line in repr(mixed).splitlines():
        assert ("~" in line) == line.startswith(str(UNRECORDED))
    assert known_error() in repr(mixed) and mixed["padded", UNRECORDED].vs_pytorch is None
    mixed.save(tmp_path / "mixed.json")
    assert {row.origin for row in fa.load_results(tmp_path / "mixed.json").filter(shape=UNRECORDED)} == {"estimated"}


def test_a_learners_step_is_compared_with_an_estimate_of_the_original():
    mine = fa.step("transpose", "padded").replace(name="mine")
    results = fa.benchmark("transpose", [mine, "padded"])
    assert {row.origin for row in results} == {"estimated"} and results.speedup("mine", "padded") == 1
    comparison = fa.compare(fa.step("transpose", "tiled").replace(name="mine"), "padded")
    assert comparison["mine"].estimate.ms > 1.3 * comparison["padded"].estimate.ms
    assert all(text in repr(comparison) for text in ("ms, estimated", "To try in mine: Bank conflicts", known_error()))


def test_estimates_look_different_in_every_plot(mixed):
    steps = mixed.filter(kind="step")
    times, sweep = fa.show.times(steps), fa.show.sweep(steps)
    styles = [{bar.get_linestyle() == "solid" for bar in ax.patches} for ax in times.figure.axes]
    assert styles == [{True}, {False}] and "an estimated" in words(times)
    assert {(line.get_xdata()[0], line.get_linestyle()) for line in sweep.figure.axes[0].lines} == {
        (8192, "-"),
        (3000, ":"),
    }
    heat_map = fa.show.heat_map(steps, "rows", "columns", step="padded")
    assert sorted(text.get_text()[0] for text in heat_map.figure.axes[0].texts) == ["0", "n", "n", "~"]
    for picture in (times, sweep, heat_map, fa.show.ladder(steps.filter(shape=UNRECORDED))):
        assert "Estimated for" in words(picture) and known_error()[:60] in words(picture)


def test_an_estimate_gets_no_ratio_to_a_recorded_time(mixed):
    tiled, padded = mixed["tiled", RECORDED], replace(mixed["padded", RECORDED], origin="estimated")
    unlike = type(mixed).of([tiled, padded])
    assert unlike.speedups("padded", "tiled") == [] and "×" not in words(fa.show.times(unlike))


def test_steps_move_on_the_roofline_as_they_cut_traffic():
    names = ["naive", "coalesced"]
    results, estimates = fa.benchmark("matmul", names, peers=False), [fa.estimate(fa.step("matmul", n)) for n in names]
    picture = fa.show.roofline(results, estimates=estimates)
    at_l1 = [points.get_offsets()[0, 0] for points in picture.figure.axes[0].collections[3:5]]
    assert at_l1 == [
        row.flops / e.bytes_moved["L1 and shared memory"] for row, e in zip(results, estimates, strict=True)
    ]
    assert at_l1[1] > 4 * at_l1[0] and "L2: " in words(picture)
    with pytest.raises(ValueError, match=r"naive was estimated at \(64, 64, 64\)"):
        fa.show.roofline(results, estimates=[fa.estimate(fa.step("matmul", "naive"), shape=(64, 64, 64))])


def test_a_verdict_has_both_estimates():
    task = replace(catalogue.find("row_sums"), timed=dict(rows=1024, d=512))
    exercise, solution = Exercise(task), task.load(task.solution)
    timing = exercise.check(solution).timing
    assert timing.count("~") == 2 and "not measured" in timing and known_error() in timing
    assert exercise.check(task.load(task.skeleton)).timing == ""


def test_the_tile_search_estimates_an_unrecorded_head_size(monkeypatch):
    monkeypatch.setattr(tuning, "CANDIDATES", tuning.CANDIDATES[:1])
    monkeypatch.setattr(tuning.tile_cache, "save", lambda *_: pytest.fail("an estimate's choice was saved"))
    assert [row.origin for row in fa.tune(16)] == ["estimated"]
