"""Recorded reports on the kernels that lessons make for themselves. An edited kernel finds none."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from fa_course.fingerprint import fingerprint
from fa_course.hardware import Device
from fa_course.kernels.step import Launch
from fa_course.paths import data_dir
from fa_course.runtime import compiler

from .compiling import threads_of
from .recorded import read_file
from .report import CompilerReport
from .sass import MachineCode


def path() -> Path:
    return data_dir() / "reports" / "lessons.json.xz"


def key_of(launch: Launch, device: Device) -> str:
    """All that the machine code depends on."""
    name, types = launch.kernel.py_func.__name__, compiler.signature_of(launch.args)
    return f"{name} {fingerprint(launch.kernel)} {device.architecture} {types}"


def entry_for(report: CompilerReport) -> dict[str, Any]:
    return {"toolkit": report.toolkit, "code": asdict(report.code)}


def find(launch: Launch, device: Device, name: str) -> CompilerReport | None:
    if (entry := read_file(path()).get(key_of(launch, device))) is None:
        return None
    code = MachineCode(**entry["code"])
    return CompilerReport(name, device, code, threads_of(launch), launch.shared_bytes, entry["toolkit"], recorded=True)
