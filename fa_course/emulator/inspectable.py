"""`variable`, which a `Trace` and a `KernelError` both have. The work is done in `debug/`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Protocol

import numpy as np


class NoSuchLine(ValueError):
    """A launch has no such line. Another of the same trace may."""


@dataclass(frozen=True)
class Question:
    name: str
    line: int | str | None
    turn: int
    when: Mapping[str, Any]
    function: str | None


@dataclass(frozen=True, eq=False)
class Answer:
    values: np.ma.MaskedArray
    per_thread: bool  # whether the second axis is the thread
    block: tuple[int, int, int]
    moment: str  # such as "after line 12"
    source: str


class Replayable(Protocol):
    def answer(self, question: Question) -> Answer: ...


class Inspectable:
    recordings: Sequence[Replayable] = ()  # one for each launch

    def variable(
        self,
        name: str,
        line: int | str | None = None,
        *,
        turn: int = 0,
        when: Mapping[str, Any] | None = None,
        function: str | None = None,
        launch: int | None = None,
    ) -> np.ma.MaskedArray:
        """What a variable held in every thread, just after a line. The launch is run again to find out.

        A number comes as an array of (blocks, threads), a local array or a tuple as (blocks, threads, ...) and a
        shared tile as (blocks, ...). Threads that did not get there, and elements that were never set, are masked.

        Args:
            name: a variable of the line's function, or of one that called it.
            line: a line's number, or a piece of its text. By default, the kernel's end or the place of the error.
            turn: 0 for the first time that a thread runs the line, 1 for the second, and so on; -1 for the last.
            when: count only the turns on which variables have these values, as in `{"start": 32, "i": 3}`.
            function: the name of the line's function, if several have such a line.
            launch: which of a trace's launches; by default the first that has the line, or with no line the last.
        """
        return self.answer(Question(name, line, turn, {} if when is None else when, function), launch).values

    def answer(self, question: Question, launch: int | None = None) -> Answer:
        """`variable`, with what a picture needs to know besides."""
        _check(question)
        count = len(self.recordings)
        if not count:
            raise ValueError("there are no variables to show: no kernel ran here")
        if launch is not None and not (isinstance(launch, Integral) and -count <= launch < count):
            raise ValueError(f"launch is {launch!r}: use a number from 0 to {count - 1}")
        if launch is not None or question.line is None:
            return self.recordings[-1 if launch is None else launch].answer(question)
        for recording in self.recordings[:-1]:
            try:
                return recording.answer(question)
            except NoSuchLine:
                continue
        return self.recordings[-1].answer(question)


def _check(question: Question) -> None:
    if not isinstance(question.name, str):
        raise TypeError(f'name is a {type(question.name).__name__}: give the name in quotes, as in "total"')
    if not isinstance(question.line, Integral | str | None):
        raise TypeError(f"line is {question.line!r}: give a line's number, or a piece of its text")
    if not isinstance(question.turn, Integral) or question.turn < -1:
        raise ValueError(f"turn is {question.turn!r}: use 0 for the first, 1 for the second, or -1 for the last")
    if not isinstance(question.when, Mapping) or not all(map(np.isscalar, question.when.values())):
        raise TypeError(f'when is {question.when!r}: give variables and their numbers, as in {{"i": 3}}')
    if question.line is None and (question.turn or question.when or question.function):
        raise ValueError("turn, when and function need a line: give its number, or a piece of its text")
