"""The checker itself, on answers to one task."""

import math
import re
import runpy
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook
from nbval import plugin as nbval

import fa_course as fa
from fa_course.exercises import Exercise, StepToBeat, Wrong, api, catalogue, cells, timing, views

ROOT = Path(__file__).parents[2]
TASK = catalogue.find("row_sums")
check = Exercise(TASK).check


def edited(old, new):
    return TASK.load(Wrong(old, new, "").applied_to(TASK.solution))


OTHER_NAMES_AND_A_COURSE_FUNCTION = """
from fa_course.kernels.common.warp import warp_sum
@cuda.jit
def row_sums(out, x):
    which, column = divmod(cuda.grid(1), cuda.warpsize)
    if which < len(out):
        mine, acc = out[which], np.float32(0)
        while column < mine.size:
            acc = acc + mine[column]
            column += 32
        x[which] = warp_sum(acc)
    ...
"""
ATOMICS_IN_SHARED_MEMORY = """
@cuda.jit
def row_sums(x, out):
    total = cuda.shared.array(0, float32)
    if cuda.threadIdx.x == 0:
        total[0] = 0
    cuda.syncthreads()
    for column in range(cuda.threadIdx.x, x.shape[1], cuda.blockDim.x):
        cuda.atomic.add(total, 0, x[cuda.blockIdx.x, column])
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        out[cuda.blockIdx.x] = total[0]
"""


def test_a_right_answer_passes_however_it_is_written():
    assert check(TASK.load(OTHER_NAMES_AND_A_COURSE_FUNCTION)).passed
    assert check(edited("cuda.shfl_xor_sync", "cuda.shfl_down_sync")).passed
    assert check(edited("float32(0)", "np.float64(0)")).passed  # a cast says that it is meant


@pytest.mark.parametrize(
    "launch", [lambda rows: (rows, 64, 4), lambda n, m: (n, 64, 4), lambda d, rows: (rows, 32, 0, 4)]
)
def test_the_learner_may_choose_the_launch(launch):
    assert check(TASK.load(ATOMICS_IN_SHARED_MEMORY), launch=launch).passed


@pytest.mark.parametrize("launch", [lambda rows, d: 1 / 0, lambda rows, d: rows, (0, 32), (1.5, 32), "big"])
def test_a_bad_launch_is_a_verdict(launch):
    assert check(TASK.load(TASK.solution), launch=launch).kind == "launch"


@pytest.mark.parametrize(
    ("old", "new", "kind", "words"),
    [
        ("out[row] = total", "out[row] = float32(np.nan)", "nan", "wrote NaN"),
        ("out[row] = total", "pass", "unwritten", "wrote nothing"),
        ("lane == 0", "lane == 0 and row != 7", "unwritten", "never wrote `out[7]`"),
        ("out[row] = total", "out[row] += total", "nan", "reads `out`"),
        ("out[row] = total", "out[row] = total + total", "wrong", "2 times"),
        ("out[row] = total", "out[rows - 1 - row] = total", "wrong", "wrong places"),
        ("out[row] = total", "out[row] = total * float32(1.001)", "wrong", "1.001 times"),
        ("out[row] = total", "out[row] = x[row, 0] = total", "changed_input", "line 14: out[row] = x[row, 0]"),
        ("rows, d = x.shape", "rows, d = 32, 128", "shape", "but not for rows = 5, d = 33"),
        ("range(lane, d, 32)", "range(lane, min(d, 128), 32)", "shape", "NumPy gives"),
        ("float32(0)", "0", "float64", "total += x[row, column]"),
        ("float32(0)", "...", "unsolved", "line 8"),
        ("total = float32(0)", "total = float32(0)\n    while d > 0:\n        total += total", "limit", "while"),
        ("(x, out)", "(x, out, n)", "signature", "(x, out)"),
        ("@cuda.jit\n", "", "signature", "@cuda.jit"),
        ("@cuda.jit", "import numba\n@numba.njit", "signature", "@cuda.jit"),
        ("out[row] = total", "out = total", "unwritten", "index it"),
        ("out[row] = total", "out[row] == total", "unwritten", "`==` compares"),
        ("total += x", "total =+ x", "wrong", "write `+=`"),
        ("total += cuda.shfl", "cuda.shfl", "wrong", "throws away"),
        ("out[row] = total", "cuda.syncthreads", "unwritten", "without `()`"),
        ("lane == 0", "lane == 0 & row < 0", "unwritten", "Write `and`"),
        ("= total", "= x[row].max()", "unsupported", "write the loop yourself"),
        ("= total", "= totl", "unsupported", "Did you mean `total`?"),
        ("= total", "= warp_sum(total)", "unsupported", "from fa_course.kernels.common.warp import warp_sum"),
        ("float32(0)", "np.zeros(32)", "unsupported", "cuda.local.array"),
        ("x[row, column]", "x[row * d + column]", "unsupported", "an index for every axis"),
        ("cuda.threadIdx.x", "cuda.threadIdx", "unsupported", "`cuda.threadIdx.x`"),
        ("cuda.threadIdx.x", "cuda.threadidx.x", "unsupported", "Did you mean `threadIdx`?"),
        ("0xFFFFFFFF, total", "total", "unsupported", "It takes (mask, value, "),
        ("0xFFFFFFFF, total", "total, 0xFFFFFFFF", "unsupported", "first argument is the mask"),
    ],
)
def test_a_wrong_answer_is_told_what_is_wrong(old, new, kind, words, monkeypatch):
    monkeypatch.setenv("FA_COURSE_EMULATOR_LIMIT", "1e8")
    verdict = check(edited(old, new))
    assert (verdict.passed, bool(verdict), verdict.kind) == (False, False, kind)
    assert words in repr(verdict)


