"""The primitives of `fa_course.hardware.hopper`. A kernel that calls one runs on a `machine.hopper.block.Block`."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from fa_course.emulator.machine.hopper import products
from fa_course.emulator.translate.cuda_rules import array_kind, full_index
from fa_course.emulator.translate.expressions import Expressions
from fa_course.emulator.translate.kinds import NONE, NOTHING, UINT32, ArrayKind, MapKind, Value, unsupported
from fa_course.emulator.translate.registry import RULES, Rule
from fa_course.hardware.hopper.products import WIDTHS

HALVES = ("float16", "bfloat16")
SUMS = frozenset(["<local>", "<accumulator>"])


def primitive(function: Callable[..., Value]) -> Rule:
    """Register the rule for the primitive that the function is named after."""
    name = function.__name__.removeprefix("_")

    @wraps(function)
    def noted(t: Expressions, *args: Value, **keywords: Value) -> Value:
        t.program.hopper_primitives[name] = None
        t.cost += 10
        return function(t, *args, **keywords)

    RULES[f"hardware.hopper.{name}"] = noted
    return noted


def _call(t: Expressions, method: str, *arguments: Any) -> Value:
    return Value(f"batch.{method}({t.site()}, m, {', '.join(map(str, arguments))})", NONE)


def _barrier(t: Expressions, barriers: Value, index: Value) -> str:
    if array_kind(barriers).dtype != "uint64":
        raise unsupported(f"mbarriers are a shared uint64 array, not {barriers.kind}.")
    return f"{barriers.code}, {full_index(t, barriers, index)}"


@primitive
def _init_barrier(t: Expressions, barriers: Value, index: Value, arrivals: Value) -> Value:
    return _call(t, "barriers.init", _barrier(t, barriers, index), t.integer(arrivals))


@primitive
def _arrive(t: Expressions, barriers: Value, index: Value) -> Value:
    return _call(t, "barriers.arrive", _barrier(t, barriers, index))


@primitive
def _arrive_expecting(t: Expressions, barriers: Value, index: Value, n_bytes: Value) -> Value:
    return _call(t, "barriers.arrive", _barrier(t, barriers, index), t.integer(n_bytes))


@primitive
def _wait_phase(t: Expressions, barriers: Value, index: Value, phase: Value) -> Value:
    return _call(t, "barriers.wait", _barrier(t, barriers, index), t.integer(phase))


@primitive
def _proxy_fence(t: Expressions) -> Value:
    return Value("batch.proxy_fence(m)", NONE)


@primitive
def _sync_group(t: Expressions, name: Value, threads: Value) -> Value:
    return _call(t, "meetings.sync_group", t.integer(name), t.integer(threads))


def _constant(name: str, value: Value, allowed: range | tuple[int, ...], spelt: str) -> int:
    known = getattr(value.kind, "value", None)
    if type(known) is not int or value.kind.computed or known not in allowed:
        fix = "Numba does no arithmetic on it: work it out outside the kernel, and use that name."
        raise unsupported(f"{name} takes a constant, {spelt}.", fix * (known is None or known in allowed))
    return known


def _move_registers(t: Expressions, name: str, count: Value) -> Value:
    return _call(
        t, "pool.move", repr(name), _constant(name, count, range(24, 257, 8), "a multiple of 8 from 24 to 256")
    )


@primitive
def _release_registers(t: Expressions, count: Value) -> Value:
    return _move_registers(t, "release_registers", count)


@primitive
def _claim_registers(t: Expressions, count: Value) -> Value:
    return _move_registers(t, "claim_registers", count)


def _tile(tile: Value) -> str:
    if array_kind(tile).ndim != 3:
        raise unsupported(f"a swizzled tile has the shape (strips, rows, line), and this is {tile.kind}.")
    return tile.code


def _in_map(t: Expressions, tensor_map: Value, corner: Value, tile: Value) -> str:
    kind = tensor_map.kind
    if not isinstance(kind, MapKind) or kind.dtype != array_kind(tile).dtype:
        fix = "Pass the kernel TensorMap(array, rows), for an array of the tile's type."
        raise unsupported(f"a copy of {tile.kind} needs a TensorMap of that type, not {kind}.", fix)
    code, length = t.integers(corner)
    if length != kind.ndim:
        raise unsupported(f"a corner in {kind} has {kind.ndim} integers, not {length}.")
    return f"{tensor_map.code}, {code}"


@primitive
def _copy_tile_in(
    t: Expressions, tile: Value, tensor_map: Value, corner: Value, barriers: Value, index: Value
) -> Value:
    return _call(t, "engine.copy_in", _tile(tile), _in_map(t, tensor_map, corner, tile), _barrier(t, barriers, index))


@primitive
def _copy_tile_out(t: Expressions, tensor_map: Value, corner: Value, tile: Value) -> Value:
    place = _in_map(t, tensor_map, corner, tile)
    t.program.written |= tensor_map.kind.origins
    return _call(t, "engine.copy_out", place, _tile(tile))


@primitive
def _add_tile_out(t: Expressions, tensor_map: Value, corner: Value, tile: Value) -> Value:
    if array_kind(tile).dtype != "float32":
        raise unsupported(f"add_tile_out takes a tile of float32, not {tile.kind}.")
    place = _in_map(t, tensor_map, corner, tile)
    t.program.written |= tensor_map.kind.origins
    return _call(t, "engine.copy_out", place, _tile(tile), True)


@primitive
def _wait_tiles_out(t: Expressions) -> Value:
    return Value("batch.engine.wait_out(m)", NONE)


def _halves(name: str, array: Value) -> str:
    if array_kind(array).dtype not in HALVES:
        raise unsupported(f"{name} takes an array of float16 or bfloat16, not {array.kind}.")
    return array.kind.dtype


@primitive
def _load_word(t: Expressions, array: Value, index: Value) -> Value:
    _halves("load_word", array)
    operands = f"{t.site('pair')}, m, {array.code}, {full_index(t, array, index)}"
    return Value(f"{t.program.constant(products.load_word)}({operands})", UINT32)


@primitive
def _round_pair(t: Expressions, like: Value, first: Value, second: Value) -> Value:
    operands = f"'{_halves('round_pair', like)}', {t.cast(first, 'float32').code}, {t.cast(second, 'float32').code}"
    return Value(f"{t.program.constant(products.round_pair)}(threads.size, {operands})", UINT32)


@primitive
def _accumulator(t: Expressions, columns: Value) -> Value:
    count = _constant("accumulator", columns, WIDTHS, f"one of {WIDTHS}") // 2
    t.program.local_elements += count
    return Value(f"LocalArray(threads, m, ({count},), np.dtype('float32'))", ArrayKind("float32", 1, SUMS))


def _sums(acc: Value) -> str:
    if array_kind(acc).origins != SUMS:
        raise unsupported("a product takes its sums from accumulator(columns), and not from another array.")
    return acc.code


def _operands(t: Expressions, acc: Value, a: Value, b: Value, add: Value) -> str:
    in_words = (array_kind(a).ndim, a.kind.dtype) == (1, "uint32")
    if _halves("a product", b) != a.kind.dtype and not in_words:
        raise unsupported(f"a product takes two tiles of one type, or words and a tile, not {a.kind} and {b.kind}.")
    return f"{_sums(acc)}, {a.code if in_words else _tile(a)}, {_tile(b)}, {t.truth(add).code}"


@primitive
def _start_product(t: Expressions, acc: Value, a: Value, b: Value, add: Value) -> Value:
    return _call(t, "products.start", _operands(t, acc, a, b, add))


@primitive
def _start_product_transposed(t: Expressions, acc: Value, a: Value, b: Value, add: Value, depth: Value) -> Value:
    return _call(t, "products.start", _operands(t, acc, a, b, add), t.integer(depth))


@primitive
def _start_product_left_transposed(t: Expressions, acc: Value, a: Value, b: Value, add: Value) -> Value:
    _tile(a)
    return _call(t, "products.start", _operands(t, acc, a, b, add), None, True)


@primitive
def _finish_product(t: Expressions, acc: Value, pending: Value) -> Value:
    return _call(t, "products.finish", _sums(acc), t.truth(pending).code)


@primitive
def _hold_words(t: Expressions, words: Value) -> Value:
    """Only the compiler needs it."""
    if (array_kind(words).ndim, words.kind.dtype) != (1, "uint32"):
        raise unsupported(f"hold_words takes a local uint32 array, not {words.kind}.")
    return NOTHING
