"""Reading a GPU's own counters with Nsight Compute."""

import csv
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from fa_course.hardware.problems import COUNTERS_DENIED

NOT_INSTALLED = (
    "Nsight Compute (`ncu`) was not found. Only `fa-course profile` needs it: `fa.trace` counts the same things on "
    "the CPU.\nFix: install it from https://developer.nvidia.com/nsight-compute, and put its folder on PATH."
)

# Nsight Compute's name for each of the emulator's counters.
METRICS = {
    "global_load_requests": "l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum",
    "global_load_sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum",
    "global_store_requests": "l1tex__t_requests_pipe_lsu_mem_global_op_st.sum",
    "global_store_sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum",
    "shared_load_wavefronts": "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_ld.sum",
    "shared_store_wavefronts": "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_st.sum",
    "shared_load_conflicts": "l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_ld.sum",
    "shared_store_conflicts": "l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_st.sum",
}


ALL_METRICS = tuple(METRICS.values())


def find_ncu() -> str:
    """The path of `ncu`: on PATH, or where the CUDA toolkit puts it."""
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    found = shutil.which("ncu") or shutil.which("ncu", path=os.pathsep.join(str(Path(h, "bin")) for h in homes if h))
    if found is None:
        raise RuntimeError(NOT_INSTALLED)
    return found


def measure(command: Sequence[str], metrics: Sequence[str], timeout: float = 300) -> list[dict[str, float]]:
    """Run a program under Nsight Compute, and return the metrics of each launch between its profiler start and stop.

    The GPU's clocks are left alone. A metric that this GPU lacks is left out.
    """
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "ncu.csv"
        options = ["--clock-control", "none", "--cache-control", "none", "--profile-from-start", "off", "--csv"]
        options += ["--print-units", "base", "--log-file", str(log), "--metrics", ",".join(metrics)]
        try:
            done = subprocess.run(
                [find_ncu(), *options, *command],
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=timeout,
                env=os.environ | {"LC_NUMERIC": "C"},
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise RuntimeError(f"Nsight Compute did not finish in {timeout:g} seconds: use a smaller shape.") from None
        written = log.read_text(encoding="utf-8", errors="replace") if log.exists() else ""
    said = f"{written}\n{done.stdout}\n{done.stderr}"
    if "ERR_NVGPUCTRPERM" in said:
        raise RuntimeError(COUNTERS_DENIED)
    launches = parse(written)
    if done.returncode or not launches:
        messages = [line for line in said.splitlines() if line.strip() and not line.startswith('"')]
        raise RuntimeError("\n".join(["Nsight Compute read no counters. It said:", *messages[-12:]]))
    return launches


def parse(log: str) -> list[dict[str, float]]:
    """The metrics of each launch in the output of `ncu --csv`."""
    launches: dict[str, dict[str, float]] = {}
    for row in csv.DictReader(line for line in log.splitlines() if line.startswith('"')):
        readings = launches.setdefault(row["ID"], {})
        try:
            readings[row["Metric Name"]] = float(row["Metric Value"].replace(",", ""))
        except ValueError:  # "n/a"
            continue
    return list(launches.values())


def as_counters(launches: Sequence[dict[str, float]]) -> dict[str, int]:
    """Metrics under the emulator's names, summed over some launches."""
    read = {name: metric for name, metric in METRICS.items() if all(metric in launch for launch in launches)}
    return {name: round(sum(launch[metric] for launch in launches)) for name, metric in read.items()}
