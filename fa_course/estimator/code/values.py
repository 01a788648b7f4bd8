"""Symbols that stand in for a kernel's numbers. Arithmetic on them adds instructions to the graph."""

import math
import operator
from collections.abc import Callable, Iterable
from functools import partialmethod
from typing import Any

import numpy as np

from .graph import ANY, Graph, Node

Bounds = tuple[float, float]
COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")


def is_narrow(bounds: Bounds) -> bool:
    """Whether an integer is known to fit one register. Any other takes two, and two instructions to add."""
    return bounds[0] >= -(2**31) and bounds[1] < 2**32


def _product(a: Bounds, b: Bounds) -> Bounds:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


class Symbol:
    __array_ufunc__ = None  # so that a NumPy constant on the left leaves the operation to us
    graph: Graph

    def apply(self, name: str, other: Any) -> Any:
        return binary(self.graph, name, self, other)

    def _reflect(self, name: str, other: Any) -> Any:
        return binary(self.graph, name, other, self)

    def __hash__(self) -> int:
        return id(self)


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"):
    setattr(Symbol, f"__{_name}__", partialmethod(Symbol.apply, _name))
    setattr(Symbol, f"__r{_name}__", partialmethod(Symbol._reflect, _name))
for _name in COMPARISONS:
    setattr(Symbol, f"__{_name}__", partialmethod(Symbol.apply, _name))


class Real(Symbol):
    """A float or a bool. A sign or an absolute value costs nothing: the next instruction applies it."""

    def __init__(self, graph: Graph, node: Node) -> None:
        self.graph, self.node, self.dtype = graph, node, node.dtype

    def __neg__(self) -> "Real":
        return Real(self.graph, self.graph.pure("move", self.dtype, [self.node], 0, "sign"))

    __abs__ = __pos__ = __invert__ = __neg__

    @property
    def real(self) -> "Real":
        """A part of a complex number."""
        return Real(self.graph, self.graph.pure("move", np.finfo(self.dtype).dtype.name, [self.node], 0, "part"))

    imag = real


class Sum(Symbol):
    """An integer, as a constant plus multiples of other values. It costs nothing until it is needed in a register."""

    dtype = "int"

    def __init__(self, graph: Graph, terms: dict[Node, int], constant: int = 0) -> None:
        self.graph, self.terms, self.constant = graph, terms, constant

    @property
    def bounds(self) -> Bounds:
        parts = [_product(node.bounds, (factor, factor)) for node, factor in self.terms.items()]
        return self.constant + sum(low for low, _ in parts), self.constant + sum(high for _, high in parts)

    @property
    def varying(self) -> "Sum":
        return Sum(self.graph, self.terms)

    def register(self, narrow: bool = False) -> Node:
        """Add the terms up, those that change least often first. With `narrow`, only the low 32 bits matter."""
        graph, low, high = self.graph, 0.0, 0.0
        total: list[Node] = []
        for node, factor in sorted(self.terms.items(), key=lambda term: (graph.depth(term[0]), term[0].serial)):
            part = _product(node.bounds, (factor, factor))
            low, high = low + part[0], high + part[1]
            if not total and factor == 1:
                total = [node]
                continue
            cheap = narrow or is_narrow((low, high)) or (factor != 1 and is_narrow(node.bounds))
            total = [_integer(graph, [*total, node], 1 if cheap else 2, (factor, narrow), (low, high), narrow)]
        if self.constant:
            count = 1 if narrow or is_narrow(self.bounds) else 2
            return _integer(graph, total, count, ("plus", self.constant, narrow), self.bounds, narrow)
        return total[0]

    def __neg__(self) -> Any:
        return binary(self.graph, "mul", self, -1)

    def __pos__(self) -> "Sum":
        return self

    def __invert__(self) -> Any:
        return binary(self.graph, "sub", -1, self)

    def __abs__(self) -> "Sum":
        return whole(self.graph, _integer(self.graph, [self.register()], 2, "abs", (0, math.inf)))


def _integer(graph: Graph, inputs: list[Node], count: float, key: Any, bounds: Bounds, narrow: bool = False) -> Node:
    node = graph.pure("integer", "int", inputs, count, key)
    node.bounds, node.words = bounds, 1 if narrow or is_narrow(bounds) else 2
    return node


def whole(graph: Graph, node: Node) -> Sum:
    return Sum(graph, {node: 1})


def symbol(graph: Graph, node: Node) -> Any:
    return whole(graph, node) if node.dtype == "int" else Real(graph, node)


