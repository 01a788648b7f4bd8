"""Reports kept in data/reports, for machines that cannot compile: a compressed JSON file for each step."""

import json
import lzma
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fa_course.bench.hashing import step_hash
from fa_course.kernels.step import Launch, Step
from fa_course.paths import data_dir, write_atomically
from fa_course.runtime import compiler

from .compiling import Variant, threads_of
from .report import CompilerReport
from .sass import MachineCode

FORMAT = 1


def path_of(step: Step) -> Path:
    return data_dir() / "reports" / f"{step.ladder}.{step.name}.json.xz"


def read(step: Step) -> dict[str, Any]:
    """A step's entries, by the key of their variant."""
    return read_file(path_of(step))


def read_file(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    try:
        stored = json.loads(lzma.decompress(path.read_bytes()))
        version, entries = stored["format"], stored["variants"]
    except (lzma.LZMAError, ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged ({error}): install the course again") from error
    if version != FORMAT:
        raise ValueError(f"{path} has format {version}, and this course reads format {FORMAT}: upgrade the course")
    return entries


def write(step: Step, entries: dict[str, Any]) -> None:
    write_file(path_of(step), entries)


def write_file(path: Path, entries: dict[str, Any]) -> None:
    text = json.dumps({"format": FORMAT, "variants": entries}, sort_keys=True)
    write_atomically(path, lzma.compress(text.encode()))


def entry_for(variant: Variant, reports: list[CompilerReport]) -> dict[str, Any]:
    """What is stored of a variant that has just been compiled."""
    kernels = [
        {"name": r.name, "threads": r.threads_per_block, "dynamic": r.dynamic_shared_bytes, "code": asdict(r.code)}
        for r in reports
    ]
    return {
        "hash": step_hash(variant.step),
        "architecture": variant.device.architecture,
        "sizes": list(map(_sizes, variant.launches())),
        "toolkit": reports[0].toolkit,
        "kernels": kernels,
    }


def _sizes(launch: Launch) -> str:
    """What tells one compilation of a step's kernel from another: its types, its block and its enclosed constants."""
    function = launch.kernel.py_func
    enclosed = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    constants = {name: cell.cell_contents for name, cell in enclosed if not callable(cell.cell_contents)}
    types = compiler.signature_of(launch.args)
    made_by = f"{function.__module__}.{function.__qualname__}"
    return f"{made_by} {types} {constants} {threads_of(launch)} {launch.shared_bytes}"


def find(variant: Variant) -> list[CompilerReport] | None:
    """The recorded reports for this problem, or for another that launches the very same kernels."""
    entries = read(variant.step)
    entry = entries.get(variant.key)
    if entry is None:
        wanted = (variant.device.architecture, list(map(_sizes, variant.launches())))
        entry = next((e for e in entries.values() if (e["architecture"], e["sizes"]) == wanted), None)
    if entry is None:
        return None
    stale = entry["hash"] != step_hash(variant.step)
    return [
        CompilerReport(
            kernel["name"],
            variant.device,
            MachineCode(**kernel["code"]),
            kernel["threads"],
            kernel["dynamic"],
            entry["toolkit"],
            recorded=True,
            stale=stale,
        )
        for kernel in entry["kernels"]
    ]
