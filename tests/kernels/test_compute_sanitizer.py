"""NVIDIA's own sanitizer, over every step on ragged shapes."""

import shutil
import subprocess
import sys

import pytest

from fa_course import ops

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer on the PATH"),
]

EVERY_STEP = """
import sys
from fa_course import ops
from fa_course.ops import dispatch

operation = ops.operation(sys.argv[1])
for step in list(operation.steps.values())[int(sys.argv[2]) :: int(sys.argv[3])]:
    for case in operation.check_cases:
        if operation.takes(step, case):
            for precision in step.precisions:
                dispatch.call(operation, operation.make_inputs(case, precision), step.name, None, **case.options)
"""

ONE_ROW_TOO_MANY = """
import fa_course as fa
from fa_course.runtime import GpuArray, driver, gpu

memory = GpuArray.empty((1, 3, 64), "float32")
claimed = GpuArray(memory.pointer, (1, 4, 64), memory.dtype)
gpu.run(fa.step("attention", "coalesced").plan(claimed, memory, memory, claimed))
driver.synchronize()
"""

PARTS = [
    (name, part, parts)
    for name, operation in ops.operations().items()
    for parts in [1 + len(operation.steps) // 8]
    for part in range(parts)
]


def sanitize(tool, script, *args):
    # NVIDIA's Python bindings probe the driver for newer functions, which memcheck would count as errors of ours.
    flags = ["--tool", tool, "--error-exitcode", "9", "--report-api-errors", "no"]
    command = ["compute-sanitizer", *flags, sys.executable, "-c", script]
    return subprocess.run([*command, *map(str, args)], capture_output=True, text=True, timeout=1200)


@pytest.mark.parametrize(("ladder", "part", "parts"), PARTS)
@pytest.mark.parametrize(("tool", "clean"), [("memcheck", "0 errors"), ("racecheck", "0 hazards")])
def test_every_step_is_clean(tool, clean, ladder, part, parts):
    run = sanitize(tool, EVERY_STEP, ladder, part, parts)
    assert run.returncode == 0 and f"SUMMARY: {clean}" in run.stdout, run.stdout[:3000] + run.stderr[-1000:]


def test_the_sanitizer_sees_our_launches():
    assert "Invalid __global__ read" in sanitize("memcheck", ONE_ROW_TOO_MANY).stdout
