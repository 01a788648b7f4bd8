#!/usr/bin/env python3
"""Set the course up in .venv and open it. Needs only Python 3.11 or newer, and is quick the second time.

    python3 start.py                 open JupyterLab on the first lesson
    python3 start.py doctor          any other arguments go to `fa-course`
    python3 start.py test [ARGS]     install what the tests need, then run them and the notebooks; ARGS go to pytest
"""  # fmt: skip

# Old Pythons must get as far as the version check, so this file keeps to their syntax.
from __future__ import annotations

import hashlib
import json
import os
import platform
import runpy
import signal
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
RECEIPT = VENV / "fa_course_install.json"  # written last, so an interrupted install is never taken for a whole one
OLDEST_PYTHON = (3, 11)
CUDA_EXTRAS = {"cu12", "cu13"}
COMPILER_PLATFORMS = {("Linux", "x86_64"), ("Linux", "aarch64"), ("Windows", "AMD64")}
TORCH_WITHOUT_GPU = "torch==2.13.0"  # with a GPU, pip must be free to pick a release that suits the toolkit


def extra_for_gpu() -> str | None:
    """The CUDA extra that fits the driver and its GPU, or None without a GPU."""
    driver = runpy.run_path(str(ROOT / "fa_course" / "hardware" / "driver.py"))["ask_driver"]()
    return driver.extra if driver else None


def choose_extras(installed: set[str], gpu_extra: str | None, testing: bool) -> set[str]:
    """What is installed stays. Without a GPU, only the tests are worth downloading NVIDIA's compiler for."""
    extras = installed | ({"test", "torch"} if testing else set())
    if gpu_extra:
        return extras - CUDA_EXTRAS | {gpu_extra}
    if testing and not extras & CUDA_EXTRAS and (platform.system(), platform.machine()) in COMPILER_PLATFORMS:
        return extras | {"cu13"}
    return extras


def read_receipt() -> tuple[str, set[str]]:
    """The fingerprint and the extras of the last install that finished."""
    try:
        receipt = json.loads(RECEIPT.read_text(encoding="utf-8"))
        return receipt["fingerprint"], set(receipt["extras"])
    except (OSError, ValueError, KeyError, TypeError):
        return "", set()


def has_pip() -> bool:
    return PYTHON.exists() and subprocess.run([PYTHON, "-m", "pip", "--version"], capture_output=True).returncode == 0


def make_environment(clear: bool) -> None:
    print("Making a virtual environment in", VENV, flush=True)
    if subprocess.call([sys.executable, "-m", "venv", *(["--clear"] if clear else []), VENV]):
        sys.exit("Could not make a virtual environment. On Debian or Ubuntu, first: sudo apt install python3-venv")


def install(testing: bool) -> None:
    """Bring .venv up to date, unless it already is."""
    fingerprint = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + os.fsencode(ROOT)).hexdigest()
    old_fingerprint, installed = read_receipt()
    gpu_extra = extra_for_gpu()
    extras = choose_extras(installed, gpu_extra, testing)
    if PYTHON.exists() and (fingerprint, extras) == (old_fingerprint, installed):
        return

    other_toolkit = bool(installed - extras)  # two toolkits in one environment get mixed up
    if other_toolkit or not has_pip():
        make_environment(clear=bool(installed))
    project = ".[{}]".format(",".join(sorted(extras))) if extras else "."
    pins = [TORCH_WITHOUT_GPU] if "torch" in extras and not gpu_extra else []
    print("Installing", project, "for the GPU." if gpu_extra else "for the emulator: no NVIDIA GPU found.", flush=True)
    if subprocess.call([PYTHON, "-m", "pip", "install", "--disable-pip-version-check", "-e", project, *pins], cwd=ROOT):
        sys.exit(
            "The install failed: pip says why above, and docs/troubleshooting.md may help. Run this again to retry."
        )
    RECEIPT.write_text(json.dumps({"fingerprint": fingerprint, "extras": sorted(extras)}), encoding="utf-8")


def course_command(arguments: list[str]) -> list[str]:
    """With no command it is `lab`, on the same folder wherever this file is run from."""
    if not arguments or arguments[0].startswith("-") and arguments[0] != "--help":
        arguments = ["lab", *arguments]
    if arguments[0] == "lab":
        arguments = ["lab", "--dir", str(ROOT / "lessons"), *arguments[1:]]  # a later --dir wins
    return ["-m", "fa_course", *arguments]


def pytest_command(arguments: list[str]) -> list[str]:
    """A notebook's cells share a kernel, so `loadscope` must keep each file on one worker."""
    workers = ["--numprocesses", "auto", "--maxprocesses", "8", "--dist", "loadscope"]
    notebooks = ["--nbval", "--nbval-current-env"]
    return ["-m", "pytest", "-o", "testpaths=tests notebooks", *workers, *notebooks, *arguments]


def hand_over(command: list[str]) -> NoReturn:
    """Become the environment's Python, so that Ctrl-C and the exit status are its own."""
    os.environ["PATH"] = str(PYTHON.parent) + os.pathsep + os.environ.get("PATH", "")
    if os.name != "nt":
        os.execv(PYTHON, [str(PYTHON), *command])
    signal.signal(signal.SIGINT, lambda *_: None)  # Windows cannot replace a process, so wait for the child
    sys.exit(subprocess.call([str(PYTHON), *command]))


def main(arguments: list[str]) -> None:
    if sys.version_info < OLDEST_PYTHON:
        sys.exit("The course needs Python 3.11 or newer, and this is " + platform.python_version() + ".")
    testing = arguments[:1] == ["test"]
    try:
        install(testing)
    except KeyboardInterrupt:
        sys.exit("Stopped. Run this again to finish the install.")
    if testing:
        os.chdir(ROOT)
        for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):  # the workers already fill the cores
            os.environ.setdefault(variable, "1")
    hand_over(pytest_command(arguments[1:]) if testing else course_command(arguments))


if __name__ == "__main__":
    main(sys.argv[1:])
