"""`fa-course run`, the advice in notebooks, and the sorting in tools/numba_tests.py."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import fa_course as fa
from fa_course.hardware.driver import ask_driver

SCRIPT = """\
import sys
import numpy as np
from numba import cuda
from beside import SIZE

@cuda.jit("void(float32[:])")
def scale(x):
    x[cuda.grid(1)] *= 1.5

x = cuda.to_device(np.ones(SIZE, np.float32))
if __name__ == "__main__":
    for _ in range(2):
        scale[1, int(sys.argv[1])](x)
    print(x[0], sys.argv[2:], getattr(cuda, "implementation", None))
    sys.exit(3)
"""
PLAIN_NUMBA = "sys.meta_path[:] = [f for f in sys.meta_path if type(f).__name__ != 'NumbaCudaFinder']"


def python(code, *args):
    return subprocess.run([sys.executable, "-c", code, *args], capture_output=True, text=True, timeout=200)


def run(folder, options, *args, first="pass"):
    (folder / "my script.py").write_text(SCRIPT, encoding="utf-8-sig", newline="\r\n")
    (folder / "beside.py").write_text("SIZE = 4")
    code = f"import sys; {first}; from fa_course.cli import main; main()"
    return python(code, "run", *options, str(folder / "my script.py"), *args)


@pytest.mark.parametrize("first", ["pass", PLAIN_NUMBA], ids=["as installed", "plain Numba"])
def test_arguments_status_warnings_and_counters(tmp_path, first):
    done = run(tmp_path, ["--counters"], "4", "--help", "-x", first=first)
    assert done.returncode == 3, done.stderr
    assert "2.25 ['--help', '-x']" in done.stdout and "Counters of scale, over 2 launches" in done.stdout
    assert done.stderr.count("warning: float64") == 1
    assert first != PLAIN_NUMBA or "NVIDIA" not in done.stdout


def test_a_kernel_error_is_short_and_points_into_the_script(tmp_path):
    done = run(tmp_path, [], "5")
    said = [line for line in done.stderr.splitlines() if "is set aside" not in line]  # as a real GPU is
    assert done.returncode == 1 and said[0].startswith("KernelError: out_of_bounds")
    assert "line 8" in done.stderr and "line 13" in done.stderr
    assert len(said) < 12 and "fa_course" not in "".join(said).replace(str(tmp_path), "")


@pytest.mark.skipif(ask_driver() is not None, reason="needs a machine with no GPU")
def test_a_notebook_with_no_gpu_is_told_what_to_call():
    done = python(
        "from IPython.core.interactiveshell import InteractiveShell\n"
        "shell = InteractiveShell.instance(); shell.kernel = None\n"
        "result = shell.run_cell('import fa_course as fa; from numba import cuda; fa.backend(); cuda.synchronize()')\n"
        "assert not result.success"
    )
    assert done.returncode == 0 and "fa.emulate_cuda()" in done.stdout and len(done.stdout.splitlines()) < 8


@pytest.mark.parametrize(
    ("error", "warned", "raised", "outcome"),
    [
        (AssertionError("1 != 2"), True, [fa.KernelError("race", "")], "wrong"),
        (AssertionError("TypingError not raised"), False, [], "wrong"),
        (AssertionError("TypingError not raised"), True, [], "warned"),
        (KeyError("x"), False, [], "crashed"),
        (fa.KernelError("unsupported", "records"), False, [], "refused"),
        (fa.KernelError("race", ""), False, [], "stopped"),
    ],
)
def test_numbas_tests_are_sorted(error, warned, raised, outcome):
    tool = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "numba_tests.py"))
    with pytest.raises(type(error)) as caught:
        raise error
    assert tool["sort_error"](caught.value, warned, raised)[0] == outcome
