"""Each known problem, on a make-believe machine, reads the same in `fa-course doctor` and in a lesson."""

import ctypes
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement
from typer.testing import CliRunner

import fa_course as fa
from fa_course import packages
from fa_course.cli import app
from fa_course.hardware import GpuUnusable, detect, driver, problems, toolkit
from fa_course.hardware.driver import Driver
from fa_course.hardware.toolkit import Toolkit

H100 = Driver((13, 0), "H100", (9, 0))
CUDA_12, CUDA_13 = Toolkit((12, 9), (12, 9), ()), Toolkit((13, 5), (13, 5), ())
NO_COMPILER = Toolkit(None, None, ("NVRTC", "NVVM"))


@pytest.fixture
def machine(monkeypatch):
    """Call it with a driver and a toolkit to be on that machine."""

    def pretend(its_driver, its_toolkit, card=False):
        for module in (detect, driver):
            monkeypatch.setattr(module, "ask_driver", lambda: its_driver)
            monkeypatch.setattr(module, "card_is_plugged_in", lambda: card)
        for module in (detect, toolkit):
            monkeypatch.setattr(module, "find_toolkit", lambda: its_toolkit)

    monkeypatch.delenv("FA_COURSE_BACKEND")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(detect, "_have_gpu", detect._have_gpu.__wrapped__)
    monkeypatch.setattr(np, "row_stack", np.vstack, raising=False)
    return pretend


def assert_reported(*phrases):
    with pytest.raises(GpuUnusable) as in_lesson:
        fa.attention(*np.ones((3, 2, 4)))
    message = str(in_lesson.value)
    assert all(phrase in message for phrase in (*phrases, "Fix:", "FA_COURSE_BACKEND=emulator"))
    doctor = CliRunner().invoke(app, ["doctor"])
    assert doctor.exit_code == 1 and message in doctor.output


@pytest.mark.parametrize(
    ("its_driver", "its_toolkit", "phrases"),
    [
        (Driver((12, 4), "T4", (7, 5)), CUDA_13, ["13.5 toolkit does not fit the driver", "12.4", "cu12"]),
        (Driver((13, 0), "GTX 1080", (6, 1)), CUDA_13, ["cannot compile for the GTX 1080", "cu12"]),
        (Driver((15, 0), "H100", (9, 0)), Toolkit((14, 0), (14, 0), ()), ["newer than the course supports", "cu13"]),
        (H100, NO_COMPILER, ["NVRTC, NVVM", "fa-course install cu13"]),
        (Driver((12, 4), "T4", (7, 5)), Toolkit(None, None, ("numba-cuda",)), ["fa-course install cu12"]),
        (Driver((11, 4), "K80", (3, 7)), NO_COMPILER, ["K80 is too old", "3.7"]),
        (Driver((11, 8), "T4", (7, 5)), CUDA_12, ["driver is too old"]),
        (Driver((13, 0), error="CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"), CUDA_13, ["DRIVER_MISMATCH", "reboot"]),
    ],
)
def test_an_unusable_gpu_is_reported_with_its_fix(machine, monkeypatch, its_driver, its_toolkit, phrases):
    machine(its_driver, its_toolkit)
    assert_reported(*phrases)
    monkeypatch.setenv("FA_COURSE_BACKEND", "emulator")
    assert fa.backend() == "emulator"


def test_numpy_2_5_is_reported(machine, monkeypatch):
    machine(H100, CUDA_13)
    monkeypatch.delattr(np, "row_stack")
    assert_reported('pip install "numpy<2.5"')


@pytest.mark.parametrize(
    ("its_driver", "its_toolkit"),
    [
        (H100, CUDA_13),
        (H100, CUDA_12),
        (Driver((12, 2), "T4", (7, 5)), CUDA_12),
        (Driver((13, 0), "V100", (7, 0)), CUDA_12),
    ],
)
def test_a_toolkit_that_fits_raises_no_alarm(machine, its_driver, its_toolkit):
    machine(its_driver, its_toolkit)
    assert fa.backend() == "gpu"


def test_a_card_without_a_driver_is_not_passed_over_in_silence(machine):
    machine(None, NO_COMPILER, card=True)
    with pytest.warns(UserWarning, match="no driver"):
        assert fa.backend() == "emulator"
    assert problems.NO_DRIVER in CliRunner().invoke(app, ["doctor"]).output


def test_a_machine_without_a_gpu_is_healthy_unless_one_is_demanded(machine, monkeypatch):
    machine(None, NO_COMPILER)
    doctor = CliRunner().invoke(app, ["doctor"])
    assert doctor.exit_code == 0 and "emulator" in doctor.output and "right answer" in doctor.output
    monkeypatch.setenv("FA_COURSE_BACKEND", "gpu")
    doctor = CliRunner().invoke(app, ["doctor"])
    assert doctor.exit_code == 1 and "no NVIDIA GPU was found" in doctor.output