@pytest.mark.parametrize("thing", [None, "row_sums", np.ones(3), math.exp])
def test_what_is_no_kernel_is_a_verdict(thing):
    assert check(thing).kind == "signature"


def test_a_missed_budget_has_the_line_and_the_trace():
    verdict = check(edited("range(lane, d, 32)", "range(lane * d // 32, (lane + 1) * d // 32)"))
    assert verdict.line.text == "total += x[row, column]" and verdict.trace.load_sectors_per_request == 16


def test_the_shape_is_not_blamed_for_what_the_values_do():
    def inputs(rng, rows, d, scale):
        return rng.standard_normal((rows, d), np.float32) * np.float32(scale)

    shapes = [dict(rows=4, d=32, scale=1), dict(rows=5, d=33, scale=1000)]
    task = replace(TASK, inputs=inputs, shapes=shapes, launch=lambda rows: (rows, 32))
    verdict = Exercise(task).check(edited("x[row, column]", "min(x[row, column], float32(50))"))
    assert verdict.kind == "wrong" and "not for rows = 4, d = 32, scale = 1000" in verdict.message
    assert Exercise(task).check(edited("range(lane, d, 32)", "range(lane, 32, 32)")).kind == "shape"


def test_source_and_names_stay_text():
    verdict = check(edited("total += x[row, column]", "total += x[row + 99, column]  # <script>alert(1)</script>"))
    assert "&lt;script&gt;" in views.verdict_html(verdict) and "<script" not in views.verdict_html(verdict)
    verdict = check(edited("out[row] = total", "out[row] = total\n        print('<img src=x>')"))
    assert "&lt;img" in views.verdict_html(verdict) and "<img" not in views.verdict_html(verdict)


def test_the_statement_gives_nothing_away(capsys):
    shown = repr(fa.exercise("row_sums")) + capsys.readouterr().out
    assert "x.sum(axis=1)" in shown and "at most 1 load request for" in shown and "shfl" not in shown


def test_an_unknown_exercise_suggests_a_known_one():
    with pytest.raises(ValueError, match="Did you mean 'row_sums'"):
        fa.exercise("row_sum")


@pytest.fixture
def pretend_gpu(monkeypatch):
    """Launches are still emulated, and each is said to take a quarter of a millisecond."""

    class Timer:
        def __getitem__(self, configuration):
            return lambda *args: SimpleNamespace(ms=0.25)

    monkeypatch.setattr(api, "backend", lambda: "gpu")
    monkeypatch.setattr(timing.bench, "time_kernel", lambda kernel: Timer())
    monkeypatch.setattr(timing.bench, "benchmark", lambda ladder, step, **_: [SimpleNamespace(name=step, ms=0.5)])
    return replace(TASK, timed=dict(rows=80, d=400))


def test_a_time_is_in_the_html_but_not_in_the_text(pretend_gpu):
    verdict = Exercise(pretend_gpu).check(TASK.load(TASK.solution))
    assert "yours takes 0.25 ms, and the solution takes 0.25 ms" in views.verdict_html(verdict)
    untimed = replace(verdict, timing="")
    assert repr(verdict) == repr(untimed)
    compared = views.verdict_html(verdict)
    for pattern, stand_in in nbval.get_sanitize_patterns((ROOT / "tests" / "nbval.cfg").read_text(encoding="utf-8")):
        compared = re.sub(pattern, stand_in, compared)
    assert compared == views.verdict_html(untimed)
    with_step = replace(pretend_gpu, step=StepToBeat("softmax", "naive", (80, 400)))
    assert "step `naive` takes 0.5 ms" in Exercise(with_step).check(TASK.load(TASK.solution)).timing


def test_a_kernel_that_is_wrong_at_full_size_is_not_timed(pretend_gpu):
    verdict = Exercise(pretend_gpu).check(edited("range(lane, d, 32)", "range(lane, min(d, 320), 32)"))
    assert verdict.timing.startswith("Not timed, since it is not right")


def test_a_lesson_gets_its_cells_once_and_drift_is_noticed():
    opening = new_code_cell('from numba import cuda, float32\ntask = fa.exercise("row_sums")')
    notebook = new_notebook(cells=[opening, new_markdown_cell("## Next")])
    for _ in range(2):
        notebook.cells = cells.refreshed(notebook)
    assert [cell.metadata.get("tags") for cell in notebook.cells] == [None, ["skeleton"], ["hints"], ["solution"], None]
    assert not cells.faults(notebook)
    notebook.cells[3].source += " "
    opening.source = opening.source.replace(", float32", "")
    assert len(cells.faults(notebook)) == 2


def test_the_example_in_the_manual(tmp_path):
    manual = (ROOT / "docs" / "exercises.md").read_text(encoding="utf-8")
    (tmp_path / "example.py").write_text(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)[0], encoding="utf-8")
    assert runpy.run_path(str(tmp_path / "example.py"))["verdict"].kind == "budget"
