"""Each check on lessons finds the fault that it is for."""

import re
from pathlib import Path

import lesson_edits
import lesson_lints
import pytest
import try_it
from lesson_edits import Edit
from lesson_text import from_text, to_text

import fa_course as fa
from fa_course.fingerprint import fingerprint
from fa_course.reports import MissingReport


def lesson(*cells):
    return from_text("".join(f"# %%\n{cell}\n" for cell in cells))


def offering(step, more="", tags="try-it"):
    notebook = from_text(f'# %% {tags}\nmine = fa.step("{step.ladder}", "{step.name}").replace(plan=plan{more})\n')
    notebook.cells = try_it.refreshed(notebook)
    return notebook


def made_by(notebook):
    namespace = {"__name__": "__main__", "fa": fa}
    for cell in notebook.cells:
        assert lesson_edits.run(cell.source, namespace) == ("", None)
    return namespace["mine"]


@pytest.mark.parametrize("ladder", ["attention", "matmul", "softmax", "transpose", "rope", "geglu"])
def test_an_unedited_copy_of_any_step_is_that_step(ladder):
    for step in (fa.step(ladder, name) for name in fa.steps(ladder, every=True)):
        notebook = offering(step, f", settings={dict(step.settings)}")
        assert fingerprint(made_by(notebook)) == fingerprint(step), step.name
        assert not try_it.faults(notebook)


def test_a_swapped_function_is_copied_in_and_a_stale_cell_is_found():
    step = fa.step("attention", "shared_tiles")
    notebook = offering(step, ', swap={"load_tile": load_tile, "warp_sum": warp_sum}')
    assert fingerprint(made_by(notebook)) == fingerprint(step)
    assert "def load_tile" not in to_text(notebook) and "swap=" in to_text(notebook)
    notebook.cells[1].source = notebook.cells[1].source.replace("if inside else ZERO", "if inside else ZERO + 1")
    assert fingerprint(made_by(notebook)) != fingerprint(step)
    assert try_it.faults(notebook)


def test_a_folded_copy_is_one_cell_and_outlives_the_next_copy():
    naive, padded = fa.step("transpose", "naive"), fa.step("transpose", "padded")
    notebook = offering(naive, tags="folded try-it")
    (cell,) = notebook.cells
    assert try_it.is_folded(cell) and not try_it.faults(notebook)
    assert "import" not in to_text(notebook) and try_it.refreshed(from_text(to_text(notebook)))[0].source == cell.source
    later = offering(padded).cells
    later[-1].source = later[-1].source.replace("mine =", "other =")
    notebook.cells += later
    assert fingerprint(made_by(notebook)) == fingerprint(naive)
    cell.source = cell.source.replace("cuda.threadIdx.x", "cuda.threadIdx.y")
    assert try_it.faults(from_text(f"# %% folded try-it\n{cell.source}"))


def test_two_copies_keep_the_imports_that_clash():
    cells = [("", "masked"), ("folded ", "masked_fp32")]
    text = [f'# %% {how}try-it\nmine = fa.step("attention", "{name}").replace(plan=plan)\n' for how, name in cells]
    notebook = from_text("".join(text))
    notebook.cells = try_it.refreshed(notebook)
    assert "import start_softmax" in notebook.cells[1].source and not list(lesson_lints.reused_names(notebook))
    notebook.cells.append(notebook.cells[1])
    assert fingerprint(made_by(notebook)) == fingerprint(fa.step("attention", "masked"))


def test_a_step_that_cannot_be_edited_in_its_lesson_is_found():
    found = lesson_lints.unoffered_steps(offering(fa.step("transpose", "padded")), Path("07_a.ipynb"))
    assert re.findall(r"transpose (\w+)", "".join(found)) == ["naive", "tiled"]


@pytest.mark.parametrize(
    ("cells", "reused"),
    [
        (["x = 1", "print(x)", "x = 2"], True),
        (["x = 1", "x += 1"], True),
        (["N = 1\ndef f():\n    return N", "for N in (1, 2):\n    print(N)", "f()"], True),
        (["x = 1\nprint(x)", "for x in (1, 2):\n    print(x)"], False),
        (["import math\nx = 1", "import math\n[x for x in range(3)]", "def f(x):\n    return math.exp(x)", "x"], False),
    ],
)
def test_a_name_with_two_meanings_is_found(cells, reused):
    assert bool(list(lesson_lints.reused_names(lesson(*cells)))) == reused


def test_an_assert_needs_a_message():
    assert len(list(lesson_lints.bare_asserts(lesson("assert 1, 'why'", "if 1:\n    assert 2")))) == 1


def test_a_device_function_that_was_never_shown_is_found():
    notebook = offering(fa.step("attention", "shared_tiles"))
    found = lesson_lints.unshown_functions(notebook, Path("00_a.ipynb"))
    assert re.findall(r"`(\w+)`", "".join(found)) == ["load_tile", "warp_sum"]


@pytest.mark.parametrize(
    ("cell", "fault"),
    [
        ("assert n == 1", "AssertionError"),
        ("{1: 'one'}[n]", "KeyError"),
        ("np.ones(3 * n) + np.ones(3)", "no plain sentence"),
        ("print(f'{1 if n == 1 else np.nan:.0%}')", "shows nan"),
        ("assert n == 1, 'Only one will do here.'", None),
        ("fa.step('attention', 'naive' if n == 1 else 'other').name", None),
        ("with fa.show.figure('A plot') as ax:\n    ax.plot([1] * (2 - n))", None),
    ],
)
def test_an_edit_must_give_a_result_or_a_sentence(cell, fault):
    notebook = lesson("import numpy as np\nimport fa_course as fa", "m = 1", "n = m", cell)
    found = lesson_edits.faults(notebook, [Edit("m = 1", "m = 2")])
    assert [fault in line for line in found] == [True] * bool(fault)


def test_an_edit_must_show_what_is_expected_of_it():
    found = lesson_edits.faults(lesson("n = 1", "n + 1"), [Edit("n = 1", "n = 2", "3"), Edit("n = 1", "n = 5", "3")])
    assert len(found) == 1 and "n = 5" in found[0]


def test_an_array_that_a_later_cell_changes_is_found():
    (found,) = lesson_edits.faults(lesson("import numpy as np\nx = np.ones(2)", "print(x)", "x[:] = 0"), [])
    assert found.startswith("cell 1, run again")


def test_a_missing_figure_prints_as_words():
    report = MissingReport("mine", "There is no compiler.")
    assert f"{report.occupancy:.0%}" == str(2 * report.count("FFMA")) == "(needs NVIDIA's compiler)"
    assert "needs NVIDIA's compiler" in fa.show.table([[report.registers]]).text
