"""A launch that can be run again: to see whether a suspect value mattered, or to catch a variable."""

import ast
import contextvars
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from fa_course.emulator.debug.probe import Probe
from fa_course.emulator.debug.rewriter import Rewriter
from fa_course.emulator.debug.saved import counterparts, saved
from fa_course.emulator.debug.tracker import Tracker, not_finite_elements
from fa_course.emulator.errors import KernelError, KernelWarning
from fa_course.emulator.inspectable import Answer, Question
from fa_course.emulator.machine import masks, shadow, waiting
from fa_course.emulator.machine.budget import Endless
from fa_course.emulator.result import Trace
from fa_course.emulator.translate.program import FILENAME

if TYPE_CHECKING:
    from fa_course.emulator.launch import Launch


class Recording:
    def __init__(self, start: Callable[[tuple[Any, ...]], "Launch"]) -> None:
        self.start = start
        self.context = contextvars.copy_context()  # the machine's settings
        self.args: tuple[Any, ...] = ()  # as they were before the launch
        self.outputs: list[np.ndarray] = []  # those of them that it can change
        self.serial = False  # whether the blocks ran one at a time
        self.finished = False
        self.tracked = False  # whether it takes the tracker to find the launch's error

    def run(self, args: tuple[Any, ...]) -> Trace:
        """The launch itself, on the caller's arrays."""
        launch = self.start(args)
        written = [array for name, array in launch.arrays.items() if name in launch.program.written]
        self.args = saved(args, written)
        pairs = counterparts(args, self.args, written)
        self.outputs = [copy for _, copy in pairs]
        try:
            try:
                trace = launch.run()
            except KernelError as error:
                if not _may_end_serially(launch, error):
                    raise
                for array, copy in pairs:
                    if array.flags.writeable:
                        array[...] = copy
                launch = self.start(args)
                launch.serial = self.serial = True
                trace = launch.run()
        except KernelError as error:
            if isinstance(error, Endless):
                waiting.explain(launch.recorder, launch.program.source_line, error)
            error.recordings = [self]
            if launch.recorder.is_suspect():
                self._track()
            raise
        finally:
            launch.recorder.flush()
        self.finished = True
        if launch.recorder.is_suspect() or _wrote_not_finite(launch):
            trace.warnings = sorted(trace.warnings + self._track(), key=lambda warning: (warning.file, warning.line))
        trace.recordings = [self]
        return trace

    def _track(self) -> list[KernelWarning]:
        """Raise if an undefined value mattered, and trace each NaN or infinity in the outputs to its line."""
        launch = self._again()
        tracker = Tracker(launch.program)
        try:
            _replay(launch, tracker, None)
        except KernelError as error:
            if error.kind != "uninitialized" and not self.finished:  # the launch's own error, over again
                return []
            self.tracked, error.recordings = True, [self]
            raise
        return tracker.warnings({name: (array, *launch.memories[name]) for name, array in launch.arrays.items()})

    def _again(self) -> "Launch":
        launch = self.start(saved(self.args, self.outputs))
        launch.serial = self.serial
        if self.finished:  # it is known to end, and watching it adds to its work
            launch.budget.lift()
        return launch

    def answer(self, question: Question) -> Answer:
        launch = self._again()
        probe = Probe(launch.program, question)
        try:
            self.context.copy().run(_replay, launch, Tracker(launch.program) if self.tracked else None, probe)
        except KernelError as error:
            probe.fail()
            return probe.answer("when the error stopped the launch", error.source)
        return probe.answer("at the kernel's end", "")

    def __deepcopy__(self, _: Any) -> "Recording":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A kernel cannot be pickled, and its trace can."""
        return Recording, (_lost,)


def _may_end_serially(launch: "Launch", error: KernelError) -> bool:
    """A block may be waiting for a lock that another of its batch holds, or a warp for another of its warpgroup."""
    if isinstance(error, Endless):
        return bool(waiting.polls(launch.recorder, launch.program.source_line, error)) and launch.grid != (1, 1, 1)
    return error.kind == "deadlock"


def _lost(args: tuple[Any, ...]) -> "Launch":
    raise ValueError("this trace was loaded from elsewhere, without its kernel: trace the kernel again")


def _replay(launch: "Launch", tracker: Tracker | None, probe: Probe | None) -> None:
    tree = ast.parse("\n".join(line for line, _ in launch.program.lines))
    if tracker:
        tree = ast.fix_missing_locations(Rewriter().visit(tree))
    launch.code = compile(tree, FILENAME, "exec", optimize=0 if probe else 1)
    launch.namespace.update(tracker=tracker, probe=probe)
    launch.observers = [observer.start_batch for observer in (tracker, probe) if observer]
    token = masks.ON_SELECT.set(tracker.selected if tracker else None)
    try:
        launch.run()
    finally:
        masks.ON_SELECT.reset(token)


def _wrote_not_finite(launch: "Launch") -> bool:
    for name, array in launch.arrays.items():
        memory, start = launch.memories[name]
        if memory.shadow is None or array.dtype.kind in "iub" or np.isfinite(array).all():
            continue
        if memory.shadow[not_finite_elements(array, start)[1] >> memory.shift, shadow.WRITER].any():
            return True
    return False
