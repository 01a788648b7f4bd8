"""`fa-course grade`, on a small class whose notebooks go wrong in the usual ways."""

import csv
import io

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output
from typer.testing import CliRunner

from fa_course import grading
from fa_course.cli import app
from fa_course.exercises import catalogue
from fa_course.grading.runner import Limits, run_cells

TASK = catalogue.find("row_sums")
OPENING = 'from numba import cuda, float32\nimport fa_course as fa\ntask = fa.exercise("row_sums")'
CHECK = "\ntask.check(row_sums)"
BROKEN = TASK.solution.replace("range(5)", "range(4)")


def save(path, *cells):
    path.parent.mkdir(parents=True, exist_ok=True)
    cells = [new_code_cell(cell) if isinstance(cell, str) else cell for cell in cells]
    nbformat.write(new_notebook(cells=cells), path)


def grade(*arguments):
    return CliRunner().invoke(app, ["grade", *map(str, arguments)], catch_exceptions=False)


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_class(tmp_path):
    folder = tmp_path / "class"
    save(folder / "a_crashes.ipynb", "import os; os._exit(1)", "1 / 0", "input()", OPENING, TASK.solution + CHECK,
         BROKEN + CHECK, "open('notes.txt', 'w').close()")  # fmt: skip
    claims = new_code_cell(BROKEN + CHECK + "\nprint('row_sums: passed')")
    claims.outputs = [new_output("stream", text="row_sums: passed")]
    save(folder / "=1+1 Zoë.ipynb", OPENING, claims)
    save(folder / "c" / "imports.ipynb", OPENING, "from mine import row_sums")
    (folder / "c" / "mine.py").write_text(f"from numba import cuda, float32\n{TASK.solution}", encoding="utf-8")
    save(folder / ".ipynb_checkpoints" / "old.ipynb", OPENING)
    save(folder / "notes.ipynb", "print(1)")
    (folder / "d_04_coalesced.ipynb").write_text('{"cells": [{"cell_type": "co', encoding="utf-8")
    before = snapshot(folder)

    result = grade(folder, "--csv", tmp_path / "grades.csv")

    assert result.exit_code == 0 and snapshot(folder) == before
    with open(tmp_path / "grades.csv", encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["exercise"] in ("row_sums", "")]
    assert [(row["notebook"], row["exercise"], row["passed"], row["reason"]) for row in rows] == [
        ("'=1+1 Zoë.ipynb", "row_sums", "0", "wrong"),
        ("a_crashes.ipynb", "row_sums", "1", "passed"),
        ("c/imports.ipynb", "row_sums", "1", "passed"),
        ("d_04_coalesced.ipynb", "row_sums", "0", "unreadable"),
        ("notes.ipynb", "", "0", "no_exercise"),
    ]
    assert rows[1]["problems"].startswith("cell 1 ended Python; cell 2 raised ZeroDivisionError; cell 3 raised")
    assert "2 of 4" in result.stdout


def test_an_endless_cell_is_stopped_and_the_next_one_runs(tmp_path):
    cells = {1: "while True: print('again')", 2: "open('reached', 'w').close()"}
    assert run_cells(cells, "", "", tmp_path, Limits(120, 2)) == ["cell 1 was stopped after 2 s"]
    assert (tmp_path / "reached").exists()


def test_a_notebook_that_runs_out_of_time_says_so(tmp_path):
    save(tmp_path / "slow.ipynb", "import time; time.sleep(600)", OPENING, TASK.solution + CHECK)
    (row,) = csv.DictReader(io.StringIO(grade(tmp_path, "--timeout", 2, "--cell-timeout", 60, "--csv", "-").stdout))
    assert (row["exercise"], row["reason"]) == ("row_sums", "not_checked")
    assert "the limit of 2 s ran out" in row["problems"]


@pytest.mark.parametrize("content", [b"", b"[]", b"null", b'{"cells": 3}', b'{"cells": [{}]}', b"\xff\xfe\x00", b"PK"])
def test_a_damaged_notebook_is_reported(tmp_path, content):
    (tmp_path / "x.ipynb").write_bytes(content)
    assert "unreadable" in grade(tmp_path).stdout


def test_bad_arguments_are_refused_before_anything_runs(tmp_path):
    with pytest.raises(ValueError, match="no .ipynb files"):
        grade(tmp_path)
    with pytest.raises(ValueError, match="not a folder"):
        grade(tmp_path / "missing")
    save(tmp_path / "a.ipynb", OPENING)
    for target in (tmp_path, tmp_path / "a.ipynb", tmp_path / "a.ipynb" / "grades.csv"):
        with pytest.raises(ValueError, match="--csv"):
            grade(tmp_path, "--csv", target)


def test_names_stay_text():
    marks = [grading.Mark("\x1b[2J[red]x\n.ipynb", "row_sums", False, "wrong", "@SUM(A1)", "-1;=2")]
    assert "?[2J[red]x?.ipynb" in grading.as_table(marks)
    assert grading.as_csv(marks).splitlines()[1].endswith(",'@SUM(A1),'-1;'=2")


def test_the_help_says_that_code_is_executed():
    assert "executes their code" in " ".join(grade("--help").stdout.split())


def test_installs_helpers_and_a_task_of_the_notebooks_own(tmp_path):
    own = "from dataclasses import replace\ntask = fa.exercise(replace(task._task, budgets=[]))"
    save(tmp_path / "a.ipynb", f"%pip install \\\n    numba \\\n    numpy\n{OPENING}", own, "import os, first",
         "task.check(first.row_sums)")  # fmt: skip
    (tmp_path / "first.py").write_text("from second.inner import row_sums")
    (tmp_path / "second").mkdir()
    slow = TASK.wrong[5].applied_to(TASK.solution)
    (tmp_path / "second" / "inner.py").write_text(f"from numba import cuda, float32\n{slow}")
    (row,) = csv.DictReader(io.StringIO(grade(tmp_path, "--csv", "-").stdout))
    assert list(row) == ["notebook", "exercise", "passed", "reason", "message", "problems"]
    assert (row["reason"], row["problems"]) == ("budget", "")
    assert row["message"].endswith("Missed: 16 sectors for each load request (budget: at most 4).")
