"""`fa-course progress`: what is done, and where to carry on."""

from pathlib import Path
from typing import Annotated

import typer


def progress(
    folder: Annotated[
        Path | None, typer.Option("--dir", help="The folder of your lessons: by default this one, or ./lessons.")
    ] = None,
) -> None:
    """List the parts and lessons, the exercises that you have passed, and where to carry on."""
    from ..contents import as_text
    from ..progress import read
    from ..workspace import RECORD

    folder = (folder or Path("." if Path(RECORD).exists() else "lessons")).expanduser().resolve()
    if not (folder / RECORD).exists():
        raise FileNotFoundError(f"{folder} holds no copies of the lessons. Run `fa-course lab` first, or give --dir.")
    found = read(folder)
    print(as_text(found.passed, found.carry_on()))
