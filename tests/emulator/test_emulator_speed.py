"""The emulator's speed and scaling, in CPU time, as tools/emulator_speed.py measures them."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

tool = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "tools" / "emulator_speed.py")))


def test_fifty_times_numbas_simulator():
    assert tool.simulator_seconds() >= 50 * tool.emulator_seconds(64, 64, 64)


@pytest.mark.parametrize("larger", [(1280, 128, 128), (128, 1280, 128)], ids=["more blocks", "longer loops"])
def test_ten_times_the_work_costs_about_ten_times_as_much(larger):
    lesson = (128, 128, 128)
    assert tool.emulator_seconds(*larger) <= 20 * tool.emulator_seconds(*lesson)  # twice, for a busy machine
    assert tool.emulator_peak_bytes(*larger) <= 10 * tool.emulator_peak_bytes(*lesson)
