"""An instructor's own tasks: checking them, the handout, `require`, and grading by them."""

import csv
import runpy
import shutil
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell
from typer.testing import CliRunner

import fa_course as fa
from fa_course.cli import app
from fa_course.exercises import Exercise, catalogue
from fa_course.grading import Mark, copies, gradebook, public_source, task_file
from fa_course.grading.marks import Score

EXAMPLE = Path(__file__).parents[2] / "docs" / "homework.py"
SOURCE = EXAMPLE.read_text(encoding="utf-8")
ROW_MAX, SMOOTH = task_file.load(EXAMPLE)
GUESSES, SLOW = (wrong.applied_to(ROW_MAX.solution) for wrong in ROW_MAX.wrong)


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def edited(tmp_path, *changes):
    source = SOURCE
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in source
        source = source.replace(old, new)
    (tmp_path / "homework.py").write_text(source, encoding="utf-8")
    return tmp_path / "homework.py"


@pytest.fixture(scope="module")
def handout(tmp_path_factory):
    folder = tmp_path_factory.mktemp("handout")
    assert run("tasks", EXAMPLE, "--handout", folder).exit_code == 0
    return folder


def test_a_handout_has_no_solution_and_no_hidden_case(handout):
    assert sorted(path.name for path in handout.iterdir()) == ["homework.ipynb", "homework_handout.py"]
    text = "".join(path.read_text(encoding="utf-8") for path in handout.iterdir())
    assert not [secret for secret in ("1234", "1001", "best", "np.inf", "x[i + 2]) /") if secret in text]
    public = runpy.run_path(str(handout / "homework_handout.py"))["TASKS"]["row_max"]
    assert [Exercise(public).check(public.load(answer)).kind for answer in (GUESSES, SLOW)] == ["passed", "budget"]


def test_an_edited_notebook_is_kept(handout, tmp_path):
    (tmp_path / "homework.ipynb").write_text("mine")
    assert "Kept homework.ipynb" in run("tasks", EXAMPLE, "--handout", tmp_path).stdout
    assert (tmp_path / "homework.ipynb").read_text() == "mine"


def test_helpers_closures_and_defaults_reach_the_handout(tmp_path):
    (tmp_path / "mine.py").write_text("WIDTH = 32\nSECRET = 'answer'\ndef warps(n):\n    return n * WIDTH\n")
    factory = "from mine import warps\nZERO = np.float32(0)\ndef per(n):\n    return lambda run: run.trace.flops / n\n"
    factory += "def rule(each):\n    def launch(rows):\n        return rows, warps(each)\n    return launch\n"
    file = edited(
        tmp_path,
        *("def spec(x):", f"{factory}def spec(x):  # a comment", "centre=0", "centre=ZERO"),
        *("launch=launch", "launch=rule(4)", "    budgets=[", "    budgets=[fa.Budget('FLOPs', per(2), at_most=1e9),"),
    )
    assert run("tasks", file, "--handout", tmp_path / "out").exit_code == 0
    module = tmp_path / "out" / "homework_handout.py"
    assert "SECRET" not in module.read_text()
    assert runpy.run_path(str(module))["TASKS"]["row_max"].launch(3) == (3, 128)


def test_a_package_outside_site_packages_is_imported_by_the_handout(tmp_path, monkeypatch):
    (record := tmp_path / "cluster" / "rulers-1.0.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text("Name: rulers\nVersion: 1.0\n")
    (record / "top_level.txt").write_text("rulers\n")
    (record.parent / "rulers.py").write_text("ZERO = 0\n")
    monkeypatch.syspath_prepend(record.parent)
    public_source._owners.cache_clear()
    file = edited(tmp_path, "def spec(x):", "import rulers\ndef spec(x):\n    x = x + rulers.ZERO")
    assert run("tasks", file, "--handout", tmp_path / "out").exit_code == 0
    assert "import rulers" in (tmp_path / "out" / "homework_handout.py").read_text()


def test_a_function_that_would_leak_is_refused(tmp_path):
    hidden = "[dict(rows=7, d=77, centre=-1234)]"
    file = edited(tmp_path, hidden, "HIDDEN", "def spec(x):", f"HIDDEN = {hidden}\ndef spec(x):\n    len(HIDDEN)")
    with pytest.raises(ValueError, match="holds a hidden case"):
        run("tasks", file, "--handout", tmp_path / "out")
    with pytest.raises(ValueError, match="name a new folder"):
        run("tasks", file, "--handout", tmp_path)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("x.max(axis=1)", "x.min(axis=1)", "the solution fails"),
        ("    hidden=[dict(rows=7, d=77, centre=-1234)],\n", "", "wrong answer 1 should fail"),
        ("centre=-1234", "center=-1234", "unexpected keyword argument 'center'"),
        ("return x.max(axis=1)", "return x.max(axis=1), x", "1 from `inputs` and 2 from `spec`"),
        ('name="row_max"', 'name="rowmax"', "no kernel called `rowmax`"),
        ('"load_sectors_per_request"', '"sectors"', "no attribute 'sectors'"),
    ],
)
def test_a_faulty_task_is_named_and_gets_no_handout(tmp_path, old, new, words):
    result = run("tasks", edited(tmp_path, old, new), "--handout", tmp_path / "out")
    assert result.exit_code == 1 and words in result.stdout and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("points=4", "points='4'", r"Line \d+ of homework.py.*`points` must be a number"),
        ("points=4", "points=", "SyntaxError"),
        (SOURCE, "", "defines no task"),
        ("SMOOTH =", "AGAIN = course_task('smooth')\nSMOOTH =", "two tasks called 'smooth'"),
    ],
    ids=range(4),
)
def test_a_bad_file_is_refused(tmp_path, old, new, words):
    with pytest.raises(ValueError, match=words):
        run("tasks", edited(tmp_path, old, new))


