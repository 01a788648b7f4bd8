"""Run the kernels of tests/conformance on a GPU, and keep their outputs for the emulator to be held to.

python tools/record_outputs.py [OUTPUT]
"""

import datetime
import json
import lzma
import os
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from fa_course.hardware import backend, default_device
from fa_course.paths import write_atomically

FOLDER = Path(__file__).resolve().parents[1] / "tests" / "conformance"
sys.path.insert(0, str(FOLDER))

from generated_kernels import generate  # noqa: E402
from kernel_programs import Program  # noqa: E402
from picked_kernels import PICKED  # noqa: E402
from typed_expressions import GROUPS, evaluate  # noqa: E402

SEEDS = 32
BATCH = 20  # expressions in one kernel


def run_program(program: Program) -> dict[str, Any]:
    try:
        floats, integers = program.run()
    except Exception as error:  # Numba has many kinds
        print(f"{program.name} was not recorded: {str(error)[:400]}", flush=True)
        return {}
    return {program.name: {"digest": program.digest, "floats": floats.tolist(), "integers": integers.tolist()}}


def run_expressions(expressions: list[str]) -> dict[str, Any]:
    try:
        floats, integers = evaluate(expressions)
    except Exception as error:  # one that Numba refuses must not take the others with it
        if half := len(expressions) // 2:
            return run_expressions(expressions[:half]) | run_expressions(expressions[half:])
        print(f"{expressions[0]} was not recorded: {str(error)[:200]!r}", flush=True)
        return {}
    return {
        e: {"floats": f.tolist(), "integers": i.tolist()} for e, f, i in zip(expressions, floats, integers, strict=True)
    }


def main() -> None:
    if backend() != "gpu":
        sys.exit("Recording outputs needs a GPU.")
    path = Path(sys.argv[1]) if sys.argv[1:] else FOLDER / "gpu_outputs.json.xz"
    expressions = [expression for group in GROUPS.values() for expression in group][::-1]  # the slowest first
    batches = [expressions[first : first + BATCH] for first in range(0, len(expressions), BATCH)]
    programs = [*(generate(seed, gpu_only=True) for seed in range(SEEDS)), *PICKED]
    workers = min(os.cpu_count() or 1, 14)
    with ProcessPoolExecutor(workers, get_context("spawn"), warnings.simplefilter, ("ignore",)) as pool:
        parts = {"expressions": pool.map(run_expressions, batches), "programs": pool.map(run_program, programs)}
        outputs = {kind: {name: value for part in parts[kind] for name, value in part.items()} for kind in parts}
    about = {"gpu": default_device().name, "date": datetime.date.today().isoformat()}
    about |= {package: metadata.version(package) for package in ("numba", "numba-cuda")}
    write_atomically(path, lzma.compress(json.dumps({"about": about, **outputs}).encode()))
    print(f"{len(outputs['programs'])} kernels and {len(outputs['expressions'])} expressions in {path}")


if __name__ == "__main__":
    main()
