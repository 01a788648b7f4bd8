"""Follows suspect values through a replay. Every operation of the translated code is rewritten to pass through here.

An operation with no mask is arithmetic, and its result takes its operands' marks. One with a mask uses its operands as
indices or conditions, so they must be defined, unless a rule below says how it moves them.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy import ndarray

from fa_course.emulator.debug.origins import INFINITY_MADE, NAN_MADE, NOT_FINITE, UNSET, Origins, flatten, is_float
from fa_course.emulator.debug.tracked_arrays import Stored, TrackedArray
from fa_course.emulator.errors import KernelError, KernelWarning
from fa_course.emulator.machine import atomics, indices, masks, numbers, sync, tensor_cores
from fa_course.emulator.machine.batch import Batch
from fa_course.emulator.machine.masks import Mask
from fa_course.emulator.machine.memory import Memory
from fa_course.emulator.machine.numbers import spread, stack
from fa_course.emulator.machine.recorder import Site
from fa_course.emulator.machine.views import Either, Index, View
from fa_course.emulator.translate.program import FILENAME, Program

Function = Callable[..., Any]
USES = {
    "split": "decides a branch",
    "choose": "decides a branch",
    "turns": "decides how long a loop runs",
    "print": "is printed",
    "vote": "decides a vote",
    "match": "decides a vote",
    "syncthreads_vote": "decides a vote",
}
FIXES = {
    NAN_MADE: "The usual causes are inf - inf, 0 * inf, 0 / 0, and the root or logarithm of a negative number.",
    INFINITY_MADE: "The usual causes are a division by zero, exp of over 88 in float32, and over 65504 in float16.",
}
INPUT_FIX = "Check the input, and that the array was filled before it was read."
UNSET_FIX = "Give it a neutral value in every lane first, such as 0 for a sum, and then the real one under the `if`."
_LANES = np.arange(32)


class Tracker:
    def __init__(self, program: Program) -> None:
        self.origins = Origins(program)
        self.stored = Stored(self.origins)
        self.rules: dict[Any, Function] = {
            masks.join: _unwatched,
            slice: _unwatched,
            masks.select: self._select,
            numbers.pick: self._pick,
            Batch.unset: self._unset,
            Batch.fill: self._store,
            indices.store_items: self._store,
            atomics.atomic: self._atomic,
            sync.shuffle: self._shuffle,
            tensor_cores.load_a: self._load_operand,
            tensor_cores.load_a_transposed: self._load_operand,
            tensor_cores.load_b: self._load_operand,
            tensor_cores.mma: self._mma,
            tensor_cores.as_operand: self._as_operand,
        }

    def start_batch(self, batch: Batch) -> None:
        self.threads = self.origins.threads = batch.threads
        self.origins.undefined.clear()
        self.stored.tables = {memory: table for memory, table in self.stored.tables.items() if memory.space == "global"}
        batch.new_array = partial(TrackedArray, self.stored)
        batch.recorder.mark_undefined = self._undefined

    def call(self, function: Function, *args: Any, **keywords: Any) -> Any:
        plain, owner = getattr(function, "__func__", function), getattr(function, "__self__", None)
        if getattr(getattr(plain, "__code__", None), "co_filename", "") == FILENAME:
            return function(*args, **keywords)
        name = getattr(plain, "__name__", "")
        if rule := self._store if name in ("store", "store_wide") else self.rules.get(plain):
            return rule(function, *args, **keywords)
        mask = next((value for value in (owner, *args) if type(value) is Mask), None)
        if mask is None:
            return self.compute(partial(function, **keywords) if keywords else function, *args, owner=owner)
        self.origins.require(mask, self.origins.codes(*args), USES.get(name, "is used as an index"))
        result = function(*args, **keywords)
        self.origins.require(mask, self.stored.take(), "is used")  # read by something that has no rule
        return result

    def compute(self, function: Function, *args: Any, owner: Any = None) -> Any:
        result, operands = function(*args), [owner, *flatten(args)]
        if type(result) is tuple and type(args[0] if args else None) is tuple:  # tuples were joined
            return result
        codes = self.origins.codes(operands)
        if type(codes) is not int and args and (args[0] is operator.and_ or args[0] is operator.or_):
            for side in args[1:] if np.asarray(result).dtype == bool else ():  # one sound side may settle it
                settles = (side == (args[0] is operator.or_)) & (self.origins.codes(side) == 0)
                codes = np.where(settles, 0, codes)
        return self.origins.computed(result, codes, operands)

    def selected(self, result: Any, condition: ndarray, chosen: Any, other: Any) -> Any:
        """Called by `masks.select`, wherever paths meet."""
        first, second = self.origins.codes(chosen), self.origins.codes(other)
        if type(first) is int and type(second) is int:
            return result
        return self.origins.mark(result, np.where(condition, first, second))

    def _select(self, select: Function, condition: Any, chosen: Any, other: Any) -> Any:
        result = select(condition, chosen, other)
        if type(self.origins.codes(condition)) is int or type(result) is not ndarray:
            return result
        return self.origins.mark(result, self.origins.codes(result, condition))

    def _pick(self, pick: Function, mask: Mask, items: Index, index: Any) -> Any:
        self.origins.require(mask, self.origins.codes(index), "is used as an index")
        return pick(mask, items, index)

    def _undefined(self, value: Any, lanes: ndarray, explain: Callable[[int], KernelError]) -> Any:
        return self.origins.mark(value, np.where(lanes, self.origins.new_undefined(explain), self.origins.codes(value)))

    def _unset(self, unset: Function, zero: Any, name: str) -> Any:
        return self.origins.mark(zero, self.origins.new_unset(name))

    def _store(self, store: Function, site: Site, mask: Mask, where: Any, value: Any) -> None:
        self.origins.require(mask, self.origins.codes(where), "is used as an index")
        store(site, mask, where, value)

    def _atomic(
        self, atomic: Function, site: Site, mask: Mask, how: str, array: Any, index: Index, *values: Any
    ) -> Any:
        if isinstance(array, Either):
            return array.each(mask, lambda one, part: self._atomic(atomic, site, part, how, one, index, *values))
        origins = self.origins
        origins.require(mask, origins.codes(index), "is used as an index")
        before = atomic(site, mask, how, array, index, *values)
        place = array.place(mask, index, "atomically updates")
        held = array.codes_at(place, 1)
        before = origins.mark(before, held if type(held) is int else held[:, 0])
        codes = origins.codes(*values, before)
        if is_float(before) and how in ("add", "sub"):  # the sum may overflow
            total = before + values[0] if how == "add" else before - values[0]
            codes = origins.codes(origins.computed(total, codes, [before, *values]))
        array.remember(mask, place, codes, 1, merge=True)
        return before

    def _shuffle(self, shuffle: Function, *args: Any) -> Any:
        *fixed, value, operand = args
        origins, mask = self.origins, fixed[2]
        origins.require(mask, origins.codes(fixed, operand), "is used as an index")
        result, codes = shuffle(*args), origins.codes(value)
        if type(codes) is int:
            return result
        token = sync.FROM_ABSENT_LANE.set(0)  # an absent lane gives no code
        codes, sources = shuffle(*fixed, codes, operand), shuffle(*fixed, np.arange(self.threads.size), operand)
        sync.FROM_ABSENT_LANE.reset(token)
        unset = (codes > NOT_FINITE) & (codes <= UNSET) & (sources != np.arange(self.threads.size))
        if mask.first(unset) is None:
            return origins.mark(result, codes)

        def explain(thread: int) -> KernelError:
            name, source = list(origins.unset)[UNSET - codes[thread]], sources[thread]
            deed = f"gets a value in a shuffle from {self.threads.name(source)}, which never set `{name}`."
            return self.threads.error("uninitialized", thread, deed, UNSET_FIX, self.threads.identities[source])

        return origins.mark(result, np.where(unset, origins.new_undefined(explain), codes))

    def _load_operand(self, load: Function, site: Site, mask: Mask, tile: View, index: Index, *transposed: bool) -> Any:
        """A's words take the codes of their rows. A fragment of B has that of column `lane % 16` in each lane."""
        if isinstance(tile, Either):
            return tile.each(mask, lambda one, part: self._load_operand(load, site, part, one, index, *transposed))
        self.origins.require(mask, self.origins.codes(index), "is used as an index")
        result, codes = load(site, mask, tile, index, *transposed), self.stored.take()
        if type(codes) is int:
            return result
        halves = codes.reshape(-1, 2, 16, 8)
        by_column = transposed == (False,) or load is tensor_cores.load_a_transposed
        lines = halves.max(axis=2).reshape(-1, 16) if by_column else halves.max(axis=(1, 3))
        if transposed:
            return self.origins.mark(result, lines[:, _LANES % 16].ravel())
        rows = [lines[:, _LANES // 4 + 8 * (word % 2)].ravel() for word in range(len(result))]
        return tuple(map(self.origins.mark, result, rows))

    def _mma(self, mma: Function, site: Site, mask: Mask, acc: View, a: Any, b: Any) -> None:
        origins, size = self.origins, self.threads.size
        before = tensor_cores.elements(site, mask, acc, 8)
        words = a if type(a) is tuple else tensor_cores.elements(site, mask, a, 8)
        mma(site, mask, acc, a, b)
        marks = stack([origins.codes(word) for word in words[:4]], size, np.int64)
        rows = marks.reshape(2, 2, -1, 4).max(axis=(0, 3)).repeat(4, axis=1)  # the upper and the lower of each lane
        columns = spread(origins.codes(b), size, np.int64).reshape(-1, 32)
        for element, value in enumerate(tensor_cores.elements(site, mask, acc, 8)):
            column = columns[:, 2 * (_LANES % 4) + element % 2 + 8 * (element // 4)].ravel()
            codes = reduce(np.maximum, (rows[element // 2 % 2], column, origins.codes(before[element])))
            acc.store(site, mask, (element,), origins.computed(value, codes, [before[element]]))

    def _as_operand(self, as_operand: Function, site: Site, mask: Mask, acc: View, dtype: str = "float16") -> Any:
        values = tensor_cores.elements(site, mask, acc, 8)
        halves = [self.compute(numbers.as_float, value, np.dtype(dtype).type) for value in values]
        pairs = [self.origins.codes(halves[first : first + 2]) for first in range(0, 8, 2)] * 2
        return tuple(map(self.origins.mark, as_operand(site, mask, acc, dtype), pairs))

    def warnings(self, arguments: dict[str, tuple[ndarray, Memory, int]]) -> list[KernelWarning]:
        """One for each line whose NaN or infinity is in an output, now that the launch has ended."""
        found: dict[tuple[str, int], KernelWarning] = {}
        places = list(self.origins.not_finite)
        for name, (array, memory, start) in arguments.items():
            if memory not in self.stored.tables:
                continue
            indices, addresses = not_finite_elements(array, start)
            codes = self.stored.tables[memory][addresses >> memory.shift]
            for code in np.unique(codes[(codes > 0) & (codes <= NOT_FINITE)]).tolist():
                chain, what = places[NOT_FINITE - code]
                index, others = indices[np.argmax(codes == code)], np.count_nonzero(codes == code) - 1
                message = f"{what}, and it reaches `{name}[{', '.join(map(str, index))}]`"
                message += f" and {others:,} more." if others else "."
                if len(chain) > 1:
                    message += (
                        f" It is `{chain[-1].source}`, in a function that the kernel calls on line {chain[0].line}."
                    )
                line = chain[-1][:2]
                found.setdefault(line, KernelWarning("not_finite", message, FIXES.get(what, INPUT_FIX), *line))
        return list(found.values())


def not_finite_elements(array: ndarray, start: int) -> tuple[ndarray, ndarray]:
    """The index and the address of each NaN and infinity, in an array whose first element is at `start`."""
    indices = np.argwhere(~np.isfinite(array))
    return indices, start + indices @ np.array(array.strides, np.int64)


def _unwatched(function: Function, *args: Any) -> Any:
    return function(*args)
