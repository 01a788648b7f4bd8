"""The fingerprint: what changes it, and what must not."""

import ast
import importlib
import os
import shutil
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import pytest
from numba import cuda

import fa_course as fa
from fa_course import compiler_flags, ops, outline
from fa_course.fingerprint import fingerprint
from fa_course.hardware.llvm import HAVE_NUMBA_CUDA

FILES = {
    "__init__.py": "",
    "low.py": "ALIGN = 16\nOTHER = 1\ndef half(x):\n    return x / 2\n",
    "late.py": "SHIFT = 2\n",
    "tiles.json": '{"rows": 64}\n',
    "step.py": '''"""A step."""
import math
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numba import cuda, float32

from fa_course.hardware import load16
from . import low
from .low import half

THREADS, ROWS = 128, 4
PADDING = {"a": 1}
PADDING["b"] = 7
TABLE = np.arange(3000)
TILES = Path(__file__).with_name("tiles.json")
UNUSED = 5
total = "a global with the name of a local"

class Tiles(NamedTuple):
    warps: int
    blocks: int = 2

    @property
    def threads(self):
        return self.warps * 32

@dataclass(frozen=True)
class Pipeline:
    stages: int = 3

def make_scale(factor):
    @cuda.jit(device=True)
    def scale(x):
        return x * factor
    return scale

scale = make_scale(0.0)

@cuda.jit(device=True, forceinline=True)
def dot(vector: int, left, right, bias=0.25) -> float:
    """A device function."""
    total = load16(vector) * 1.5 + left - right  # a comment
    return float32(math.exp(total)) + bias + TABLE[5] + low.ALIGN

@cache
def kernel(d: int = 64):
    @cuda.jit(launch_bounds=256)
    def run(x):
        x[0] = scale(dot(x, left=1, right=2)) + PADDING["a"]
    return run

tiles = partial(Tiles, 8)

def plan(x):
    from .late import SHIFT
    if not x:
        raise ValueError("empty")
    sizes = [half(n) for n in (SHIFT, tiles().threads)]
    return kernel(), THREADS, TILES, Pipeline(), f"{sizes!r:>{ROWS}} é", lambda n: n + 9
''',
}


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """Imports a toy step, after replacing some text in its package."""
    monkeypatch.syspath_prepend(tmp_path)
    made = []

    def make(old="", new=""):
        made.append(tmp_path / f"toy{len(made)}")
        assert any(old in text for text in FILES.values())
        made[-1].mkdir()
        for name, text in FILES.items():
            (made[-1] / name).write_bytes(text.replace(old, new).encode())
        importlib.invalidate_caches()
        return importlib.import_module(f"{made[-1].name}.step")

    yield make
    for name in [name for name in sys.modules if name.partition(".")[0] in [package.name for package in made]]:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("1.5", "1.25"),
        ("128, 4", "256, 4"),
        ("= 64", "= 64.0"),
        ("bias=0.25", "bias=0.5"),
        ("make_scale(0.0)", "make_scale(-0.0)"),
        ("launch_bounds=256", "launch_bounds=128"),
        ("forceinline=True", "forceinline=True, fastmath=True"),
        ("kernel(), THREADS", "kernel(), ROWS"),
        ("left - right", "right - left"),
        ('"] = 7', '"] = 6'),
        ("TABLE = np.arange(3000)", "TABLE = np.arange(3000); TABLE[1500] = 0"),
        ("ALIGN = 16", "ALIGN = 8"),
        ("x / 2", "x // 2"),
        ("SHIFT = 2", "SHIFT = 4"),
        ("import load16", "import load_pair as load16"),
        ("cuda, float32", "cuda, float64 as float32"),
        ("import math", "import cmath as math"),
        ("warps * 32", "warps * 64"),
        ("blocks: int = 2", "blocks: int = 1"),
        ("stages: int = 3", "stages: int = 4"),
        ("Tiles, 8", "Tiles, 4"),
        ('"rows": 64', '"rows": 32'),
    ],
)
def test_what_a_plan_reaches_counts(toy, old, new):
    assert fingerprint(toy(old, new).plan) != fingerprint(toy().plan)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# a comment", "# another"),
        ('    """A device function."""\n', ""),
        ("-> float", "-> None"),
        ("    sizes = ", "    sizes: list = "),
        ('"empty"', '"x is empty"'),
        ("(SHIFT, tiles().threads)", "(\n        SHIFT,\n        tiles().threads,\n    )"),
        ("\n", "\r\n"),
        ("UNUSED = 5", "UNUSED = 6"),
        ("OTHER = 1", "OTHER = 2"),
        ("a global with", "another global with"),
        ("total", "partial_sum"),
        ("vector", "pointer"),
        ("THREADS", "BLOCK"),
        ("from .low import half", "def half(x):\n    return x / 2"),
    ],
)
def test_words_layout_and_unused_code_do_not(toy, old, new):
    assert fingerprint(toy(old, new).plan) == fingerprint(toy().plan)


def test_names_of_parameters_count_when_a_call_uses_them():
    def one(a, b):
        return a - b

    def other(b, a):
        return b - a

    def calling(function):
        return lambda: function(a=1, b=2)

    assert fingerprint(one) == fingerprint(other) and fingerprint(calling(one)) != fingerprint(calling(other))


def test_a_global_that_changes_between_calls_counts(toy):
    step = toy()
    before = fingerprint(step.kernel())
    step.PADDING["a"] = 2
    assert fingerprint(step.kernel()) != before
    step.PADDING["a"] = 1
    assert fingerprint(step.kernel()) == before


