"""What a `for` loop can run over: ranges, tuples and arrays, also through `enumerate` and `zip`."""

import ast
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fa_course.emulator.translate.assignments import Assignments
from fa_course.emulator.translate.cuda_rules import array_kind
from fa_course.emulator.translate.kinds import (
    INT64,
    ArrayKind,
    FlatKind,
    RangeKind,
    Scalar,
    TupleKind,
    Value,
    unsupported,
)


class Sequence(NamedTuple):
    """A length, and a way to the item of each turn."""

    length: Value
    item: Callable[[Value], Value]


def _named_function(t: Assignments, node: ast.expr) -> object:
    """What a name such as `zip` or `np.ndindex` stands for, if the emulator has no rule for it."""
    if isinstance(node, ast.Attribute):
        return getattr(_named_function(t, node.value), node.attr, None)
    return getattr(t.expression(node).kind, "value", None) if isinstance(node, ast.Name) else None


def _indices(shape: str, ndim: int) -> Sequence:
    kind = TupleKind((INT64,) * ndim)
    return Sequence(Value(f"count_indices({shape})", INT64), lambda turn: Value(f"unravel({turn.code}, {shape})", kind))


def _elements(t: Assignments, node: ast.expr, array: Value) -> Sequence:
    indices = _indices(f"{array.code}.shape", array.kind.ndim)

    def element(turn: Value) -> Value:
        t.node = node
        return t.element(array, indices.item(turn).code, 0)

    return Sequence(indices.length, element)


def sequence(t: Assignments, node: ast.expr) -> Sequence:
    if isinstance(node, ast.Call) and not node.keywords:
        function = _named_function(t, node.func)
        if function is enumerate and len(node.args) in (1, 2):
            inner = sequence(t, node.args[0])
            start = t.hold(t.expression(node.args[1])) if node.args[1:] else t.lift(0, "")
            return Sequence(inner.length, lambda turn: t.pack([t.binary("+", turn, start), inner.item(turn)]))
        if function is zip and node.args:
            parts = [sequence(t, arg) for arg in node.args]
            length = parts[0].length
            for part in parts[1:]:
                length = t.result(f"smaller({length.code}, {part.length.code})", "int64", length, part.length)
            return Sequence(length, lambda turn: t.pack([part.item(turn) for part in parts]))
        if function is np.ndindex and node.args:
            sizes = t.unstar(node.args)
            code, ndim = t.integers(sizes[0] if len(sizes) == 1 else t.pack(sizes))
            return _indices(t.hold(Value(code, None)).code, ndim)
        if function is np.ndenumerate and len(node.args) == 1:
            array = t.hold(t.expression(node.args[0]))
            indices, elements = _indices(f"{array.code}.shape", array_kind(array).ndim), _elements(t, node, array)
            return Sequence(indices.length, lambda turn: t.pack([indices.item(turn), elements.item(turn)]))
    value = t.collection(node)
    match value.kind:
        case RangeKind(known=range() as known, dtype=dtype):
            plain = (known.start, known.step) == (0, 1)
            template = "{}" if plain else f"({known.start} + {{}} * {known.step})"
            return Sequence(t.lift(len(known), ""), lambda turn: Value(template.format(turn.code), Scalar(dtype)))
        case RangeKind(dtype=dtype):
            bounds = t.hold(value).code
            length = Value(f"range_length({bounds})", INT64)
            item = f"memo(add, {bounds}[0], {{}} * {bounds}[2])"
            return Sequence(length, lambda turn: Value(item.format(turn.code), Scalar(dtype)))
        case TupleKind(items=items):
            held = t.hold(value)
            return Sequence(t.lift(len(items), ""), lambda turn: t.item(held, turn))
        case FlatKind(array=kind):
            return _elements(t, node, t.hold(Value(value.code, kind)))
        case ArrayKind(ndim=ndim) if ndim:
            array = t.hold(value)

            def row(turn: Value) -> Value:
                t.node = node
                return t.element(array, f"({turn.code},)", ndim - 1)

            return Sequence(Value(f"{array.code}.shape[0]", INT64), row)
    raise unsupported(f"a kernel cannot loop over {value.kind}.", "Loop over a range.")
