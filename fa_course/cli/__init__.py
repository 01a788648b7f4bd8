"""The `fa-course` command line: a file a command, and a line a command below.

A command's file imports the heavy parts of the course inside its function, so that `--help` is quick and `doctor`
still runs where they cannot be imported. A command reports an expected failure by raising one of `EXPECTED_ERRORS`.
"""

import io
import os
import sys

import typer

from . import bench, check, doctor, grade, install, lab, profile, progress, run, tasks

EXPECTED_ERRORS = (ValueError, TypeError, OSError, RuntimeError, ImportError, MemoryError)

app = typer.Typer(name="fa-course", no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def course() -> None:
    """A course on GPU kernel optimisation, from naive attention to tensor cores. Start with `fa-course lab`."""


# The commands, in the order that --help lists them: app.command()(module.function)
app.command()(lab.lab)
app.command()(progress.progress)
app.command()(doctor.doctor)
app.command()(install.install)
app.command()(check.check)
app.command(context_settings={"allow_interspersed_args": False})(run.run)
app.command()(bench.bench)
app.command()(profile.profile)
app.command()(grade.grade)
app.command()(tasks.tasks)


def main() -> None:
    """Run the command line. An expected error prints its message alone, unless `FA_COURSE_TRACEBACK` is set."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a terminal that cannot show a character gets a "?"
    try:
        app(prog_name="fa-course")
    except EXPECTED_ERRORS as error:
        if os.environ.get("FA_COURSE_TRACEBACK"):
            raise
        sys.exit(f"Error: {str(error) or type(error).__name__}")