def kind_of(dtype: Any) -> tuple[str, Bounds]:
    """A NumPy type as the graph knows it."""
    dtype = np.dtype(dtype)
    if dtype.kind not in "iu":
        return "float16" if dtype.itemsize == 2 else dtype.name, ANY
    return "int", (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype != np.int64 else ANY


def dtype_of(value: Any) -> str:
    if isinstance(value, Real | Sum):
        return value.dtype
    return "bool" if isinstance(value, bool | np.bool_) else kind_of(np.asarray(value).dtype)[0]


def bounds_of(value: Any) -> Bounds:
    return value.bounds if isinstance(value, Sum) else (value, value) if isinstance(value, int) else ANY


def nodes_of(values: Iterable[Any]) -> list[Node]:
    """The registers behind some values. Constants need none."""
    found: list[Node] = []
    for value in values:
        if isinstance(value, tuple | list):
            found += nodes_of(value)
        elif isinstance(value, Real | Sum):
            found.append(value.node if isinstance(value, Real) else value.register())
    return found


def operation(graph: Graph, op: str, dtype: str, args: Iterable[Any], count: float = 1, name: str = "") -> Any:
    args = list(args)
    key = name, *(None if isinstance(arg, Symbol) else repr(arg) for arg in args)
    return symbol(graph, graph.pure(op, dtype, nodes_of(args), count, key))


def choice(graph: Graph, condition: Any, a: Any, b: Any, count: float) -> Any:
    """One of two numbers. At the end of an `if` that is free, since both sides write the same register."""
    if isinstance(a, Sum) and isinstance(b, Sum) and (a.terms, a.constant) == (b.terms, b.constant):
        return a
    if not isinstance(a, Symbol) and not isinstance(b, Symbol) and np.array_equal(a, b):
        return a
    if dtype_of(a) != "int":
        return operation(graph, "move", dtype_of(a), (condition, a, b), count, "select")
    bounds = min(bounds_of(a)[0], bounds_of(b)[0]), max(bounds_of(a)[1], bounds_of(b)[1])
    key = "select", *(value for value in (a, b) if not isinstance(value, Symbol))
    return whole(graph, _integer(graph, nodes_of((condition, a, b)), count * (2 - is_narrow(bounds)), key, bounds))


def binary(graph: Graph, name: str, a: Any, b: Any) -> Any:
    dtype = dtype_of(a if isinstance(a, Symbol) else b)
    if dtype == "int":
        return _on_integers(graph, name, a, b)
    if dtype == "bool":  # a comparison takes in another's result for free
        return operation(graph, "move", dtype, (a, b), 0, name)
    if name in COMPARISONS:
        return operation(graph, "fma" if dtype == "float64" else "max", "bool", (a, b), 1, name)
    if name in ("add", "sub"):
        for product, other in ((a, b), (b, a)):
            if isinstance(product, Real) and product.node.op == "multiply" and product.node.loops == graph.loops:
                key = name, product.node, None if isinstance(other, Symbol) else repr(other)
                return Real(graph, graph.pure("fma", dtype, [*product.node.inputs, *nodes_of([other])], 1, key))
    if name == "truediv" and not isinstance(b, Symbol) and abs(math.frexp(b)[0]) == 0.5:
        name = "mul"
    ops = {"add": "fma", "sub": "fma", "mul": "multiply", "pow": "pow"}
    return operation(graph, ops.get(name, "divide"), dtype, (a, b), 1, name)


def _add(graph: Graph, *parts: tuple[Any, int]) -> Any:
    """The sum of multiples of some integers."""
    terms: dict[Node, int] = {}
    constant = 0
    for value, times in parts:
        constant += times * (value.constant if isinstance(value, Sum) else int(value))
        for node, factor in value.terms.items() if isinstance(value, Sum) else ():
            terms[node] = terms.get(node, 0) + times * factor
    terms = {node: factor for node, factor in terms.items() if factor}
    return Sum(graph, terms, constant) if terms else constant


def _multiply(graph: Graph, a: Any, b: Any) -> Any:
    if not isinstance(a, Sum) or not isinstance(b, Sum):
        return _add(graph, (a, int(b)) if isinstance(a, Sum) else (b, int(a)))
    scale = [math.gcd(*side.terms.values()) for side in (a, b)]
    x, y = (Sum(graph, {n: f // g for n, f in side.terms.items()}) for side, g in zip((a, b), scale, strict=True))
    inputs = [x.register(), y.register()]
    stepping = any(node.op == "carried" for side in (x, y) for node in side.terms)  # the product then grows by an add
    count = 0 if stepping else 1 if is_narrow(x.bounds) and is_narrow(y.bounds) else 3
    product = whole(graph, _integer(graph, inputs, count, "mul", _product(x.bounds, y.bounds)))
    return _add(graph, (product, scale[0] * scale[1]), (a.varying, b.constant), (b, a.constant))


def _compare(graph: Graph, name: str, a: Any, b: Any) -> Any:
    test: Callable[[Any, Any], bool] = getattr(operator, name)
    low, high = bounds_of(_add(graph, (a, 1), (b, -1)))
    if low == high or low > 0 or high < 0 or (name not in ("eq", "ne") and test(low, 0) == test(high, 0)):
        return test(low, 0)
    if isinstance(a, Sum) and not isinstance(b, Sum):
        a, b = a.varying, b - a.constant
    return operation(graph, "integer", "bool", (a, b), 2 - (is_narrow(bounds_of(a)) and is_narrow(bounds_of(b))), name)


def _on_integers(graph: Graph, name: str, a: Any, b: Any) -> Any:
    if name in ("add", "sub"):
        return _add(graph, (a, 1), (b, 1 if name == "add" else -1))
    if name == "mul":
        return _multiply(graph, a, b)
    if name in COMPARISONS:
        return _compare(graph, name, a, b)
    if name in ("and", "or", "xor", "smaller", "larger") and not isinstance(a, Sum):
        a, b = b, a
    known = None if isinstance(b, Sum) else int(b)
    (low, high), other = bounds_of(a), bounds_of(b)
    if known is not None and 0 <= known < 63 and name in ("lshift", "rshift"):
        return _on_integers(graph, "mul" if name == "lshift" else "floordiv", a, 1 << known)
    if name == "pow" and known == 2:
        return _multiply(graph, a, a)
    if name == "narrow":
        span = -(1 << b - 1), (1 << b - 1) - 1
        return a if span[0] <= low and high <= span[1] else _low_bits(graph, a, span, 0)
    if name == "and" and known is not None and known >= 0 and known & (known + 1) == 0:
        return a if low >= 0 and high <= known else _low_bits(graph, a, (0, known), int(known != 2**32 - 1))
    if name in ("floordiv", "mod"):
        return _divide(graph, name, a, b)
    bounds: Bounds = ANY
    if name in ("smaller", "larger"):
        pick = min if name == "smaller" else max
        bounds = pick(low, other[0]), pick(high, other[1])
    elif name == "and" and other[0] >= 0:
        bounds = 0, other[1]
    elif name in ("or", "xor", "rshift") and low >= 0 and other[0] >= 0:
        bounds = 0, high if name == "rshift" else 2 * max(high, other[1])
    count = 1 if is_narrow(bounds) else 4 if name in ("smaller", "larger") else 2
    return whole(graph, _integer(graph, nodes_of((a, b)), count, (name, known, isinstance(a, Sum) or a), bounds))


def _low_bits(graph: Graph, a: Sum, bounds: Bounds, count: int) -> Any:
    """A cast or a mask. Terms that are multiples of its range drop out."""
    size = int(bounds[1] - bounds[0]) + 1
    kept = Sum(graph, {node: factor for node, factor in a.terms.items() if factor % size}, a.constant % size)
    if not kept.terms:
        return kept.constant
    return whole(graph, _integer(graph, [kept.register(bounds[1] < 2**32)], count, bounds, bounds))


def _divide(graph: Graph, name: str, a: Any, b: Any) -> Any:
    low, high = bounds_of(a)
    if isinstance(b, Sum) or b <= 0:
        quotient = operation(graph, "divide", "int", (a, b))
        node = next(iter(quotient.terms))
        node.bounds, node.words = (0, high) if low >= 0 and bounds_of(b)[0] >= 0 else ANY, 2
        return quotient if name == "floordiv" else whole(graph, _integer(graph, [node], 3, name, ANY))
    if b == 1:
        return a if name == "floordiv" else 0
    if name == "mod":
        return _add(graph, (a, 1), (_divide(graph, "floordiv", a, b), -b))
    carried, rest = divmod(a.constant, b)
    a = Sum(graph, a.terms, rest)
    low, high = (bound // b if math.isfinite(bound) else bound for bound in a.bounds)
    if b & (b - 1) == 0 or is_narrow(a.bounds):
        count = (2 - is_narrow(a.bounds) if low >= 0 else 4) + (b & (b - 1) != 0)
        node = _integer(graph, [a.register()], count, (name, b), (low, high))
    else:
        node = graph.pure("divide_by_constant", "int", [a.register()], 1, b)
        node.bounds, node.words = (low, high), 2
    return Sum(graph, {node: 1}, carried)
