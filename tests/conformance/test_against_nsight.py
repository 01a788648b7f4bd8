"""The emulator's counters against those that tools/record_counters.py read with Nsight Compute."""

import json
import runpy
from pathlib import Path

import pytest

import fa_course as fa
from fa_course.paths import data_dir
from fa_course.reports.nsight import METRICS

CASES = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "counter_cases.py"))
READINGS = json.loads((data_dir() / "counters.json").read_text(encoding="utf-8"))["readings"]


def emulate(reading):
    case = CASES["Case"](reading["kernel"], reading["pattern"], reading["lanes"])
    return fa.trace(CASES["KERNELS"][case.kernel][0])[1, 32](*case.arguments())


@pytest.mark.parametrize("kernel", [kernel for kernel in CASES["KERNELS"] if kernel != "copy_async"])
def test_the_emulator_counts_what_the_gpu_counted(kernel):
    readings = [reading for reading in READINGS if reading["kernel"] == kernel]
    assert readings
    traces = [emulate(reading) for reading in readings]
    wrong = [
        f"{reading['pattern']}: {name} is {getattr(trace, name)}, and {reading[name]} on the GPU"
        for reading, trace in zip(readings, traces, strict=True)
        for name in METRICS
        if getattr(trace, name) != reading[name]
    ]
    assert not wrong, "\n".join(wrong)


def test_async_copies_differ_only_as_documented():
    """docs/counters.md gives both rules. Loading the two tables of positions takes 8 sectors."""
    readings = [reading for reading in READINGS if reading["kernel"] == "copy_async"]
    assert readings
    for reading in readings:
        trace = emulate(reading)
        moves = [(far, near) for far, near in zip(*reading["lanes"], strict=True) if far >= 0 and near >= 0]
        assert trace.global_load_sectors - 8 == len({far // 2 for far, _ in moves})
        assert reading["global_load_sectors"] - 8 == len({(far // 8, near // 2) for far, near in moves})
        assert reading["shared_store_wavefronts"] == reading["shared_store_conflicts"] == 0
        assert trace.shared_store_wavefronts > 0
        for name in METRICS.keys() - {"global_load_sectors", "shared_store_wavefronts", "shared_store_conflicts"}:
            assert getattr(trace, name) == reading[name], (reading["pattern"], name)
