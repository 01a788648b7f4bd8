import subprocess
from pathlib import Path

import pytest
from typer.testing import CliRunner

from fa_course.cli import app
from fa_course.hardware import problems
from fa_course.reports import nsight, profiling

SMALL = ["attention", "coalesced", "--shape", "1,1,8,32"]
SECTORS = nsight.METRICS["global_load_sectors"]
LOG = f"""==PROF== Connected to process 7 (/usr/bin/python3)
"ID","Kernel Name","Metric Name","Metric Unit","Metric Value"
"0","f(Array<float, 3>)","{SECTORS}","sector","1,200"
"0","f(Array<float, 3>)","{nsight.METRICS["global_store_sectors"]}","sector","n/a"
"1","g()","{SECTORS}","sector","34"
"""


def profile(*arguments):
    result = CliRunner().invoke(app, ["profile", *arguments], catch_exceptions=False)
    return [" ".join(line.split()) for line in result.output.splitlines()]


@pytest.fixture
def ncu_says(monkeypatch):
    """Stand in for a GPU and for Nsight Compute, which writes the given log."""

    def install(log, status=0):
        def run(command, **options):
            assert command[command.index("--clock-control") + 1] == "none"
            Path(command[command.index("--log-file") + 1]).write_text(log, encoding="utf-8")
            return subprocess.CompletedProcess(command, status, "", "")

        monkeypatch.setattr(profiling, "require_profiler", lambda: None)
        monkeypatch.setattr(nsight, "find_ncu", lambda: "ncu")
        monkeypatch.setattr(nsight.subprocess, "run", run)

    return install


def test_readings_are_summed_over_launches_and_stand_beside_the_emulators(ncu_says):
    ncu_says(LOG)
    lines = profile(*SMALL)
    assert any(line.startswith("global load sectors") and " 1,234 " in line for line in lines)
    assert "global store sectors 32 not read" in lines


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission", "NVreg_RestrictProfilingToAdminUsers"),
        ("==ERROR== Profiling is not supported on device 0.", "not supported on device 0"),
    ],
)
def test_a_refusal_is_explained(ncu_says, log, message):
    ncu_says(log, status=1)
    with pytest.raises(RuntimeError, match=message):
        profile(*SMALL)


def test_what_is_missing_is_named_before_anything_runs(monkeypatch):
    with pytest.raises(RuntimeError, match="no NVIDIA GPU"):
        profile(*SMALL)
    monkeypatch.setattr(profiling, "backend", lambda: "gpu")
    monkeypatch.setattr(nsight.shutil, "which", lambda *args, **options: None)
    with pytest.raises(RuntimeError, match="`ncu`. was not found"):
        profile(*SMALL)
    monkeypatch.setattr(nsight, "find_ncu", lambda: "ncu")
    monkeypatch.setattr(problems, "counters_problem", lambda: problems.COUNTERS_DENIED)
    with pytest.raises(RuntimeError, match="only administrators"):
        profile(*SMALL)


def test_the_emulator_alone_needs_no_gpu():
    assert "global store sectors 32" in profile(*SMALL, "--emulator-only")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--shape", "1,1,many,64"], "commas"),
        (["--shape", "64,64,16384,64"], "too big"),
        (["--precision", "fp16"], "runs in fp32"),
        (["--causal"], "takes no mask"),
    ],
)
def test_a_bad_option_names_the_fix(arguments, message):
    with pytest.raises(ValueError, match=message):
        profile("attention", "coalesced", "--emulator-only", *arguments)


@pytest.mark.gpu
def test_on_a_gpu_the_stores_of_a_step_are_counted_alike():
    try:
        profiling.require_profiler()
    except RuntimeError as error:
        pytest.skip(str(error))
    assert "global store sectors 32 32 same" in profile(*SMALL)
