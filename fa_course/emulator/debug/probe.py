"""Catches one variable at one moment of a replay. Translated code calls it from its `if __debug__:` lines."""

import math
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.ma import MaskedArray

from fa_course.emulator.debug import lines
from fa_course.emulator.debug.values import Piece, pieces
from fa_course.emulator.inspectable import Answer, Question
from fa_course.emulator.machine.batch import Batch
from fa_course.emulator.machine.masks import Mask
from fa_course.emulator.translate.kinds import Kind
from fa_course.emulator.translate.program import Program

Layers = list[tuple[ndarray, Any, Kind]]  # a variable: some threads, with the value and type that they last gave it
MOST_ELEMENTS = 1 << 25


class Probe:
    """Translated code drops a variable's values once they are not needed, so the probe keeps its own."""

    def __init__(self, program: Program, question: Question) -> None:
        self.program, self.question = program, question
        self.stop = None if question.line is None else lines.find(program, question.line, question.function)
        self.wanted = {question.name, *question.when}
        known = dict.fromkeys(subject[0] for subject in program.probed if isinstance(subject[0], str))
        for name in self.wanted - known.keys():
            raise ValueError(f"the kernel has no variable {name!r}. It has: {', '.join(known)}")
        self.frames: list[dict[str, Layers]] = []  # of the functions that are running
        self.masks: list[Mask] = []  # the threads at the current statement of each
        self.values: MaskedArray | None = None  # (blocks, threads or 1, ...)
        self.per_thread = False
        self.most_turns = 0
        self.reached = self.caught = False

    def start_batch(self, batch: Batch) -> None:
        self.threads = batch.threads
        batch.stacks += self.frames, self.masks
        self.turns = np.zeros(self.threads.size, np.int64)

    def enter(self, _: int, mask: Mask) -> None:
        self.frames.append({})
        self.masks.append(mask)

    def leave(self, _: int, mask: Mask | None) -> None:
        if self.stop is None and len(self.frames) == 1:
            self.catch(self.threads.everyone.lanes)
        del self.frames[-1], self.masks[-1]

    def assign(self, number: int, mask: Mask, value: Any) -> None:
        name, kind = self.program.probed[number]
        if name in self.wanted:
            older = [(lanes & ~mask.lanes, held, was) for lanes, held, was in self.frames[-1].get(name, ())]
            self.frames[-1][name] = [*(layer for layer in older if layer[0].any()), (mask.lanes, value, kind)]

    def before(self, number: int, mask: Mask) -> None:
        self.masks[-1] = mask
        if self.stop and not self.stop.after and self.program.probed[number][0] in self.stop.nodes:
            self._take_turn(mask)

    def after(self, number: int, mask: Mask | None) -> None:
        if mask and self.stop and self.stop.after and self.program.probed[number][0] in self.stop.nodes:
            self._take_turn(mask)

    def fail(self) -> None:
        """The launch has stopped with an error."""
        if self.stop is None and self.frames:
            self.values = None
            self.catch(self.masks[-1].lanes)

    def _layers(self, name: str) -> Layers:
        return next((frame[name] for frame in reversed(self.frames) if name in frame), [])

    def _take_turn(self, mask: Mask) -> None:
        lanes, self.reached = mask.lanes, True
        for name, wanted in self.question.when.items():
            holds = np.zeros(self.threads.size, bool)
            for owners, value, _ in self._layers(name):
                holds |= owners & (value == wanted)
            lanes = lanes & holds
        due = lanes if self.question.turn < 0 else lanes & (self.turns == self.question.turn)
        self.turns += lanes
        self.most_turns = max(self.most_turns, int(self.turns.max()))
        if due.any():
            self.catch(due)

    def catch(self, lanes: ndarray) -> None:
        self.caught = True
        for owners, value, kind in self._layers(self.question.name):
            for piece in pieces(self.question.name, self.threads, lanes & owners, value, kind):
                self._keep(piece)

    def _keep(self, piece: Piece) -> None:
        """Enter some threads' values, in an array that grows to hold any type and shape that the variable takes."""
        threads, old = self.threads, self.values
        self.per_thread |= piece.per_thread
        shape = (math.prod(threads.grid), threads.per_block if self.per_thread else 1, *piece.values.shape[1:])
        dtype = piece.values.dtype
        if old is not None:
            if old.ndim != len(shape):
                raise ValueError(f"`{self.question.name}` has different numbers of axes in different threads")
            shape, dtype = tuple(map(max, shape, old.shape)), np.result_type(dtype, old.dtype)
        if math.prod(shape) > MOST_ELEMENTS:
            raise ValueError(f"`{self.question.name}` has the shape {shape} in this launch: use smaller arrays")
        values = old
        if values is None or (shape, dtype) != (values.shape, values.dtype):
            values = self.values = MaskedArray(np.zeros(shape, dtype), True)
            if old is not None:
                values[:, :, *map(slice, old.shape[2:])] = old
        blocks, inner = threads.first_block + threads.slot[piece.threads], map(slice, piece.values.shape[1:])
        if piece.per_thread:
            values[blocks, threads.in_block[piece.threads], *inner] = piece.values
        else:
            values[blocks, :, *inner] = piece.values[:, None]

    def answer(self, ending: str, source: str) -> Answer:
        """What was caught. `ending` and `source` say where the launch ended."""
        question = self.question
        moment, source = (self.stop.moment, self.stop.source) if self.stop else (ending, source)
        if self.stop and not self.reached:
            raise ValueError(f"no thread got past `{source}` in this launch")
        if self.stop and not self.most_turns:
            raise ValueError(f"no thread ran `{source}` with {dict(question.when)}")
        if not self.caught:
            times = "once" if self.most_turns == 1 else f"{self.most_turns:,} times"
            raise ValueError(
                f"turn is {question.turn}, but no thread ran `{source}` more than {times}: turns are counted from 0"
            )
        if self.values is None:
            raise ValueError(f"`{question.name}` has no value {moment}: choose a line after it is assigned")
        values = self.values if self.per_thread else self.values[:, 0]
        return Answer(values, self.per_thread, self.threads.block, moment, source)
