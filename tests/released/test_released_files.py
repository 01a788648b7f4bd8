"""Files that the release saved open whole."""

import json
import lzma
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import fa_course as fa
from fa_course.hardware import PROFILES
from fa_course.ops import AUTO, Case, dispatch, tile_cache
from fa_course.ops.attention import ATTENTION

HERE = Path(__file__).parent


def assert_holds(loaded, stored):
    for name, value in stored.items():
        assert json.loads(json.dumps(getattr(loaded, name))) == value, name


@pytest.mark.parametrize("packed", sorted((HERE / "results").glob("*.xz")), ids=lambda path: path.stem)
def test_every_released_row_loads_with_its_values(packed, tmp_path):
    (tmp_path / "old.json").write_bytes(lzma.decompress(packed.read_bytes()))
    stored = json.loads((tmp_path / "old.json").read_bytes())
    fa.load_results(tmp_path / "old.json").save(tmp_path / "saved_again.json")

    for file in ("old.json", "saved_again.json"):
        results = fa.load_results(tmp_path / file)
        assert list(results.notes) == stored["notes"]
        timed_first = sorted(stored["rows"], key=lambda fields: not fields["rounds"])
        for row, fields in zip([*results, *results.missing], timed_first, strict=True):
            assert_holds(row, {name: value for name, value in fields.items() if name != "run"})
            if "run" in fields:
                run = dict(stored["runs"][fields["run"]])
                assert_holds(row.ceilings, run.pop("ceilings", {}))
                assert_holds(row.environment, run)


def test_a_released_tile_choice_is_used(tmp_path, monkeypatch):
    """The choice has 8 warps, and the shipped tiles have 4."""
    monkeypatch.setenv("FA_COURSE_CACHE", str(shutil.copytree(HERE / "cache", tmp_path / "cache")))
    device = replace(PROFILES["sm_89"], name="NVIDIA L4")
    assert tile_cache.load(device, 64).name == "8x16x64-2"
    _, launches = dispatch.plan_case(ATTENTION, AUTO, Case((1, 1, 256, 64)), "fp16", device)
    assert launches[0].block == 256
