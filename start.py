#!/usr/bin/env python3
"""Set the course up in .venv and open it. Needs only Python 3.11 or newer, and is quick the second time.

    python3 start.py                 open JupyterLab where you left off
    python3 start.py --no-compiler   the same without downloading NVIDIA's compiler, until you say --compiler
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
from typing import Any, NoReturn

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
RECEIPT = VENV / "fa_course_install.json"  # written last, so an interrupted install is never taken for a whole one
OLDEST_PYTHON = (3, 11)
CUDA_EXTRAS = {"cu12", "cu13"}
COMPILER_PLATFORMS = {("Linux", "x86_64"), ("Linux", "aarch64"), ("Windows", "AMD64")}
COMPILER_FLAGS = {"--compiler": True, "--no-compiler": False}
COMPILER_NOTICE = (
    "That includes NVIDIA's compiler, about 500 MB on disk. It reports on the kernels that you edit, GPU or not.\n"
    "To do without it, press Ctrl-C and run this again with --no-compiler."
)
HOPPER = (9, 0)
TORCH_WITHOUT_GPU = "torch==2.13.0"  # with a GPU, pip must be free to pick a release that suits the toolkit


def find_gpu() -> Any:
    """What the driver says of itself and its GPU, or None without a GPU."""
    return runpy.run_path(str(ROOT / "fa_course" / "hardware" / "driver.py"))["ask_driver"]()


def choose_extras(installed: set[str], gpu: Any, testing: bool, compiler: bool) -> set[str]:
    """What is installed stays, unless it is a compiler that does not suit the GPU."""
    extras = installed | ({"test", "torch"} if testing else set())
    if gpu:
        extras -= CUDA_EXTRAS - {gpu.extra}
    if not compiler or (platform.system(), platform.machine()) not in COMPILER_PLATFORMS:
        return extras
    if not extras & CUDA_EXTRAS:
        extras |= {gpu.extra if gpu else "cu13"}
    return extras | {"hopper"} if testing or gpu and gpu.compute_capability == HOPPER else extras


def read_receipt() -> tuple[str, set[str], bool]:
    """The fingerprint and the extras of the last install that finished, and whether the compiler was wanted."""
    try:
        receipt = json.loads(RECEIPT.read_text(encoding="utf-8"))
        return receipt["fingerprint"], set(receipt["extras"]), receipt.get("compiler", True)
    except (OSError, ValueError, KeyError, TypeError):
        return "", set(), True


def versions_of(package: str) -> list[str]:
    """Read from the names of .venv's folders, which is quicker than asking its Python."""
    places = ("lib/*/site-packages", "Lib/site-packages")
    return [path.stem.split("-")[1] for place in places for path in VENV.glob(f"{place}/{package}-*.dist-info")]


def cuda_was_replaced(installed: set[str]) -> bool:
    """pip does that when it is asked for PyTorch alone."""
    present = {"cu" + version.split(".")[0] for version in versions_of("cuda_bindings")}
    return bool(installed & CUDA_EXTRAS and present - installed)


def has_pip() -> bool:
    return PYTHON.exists() and subprocess.run([PYTHON, "-m", "pip", "--version"], capture_output=True).returncode == 0


def make_environment(clear: bool) -> None:
    print("Making a virtual environment in", VENV, flush=True)
    if subprocess.call([sys.executable, "-m", "venv", *(["--clear"] if clear else []), VENV]):
        sys.exit("Could not make a virtual environment. On Debian or Ubuntu, first: sudo apt install python3-venv")


def install(testing: bool, compiler: bool | None = None) -> None:
    """Bring .venv up to date, unless it already is."""
    fingerprint = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + os.fsencode(ROOT)).hexdigest()
    old_fingerprint, installed, old_compiler = read_receipt()
    compiler = old_compiler if compiler is None else compiler
    gpu = find_gpu()
    extras = choose_extras(installed, gpu, testing, compiler)
    replaced = cuda_was_replaced(installed)
    if replaced:
        print("Another version of CUDA has replaced the course's. Add extras with `start.py install`.", flush=True)
    elif PYTHON.exists() and (fingerprint, extras, compiler) == (old_fingerprint, installed, old_compiler):
        return

    other_toolkit = replaced or bool(installed - extras)  # two toolkits in one environment get mixed up
    if other_toolkit and versions_of("torch"):
        extras |= {"torch"}
    if other_toolkit or not has_pip():
        make_environment(clear=bool(installed))
    project = ".[{}]".format(",".join(sorted(extras))) if extras else "."
    pins = [TORCH_WITHOUT_GPU] if "torch" in extras and "cu12" not in extras and not gpu else []
    print("Installing", project, "for the GPU." if gpu else "for the emulator: no NVIDIA GPU found.", flush=True)
    if (extras - installed) & CUDA_EXTRAS:
        print(COMPILER_NOTICE, flush=True)
    if subprocess.call([PYTHON, "-m", "pip", "install", "--disable-pip-version-check", "-e", project, *pins], cwd=ROOT):
        sys.exit(
            "The install failed: pip says why above, and docs/troubleshooting.md may help. Run this again to retry."
        )
    receipt = {"fingerprint": fingerprint, "extras": sorted(extras), "compiler": compiler}
    RECEIPT.write_text(json.dumps(receipt), encoding="utf-8")


def course_command(arguments: list[str]) -> list[str]:
    """With no command it is `lab`, on the same folder wherever this file is run from."""
    if not arguments or arguments[0].startswith("-") and arguments[0] != "--help":
        arguments = ["lab", *arguments]
    if arguments[0] in ("lab", "progress"):
        arguments = [arguments[0], "--dir", str(ROOT / "lessons"), *arguments[1:]]  # a later --dir wins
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
    choices = [COMPILER_FLAGS[word] for word in arguments if word in COMPILER_FLAGS]
    arguments = [word for word in arguments if word not in COMPILER_FLAGS]
    testing = arguments[:1] == ["test"]
    try:
        install(testing, choices[-1] if choices else None)
    except KeyboardInterrupt:
        sys.exit("Stopped. Run this again to finish the install.")
    if testing:
        os.chdir(ROOT)
        for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):  # the workers already fill the cores
            os.environ.setdefault(variable, "1")
    hand_over(pytest_command(arguments[1:]) if testing else course_command(arguments))


if __name__ == "__main__":
    main(sys.argv[1:])
