"""Estimates one launch: reads its code, samples its blocks and applies the model."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from fa_course.emulator import arguments, trace
from fa_course.emulator.errors import KernelError
from fa_course.emulator.translate.program import Program
from fa_course.hardware import Device

from .advice import advice
from .code import reading
from .errors import CannotEstimate
from .gpus import DRAM, ISSUE, L1, L2, Gpu
from .model import MOST_REGISTERS, Model, Sample
from .result import LaunchEstimate, Line, bottleneck_of
from .sampling.blocks import SampledLaunch, with_arrays

SHOWN_LINES = 3


def sample_of(
    kernel: Any, configuration: Any, args: tuple[Any, ...], device: Device
) -> tuple[Sample, Program, list[str]]:
    tracer = trace(kernel, device=device, limit=None)
    try:
        launch = SampledLaunch(tracer, *arguments.check_configuration(kernel, configuration), args)
        options = getattr(kernel, "targetoptions", {})
        bounds = options.get("launch_bounds") or arguments.MOST_THREADS
        most_threads, least_blocks = (*bounds, 1)[:2] if isinstance(bounds, tuple) else (bounds, 1)
        types = {name: with_arrays(value, launch.layout_of) for name, value in launch.arguments.items()}
        try:
            code = reading.read(launch.program, launch.kernel.name, types)
        except (TypeError, AttributeError, NameError, ValueError, OverflowError) as error:
            raise CannotEstimate(f"the kernel uses something whose cost is not known ({error}).") from error
        notes = _about_values(launch, code)
        blocks = launch.sample(code.widths)
    except KernelError as error:
        where = tracer.function.__code__
        raise error.locate(where.co_filename, where.co_firstlineno).with_traceback(None) from None
    spans = {name: launch.layout_of(array).span for name, array in launch.arrays.items()}
    sizes = {name: high - low for name, (low, high) in spans.items()}
    registers = options.get("max_registers") or MOST_REGISTERS
    if options.get("launch_bounds"):
        registers = min(registers, device.registers_per_multiprocessor // (most_threads * least_blocks) // 8 * 8)
    threads, fastmath = math.prod(launch.block), bool(options.get("fastmath"))
    return Sample(code, blocks, threads, launch.info.shared_bytes, sizes, fastmath, registers), launch.program, notes


def _about_values(launch: SampledLaunch, code: reading.Code) -> list[str]:
    """Refuse made-up integers that steer the kernel, and say where made-up floats choose its addresses."""
    made_up = [name for name, array in launch.arrays.items() if array.size and launch.is_placeholder(name)]
    for name in made_up:
        if name in code.addressing | code.branching and launch.arrays[name].dtype.kind in "iub":
            raise CannotEstimate(
                f"the values in `{name}` decide what the kernel does, and a placeholder's integers are all zero. "
                "Pass a real array."
            )
    advice = "decide addresses, and were taken to be unit normal. Pass a real array if they are not."
    return [f"The values in `{name}` {advice}" for name in made_up if name in code.addressing]


def estimate_launch(kernel: Any, configuration: Any, args: tuple[Any, ...], gpu: Gpu) -> LaunchEstimate:
    sample, program, notes = sample_of(kernel, configuration, args, gpu.device)
    model, device = Model(sample, gpu), gpu.device
    floors = {name: time / 1e6 for name, time in model.floors.items()}
    amounts = model.typical.amounts
    return LaunchEstimate(
        kernel=getattr(kernel, "py_func", kernel).__name__,
        milliseconds=float(model.nanoseconds / 1e6),
        floors={name: float(ms) for name, ms in floors.items()},
        lines={name: _source_lines(program, lines) for name, lines in model.typical.lines.items()},
        advice=advice(model, bottleneck_of(floors)),
        blocks=model.blocks,
        blocks_at_once=model.resident,
        limited_by=model.limited_by,
        occupancy=model.resident * model.warps * 32 / device.threads_per_multiprocessor,
        waves=model.blocks / (model.resident * device.multiprocessors),
        registers=model.registers,
        bytes_moved={level: float(amounts[level] * model.blocks) for level in (DRAM, L2, L1)},
        instructions=float(amounts[ISSUE] * model.blocks),
        notes=notes,
    )


def _source_lines(program: Program, translated: Mapping[int, float]) -> list[Line]:
    shares: dict[Any, float] = defaultdict(float)
    for number, time in translated.items():
        shares[program.lines[number - 1][1]] += time
    total, top = sum(shares.values()), sorted(shares.items(), key=lambda share: -share[1])[:SHOWN_LINES]
    return [
        Line(file, line, program.source_line(file, line).strip(), float(time / total))
        for (file, line), time in top
        if time > total / 20
    ]