def test_the_simulator_setting_is_reported_without_a_crash():
    def python(*arguments):
        environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
        return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)

    doctor = python("-m", "fa_course", "doctor")
    assert doctor.returncode == 1 and problems.SIMULATOR_IS_ON in doctor.stdout and "Traceback" not in doctor.stderr
    lesson = python("-c", "from numba import cuda; import fa_course as fa; print('imported'); fa.attention")
    assert "imported" in lesson.stdout and lesson.stderr.strip().endswith(problems.SIMULATOR_IS_ON)


def test_a_cuda_core_that_refuses_its_bindings_is_reported_without_a_crash(tmp_path):
    """Make-believe packages, ahead of the real ones on the path, fail as cuda-core 1.3.1 does on Colab."""
    for package, version in {"cuda_core": "1.3.1", "cuda_bindings": "12.9.7", "numba_cuda": "0.30.4"}.items():
        (tmp_path / f"{package}-{version}.dist-info").mkdir()
        (tmp_path / f"{package}-{version}.dist-info" / "METADATA").write_text(f"Name: {package}\nVersion: {version}\n")
    (tmp_path / "cuda" / "core").mkdir(parents=True)
    refusal = "cuda.core 1.3.1 requires cuda-bindings >= 12.9.8 for CUDA 12"
    (tmp_path / "cuda" / "core" / "__init__.py").write_text(f"raise ImportError('{refusal}. Upgrade with: pip')")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    doctor = subprocess.run(
        [sys.executable, "-m", "fa_course", "doctor"], env=environment, capture_output=True, text=True
    )
    assert doctor.returncode == 1 and "Traceback" not in doctor.stderr and "Upgrade with" not in doctor.stdout
    for phrase in ("cuda-core (1.3.1) and cuda-bindings (12.9.7)", refusal, f'"{packages.CUDA_CORE}"'):
        assert phrase in doctor.stdout


def test_pip_and_doctor_ask_for_a_cuda_core_that_takes_pytorchs_bindings():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    (allowed,) = (need.specifier for need in map(Requirement, project["dependencies"]) if need.name == "cuda-core")
    assert allowed == Requirement(packages.CUDA_CORE).specifier
    assert list(allowed.filter(["0.6.0", "0.7.0", "1.2.2", "1.3.0"])) == ["0.7.0", "1.2.2"]


@pytest.mark.parametrize(("admin_only", "user", "denied"), [(1, 1000, True), (1, 0, False), (0, 1000, False)])
def test_denied_counters_are_read_from_the_drivers_settings(tmp_path, monkeypatch, admin_only, user, denied):
    (tmp_path / "params").write_text(f"Mobile: 0\nRmProfilingAdminOnly: {admin_only}\n", encoding="ascii")
    monkeypatch.setattr(os, "geteuid", lambda: user, raising=False)
    assert problems.counters_problem(tmp_path / "params") == (problems.COUNTERS_DENIED if denied else None)


def test_a_linker_older_than_the_compiler_is_noticed():
    assert "nvidia-nvjitlink==13.5.*" in problems.linker_problem(Toolkit((13, 5), (13, 0), ()))
    assert problems.linker_problem(Toolkit((13, 0), (13, 5), ())) is None


class DriverLibrary:
    """Answers the calls that `ask_driver` makes, as a T4 under CUDA 12.4 does."""

    def __init__(self, status):
        self.cuInit = lambda flags: status
        self.cuDeviceGet = lambda device, ordinal: 0
        self.cuDriverGetVersion = lambda out: setattr(out._obj, "value", 12040)
        self.cuGetErrorName = lambda status, out: setattr(out._obj, "value", b"CUDA_ERROR_UNKNOWN")
        self.cuDeviceGetName = lambda out, size, device: setattr(out, "value", b"Tesla T4")
        self.cuDeviceGetAttribute = lambda out, which, device: setattr(out._obj, "value", {75: 7, 76: 5}[which])


@pytest.mark.parametrize(
    ("status", "expected"),
    [(0, Driver((12, 4), "Tesla T4", (7, 5))), (100, None), (999, Driver((12, 4), error="CUDA_ERROR_UNKNOWN"))],
)
def test_the_drivers_answers_are_understood(monkeypatch, status, expected):
    monkeypatch.setattr(ctypes, "CDLL", lambda name: DriverLibrary(status))
    assert driver.ask_driver() == expected


@pytest.mark.gpu
def test_doctor_is_content_with_this_gpu():
    device, found = detect.default_device(), driver.ask_driver()
    assert (found.gpu_name, found.compute_capability) == (device.name, device.compute_capability)
    doctor = CliRunner().invoke(app, ["doctor"])
    assert doctor.exit_code == 0 and device.name in doctor.output and "right answer" in doctor.output
