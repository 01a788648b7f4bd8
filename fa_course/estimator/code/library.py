"""What each function that translated code can call adds to the graph."""

import math
from collections.abc import Callable
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from fa_course.emulator.translate import math_rules
from fa_course.emulator.translate.program import Program

from .arrays import Cells, Index, Memories, Ref
from .control import Control
from .graph import translated_line
from .hopper import Hopper
from .values import Real, Sum, Symbol, binary, bounds_of, dtype_of, kind_of, nodes_of, operation, symbol

INTEGER_NAMES = {
    "and_": "and", "or_": "or", "floor_divide": "floordiv", "floor_divide_unsigned": "floordiv", "remainder": "mod",
    "remainder_unsigned": "mod", "shift_left": "lshift", "shift_right": "rshift", "shift_right_unsigned": "rshift",
    "integer_power": "pow",
}  # fmt: skip
UNCHANGED = ("wrap", "unsigned", "flush", "from_memory")
# Each function of floats counts as the nearest one that the microbenchmarks time.
LIKE = {
    "max": "fmax fmin copysign saturate isnan isinf isfinite nextafter",
    "fma": "fma add subtract multiply degrees radians",
    "move": "fabs absolute negative",
    "convert": "ceil floor trunc rint nearbyint round",
    "divide": "divide fdivide reciprocal fmod remainder",
    "sqrt": "sqrt rsqrt hypot",
    "exp": "exp exp2 exp10 expm1 ldexp",
    "log": "log log2 log10 log1p",
    "sin": "sin cos tan",
    "tanh": "tanh sinh cosh",
    "pow": "pow power gamma tgamma lgamma",
}
OPS = {name: op for op, names in LIKE.items() for name in names.split()}
NAMES = {id(function): name for name, function in (math_rules.LIBRARY_UNARY | math_rules.LIBRARY_BINARY).items()}


def has_symbol(value: Any) -> bool:
    return any(map(has_symbol, value)) if isinstance(value, tuple | list) else isinstance(value, Symbol)


def _nothing(*_: Any) -> None:
    return None


def _present(batch: Any, mask: Any, optional: tuple[Any, Any]) -> Any:
    return optional[1]


class Module:
    """A module whose functions also take symbols."""

    def __init__(self, library: "Library", real: ModuleType) -> None:
        self._library, self._real = library, real

    def __getattr__(self, name: str) -> Any:
        return self._library.wrapped(name, getattr(self._real, name))


