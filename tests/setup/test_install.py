"""`fa-course install`: what it asks of pip, in environments that differ in what they hold."""

import email
import subprocess

import pytest
from typer.testing import CliRunner

from fa_course import extras, packages
from fa_course.cli import app

CU12 = {"nvidia-cuda-nvcc-cu12": "12.9.86", "cuda-toolkit": "12.9.1", "cuda-bindings": "12.9.7"}


@pytest.fixture
def asked(monkeypatch, tmp_path):
    def run(installed, *words, status=0):
        calls = []
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(packages, "version", lambda name: installed.get(name, packages.NOT_INSTALLED))
        monkeypatch.setattr(subprocess, "call", lambda command: calls.append(command) or status)
        CliRunner().invoke(app, ["install", *words], catch_exceptions=False)
        return {word.partition(";")[0] for word in calls[0]}

    return run


def test_pytorch_must_fit_the_installed_cuda(asked):
    assert {"torch>=2.6", "cuda-toolkit==12.*", "numba-cuda[cu12]", "numpy>=2,<2.5"} <= asked(CU12, "torch")
    with_system_toolkit = asked({"cuda-bindings": "12.9.7"}, "torch")
    assert "cuda-bindings==12.*" in with_system_toolkit and "numba-cuda[cu12]" not in with_system_toolkit


def test_a_first_compiler_may_change_the_bindings_but_not_pytorch(asked):
    words = asked({"cuda-bindings": "13.1.0", "torch": "2.9.0+cpu"}, "cu12,hopper")
    assert {"numba-cuda[cu12]", "torch==2.9.0+cpu"} <= words and "cuda-bindings==13.*" not in words


def test_refusals(asked):
    with pytest.raises(ValueError, match="cannot share"):
        asked(CU12, "cu13")
    with pytest.raises(ValueError, match="no extra called 'pytorch'.*torch"):
        asked({}, "pytorch")
    with pytest.raises(RuntimeError, match="pip says why"):
        asked({}, "torch", status=1)


def test_a_wheel_is_read_from_its_metadata(monkeypatch, tmp_path):
    text = "Provides-Extra: a\nProvides-Extra: b\nRequires-Dist: x>1\nRequires-Dist: y[z]; extra == 'a'\n"
    monkeypatch.setattr(extras, "CHECKOUT", tmp_path / "pyproject.toml")
    monkeypatch.setattr(extras.importlib.metadata, "metadata", lambda _: email.message_from_string(text))
    assert extras.declared() == {"": ["x>1"], "a": ["x>1", "y[z]"], "b": ["x>1"]}
