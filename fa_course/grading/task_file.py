"""An instructor's file of tasks: reading it, and finding what is wrong with a task."""

import contextlib
import inspect
import runpy
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path

from fa_course.exercises import Task, views
from fa_course.exercises.checker import judge
from fa_course.exercises.task import describe
from fa_course.exercises.trial import Trial

MODULE = "fa_course_tasks"  # the `__name__` under which the file runs


def load(path: Path) -> list[Task]:
    """Run a file, and return the tasks among its variables, also in lists. Names that start with `_` are left out."""
    if not path.is_file() or path.suffix.lower() != ".py":
        raise ValueError(f"{path} is not a Python file. Give the .py file that defines your tasks.")
    path = path.resolve()
    try:
        with _inside(path.parent):
            variables = runpy.run_path(str(path), run_name=MODULE)
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f"Line {lines[-1]} of {path.name}" if lines else f"{path.name}, read as Python in UTF-8,"
        raise ValueError(f"{where} raised {type(error).__name__}: {error}") from error
    values = [value for name, value in variables.items() if not name.startswith("_")]
    items = [item for value in values for item in (value if isinstance(value, list | tuple) else [value])]
    tasks = list(dict.fromkeys(item for item in items if isinstance(item, Task)))
    if not tasks:
        raise ValueError(f"{path.name} defines no task. Assign each to a variable: ROW_MAX = fa.Task(...)")
    names = [task.name for task in tasks]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"{path.name} has two tasks called {twice[0]!r}. Rename one, or start its variable with `_`.")
    return tasks


@contextlib.contextmanager
def _inside(folder: Path) -> Iterator[None]:
    """Modules beside the file can be imported, and are then forgotten: a student's may have the same names."""
    before = set(sys.modules)
    sys.path.insert(0, str(folder))
    try:
        with contextlib.chdir(folder):
            yield
    finally:
        sys.path.remove(str(folder))
        for name in set(sys.modules) - before:
            if Path(getattr(sys.modules[name], "__file__", None) or "").parent == folder:
                del sys.modules[name]


def unusable(task: Task) -> str:
    """Why no answer could be judged by a task, or an empty string. This runs no kernel."""
    doing = "loading the solution" if task.solution else "loading the skeleton"
    try:
        if not hasattr(task.load(task.solution or task.skeleton), "py_func"):
            return f"`{task.name}` needs `@cuda.jit` above it"
        for seed, sizes in enumerate(task.cases):
            doing = f"calling `inputs`, `spec` and `launch` for {describe(sizes)}"
            trial = Trial(task, sizes, seed)
            trial.configuration(task.launch)
            if len(trial.args) != len(task.parameters):
                counts = f"{len(trial.inputs)} from `inputs` and {len(trial.outputs)} from `spec`"
                return f"the kernel takes ({', '.join(task.parameters)}), but the arguments are {counts}"
    except Exception as error:  # the instructor's functions may raise anything
        return f"{doing} raised {type(error).__name__}: {error}"
    return ""


def faults(task: Task) -> list[str]:
    """Whatever would make a task unfair: its solution fails, or its skeleton or a wrong answer does not."""
    if reason := unusable(task):
        return [reason]
    if not task.solution:
        return ["it has no `solution`, so nothing shows that it can be solved"]
    found = []
    try:
        views.task_text(task)
        if not (verdict := judge(task, task.load(task.solution))).passed:
            return [f"the solution fails.\n{verdict}"]
        skeleton = task.load(task.skeleton)
        if (verdict := judge(task, skeleton)).kind in ("passed", "signature", "launch"):
            found.append(f"the skeleton should run and fail.\n{verdict}")
        elif list(inspect.signature(skeleton.py_func).parameters) != task.parameters:
            found.append(f"the skeleton's parameters are not the solution's: ({', '.join(task.parameters)})")
        for number, wrong in enumerate(task.wrong, 1):
            verdict = judge(task, task.load(wrong.applied_to(task.solution)))
            missed = [reading.budget.what for reading in verdict.readings if not reading.met]
            if verdict.passed or wrong.reason not in (verdict.kind, verdict.cause, *missed):
                found.append(
                    f"wrong answer {number} should fail as {wrong.reason!r}, and is {verdict.kind!r}.\n{verdict}"
                )
    except Exception as error:  # as may a budget's
        found.append(f"checking it raised {type(error).__name__}: {error}")
    return found
