"""Saved results: the frozen format, damaged and re-saved files, and text that must stay text."""

import csv
import json
import math
import os
from dataclasses import replace
from pathlib import Path

import pytest

import fa_course as fa
from fa_course.bench import Results
from fa_course.bench.results import storage

FIXTURE = Path(__file__).parent / "fixtures" / "results_v1.json"
TEXT = FIXTURE.read_text(encoding="utf-8")


def load(tmp_path, content):
    path = tmp_path / "results.json"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return storage.load(path)


def test_version_1_still_opens():
    results = fa.load_results(FIXTURE)
    row = results["coalesced"]
    assert (row.ms, row.tflops, row.share, row.vs_predecessor, row.vs_pytorch) == (2, 1, 0.02, 4, 0.5)
    assert (row.shape, row.error, row.max_error, row.spread) == ((2, 4, 256, 64), 3.9e-7, 4.8e-7, pytest.approx(0.1))
    auto = results["auto", (8, 4, 512, 64)]
    assert (auto.step, auto.shape[0], auto.share) == ("tuned", 1, 0.008)
    assert auto.options == {"causal": True, "query_offset": 3}
    assert results["sdpa"].extra_bytes == 2**20 and results.environment.versions == {"numba": "0.68.0"}
    assert math.isnan(results["sdpa_flash"].ms) and not results["sdpa_flash"].failed and results["padded"].failed
    assert results.stale == ["naive", "coalesced", "auto"] and "Recorded on Example GPU (2026-01-02)" in results.caption


def test_saving_loses_nothing(tmp_path):
    results = storage.load(FIXTURE)
    results.save(tmp_path / "new folder" / "copy.json")
    assert storage.load(tmp_path / "new folder" / "copy.json") == results
    assert json.loads(storage.as_json(results)) == json.loads(TEXT)
    assert load(tmp_path, storage.as_json(Results())) == Results()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_file_saved_again_on_windows_reads_the_same(tmp_path, encoding):
    assert load(tmp_path, TEXT.replace("\n", "\r\n").encode(encoding)) == storage.load(FIXTURE)


def test_a_date_in_another_time_zone_is_the_same_date(tmp_path):
    assert load(tmp_path, TEXT.replace("2026-01-02T03:04:05Z", "2026-01-01 22:04:05-05:00")) == storage.load(FIXTURE)


