"""Reports from the compiler itself, and which launches a step's report describes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from fa_course import ops
from fa_course.hardware import Device
from fa_course.kernels.step import Launch, Step
from fa_course.ops.dispatch import plan_case
from fa_course.runtime import compiler

from .occupancy import reserved_shared_bytes
from .report import CompilerReport
from .sass import MachineCode, disassemble, find_tool

_disassemble = lru_cache(64)(disassemble)


@dataclass(frozen=True)
class Variant:
    """A step as it is compiled for one problem on one GPU."""

    step: Step
    case: ops.Case
    precision: str
    device: Device

    @property
    def key(self) -> str:
        options = "".join(f" {name}={value}" for name, value in sorted(self.case.options.items()))
        return f"{self.device.architecture} {self.precision} {self.case.shape}{options}"

    def runner(self) -> "Variant":
        """The variant of the step that would really run. If that is a fallback, this warns."""
        step = plan_case(ops.operation(self.step.ladder), self.step, self.case, self.precision, self.device)[0]
        return replace(self, step=step)

    def launches(self) -> list[Launch]:
        """The first launch of each distinct kernel."""
        planned = plan_case(ops.operation(self.step.ladder), self.step, self.case, self.precision, self.device)[1]
        if not planned:
            raise ValueError(f"shape {self.case.shape} is empty, so nothing is launched: use sizes of at least 1")
        distinct: dict[Any, Launch] = {}
        for launch in planned:
            distinct.setdefault(launch.kernel, launch)
        return list(distinct.values())


def default_case(step: Step) -> ops.Case:
    """The first problem that the step is timed on, or else the first of its ladder that it takes."""
    operation = ops.operation(step.ladder)
    benchmarks = sorted(operation.benchmarks, key=lambda benchmark: step.packaged.name not in benchmark.steps)
    cases = [*(case for benchmark in benchmarks for case in benchmark.cases), *operation.check_cases]
    return next(case for case in cases if operation.takes(step, case))


def with_head_dim(step: Step, case: ops.Case, head_dim: int) -> ops.Case:
    names = ops.operation(step.ladder).shape_names
    if names[-1] != "d":
        raise ValueError(f"{step.ladder} has no head_dim: pass shape=({', '.join(names)})")
    return ops.Case((*case.shape[:-1], head_dim), case.options)


def unavailable_reason() -> str | None:
    """Why no report can be compiled on this machine, or None."""
    if reason := compiler.unavailable_reason():
        return reason
    if not (find_tool("nvdisasm") and find_tool("cuobjdump")):
        return "NVIDIA's disassemblers are not installed: pip install nvidia-cuda-nvdisasm nvidia-cuda-cuobjdump"
    return None


def compile_launch(launch: Launch, device: Device) -> MachineCode:
    cubin = compiler.cubin(launch.kernel, compiler.signature_of(launch.args), device.compute_capability)
    return _disassemble(cubin, reserved_shared_bytes(device) if device.compute_capability >= (9, 0) else 0)


def threads_of(launch: Launch) -> int:
    return math.prod(launch.block) if isinstance(launch.block, tuple) else launch.block


def compile_variant(variant: Variant) -> list[CompilerReport]:
    """A report for each of the step's kernels, named after the kernel."""
    return [report_on(launch, variant.device) for launch in variant.launches()]


def report_on(launch: Launch, device: Device) -> CompilerReport:
    code, name = compile_launch(launch, device), launch.kernel.py_func.__name__
    return CompilerReport(name, device, code, threads_of(launch), launch.shared_bytes, compiler.toolkit_version())


def as_one(name: str, reports: Sequence[CompilerReport]) -> CompilerReport:
    """A step's report: that of its main kernel, with the others attached."""
    if len(reports) == 1:
        return replace(reports[0], name=name)
    ranked = sorted(reports, key=lambda report: -report.loops[0].weight if report.loops else 0)
    main, *others = (replace(report, name=f"{name}: {report.name}") for report in ranked)
    return replace(main, others=tuple(others))
