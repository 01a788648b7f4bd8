"""`fa-course profile`: Nsight Compute's counters beside the emulator's."""

from typing import Annotated, Any

import typer


def profile(
    ladder: Annotated[str, typer.Argument(help="A ladder, such as attention.")],
    step: Annotated[str, typer.Argument(help="One of its steps, such as padded.")],
    shape: Annotated[
        str | None, typer.Option(help="Sizes with commas, such as 1,1,128,64. Keep it small: it is emulated too.")
    ] = None,
    precision: Annotated[str | None, typer.Option(help="fp32 or fp16, for a step that runs in both.")] = None,
    causal: Annotated[bool, typer.Option("--causal", help="Use a causal mask, for a step that takes one.")] = False,
    emulator_only: Annotated[bool, typer.Option("--emulator-only", help="Leave Nsight Compute out.")] = False,
) -> None:
    """Run Nsight Compute on a step, and print its memory counters beside the emulator's."""
    from fa_course import ops
    from fa_course.emulator import KernelError
    from fa_course.hardware import default_device
    from fa_course.reports import profiling

    chosen = ops.step(ladder, step)
    if precision not in (None, *chosen.precisions):
        raise ValueError(f"--precision is {precision!r}, and step {step!r} runs in {' or '.join(chosen.precisions)}")
    if causal and "masks" not in chosen.features:
        raise ValueError(f"step {step!r} takes no mask: leave --causal out")
    precision = precision or chosen.precision
    case = profiling.small_case(chosen) if shape is None else ops.Case(_sizes(shape))
    case = ops.Case(case.shape, {**case.options, "causal": True} if causal else case.options)
    if ops.operation(ladder).bytes_moved(case, precision) > 2**28:
        raise ValueError(f"--shape {shape} is far too big to emulate: use sizes of a few hundred")
    if not emulator_only:
        profiling.require_profiler()
    chosen = profiling.step_that_runs(chosen, case, precision)
    try:
        trace = profiling.emulate(chosen, case, precision)
    except KernelError as error:
        advice = "Use a smaller --shape." if error.kind == "limit" else error.fix
        raise RuntimeError(f"The emulator stopped: {error.message}\n{advice}") from error
    readings = {} if emulator_only else profiling.read_gpu(chosen, case, precision)
    print(f"{ladder} {chosen.name}, {precision}, shape {case.shape}" + ", causal" * causal)
    _print_table(profiling.compare(trace, readings), None if emulator_only else default_device().name)
    if readings and trace.async_copies and default_device().has_async_copy:
        print("Nsight Compute counts no shared stores for async copies, and counts their sectors by another rule.")


def _sizes(shape: str) -> tuple[int, ...]:
    parts = shape.strip("() ").replace("x", ",").split(",")
    if not all(part.strip().isdecimal() and int(part) for part in parts):
        raise ValueError(f"--shape is {shape!r}: give sizes of at least 1 with commas between, such as 1,1,128,64")
    return tuple(map(int, parts))


def _print_table(rows: list[Any], gpu_name: str | None) -> None:
    from rich.console import Console
    from rich.table import Table

    table = Table("counter", box=None, pad_edge=False)
    for heading in ("emulator", "Nsight Compute", "difference")[: 3 if gpu_name else 1]:
        table.add_column(heading, justify="right")
    for counter, emulated, read in rows:
        beside = ["not read", ""] if read is None else [f"{read:,}", _difference(emulated, read)]
        table.add_row(counter.replace("_", " "), f"{emulated:,}", *(beside if gpu_name else []))
    Console(highlight=False).print(table)
    if gpu_name:
        print(f"Nsight Compute ran on: {gpu_name}.")
    if any(row.gpu not in (None, row.emulator) for row in rows):
        print(
            "The emulator counts the accesses in the source, and the GPU those that the compiler kept: it may merge\n"
            "neighbouring ones, or move one out of a loop. docs/counters.md lists the other causes."
        )


def _difference(emulated: int, read: int) -> str:
    if emulated == read:
        return "same"
    return f"{read / emulated - 1:+.1%}" if emulated else f"+{read:,}"
