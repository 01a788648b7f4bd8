"""Translates assignments, and keeps the lines of code that have been written so far."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

from fa_course.emulator.result import Location
from fa_course.emulator.translate.arithmetic import SYMBOLS
from fa_course.emulator.translate.calls import Calls
from fa_course.emulator.translate.cuda_rules import mark_written
from fa_course.emulator.translate.kinds import ArrayKind, FlatKind, Kind, TupleKind, Value, unsupported
from fa_course.emulator.translate.program import Program


def _shared_fields(kind: Kind) -> dict[int, str]:
    """The shared arrays in a named tuple, by their places."""
    fields = enumerate(zip(kind.fields, kind.items, strict=False)) if isinstance(kind, TupleKind) else ()
    return {i: field for i, (field, item) in fields if isinstance(item, ArrayKind) and "<shared>" in item.origins}


class Assignments(Calls):
    def __init__(self, program: Program, function: FunctionType) -> None:
        super().__init__(program, function)
        self.lines: list[tuple[str, Location]] = []
        self.depth = 0

    def emit(self, code: str) -> int:
        """Add a line, and return its number so that `complete` can add to it."""
        self.lines.append(("    " * self.depth + code, self.location))
        return len(self.lines) - 1

    def probe(self, event: str, subject: tuple[Any, Any], value: str = "") -> None:
        """Tell the debugger of something. The line is compiled only for a replay: see `debug/probe.py`."""
        self.emit(f"if __debug__: probe.{event}({len(self.program.probed)}, m, {value})")
        self.program.probed.append(subject)

    def complete(self, line: int, code: str) -> None:
        start, location = self.lines[line]
        self.lines[line] = start + code, location

    @contextmanager
    def suite(self, header: str) -> Iterator[int]:
        line = self.emit(header)
        self.depth += 1
        yield line
        if len(self.lines) == line + 1:
            self.emit("pass")
        self.depth -= 1

    def hold(self, value: Value) -> Value:
        """Evaluate something now, to use it later or several times."""
        holder = self.temporary()
        self.emit(f"{holder} = {value.code}")
        return self.read(holder, value.kind)

    def assign(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(id=name):
                on_chip = isinstance(value.kind, ArrayKind) and value.kind.origins & {"<shared>", "<local>"}
                self.emit(f"v_{name} = {value.code}" + (f".named({name!r})" if on_chip else ""))
                if fields := _shared_fields(value.kind):
                    self.emit(f"v_{name} = batch.name_fields(v_{name}, {name!r}, {fields})")
                self.variables[name] = value.kind
                self.probe("assign", (name, value.kind), f"v_{name}")
            case ast.Tuple(elts=targets) | ast.List(elts=targets):
                self.node = target
                for part, item in zip(targets, self._spread(value, len(targets)), strict=True):
                    self.assign(part, item)
            case ast.Subscript():
                self._store(target, *self._place(target), self.unwrap(value))
            case _:
                raise unsupported(f"a kernel cannot assign to `{ast.unparse(target)}`.")

    def _spread(self, value: Value, count: int) -> list[Value]:
        """The items on the right of `a, b = ...`, all evaluated before any is assigned."""
        value = self.hold(self.unwrap(value))
        if isinstance(value.kind, ArrayKind) and value.kind.ndim:
            self.emit(f"check_length(m, {value.code}, {count})")
            return [self.hold(self.element(value, f"({i},)", value.kind.ndim - 1)) for i in range(count)]
        items = self.unpack(value)
        if len(items) != count:
            message = f"{count} names are on the left, but the tuple on the right has length {len(items)}."
            raise unsupported(message, "A `shape` has one size for each axis of its array.")
        return items

    def _place(self, target: ast.Subscript) -> tuple[Value, str, int]:
        owner = self.expression(target.value)
        if not isinstance(owner.kind, ArrayKind | FlatKind):
            raise unsupported(f"{owner.kind} cannot be changed.", "Use a cuda.local.array.")
        array, index, ndim = self.target(owner, target.slice)
        mark_written(self, array)
        return array, index, ndim

    def _store(self, target: ast.Subscript, array: Value, index: str, ndim: int, value: Value) -> None:
        self.node = target
        self.cost += 1
        if ndim == 0:
            self.emit(f"{array.code}.store({self.site()}, m, {index}, {self.cast(value, array.kind.dtype).code})")
            return
        if isinstance(value.kind, TupleKind) and ndim == 1:
            value = self.hold(value)
            items = self.pack([self.cast(item, array.kind.dtype) for item in self.unpack(value)])
            self.emit(f"store_items({self.site()}, m, {array.code}.sub(m, {index}), {items.code})")
            return
        if not isinstance(value.kind, ArrayKind):
            value = self.cast(value, array.kind.dtype)
        elif (value.kind.dtype, value.kind.ndim) != (array.kind.dtype, ndim):
            raise unsupported(f"{value.kind} cannot be assigned to this slice.", "Copy it in a loop.")
        else:
            self.wont_compile("the assignment of one array to another", "Copy the elements in a loop.")
        self.emit(f"batch.fill({self.site()}, m, {array.code}.sub(m, {index}), {value.code})")

    def update(self, node: ast.AugAssign) -> None:
        """`target += value` and its like."""
        target, symbol = node.target, SYMBOLS.get(type(node.op))
        if symbol is None:
            raise unsupported("a kernel cannot use `@=`.", "Write the product as a loop.")
        if not isinstance(target, ast.Subscript):
            self.assign(target, self.binary(symbol, self.expression(target), self.expression(node.value)))
            return
        array, index, ndim = self._place(target)
        array = array if array.code.isidentifier() else self.hold(array)
        index = self.hold(Value(index, None)).code
        self.node = target
        old = self.element(array, index, ndim)
        self._store(target, array, index, ndim, self.binary(symbol, old, self.expression(node.value)))