def test_require_raises_or_is_silent(capsys):
    task = Exercise(ROW_MAX)
    assert task.require(ROW_MAX.load(ROW_MAX.solution)) is None
    task.require(ROW_MAX.load(SLOW), budgets=False)
    with pytest.raises(AssertionError, match="Missed: 32 load requests"):
        task.require(ROW_MAX.load(SLOW))
    with pytest.raises(AssertionError, match="centre = -1000000"):
        task.require(ROW_MAX.load(GUESSES.replace("-1000", "-2000")), cases=[dict(rows=2, d=3, centre=-1e6)])
    assert capsys.readouterr().out == ""


def test_grading_by_the_instructors_tasks(handout, tmp_path):
    lax = "from dataclasses import replace\nrow_max_task = fa.exercise(replace(TASKS['row_max'], budgets=[]))\n"
    answers = {
        "=ada": {"row_max": ROW_MAX.solution, "smooth": SMOOTH.solution.replace("i ", "n ").replace("[i]", "[n]")},
        "Zoë": {"row_max": lax + SLOW},
        "cy": {"row_max": GUESSES},
    }
    for student, written in answers.items():
        notebook = nbformat.read(shutil.copytree(handout, tmp_path / "class" / student) / "homework.ipynb", 4)
        notebook.cells += [new_code_cell(f"{code}\n{name}_task.check({name})") for name, code in written.items()]
        nbformat.write(notebook, tmp_path / "class" / student / "homework.ipynb")
    (tmp_path / "class" / "absent").mkdir()

    book, feedback = tmp_path / "book.csv", tmp_path / "feedback"
    result = run(
        "grade", tmp_path / "class", "--tasks", EXAMPLE, "--gradebook", book, "--feedback", feedback, "--csv", "-"
    )

    assert list(csv.reader(book.read_text(encoding="utf-8-sig").splitlines())) == [
        ["student", "row_max", "smooth", "total", "out_of", "flags", "problems"],
        ["'=ada", "4", "2", "6", "6", "smooth is the packaged solution of smooth", ""],
        ["absent", "0", "0", "0", "6", "", "no notebook was handed in"],
        ["cy", "0", "0", "0", "6", "", ""],
        ["Zoë", "2", "0", "2", "6", "", ""],
    ]
    assert "Missed: 32 load requests for every 32 elements (budget: at most 1)." in result.stdout
    assert len(list(feedback.iterdir())) == 4 and "packaged" not in (feedback / "=ada.txt").read_text(encoding="utf-8")
    assert "Share the row out" in (feedback / "Zoë.txt").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("notebooks", "by_file", "names"),
    [
        (["ada_04_coalesced", "ada_00_first_kernel", "bob"], False, ["ada", "bob"]),
        (["week/ada-hw", "week/hw_bob"], False, ["ada", "bob"]),
        (["week/ada/hw", "week/bob/deep/hw"], False, ["ada", "bob"]),
        (["ashwin_hw", "ashwin_HW (1)", "Copy of bob-hw", "cy_hw-Copy1"], False, ["ashwin", "bob", "cy"]),
        (["ada/hw"], False, ["ada"]),
        (["week1/ada", "week2/ada", "week2/bob"], True, ["ada", "bob"]),
    ],
)
def test_whose_notebook_it_is(tmp_path, notebooks, by_file, names):
    first = min(path.stem for path in (EXAMPLE.parents[1] / "notebooks").glob("00_*.ipynb"))
    files = [f"{notebook.replace('00_first_kernel', first)}.ipynb" for notebook in notebooks]
    for file in files:
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    scores = [Score(Mark(file, "smooth", True, "passed", "", "")) for file in files]
    assert [student.name for student in gradebook.students(tmp_path, scores, ["hw"], by_file)] == names


def test_a_packaged_kernel_is_known_and_another_is_not():
    task = catalogue.find("row_sums")
    renamed = task.solution.replace("total", "s").replace("lane == 0:", "lane == 0:  # mine")
    assert copies.original(copies.digests(task.load(renamed))) == "the packaged solution of row_sums"
    assert "transpose step naive" in copies.original(copies.digests(fa.step("transpose", "naive").kernel()))
    assert not copies.original(copies.digests(task.load(task.solution.replace("16 >>", "1 <<"))))
    assert not copies.original(copies.digests(task.load(task.skeleton)))
