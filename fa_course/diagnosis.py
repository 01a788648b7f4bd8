"""What this machine has, whether a kernel runs on it, and how to fix it if not: the work behind `fa-course doctor`."""

import platform
import shutil
from dataclasses import dataclass, field

import numpy as np
from numba import cuda

from .hardware import Array, GpuUnusable, backend, default_device, driver, problems, toolkit
from .hardware.problems import dotted
from .packages import version
from .runtime import launch, missing_features

PACKAGES = (
    "fa-course",
    "numpy",
    "numba",
    "numba-cuda",
    "cuda-core",
    "cuda-bindings",
    "jupyterlab",
    "torch",
    "transformers",
)


@dataclass
class Diagnosis:
    """`problems` stop the lessons; `notes` limit only an extra."""

    facts: dict[str, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def diagnose() -> Diagnosis:
    """Look at the machine just as a lesson does, so that both give the same message."""
    found = Diagnosis({"backend": "none that works"})
    _describe_machine(found)
    try:
        found.facts["backend"] = backend()
    except (GpuUnusable, ValueError) as problem:
        found.problems.append(str(problem))
        return found
    try:
        _run_test_kernel()
        found.facts["test kernel"] = "ran, and gave the right answer"
        found.facts["features"] = _features()
    except Exception as failure:  # whatever it is, the rest of the report is what helps
        found.facts["test kernel"] = "failed"
        advice = f"\n{problems.USE_EMULATOR}" if backend() == "gpu" else ""
        found.problems.append(f"A small kernel failed with {type(failure).__name__}: {failure}{advice}")
    return found


def _describe_machine(found: Diagnosis) -> None:
    gpu, tools = driver.ask_driver(), toolkit.find_toolkit()
    if gpu is None:
        found.facts |= {"GPU": "none: times in the lessons are recorded ones", "driver": "none in use"}
    else:
        capability = f", compute capability {dotted(gpu.compute_capability)}" if gpu.compute_capability else ""
        found.facts |= {"GPU": gpu.gpu_name + capability, "driver": f"for CUDA {dotted(gpu.cuda_version)}"}
    if tools.version is None or tools.missing:
        found.facts["toolkit"] = "not installed: compiler reports are recorded ones"
    else:
        found.facts["toolkit"] = f"CUDA {dotted(tools.version)}"
    found.facts["profiler"] = shutil.which("ncu") or "Nsight Compute (ncu) is not on the PATH"
    found.facts["Python"] = f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    found.facts |= {package: version(package) for package in PACKAGES}

    notes = [problems.linker_problem(tools)]
    if gpu is not None:
        notes.append(problems.counters_problem())
    else:  # with a GPU, these two are problems, and `backend` reports them
        notes.append(None if tools.missing else problems.numpy_problem())
        notes.append(problems.NO_DRIVER if driver.card_is_plugged_in() else None)
    found.notes = [note for note in notes if note]


def _features() -> str:
    device, ordinal = default_device(), 0 if backend() == "gpu" else None
    has = {
        "16-byte moves": True,
        "tensor cores": not missing_features({"tensor_cores"}, device, ordinal),
        "fragments in registers": not missing_features({"tensor_cores", "fragment_layout"}, device, ordinal),
        "async copies": device.has_async_copy,
    }
    listed = [name if present else f"no {name}" for name, present in has.items()]
    lacking = missing_features({"hopper"}, device, ordinal)
    listed.append(f"`tuned` in place of `hopper` (it lacks {lacking})" if lacking else "Hopper's instructions")
    listed.append(f"{device.shared_bytes_per_block // 1024} KiB of shared memory a block")
    return ", ".join(listed) + (" (all emulated)" if ordinal is None else f", {device.memory_bytes / 2**30:.0f} GiB")


@cuda.jit
def _square(x: Array, out: Array) -> None:
    i = cuda.grid(1)
    if i < x.size:
        out[i] = x[i] * x[i]


def _run_test_kernel() -> None:
    x = np.arange(100, dtype=np.float32)
    out = np.full_like(x, np.nan)
    launch(_square)[2, 64](x, out)
    if not np.array_equal(out, x * x):
        raise ArithmeticError(f"{np.count_nonzero(out != x * x)} of its {x.size} results were wrong")