def test_fields_that_a_later_release_adds_are_ignored(tmp_path):
    assert load(tmp_path, TEXT.replace('"run":0', '"run":0.0,"watts":[1]')) == storage.load(FIXTURE)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_file_cut_anywhere_is_called_truncated(tmp_path, encoding):
    content = TEXT.rstrip().encode(encoding)
    for length in [*range(5, len(content), 37), len(content) - 1]:
        with pytest.raises(ValueError, match="truncated"):
            load(tmp_path, content[:length])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (b"\0" * 100, "empty"),
        (TEXT.replace('"version":1', '"version":2').replace('"rows"', '"table"'), "version 2, newer .* Upgrade"),
        (TEXT.encode("cp1252"), "not UTF-8 text"),
        ('{"cells": []}', "not a results file"),
        (TEXT.replace("2026-01-02T", "01/02/2026 "), r"runs\[0\].date"),
        ("[1]", "not a results file"),
        ("[" * 100_000, "nested too deeply"),
        (TEXT.replace('"step":"naive",', '"step":"naive"'), "not valid JSON .* line 8"),
        (TEXT.replace("[8.1,", '["8,1",'), r"Expected `float`, got `str` .*rows\[0\].rounds\[0\]"),
        (TEXT.replace("[8.1,", "[NaN,"), r"rows\[0\].rounds"),
        (TEXT.replace("[8.1,", "[0,"), r"> 0.* .*rows\[0\].rounds"),
        (TEXT.replace('"shape":[1,4,512,64],', ""), r"missing required field `shape` .*rows\[3\]"),
        (TEXT.replace('"run":0', '"run":1'), r"rows\[0\]` needs a 'run' below 1"),
        (TEXT.replace(',"run":0', ""), r"rows\[0\]` needs a 'run'"),
        (TEXT.replace('"run":0', '"run":0,"rounds":[1]'), "two different values for 'rounds'"),
    ],
    ids=lambda value: value[:25] if len(value) < 60 else "",
)
def test_a_file_that_cannot_be_read_correctly_is_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=f"results.json: .*{message}"):
        load(tmp_path, content)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    path = tmp_path / "results.json"
    path.write_text("old", encoding="utf-8")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        storage.load(FIXTURE).save(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text(encoding="utf-8") == "old"


def test_an_estimate_is_never_saved_or_shown_as_a_recorded_time(tmp_path):
    naive, coalesced = storage.load(FIXTURE).measurements[:2]
    results = Results.of([naive, replace(coalesced, origin="estimated", own=True, axes=tuple("bhnd"), place=0)])
    text = storage.as_json(results)
    assert [row["name"] for row in json.loads(text)["rows"]] == ["naive"] and load(tmp_path, text) == results
    assert "Estimated for Example GPU, not measured" in results.caption and "Recorded on" in results.caption
    assert "coalesced (yours, estimated)" in repr(results) and not results.filter("coalesced").recorded
    rows = read_csv(results, tmp_path / "table.csv")
    assert [(row["origin"], row["recorded"]) for row in rows] == [("recorded", "True"), ("estimated", "False")]


def test_a_ratio_is_shown_only_with_the_row_that_it_is_against():
    results = storage.load(FIXTURE)
    naive, coalesced = results["naive"], results["coalesced"]
    assert "4.00x" not in repr(coalesced) and "0.50x" not in repr(coalesced)
    shown = repr(results.filter("coalesced"))
    assert all(text in shown for text in ("\nnaive ", "4.00x", "\nPyTorch SDPA", "0.50x", "against the row above"))
    in_fp16 = replace(naive, precision="fp16", rounds=(18.0,))
    assert "4.00x" not in repr(Results.of([in_fp16, coalesced]))
    assert "coalesced against naive in fp32" in repr(Results.of([naive, in_fp16, coalesced]))


def read_csv(results, path):
    results.save(path)
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_csv_has_every_row_and_is_not_loaded_back(tmp_path):
    rows = read_csv(fa.load_results(FIXTURE), tmp_path / "table.CSV")
    assert [row["ms"] for row in rows] == ["8", "2", "1", "0.25", "", ""]
    assert (rows[1]["shape"], rows[1]["gpu"], rows[1]["stale"]) == ("2 x 4 x 256 x 64", "Example GPU", "True")
    with pytest.raises(ValueError, match="CSV table"):
        fa.load_results(tmp_path / "table.CSV")


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("=1+1", "'=1+1"),
        ("+1", "'+1"),
        ("-1", "'-1"),
        ("@A1", "'@A1"),
        ("\t=1", "' =1"),
        ("a;=1", "a;'=1"),
        ("é,", "é,"),
    ],
)
def test_a_name_is_never_a_formula_in_csv(tmp_path, name, cell):
    row = replace(storage.load(FIXTURE)[0], name=name)
    assert read_csv(Results.of([row]), tmp_path / "table.csv")[0]["name"] == cell


def test_names_stay_text_in_html_and_in_a_terminal(tmp_path):
    name = "<img src=x>[bold]\\u001b[2J"
    text = TEXT.replace("Example GPU", name).replace('"naive"', f'"{name}"').replace("cuBLAS", name)
    results = load(tmp_path, text.replace("Café", name).replace("no query offset", name))
    for shown in (results, results.ceilings, results[0]):
        assert "<img" not in shown._repr_html_() and "&lt;img src=x&gt;" in shown._repr_html_()
        assert "<img src=x>[bold]" in repr(shown) and "\x1b" not in repr(shown)
