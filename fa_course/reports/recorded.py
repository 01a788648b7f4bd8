"""Reports kept in data/reports, for machines that cannot compile: a compressed JSON file for each step."""

import json
import lzma
import warnings
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from fa_course import ops
from fa_course.fingerprint import fingerprint
from fa_course.hardware import PROFILES
from fa_course.kernels.step import Step
from fa_course.paths import data_dir, write_atomically
from fa_course.runtime import compiler

from .compiling import Variant, default_case, threads_of, with_head_dim
from .report import CompilerReport
from .sass import MachineCode

FORMAT = 1


def variants(step: Step) -> Iterator[Variant]:
    """The problems and GPUs that a step is recorded for."""
    default = default_case(step)
    cases = [default]
    if step.ladder == "attention":
        head_dims = (1024,) if "wide" in step.features else (32, 64, 128)
        cases += [with_head_dim(step, default, d) for d in head_dims]
        if "masks" in step.features:
            cases.append(ops.Case(default.shape, {"causal": True}))
    for precision in step.precisions:
        yield from (Variant(step, case, precision, PROFILES["sm_90"]) for case in cases)
        oldest = Variant(step, default, precision, PROFILES["sm_75"])
        with warnings.catch_warnings(action="ignore"):
            runs = oldest.runner().step is step  # if not, its fallback's report is the one shown
        yield from [oldest] * runs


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
        "hash": fingerprint(variant.step),
        "architecture": variant.device.architecture,
        "sizes": sizes_of(variant),
        "toolkit": reports[0].toolkit,
        "kernels": kernels,
    }


def sizes_of(variant: Variant) -> list[str]:
    """What tells one compilation of a step's kernels from another: the kernel, its types and its block."""
    return [
        f"{fingerprint(one.kernel)} {compiler.signature_of(one.args)} {threads_of(one)} {one.shared_bytes}"
        for one in variant.launches()
    ]


def as_packaged(variant: Variant) -> Variant:
    """An unedited copy of a step has the original's fingerprint, and so its reports."""
    step = variant.step
    unedited = step.own and fingerprint(step) == fingerprint(step.packaged)
    return replace(variant, step=step.packaged) if unedited else variant


def find(variant: Variant) -> list[CompilerReport] | None:
    """The recorded reports for this problem, or for another that launches the very same kernels."""
    entries = read(variant.step)
    entry = entries.get(variant.key)
    if entry is None:
        wanted = (variant.device.architecture, sizes_of(variant))
        entry = next((e for e in entries.values() if (e["architecture"], e["sizes"]) == wanted), None)
    if entry is None:
        return None
    stale = entry["hash"] != fingerprint(variant.step)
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
