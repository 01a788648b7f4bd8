"""Record the compiler's reports on the lessons' own kernels, for machines that cannot compile. It needs no GPU.

    python tools/record_lesson_reports.py [--check]

A cell that asks for such a report has the tag `own-report`. Its lesson is run as far as that cell.
"""

import argparse
import os
import sys
from unittest.mock import patch

import nbformat
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

from fa_course.hardware import Device
from fa_course.kernels.step import Launch
from fa_course.paths import notebooks_dir
from fa_course.reports import compiling, recorded, recorded_kernels

TAG = "own-report"


def wanted_reports() -> dict[str, tuple[Launch, Device]]:
    """What the lessons look for in the recording when there is no compiler, by key."""
    shell = InteractiveShell.instance()
    with (
        patch.dict(os.environ, FA_COURSE_BACKEND="emulator"),
        patch.object(compiling, "unavailable_reason", return_value="recording"),
        patch.object(recorded_kernels, "find", return_value=None) as find,
    ):
        for lesson in sorted(notebooks_dir().glob("*.ipynb")):
            cells = [cell for cell in nbformat.read(lesson, as_version=4).cells if cell.cell_type == "code"]
            last = max((i for i, cell in enumerate(cells) if TAG in cell.metadata.get("tags", [])), default=-1)
            for cell in cells[: last + 1]:
                with capture_output():
                    shell.run_cell(cell.source).raise_error()
    return {recorded_kernels.key_of(*call.args[:2]): call.args[:2] for call in find.call_args_list}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--check", action="store_true", help="only list missing reports, and fail if there are any")
    check = parser.parse_args().check
    if not check and (reason := compiling.unavailable_reason()):
        sys.exit(f"Cannot record reports: {reason}")
    wanted = wanted_reports()
    if check:
        missing = sorted(wanted.keys() - recorded.read_file(recorded_kernels.path()).keys())
        print("\n".join(missing) or f"All {len(wanted)} reports are recorded.")
        return int(bool(missing))
    entries = {key: recorded_kernels.entry_for(compiling.report_on(*wanted[key])) for key in wanted}
    recorded.write_file(recorded_kernels.path(), entries)
    print(f"Recorded {len(entries)} reports.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
