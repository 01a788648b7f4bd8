"""Notebooks and examples that were written against the release run unchanged."""

import runpy
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

HERE = Path(__file__).parent
TOOL = HERE.parents[1] / "tools" / "run_released.py"


def run_notebook(path):
    return subprocess.run([sys.executable, TOOL, path], capture_output=True, encoding="utf-8", errors="replace")


@pytest.mark.parametrize("name", ["07_transpose", "14_padded", "19_tensor_cores", "23_tuned", "27_rope"])
def test_a_released_notebook_runs(name):
    run = run_notebook(HERE / "notebooks" / f"{name}.json")
    assert run.returncode == 0, run.stdout + run.stderr


def test_a_notebook_that_breaks_is_noticed(tmp_path):
    nbformat.write(new_notebook(cells=[new_code_cell("from fa_course import gone")]), tmp_path / "broken.json")
    run = run_notebook(tmp_path / "broken.json")
    assert run.returncode == 1 and "cannot import name 'gone'" in run.stdout


@pytest.mark.parametrize("page", sorted((HERE / "examples").glob("*.py")), ids=lambda page: page.stem)
def test_a_released_page_of_examples_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(page))
