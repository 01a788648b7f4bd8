"""`fa-course doctor`: what this machine can do, and the fix for what it cannot."""

import os
import warnings

import typer

from ..packages import cuda_core_problem


def doctor() -> None:
    """Name the backend, GPU, driver and toolkit, run one small kernel, and give the fix for each known problem."""
    # Numba reads this when it is imported. Set it aside, or nothing else could be examined.
    simulator = os.environ.pop("NUMBA_ENABLE_CUDASIM", "0").strip()
    if mismatch := cuda_core_problem():  # the rest of the examination could not even be imported
        print(f"Problem: {mismatch}")
        raise typer.Exit(1)

    from ..diagnosis import diagnose
    from ..hardware.problems import NO_DRIVER, SIMULATOR_IS_ON

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=NO_DRIVER[:30])  # it is among the notes
        found = diagnose()
    if simulator not in ("", "0"):
        found.problems.insert(0, SIMULATOR_IS_ON)

    for name, fact in found.facts.items():
        print(f"{name:14}{fact}")
    for note in found.notes:
        print(f"\nNote: {note}")
    for problem in found.problems:
        print(f"\nProblem: {problem}")
    if found.problems:
        raise typer.Exit(1)
    print("\nReady: `fa-course lab` opens the lessons.")
