"""The estimate against the H100's times, and the figures that it and its page quote."""

import json
from pathlib import Path

import learner_kernels
import pytest
import score_estimate

from fa_course.estimator.accuracy import SCORES
from fa_course.paths import data_dir

STORED = json.loads((data_dir() / "estimate" / SCORES).read_bytes())


def meets_the_targets(score):
    return score["median"] <= 1.3 and score["within_2x"] >= 0.9 and score["in_order"] >= 0.95 * score["pairs"] > 0


@pytest.mark.parametrize("title", learner_kernels.read_times())
def test_the_quoted_errors_are_todays(title):
    score = score_estimate.score(list(score_estimate.of_learners(title)))
    assert score == pytest.approx(STORED[title], rel=0.01), "run python tools/score_estimate.py"
    assert score["times"] >= 30 and not score["refused"]


def test_the_recorded_transposes_and_softmaxes_are_estimated_well():
    rows = [row for row in score_estimate.recorded_rows() if row.ladder in ("transpose", "softmax")]
    assert meets_the_targets(score_estimate.score([score_estimate.of_row(row) for row in rows]))


def test_the_page_has_the_stored_errors():
    assert score_estimate.table(STORED) in (Path(__file__).parents[2] / "docs" / "estimate.md").read_text("utf-8")
    assert all(map(meets_the_targets, STORED.values())) and "second" in STORED
