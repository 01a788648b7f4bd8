"""`fa-course check`: is every step right on this machine?"""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from ..checks import Check, Outcome


def check(
    ladder: Annotated[str | None, typer.Argument(help="A ladder, such as attention. Default: every ladder.")] = None,
    steps: Annotated[list[str] | None, typer.Argument(help="Some of its steps. Default: all of them.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Picks the random inputs, and one random shape a ladder.")] = 0,
) -> None:
    """Run steps on the real sample and on ragged random shapes, and compare each with float64."""
    from ..checks import plan_checks, run_check
    from ..hardware import backend, default_device

    checks = plan_checks(ladder, steps or (), seed)
    on_gpu = backend() == "gpu"
    place = f"the {default_device().name}" if on_gpu else "the emulator"
    print(f"Checking on {place}. Errors are against float64: the relative L2 norm, and the worst element.", flush=True)
    if on_gpu:
        compile_together(checks)

    widths = (max(len(entry.step.name) for entry in checks) + 5, max(len(entry.problem) for entry in checks))
    failed, heading = [], None
    for entry in checks:
        if entry.step.ladder != heading:
            heading = entry.step.ladder
            print(f"\n{heading:{widths[0] + 2}}  {'input':{widths[1]}}  {'relative':18}  worst element")
        outcome = run_check(entry)
        print(describe(entry, outcome, widths), *outcome.notes, sep="\n      ", flush=True)
        if not outcome.passed:
            failed.append(f"{entry.step.ladder} {entry.step.name}")

    if failed:
        print(f"\n{len(failed)} of {len(checks)} checks failed on {place}, in: {', '.join(dict.fromkeys(failed))}.")
        raise typer.Exit(1)
    print(f"\nAll {len(checks)} checks passed on {place}.")


def compile_together(checks: list["Check"]) -> None:
    """Compiling takes seconds a kernel and running takes milliseconds, so compile on every core first."""
    from ..hardware import default_device
    from ..ops.precompile import Job, precompile

    print("Compiling the kernels that are not in the cache. The first time, this can take a few minutes.", flush=True)
    precompile([Job(c.step.ladder, c.step.name, c.case, c.precision) for c in checks], default_device())


def describe(entry: "Check", outcome: "Outcome", widths: tuple[int, int]) -> str:
    """One line of the report, with each error beside its bound."""
    columns = [f"{entry.step.name + ' ' + entry.precision:{widths[0]}}", f"{entry.problem:{widths[1]}}"]
    for error, bound in zip(outcome.error or (), entry.tolerance, strict=False):
        columns.append(f"{error:7.1e} {'<=' if error <= bound else '> '} {bound:7.1e}")
    return "  " + "  ".join([*columns, "ok" if outcome.passed else "FAILED"])
