"""The emulator against Numba's own simulator, on idioms and seeded kernels. FA_COURSE_SEEDS=500 tries more of them."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from generated_kernels import generate
from idioms import IDIOMS
from kernel_programs import Program

import fa_course as fa

SEEDS = range(int(os.environ.get("FA_COURSE_SEEDS", 40)))
PROGRAMS = [*IDIOMS, *map(generate, SEEDS), *(generate(seed, logic=True) for seed in SEEDS)]
PRINTER = Program(
    "printer",
    """
@cuda.jit
def kernel(x, n, fout, iout):
    t = cuda.grid(1)
    for i in range(t % 3):
        print("thread", t, "reads", n[t + i])
""",
    (2,),
    (5,),
)

# The simulator replaces numba.cuda for a whole process. Its threads take turns to print whole lines.
SIMULATE = """
import builtins, pickle, sys, numba.cuda
printed = []
builtins.print = lambda *items: printed.append(" ".join(map(str, items)))
outputs = {program.name: program.run() for program in pickle.load(sys.stdin.buffer)}
pickle.dump((outputs, printed), sys.stdout.buffer)
"""


@pytest.fixture(scope="module")
def simulated():
    done = subprocess.run(
        [sys.executable, "-c", SIMULATE],
        input=pickle.dumps([*PROGRAMS, PRINTER]),
        capture_output=True,
        cwd=Path(__file__).parent,
        env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"},
        check=False,
    )
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return pickle.loads(done.stdout)


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.name)
def test_a_kernel_gives_the_simulators_result(program, simulated):
    floats, integers = program.run(fa.trace)
    assert integers.any() or floats.any()
    np.testing.assert_array_equal(integers, simulated[0][program.name][1], err_msg=program.source)
    np.testing.assert_allclose(floats, simulated[0][program.name][0], rtol=1e-9, atol=1e-9, err_msg=program.source)


def test_print_gives_the_simulators_lines(simulated, capsys):
    PRINTER.run(fa.trace)
    assert sorted(capsys.readouterr().out.splitlines()) == sorted(simulated[1]) != []