class Library:
    def __init__(self, program: Program, control: Control) -> None:
        self.program, self.control = program, control
        self.graph, self.memories = control.graph, control.memories

    def namespace(self) -> dict[str, Any]:
        control, names = self.control, {name: self.wrapped(name, v) for name, v in self.program.namespace.items()}
        names |= {f"s{number}": number for number in self.program.sites.values()}
        return names | {
            "control": control, "choose": control.choose, "join": control.join, "select": control.select,
            "memo": self.memo, "range_length": self.range_length, "pick": self.pick, "n": None,
            "exceptions": SimpleNamespace(throw=_nothing, stop=_nothing, refuse=_nothing, present=_present),
            "math": math, "budget": SimpleNamespace(operations=0), "atomic": self.atomic, "LocalArray": self.local,
            "generators": SimpleNamespace(next_word=self.random, uniform=self.random, normal=self.normal),
            "batch": Batch(self.memories), "sync": Sync(self.memories), "tensor_cores": TensorCores(self.memories),
        }  # fmt: skip

    def wrapped(self, name: str, real: Any) -> Any:
        if isinstance(real, ModuleType):
            return Module(self, real)
        if not callable(real) or isinstance(real, type):
            return real
        name = NAMES.get(id(real), getattr(real, "__name__", name)) if name[1:].isdigit() else name
        return partial(self.call, name, real)

    def memo(self, function: Callable[..., Any], a: Any, b: Any) -> Any:
        result = function(a, b)
        return (result + 2**63) % 2**64 - 2**63 if type(result) is int else result

    def call(self, name: str, real: Callable[..., Any], *args: Any) -> Any:
        if name == "load_word":
            site, mask, array, index = args
            return array.but(dtype=np.dtype(np.uint32)).load_wide(site, mask, index, 1)[0]
        if name == "store_items":
            site, mask, array, items = args
            return [array.store(site, mask, (i,), item) for i, item in enumerate(items)]
        if name == "round_pair":
            return self._small(operation(self.graph, "max", "int", args[2:], 1, name), 2**32 - 1)
        if not has_symbol(args):
            return real(*args)
        graph, first = self.graph, args[0]
        dtype = dtype_of(next((arg for arg in args if isinstance(arg, Symbol)), 0))
        if name in UNCHANGED:
            if name == "flush" and isinstance(first, Real) and first.node.op in ("exp", "divide"):
                first.node.op = "special"  # the course's `exp2` and `reciprocal`
            return first
        if name == "unravel":
            number, index = first, ()
            for size in args[1][:0:-1]:
                number, index = number // size, (number % size, *index)
            return (number, *index)[: len(args[1])]
        if name == "and_" and self._is_signed_remainder(*args):
            return first % (args[1] + 1)
        if name == "logical_not":
            return -first
        if name == "as_int":
            return first if dtype == "int" else self._small(operation(graph, "integer", "int", args), 1)
        if name == "as_float":
            target = kind_of(args[1])[0]
            quick = {dtype, target} <= {"float16", "float32", "bool"}
            return operation(graph, "max" if quick else "convert", target, [first])
        if name == "truncate":
            value = operation(graph, "convert", "int", args)
            nodes_of([value])[0].bounds = kind_of(args[1])[1]
            return value
        if name == "reinterpret":
            value = operation(graph, "move", kind_of(args[2])[0], args, 0)
            nodes_of([value])[0].bounds = kind_of(args[2])[1]
            return value
        if name == "float_power":
            steps = 12 if isinstance(args[1], Symbol) else abs(args[1]).bit_length() + abs(args[1]).bit_count() - 2
            return operation(graph, "multiply" if steps == 1 else "fma", dtype_of(first), args, max(steps, 0), name)
        if dtype in ("int", "bool"):
            if len(args) == 2 and name not in ("count_bits", "leading_zeros", "first_set_bit", "reverse_bits"):
                return binary(graph, INTEGER_NAMES.get(name, name), *args)
            return self._small(operation(graph, "convert", "int", args, 1, name), 2**32 - 1)
        if dtype.startswith("complex") and name in ("abs", "absolute", "magnitude"):
            return operation(graph, "sqrt", first.real.dtype, (first.real, first.imag), 2, name)
        if name in ("frexp", "modf"):
            return operation(graph, "max", dtype, args, 4, name), operation(graph, "convert", dtype, args, 1, name)
        op = OPS.get(name, "erf")
        if name == "rsqrt" and dtype != "float64":
            op = "special"
        elif "fast_" in self._source() and f"fast_{name}" in self._source():
            op += "_fastmath"
        return operation(graph, op, "bool" if name.startswith("is") else dtype, args, op != "move", name)

    def _source(self) -> str:
        return self.program.source_line(*self.program.lines[translated_line() - 1][1])

    def _is_signed_remainder(self, value: Any, mask: Any) -> bool:
        """The emulator makes a mask of `x % 32`. The compiler cannot, and so does not learn the result's range."""
        return type(mask) is int and 0 < mask < 2**16 and bounds_of(value)[0] < 0 and "%" in self._source()

    def _small(self, value: Sum, most: int) -> Sum:
        value.register().bounds = 0, most
        return value

    def range_length(self, bounds: Index) -> Any:
        start, stop, step = bounds
        if not has_symbol(bounds):
            return len(range(start, stop, step))
        return (stop - start + step - 1) // step if isinstance(step, Symbol) or step > 0 else (start - stop) // -step

    def pick(self, mask: Any, items: Index, index: Any) -> Any:
        if not isinstance(index, Symbol):
            return items[index]
        result = items[0]
        for position, item in enumerate(items[1:], 1):
            result = self.control.select(index == position, item, result)
        return result

    def random(self, site: int, mask: Any, states: Ref, index: Any, dtype: Any = None) -> Any:
        """A step of xoroshiro128+, which is 64-bit shifts and sums, on a state that stays in L1."""
        word = operation(self.graph, "integer", "int", [states.load(site, mask, (index, i)) for i in (0, 1)], 14)
        for i in (0, 1):
            states.store(site, mask, (index, i), word)
        return word if dtype is None else operation(self.graph, "convert", kind_of(dtype)[0], [word], 2)

    def normal(self, site: int, mask: Any, states: Ref, index: Any, dtype: Any) -> Any:
        radius, angle = (self.random(site, mask, states, index, dtype) for _ in range(2))
        return self.call("sqrt", np.sqrt, self.call("log", np.log, radius)) * self.call("cos", np.cos, angle)

    def local(self, threads: Any, mask: Any, shape: Index, dtype: np.dtype) -> Ref:
        array, key = Ref(self.memories, "local", "", dtype, shape), translated_line()
        if key in self.memories.facts.in_memory:
            return array.but(start=key << 20)
        array.cells = Cells(key, self.graph.scope.branches)
        self.memories.registers.append(array.cells)
        return array

    def atomic(self, site: int, mask: Any, how: str, array: Ref, index: Index, value: Any, expected: Any = 0) -> Any:
        dtype, bounds = kind_of(array.dtype)
        node = array.access("atomic", site, array.address(index, wraps=True), (value, expected), dtype)
        node.bounds = bounds
        if dtype == "int" and array.space == "shared" and how == "add" and not has_symbol(value) and value == 1:
            node.op = "count"  # an instruction of its own, in which lanes on one address do not take turns
        elif dtype == "int" and not has_symbol(index):
            node.op = "count"  # the compiler adds up the warp's lanes first
        return symbol(self.graph, node)


