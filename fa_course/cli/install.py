"""`fa-course install`: add an extra to this environment, from any folder."""

import subprocess
import sys
from typing import Annotated

from typer import Argument, Option


def install(
    names: Annotated[list[str], Argument(metavar="EXTRA...", help="torch, hopper, cu12, cu13, test or render.")],
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what pip would install.")] = False,
) -> None:
    """Add an optional part, such as PyTorch, and keep the version of CUDA that is installed."""
    from fa_course import extras

    wanted = extras.requirements([name for word in names for name in word.split(",")])
    options = ["--disable-pip-version-check", *["--dry-run"] * dry_run]
    if subprocess.call([sys.executable, "-P", "-m", "pip", "install", *options, *wanted]):
        raise RuntimeError("The install failed, and pip says why above. If versions conflict, use a new environment.")
    if not dry_run:
        print("Done. In a notebook that is open, restart the kernel.")
