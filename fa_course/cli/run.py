"""`fa-course run`: an ordinary Numba CUDA script, on the emulator."""

import os
import runpy
import sys
import traceback
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from ..virtual_gpu import Session

PACKAGE = Path(__file__).parent.parent


def run(
    script: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A Python file that uses numba.cuda.")],
    args: Annotated[list[str] | None, typer.Argument(help="Passed to the script, options included.")] = None,
    counters: Annotated[bool, typer.Option("--counters", help="At the end, print each kernel's counters.")] = False,
    device: Annotated[str, typer.Option(help="The GPU whose limits apply, such as T4 or sm_75.")] = "H100",
    limit: Annotated[float | None, typer.Option(min=1, help="The most work in a launch; inf for no limit.")] = None,
) -> None:
    """Run a Numba CUDA script with no GPU, and check its kernels for bugs. Options go before the script's name."""
    from ..hardware import PROFILES
    from ..virtual_gpu import emulate_cuda

    if script.suffix == ".ipynb":
        raise ValueError(f"{script} is a notebook: call fa.emulate_cuda() in its first cell instead")
    profiles = PROFILES | {profile.name.lower(): profile for profile in PROFILES.values()}
    if device.lower() not in profiles:
        raise ValueError(f"--device is {device!r}: choose from {', '.join(p.name for p in PROFILES.values())}")
    work: Any = None if limit == float("inf") else limit or "default"
    session = emulate_cuda(device=profiles[device.lower()], limit=work)  # left on, for threads and atexit
    sys.argv = [str(script), *(args or ())]
    sys.path.insert(0, str(script.resolve().parent))
    try:
        runpy.run_path(str(script), run_name="__main__")
    except Exception as error:
        sys.stdout.flush()
        print(explain(error), file=sys.stderr)
        raise typer.Exit(1) from None
    finally:
        report(session, counters)


def explain(error: Exception) -> str:
    """An error with the script's own frames, and none of the emulator's unless `FA_COURSE_TRACEBACK` is set."""
    from ..emulator import KernelError

    summary = traceback.TracebackException.from_exception(error)
    if not os.environ.get("FA_COURSE_TRACEBACK"):
        started = dropwhile(lambda frame: is_ours(frame) or "runpy" in Path(frame.filename).name, summary.stack)
        summary.stack[:] = list(takewhile(lambda frame: not is_ours(frame), started))
    if isinstance(error, KernelError):
        return f"KernelError: {error}\nCalled from:\n{''.join(summary.stack.format())}".rstrip()
    return "".join(summary.format()).rstrip()


def is_ours(frame: traceback.FrameSummary) -> bool:
    return Path(frame.filename).is_relative_to(PACKAGE)


def report(session: "Session", counters: bool) -> None:
    for name, trace in session.traces.items() if counters else ():
        print(f"\nCounters of {name}, over {launches(session.launches[name])}:\n{trace}")
    if session.launches:
        total = launches(session.launches.total())
        session.say_once(f"fa-course: {total} ran on the emulator. No time that the script took is a GPU's.")


def launches(count: int) -> str:
    return f"{count:,} launch{'es' * (count != 1)}"