class Batch(Hopper):
    """Stands in for the emulator's `Batch`, and for its `copies`."""

    def __init__(self, memories: Memories) -> None:
        super().__init__(memories)
        self.copies = self

    def name_fields(self, items: Index, *_: Any) -> Index:
        return items

    def shared(self, start: int, shape: Index, dtype: np.dtype) -> Ref:
        return Ref(self.memories, "shared", "", dtype, shape, start)

    def dynamic_shared(self, dtype: np.dtype) -> Ref:
        return self.shared(1 << 20, (symbol(self.graph, self.graph.given("int", (0, 2**18))),), dtype)

    def unset(self, zero: Any, name: str) -> Any:
        return zero

    def constant(self, name: str, host: np.ndarray) -> Ref:
        return Ref(self.memories, "constant", name, host.dtype, host.shape)

    def fill(self, site: int, mask: Any, array: Ref, value: Any) -> None:
        """An assignment to a slice. One of unknown length counts as one element."""
        for index in np.ndindex(*(1 if isinstance(size, Symbol) else size for size in array.shape)):
            array.store(site, mask, index, value.load(site, mask, index) if isinstance(value, Ref) else value)

    def print(self, mask: Any, *values: Any) -> None:
        self.graph.effect("print")

    def start(self, site: int, mask: Any, size: int, to: Ref, to_index: Index, source: Ref, index: Index) -> None:
        node = self.graph.effect("copy", to.pointer(to.address(to_index)) + source.pointer(source.address(index)))
        node.site, node.array = (site, "global", "load"), source.name

    def commit(self, mask: Any) -> None:
        self.graph.effect("commit")

    def wait(self, mask: Any, pending: Any) -> None:
        self.memories.change("shared")
        self.graph.effect("wait").bounds = (0, 0) if isinstance(pending, Symbol) else (pending, pending)


