"""Run the released lessons, unchanged, against the working tree, on the emulator.

    python tools/run_released.py           all 30, read from git
    python tools/run_released.py 03 rope   those whose file name has one of these; a path works too

A lesson fails if a cell raises. Outputs are neither compared nor saved.
"""

import argparse
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import nbformat
from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError
from run_lessons import execute

RELEASE = "9a26667"
ROOT = Path(__file__).resolve().parents[1]


def git(*arguments: str) -> str:
    return subprocess.run(["git", "-C", ROOT, *arguments], check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


def lessons(name: str) -> dict[str, str]:
    """The text of each notebook that a name picks out."""
    if Path(name).is_file():
        return {name: Path(name).read_text(encoding="utf-8")}
    paths = [path for path in git("ls-tree", "--name-only", RELEASE, "notebooks/").split() if name in Path(path).name]
    if not paths:
        sys.exit(f"No released lesson has {name!r} in its name.")
    return {path: git("show", f"{RELEASE}:{path}") for path in paths}


def runs(name: str, text: str) -> bool:
    start = time.monotonic()
    try:
        execute(nbformat.reads(text, 4))
    except (CellExecutionError, CellTimeoutError, DeadKernelError) as error:
        print(f"FAILED {name}\n" + re.sub(r"\x1b\[[\d;]*m", "", str(error)), flush=True)
        return False
    print(f"ok     {name} ({time.monotonic() - start:.0f} s)", flush=True)
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=[".ipynb"])
    chosen = {path: text for name in parser.parse_args().names for path, text in lessons(name).items()}
    # The notebooks import this tree, whichever is installed.
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    if failed := [name for name, text in chosen.items() if not runs(name, text)]:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
