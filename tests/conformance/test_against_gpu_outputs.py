"""The emulator against outputs that tools/record_outputs.py recorded on a GPU."""

import json
import lzma
from pathlib import Path

import hopper_kernels
import numpy as np
import pytest
from generated_kernels import generate
from picked_kernels import CLOSE, PICKED
from typed_expressions import GROUPS, evaluate

import fa_course as fa

RECORDED = json.loads(lzma.decompress(Path(__file__).with_name("gpu_outputs.json.xz").read_bytes()))
GENERATED = [generate(seed, gpu_only=True) for seed in range(32)]
BATCH = 25


@pytest.mark.parametrize("program", [*PICKED, *GENERATED], ids=lambda program: program.name)
def test_a_kernel_gives_the_gpus_result(program):
    recorded = RECORDED["programs"][program.name]
    assert recorded["digest"] == program.digest, "the kernel has changed: run tools/record_outputs.py on a GPU"
    floats, integers = program.run(fa.trace)
    np.testing.assert_array_equal(integers, recorded["integers"])
    relative, absolute = (1e-9, 1e-9) if program in GENERATED else (3e-7 * (program.name in CLOSE), 0)
    np.testing.assert_allclose(floats, recorded["floats"], rtol=relative, atol=absolute)


@pytest.mark.parametrize("name", hopper_kernels.CASES)
def test_a_hopper_primitive_gives_the_gpus_bits(name):
    recorded = json.loads(hopper_kernels.RECORD.read_text(encoding="utf-8"))["digests"]
    assert hopper_kernels.digest(hopper_kernels.outputs(name, fa.trace)) == recorded[name]


def narrowest_type(values):
    with np.errstate(over="ignore"):
        return next(kind for kind in (np.float16, np.float32, np.float64) if same(values.astype(kind), values))


def same(a, b):
    return np.array_equal(a, b, equal_nan=True)


def close(ours, theirs):
    """Of the same precision, and within 4 of its units in the last place."""
    kind = narrowest_type(theirs)
    return narrowest_type(ours) == kind and np.allclose(ours, theirs, 4 * np.finfo(kind).eps, 0, equal_nan=True)


@pytest.mark.parametrize("group", GROUPS)
def test_expressions_have_the_gpus_types_and_values(group):
    agree = close if group == "approximate" else same
    wrong = []
    for first in range(0, len(GROUPS[group]), BATCH):
        batch = GROUPS[group][first : first + BATCH]
        for expression, floats, integers in zip(batch, *evaluate(batch, fa.trace), strict=True):
            recorded = RECORDED["expressions"][expression]
            if not (agree(floats, np.array(recorded["floats"])) and same(integers, recorded["integers"])):
                wrong.append(f"{expression}\n  emulator {floats.tolist()}\n  GPU      {recorded['floats']}")
    assert not wrong, "\n".join(wrong)
