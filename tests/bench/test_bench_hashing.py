"""The hash of a step: what changes it, and what must not."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import fa_course as fa
from fa_course import ops
from fa_course.bench import hashing

FILES = {
    "__init__.py": "",
    "hardware/__init__.py": "from . import low\nfrom .moves import load as load16, store\n",
    "hardware/low.py": "ALIGN = 16\nOTHER = 1\n",
    "hardware/moves.py": (
        "from . import low\n"
        "def load(x):\n    from .late import SHIFT\n    return f'ld.{x:>{low.ALIGN}}.{SHIFT!r}' 'é'\n"
        "def store(x):\n    return 'st'\n"
    ),
    "hardware/late.py": "try:\n    SHIFT = 2\nexcept ImportError:\n    SHIFT = 3\n",
    "tiles.json": '{"rows": 64}\n',
    "step.py": '''"""A step."""
from numba import cuda
from toy.hardware import load16, store

DATA_FILES = ["tiles.json"]
THREADS, ROWS = 128, 4
PADDING = {"a": 1}
PADDING["b"] = 7
PADDING.update(c=8)
UNUSED = 5

@cuda.jit(device=True)
def dot(x: int) -> float:
    """A device function."""
    return load16(x) * 1.5  # a comment

def kernel(d: int = 64):
    @cuda.jit(launch_bounds=256)
    def run(x):
        x[0] = dot(x) + PADDING["a"]
    return run

def plan(x):
    if not x:
        raise ValueError("empty")
    return kernel(), THREADS
''',
}


@pytest.fixture
def hash_after(tmp_path):
    """The hash of the toy step, after replacing some text in its package."""

    def make(old="", new=""):
        package = tmp_path / str(len(os.listdir(tmp_path))) / "toy"
        assert any(old in text for text in FILES.values())
        for name, text in FILES.items():
            (package / name).parent.mkdir(parents=True, exist_ok=True)
            (package / name).write_bytes(text.replace(old, new).encode())
        return hashing.code_hash("toy.step", ("plan", "kernel"), package)

    return make


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("1.5", "1.25"),
        ("128, 4", "256, 4"),
        ("= 64", "= 64.0"),
        ("launch_bounds=256", "launch_bounds=128"),
        ("kernel(), THREADS", "kernel(), ROWS"),
        ('"] = 7', '"] = 6'),
        ("c=8", "c=9"),
        ("'ld.", "'ldg."),
        ("ALIGN = 16", "ALIGN = 8"),
        ("SHIFT = 2", "SHIFT = 4"),
        ("load as load16", "store as load16"),
        ('"rows": 64', '"rows": 32'),
    ],
)
def test_what_the_kernel_reaches_changes_the_hash(hash_after, old, new):
    assert hash_after(old, new) != hash_after()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# a comment", "# another"),
        ("A device function.", "Better words."),
        ('    """A device function."""\n', ""),
        ("x: int) -> float", "x: float) -> None"),
        ("PADDING = {", "PADDING: dict = {"),
        ('"empty"', '"x is empty"'),
        ("kernel(), THREADS", "(\n        kernel(),\n        THREADS,\n    )"),
        ("\n", "\r\n"),
        ("UNUSED = 5", "UNUSED = 6"),
        ("OTHER = 1", "OTHER = 2"),
        ("'st'", "'stg'"),
    ],
)
def test_words_layout_and_unused_code_do_not(hash_after, old, new):
    assert hash_after(old, new) == hash_after()


def test_the_hash_is_the_same_in_every_release(hash_after):
    assert hash_after() == "f6d2403efb33ba44"  # another value would make all saved results look stale


def test_settings_count():
    step = fa.step("attention", "naive")
    assert hashing.step_hash(replace(step, settings=(("rows", 2),))) != hashing.step_hash(step)


def other_pythons():
    found = [shutil.which(f"python3.{minor}") for minor in range(11, 15)]
    found += Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")).glob("versions/3.1[1-9]*/bin/python")
    versions = {}
    for python in filter(None, found):
        done = subprocess.run([python, "-c", "import sys; print(sys.version_info[1])"], capture_output=True, text=True)
        if done.returncode == 0 and int(done.stdout) != sys.version_info[1]:
            versions[done.stdout] = python
    return list(versions.values())


def test_every_python_gives_the_same_hashes():
    pythons = other_pythons()
    if not pythons:
        pytest.skip("needs another version of Python")
    modules = sorted({step.module_name for operation in ops.operations().values() for step in operation.steps.values()})
    script = (
        "import runpy, sys; code_hash = runpy.run_path(sys.argv[1])['code_hash'];"
        "print(*(code_hash(module, ('plan', 'kernel')) for module in sys.argv[2:]))"
    )
    for python in pythons:
        printed = subprocess.check_output([python, "-I", "-c", script, hashing.__file__, *modules], text=True)
        assert printed.split() == [hashing.code_hash(module, ("plan", "kernel")) for module in modules]
