"""With a GPU, a right answer is timed against the course's step, or against the solution if no step does that job."""

from fa_course import bench, runtime
from fa_course.hardware import Kernel, default_device

from .checker import parameters_of
from .task import Task, describe
from .trial import LaunchRule, Trial


def compare(task: Task, kernel: Kernel, launch: LaunchRule | None) -> str:
    """A sentence with both times, or with the reason that there are none."""
    if launch is not None and not callable(launch):
        return "Not timed: that takes bigger arrays, so `launch` must be a function of the sizes."
    try:
        return _compare(task, kernel, launch or task.launch)
    except Exception as error:  # the verdict stands, whatever the compiler or the driver makes of the kernel
        return f"Not timed. On the GPU it raised {type(error).__name__}: {str(error)[:600]}"


def _compare(task: Task, kernel: Kernel, launch: LaunchRule) -> str:
    trial = Trial(task, task.timed, seed=len(task.cases))
    configuration = trial.configuration(launch)
    runtime.launch(kernel)[configuration](*trial.args)
    if (fault := trial.fault(parameters_of(task, kernel))) is not None:
        return f"Not timed, since it is not right on the GPU for {describe(task.timed)}. {fault.message}"
    yours = bench.time_kernel(kernel)[configuration](*trial.args).ms
    if task.step:
        rival = f"the course's {task.step.ladder} step `{task.step.step}`"
        rows = bench.benchmark(task.step.ladder, task.step.step, shape=task.step.shape, peers=False)
        theirs = next(row.ms for row in rows if row.name == task.step.step)
    else:
        rival = "the solution"
        theirs = bench.time_kernel(task.load(task.solution))[trial.configuration(task.launch)](*trial.args).ms
    where = f"On the {default_device().name}, for {describe(task.timed)}"
    return f"{where}: yours takes {yours:.3g} ms, and {rival} takes {theirs:.3g} ms."
