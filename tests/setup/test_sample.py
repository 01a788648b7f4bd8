import importlib

import numpy as np
import pytest

import fa_course as fa
from fa_course.checks import SAMPLE_TOLERANCE
from fa_course.paths import data_dir


def test_the_sample_is_small_ragged_and_its_tokens_spell_its_text():
    sample = fa.sample()
    assert all(array.shape == (4, 93, 64) and array.dtype == np.float32 for array in sample[:5])
    assert len(sample.tokens) == 93 and "".join(sample.tokens) == sample.text
    assert (data_dir() / "sample.npz").stat().st_size < 1_000_000


@pytest.mark.parametrize("causal", [False, True])
def test_pytorchs_outputs_agree_with_the_float64_reference(causal):
    sample = fa.sample()
    expected = fa.reference("attention", sample.q, sample.k, sample.v, causal=causal)
    assert fa.error(sample.causal_output if causal else sample.output, expected).within(SAMPLE_TOLERANCE["fp32"])


def test_the_bounds_follow_from_the_samples_scores_and_values():
    q, k, v = fa.sample()[:3]
    largest_score, largest_value = np.abs(q @ k.swapaxes(1, 2) / 8).max(), np.abs(v).max()
    assert (round(float(largest_score)), round(float(largest_value), 1)) == (76, 2.9)
    assert 2 * np.spacing(largest_score) * largest_value <= SAMPLE_TOLERANCE["fp32"].absolute
    assert 2 * 2**-11 * largest_value <= SAMPLE_TOLERANCE["fp16"].absolute


def test_a_damaged_sample_is_reported(tmp_path, monkeypatch):
    (tmp_path / "sample.npz").write_bytes((data_dir() / "sample.npz").read_bytes()[:1000])
    monkeypatch.setattr(importlib.import_module("fa_course.sample"), "data_dir", lambda: tmp_path)
    with pytest.raises(OSError, match="missing or damaged"):
        fa.sample()
