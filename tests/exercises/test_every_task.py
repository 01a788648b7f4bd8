"""Every task, from its own description. `pytest tests/exercises -k lesson_04` runs one lesson's."""

import nbformat
import numpy as np
import pytest

from fa_course.exercises import Exercise, catalogue, cells, views
from fa_course.exercises.checker import judge
from fa_course.exercises.task import call_with_sizes
from fa_course.exercises.trial import Trial
from fa_course.paths import notebooks_dir
from fa_course.runtime import compiler

every_lesson = pytest.mark.parametrize("lesson", catalogue.lessons(), ids="lesson_{}".format)


@every_lesson
def test_the_skeleton_fails_and_the_solution_passes(lesson):
    assert catalogue.tasks_of(lesson)
    for task in catalogue.tasks_of(lesson):
        verdict = judge(task, task.load(task.solution))
        assert verdict.passed and not verdict.notes, verdict
        verdict = judge(task, task.load(task.skeleton))
        assert verdict.kind not in ("passed", "unsupported", "signature", "launch"), verdict


@every_lesson
def test_wrong_answers_fail_for_the_right_reason(lesson):
    for task in catalogue.tasks_of(lesson):
        missed_a_budget = False
        for wrong in task.wrong:
            verdict = judge(task, task.load(wrong.applied_to(task.solution)))
            missed = [reading.budget.what for reading in verdict.readings if not reading.met]
            assert not verdict.passed and wrong.reason in (verdict.kind, verdict.cause, *missed), f"{wrong}\n{verdict}"
            missed_a_budget |= bool(missed)
        if task.budgets and not missed_a_budget:
            assert judge(task, task.load(task.skeleton)).kind == "budget", f"no answer tests the budget of {task.name}"


@every_lesson
def test_the_task_is_complete(lesson):
    for task in catalogue.tasks_of(lesson):
        assert len(task.shapes) >= 3 and len(task.wrong) >= 2 and task.hints, task.name
        assert all(budget.advice for budget in task.budgets), task.name
        assert call_with_sizes(task.launch, task.timed)
        assert "def " in views.task_text(task) and task.name in views.task_html(task)


def test_names_are_unique():
    names = catalogue.names()
    assert sorted(names) == sorted(set(names))


@pytest.mark.parametrize("path", sorted(notebooks_dir().glob("*.ipynb")), ids=lambda path: f"lesson_{path.stem}")
def test_the_notebook_matches_its_tasks(path):
    notebook = nbformat.read(path, as_version=4)
    opened = [name for cell in notebook.cells for _, name in cells.openings(cell)]
    assert sorted(opened) == sorted(task.name for task in catalogue.tasks_of(path.name.partition("_")[0]))
    assert not cells.faults(notebook), "run tools/run_lessons.py on it"


@pytest.mark.compiler
@every_lesson
def test_the_solution_compiles(lesson):
    for task in catalogue.tasks_of(lesson):
        signature = compiler.signature_of(Trial(task, task.cases[0], 0).args)
        assert compiler.entry_name(compiler.cubin(task.load(task.solution), signature, (9, 0)))


@pytest.mark.gpu
@every_lesson
def test_the_solution_is_right_and_timed_on_the_gpu(lesson):
    for task in catalogue.tasks_of(lesson):
        verdict = Exercise(task).check(task.load(task.solution))
        assert verdict.passed and "yours takes" in verdict.timing and str(np.nan) not in verdict.timing.split()
        assert verdict.timing not in repr(verdict)