def test_a_file_edited_after_its_import_does_not_speak_for_the_code_in_memory(toy):
    old = toy("1.5", "1.625")
    Path(old.__file__).write_text(FILES["step.py"].replace("1.5", "1.75"), encoding="utf-8")
    assert fingerprint(old.dot) != fingerprint(toy("1.5", "1.75").dot)


def test_a_cell_that_is_edited_and_run_again():
    from IPython.core.compilerop import CachingCompiler

    def run(cell):  # as IPython does: each statement by itself, under a name that only linecache knows
        scope, name = {}, CachingCompiler().cache(cell)
        for statement in ast.parse(cell).body:
            exec(compile(ast.Module([statement], []), name, "exec"), scope)
        return fingerprint(scope["fill"])

    cell = "from numba import cuda\n@cuda.jit\ndef fill(x):\n    i = cuda.grid(1)\n    x[i] = 1\n"
    assert run(cell) == run(cell.replace("i =", "j =").replace("[i]", "[j]")) != run(cell.replace("= 1", "= 2"))


def test_code_with_no_source():
    def made(text, size=1):
        scope = {"SIZE": size}
        exec(text, scope)
        return fingerprint(cuda.jit(scope["fill"]))

    text = "def fill(x):\n    x[0] = SIZE + 1"
    assert made(text) == made(text) and len({made(text), made(text, 2), made(text.replace("+ 1", "+ 2"))}) == 3


def test_what_cannot_be_read_is_unlike_anything_else():
    def holding(thing):
        return fingerprint(lambda: thing)

    lock = threading.Lock()
    assert holding(lock) == holding(lock) != holding(threading.Lock())


@pytest.mark.skipif(not HAVE_NUMBA_CUDA, reason="needs numba-cuda")
def test_linked_c_and_overloads_count():
    from numba.cuda.extending import overload

    def declared(source):
        return fingerprint(cuda.declare_device("twice", "int32(int32)", link=cuda.CUSource(source)))

    def overloaded(factor):
        def stub(x):
            pass

        overload(stub)(lambda x: lambda x: x * factor)
        return fingerprint(stub)

    assert declared("// a") == declared("// a") != declared("// b") and overloaded(2) == overloaded(2) != overloaded(3)


def test_settings_and_flags_count_and_plumbing_does_not(monkeypatch):
    step = fa.step("attention", "unfused")
    before = fingerprint(step)
    assert fingerprint(replace(step, settings=(("rows", 2),))) != before == fingerprint(replace(step, idea="another"))
    monkeypatch.setattr(fa.kernels.step.scratch, "__code__", (lambda like, shape, dtype: None).__code__)
    monkeypatch.setattr(fa.hardware.Device, "has_async_copy", True)
    assert fingerprint(step) == before
    monkeypatch.setattr(compiler_flags, "linking", lambda options, cc: {"max_register_count": 32})
    assert fingerprint(step) != before


COMPILING = """
import fa_course as fa
from fa_course.fingerprint import fingerprint
step = fa.step("attention", "async_pipeline")
before = fingerprint(step)
assert not fa.compiler_report(step, head_dim=16).recorded
fa.trace_step(step, *[fa.sample().q[:1, :16]] * 3)
assert fingerprint(step) == before
"""


@pytest.mark.compiler
def test_compiling_and_running_change_nothing(tmp_path):
    subprocess.run([sys.executable, "-c", COMPILING], env=os.environ | {"FA_COURSE_CACHE": str(tmp_path)}, check=True)


ALL_STEPS = """
import sys
sys.modules["numba_cuda"] = sys.modules["cuda"] = None
sys.meta_path[:] = [finder for finder in sys.meta_path if "NumbaCuda" not in type(finder).__name__]
from fa_course import fingerprint, ops
print(*(fingerprint.fingerprint(step) for one in ops.operations().values() for step in one.steps.values()))
"""


def test_steps_have_the_same_fingerprints_without_numba_cuda():
    here = [fingerprint(step) for one in ops.operations().values() for step in one.steps.values()]
    assert subprocess.check_output([sys.executable, "-c", ALL_STEPS], text=True).split() == here


ALL_OUTLINES = """
import pathlib, runpy, sys
file = pathlib.Path(sys.argv[1])
module = runpy.run_path(str(file))
for path in sorted([*file.parent.glob("kernels/**/*.py"), *file.parent.glob("hardware/*.py")]):
    for code in module["_nested"](compile(path.read_bytes(), str(path), "exec")):
        if code.co_flags & 1 and "<" not in code.co_name:
            print(path.name, code.co_name, *module["outline"](code)[:4])
"""


def other_pythons():
    found = [shutil.which(f"python3.{minor}") for minor in range(11, 15)]
    found += Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")).glob("versions/3.1[1-9]*/bin/python")
    versions = {}
    for python in filter(None, found):
        done = subprocess.run([python, "-c", "import sys; print(sys.version_info[1])"], capture_output=True, text=True)
        if done.returncode == 0 and int(done.stdout) != sys.version_info[1]:
            versions[done.stdout] = python
    return list(versions.values())


def test_every_python_gives_the_same_outlines():
    def outlines(python):
        return subprocess.check_output([python, "-I", "-c", ALL_OUTLINES, outline.__file__], text=True).splitlines()

    if not (pythons := other_pythons()):
        pytest.skip("needs another version of Python")
    here = outlines(sys.executable)
    assert len(here) > 200
    for python in pythons:
        assert outlines(python) == here