class Sync:
    FULL = 0xFFFFFFFF

    def __init__(self, memories: Memories) -> None:
        self.memories, self.graph = memories, memories.graph

    def syncthreads(self, threads: Any, site: int, mask: Any, *inputs: Any) -> Any:
        self.memories.change("shared", "global", "barrier")
        self.memories.meetings += 1
        return symbol(self.graph, self.graph.effect("barrier", nodes_of(inputs), 1, "int" if inputs else ""))

    syncthreads_vote = syncthreads

    def syncwarp(self, *_: Any) -> None:
        self.memories.change("shared", "global")
        self.graph.effect("move")

    def threadfence(self, *_: Any) -> None:
        self.memories.change("shared", "global")
        self.graph.effect("fence")

    def bits(self, _: Any) -> Any:
        return symbol(self.graph, self.graph.emit("integer", "int", ()))

    def shuffle(self, threads: Any, site: int, mask: Any, how: str, named: Any, value: Any, operand: Any) -> Any:
        dtype = dtype_of(value)
        self.memories.meetings += 1
        return symbol(
            self.graph, self.graph.emit("shuffle", dtype, nodes_of((value, operand)), 1 + (dtype == "float64"))
        )

    def vote(self, threads: Any, site: int, mask: Any, how: str, named: Any, value: Any) -> Any:
        return symbol(self.graph, self.graph.emit("integer", "int" if how == "ballot" else "bool", nodes_of([value])))

    def match(self, threads: Any, site: int, mask: Any, how: str, named: Any, value: Any) -> Any:
        lanes = symbol(self.graph, self.graph.emit("shuffle", "int", nodes_of([value])))
        return lanes if how == "any" else (lanes, lanes != 0)


class TensorCores:
    """A 16 x 16 x 16 product is two instructions. A fragment's eight halves are one load, into four registers."""

    def __init__(self, memories: Memories) -> None:
        self.graph = memories.graph

    def _fragment(self, site: int, tile: Ref, index: Index) -> Real:
        lane = self.graph.pure("given", "int", (), 0, "lane")
        return Real(self.graph, tile.read(site, tile.address(index) + Sum(self.graph, {lane: 16}), 8)[0].node.inputs[0])

    def _words(self, whole: Real) -> Index:
        return tuple(symbol(self.graph, self.graph.pure("part", "int", [whole.node], 0, i)) for i in range(4)) * 2

    def load_a(self, site: int, mask: Any, tile: Ref, index: Index) -> Index:
        return self._words(self._fragment(site, tile, index))

    load_a_transposed = load_a

    def load_b(self, site: int, mask: Any, tile: Ref, index: Index, transposed: bool) -> Real:
        return self._fragment(site, tile, index)

    def elements(self, site: int, mask: Any, array: Ref, count: int) -> list[Any]:
        return [array.load(site, mask, (i,)) for i in range(count)]

    def mma(self, site: int, mask: Any, acc: Ref, a: Any, b: Real) -> None:
        words = a if isinstance(a, tuple) else self.elements(site, mask, a, 4)
        node = self.graph.emit("mma", "float32", nodes_of((words[:4], b, self.elements(site, mask, acc, 8))))
        node.words = 8
        for i in range(8):
            acc.store(site, mask, (i,), Real(self.graph, self.graph.emit("part", "float32", [node], 0)))

    def as_operand(self, site: int, mask: Any, acc: Ref, dtype: str = "") -> Index:
        values = self.elements(site, mask, acc, 8)
        return tuple(operation(self.graph, "max", "int", values[i : i + 2], 1, "pack") for i in range(0, 8, 2)) * 2

    def store_accumulator(self, site: int, mask: Any, tile: Ref, index: Index, acc: Ref) -> None:
        values = tuple(self.elements(site, mask, acc, 8))
        for i in range(0, 8, 2):
            tile.write(site, tile.address(index) + 16 * i, values[i : i + 2])

    def load_accumulator(self, site: int, mask: Any, acc: Ref, tile: Ref, index: Index) -> None:
        for i in range(0, 8, 2):
            acc.store_wide(site, mask, (i,), tile.read(site, tile.address(index) + 16 * i, 2))
