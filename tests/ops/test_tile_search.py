"""The tile search, and the cache of its choices."""

from dataclasses import replace

import pytest

import fa_course as fa
from fa_course.hardware import EMULATED, PROFILES, default_device
from fa_course.kernels.attention.parts.tile_choices import CANDIDATES, shipped_tiles
from fa_course.ops import AUTO, Case, dispatch, prepare, tile_cache
from fa_course.ops.attention import ATTENTION

GPU = replace(PROFILES["sm_89"], name="Some/GPU: 2")
CHOICE = next(tiles for tiles in CANDIDATES if tiles.warps == 8)


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FA_COURSE_CACHE", str(tmp_path))
    tile_cache.load.cache_clear()
    prepare.forget()
    yield
    tile_cache.load.cache_clear()
    prepare.forget()


def threads(device, head_dim=64, step=AUTO):
    return dispatch.plan_case(ATTENTION, step, Case((1, 1, 256, head_dim)), "fp16", device)[1][0].block


def test_a_saved_choice_holds_for_its_gpu_and_head_size_alone():
    assert threads(GPU) == 128
    for device in (GPU, EMULATED):
        tile_cache.save(device, 64, CHOICE)
    assert (threads(GPU), threads(GPU, 32), threads(PROFILES["sm_89"])) == (256, 128, 128)
    assert threads(EMULATED, step="tuned") == 128


@pytest.mark.parametrize(
    "damage", [b"", b'{"format": 1, "til', b"[]", b"\xff\xfe\0", b'{"format": 1, "tiles": "9x9x9"}', None]
)
def test_a_damaged_or_newer_file_is_ignored_and_then_rebuilt(damage):
    tile_cache.save(GPU, 64, CHOICE)
    path = tile_cache.path_of(GPU, 64)
    path.write_bytes(path.read_bytes().replace(b'"format": 1', b'"format": 2') if damage is None else damage)
    assert threads(GPU) == 128
    tile_cache.save(GPU, 64, CHOICE)
    assert threads(GPU) == 256


@pytest.mark.parametrize("device", PROFILES.values(), ids=PROFILES)
def test_the_shipped_tiles_are_candidates_that_fit(device):
    for head_dim in (1, 64, 65, 128):
        tiles = shipped_tiles(head_dim, device)
        assert tiles in CANDIDATES
        assert tiles.fitted(head_dim, device).shared_bytes(head_dim) <= device.shared_bytes_per_block


def test_without_a_gpu_the_search_is_the_recorded_one_and_saves_nothing(tmp_path):
    results = fa.tune(64)
    assert "Recorded on" in results.caption and {tiles.name for tiles in CANDIDATES} <= set(results.names)
    assert not list(tmp_path.iterdir())
    with pytest.raises(ValueError, match="head_dim is 200"):
        fa.tune(200)


@pytest.mark.gpu
def test_the_search_saves_the_fastest():
    results = fa.tune(64)
    assert tile_cache.load(default_device(), 64).name == min(results.filter(kind="step"), key=lambda row: row.ms).name
