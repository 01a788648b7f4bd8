"""What start.py decides. CI runs it for real."""

import importlib.util
import shutil
from pathlib import Path

import pytest

from fa_course.hardware.driver import Driver

ROOT = Path(__file__).parents[2]


@pytest.fixture
def start(tmp_path, monkeypatch):
    """start.py in an empty checkout, on Linux with no GPU. It lists its commands in `calls` and runs none."""
    for name in ("start.py", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    spec = importlib.util.spec_from_file_location("start", tmp_path / "start.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.calls, module.pip_status = [], 0

    def call(command, **_):
        module.calls.append(" ".join(map(str, command[2:])))
        module.PYTHON.parent.mkdir(parents=True, exist_ok=True)
        module.PYTHON.touch()
        return module.pip_status if "pip" in command else 0

    monkeypatch.setattr(module.subprocess, "call", call)
    monkeypatch.setattr(module.platform, "system", lambda: "Linux")
    monkeypatch.setattr(module.platform, "machine", lambda: "x86_64")
    module.has_pip, module.find_gpu = module.PYTHON.exists, lambda: None
    return module


def test_the_compiler_comes_without_a_gpu_too_and_its_size_is_told(start, capsys):
    start.install(testing=False)
    assert start.calls[-1].endswith("-e .[cu13]") and "500 MB" in capsys.readouterr().out
    start.install(testing=True)
    assert ".[cu13,hopper,test,torch]" in start.calls[-1] and "500 MB" not in capsys.readouterr().out


def test_no_compiler_holds_until_it_is_taken_back(start):
    handed = []
    start.hand_over = handed.append
    start.main(["--no-compiler"])
    start.main([])
    assert start.calls[-1].endswith("-e .") and handed[0] == handed[1]
    start.main(["--compiler", "doctor"])
    assert start.calls[-1].endswith("-e .[cu13]") and handed[2] == ["-m", "fa_course", "doctor"]


@pytest.mark.parametrize(("capability", "extras"), [((9, 0), ".[cu13,hopper]"), ((12, 0), ".[cu13]")])
def test_only_a_hopper_gpu_gets_its_extra(start, capability, extras):
    start.find_gpu = lambda: Driver((13, 0), compute_capability=capability)
    start.install(testing=False)
    assert start.calls[-1].endswith(extras)


def test_a_mac_gets_no_compiler(start, monkeypatch):
    monkeypatch.setattr(start.platform, "system", lambda: "Darwin")
    start.install(testing=True)
    assert ".[test,torch]" in start.calls[-1]


def test_the_second_time_installs_nothing_unless_the_requirements_changed(start):
    start.install(testing=True)
    start.calls.clear()
    start.install(testing=True)
    start.install(testing=False)
    assert start.calls == []
    (start.ROOT / "pyproject.toml").write_bytes(b"changed")
    start.install(testing=False)
    assert len(start.calls) == 1 and "pip install" in start.calls[0]


def test_a_failed_install_is_tried_again(start):
    start.pip_status = 1
    with pytest.raises(SystemExit, match="The install failed"):
        start.install(testing=False)
    start.pip_status = 0
    start.install(testing=False)
    assert sum("pip install" in call for call in start.calls) == 2


def test_another_toolkit_gets_a_clean_environment(start):
    start.find_gpu = lambda: Driver((13, 0))
    start.install(testing=False)
    assert not any("--clear" in call for call in start.calls)
    start.find_gpu = lambda: Driver((12, 4))
    start.install(testing=False)
    assert "--clear" in start.calls[-2] and start.calls[-1].endswith(".[cu12]")


@pytest.mark.parametrize(("bindings", "repaired"), [("12.9.7", False), ("13.0.3", True)])
def test_cuda_that_pytorch_replaced_is_put_back(start, bindings, repaired):
    start.find_gpu = lambda: Driver((12, 4))
    start.install(testing=False)
    start.calls.clear()
    for package in (f"cuda_bindings-{bindings}", "torch-2.11.0"):
        (start.VENV / "lib" / "python3.11" / "site-packages" / f"{package}.dist-info").mkdir(parents=True)
    start.install(testing=False)
    assert [call.split()[-1] for call in start.calls] == [str(start.VENV), ".[cu12,torch]"] * repaired


def test_arguments_go_to_the_command_line(start):
    lab = ["-m", "fa_course", "lab", "--dir", str(start.ROOT / "lessons")]
    assert start.course_command([]) == lab
    assert start.course_command(["--copy-only"]) == [*lab, "--copy-only"]
    assert start.course_command(["check", "matmul"]) == ["-m", "fa_course", "check", "matmul"]
    assert start.course_command(["--help"]) == ["-m", "fa_course", "--help"]
