"""The primitives of `fa_course.hardware`."""

from dataclasses import replace

from fa_course.emulator.translate.cuda_rules import array_kind, full_index, mark_written
from fa_course.emulator.translate.expressions import Expressions
from fa_course.emulator.translate.kinds import (
    NONE,
    UINT32,
    ArrayKind,
    FragmentKind,
    RangeKind,
    TupleKind,
    Value,
    unsupported,
)  # fmt: skip
from fa_course.emulator.translate.registry import rule

LEFT_OPERAND = TupleKind((UINT32,) * 8)


@rule("hardware.unroll")
def _unroll(t: Expressions, loop_range: Value) -> Value:
    if not isinstance(loop_range.kind, RangeKind):
        raise unsupported(f"unroll takes a range, not {loop_range.kind}.")
    return loop_range


@rule("hardware.view")
def _view(t: Expressions, array: Value, index: Value, shape: Value) -> Value:
    sizes, ndim = t.integers(shape)
    t.cost += 10
    return Value(f"{array.code}.carve(m, {full_index(t, array, index)}, {sizes})", replace(array.kind, ndim=ndim))


def _wide(t: Expressions, array: Value, index: Value) -> str:
    """The index of an access of several elements."""
    if not array_kind(array).ndim:
        raise unsupported("a wide load or store needs an array with at least one axis.")
    return full_index(t, array, index)


def _load_wide(t: Expressions, site: str, array: Value, index: Value, count: int) -> Value:
    code = f"{array.code}.load_wide({site}, m, {_wide(t, array, index)}, {count})"
    return Value(code, TupleKind((array.kind.element,) * count))


def _store_wide(t: Expressions, site: str, array: Value, index: Value, values: list[Value]) -> Value:
    mark_written(t, array)
    items = t.pack([t.cast(value, array.kind.dtype) for value in values])
    return Value(f"{array.code}.store_wide({site}, m, {_wide(t, array, index)}, {items.code})", NONE)


@rule("hardware.load16")
def _load16(t: Expressions, array: Value, index: Value) -> Value:
    return _load_wide(t, t.site("vector"), array, index, 128 // array_kind(array).element.bits)


@rule("hardware.load_pair")
def _load_pair(t: Expressions, array: Value, index: Value) -> Value:
    return _load_wide(t, t.site("pair"), array, index, 2)


@rule("hardware.store16")
def _store16(t: Expressions, array: Value, index: Value, values: Value) -> Value:
    count = 128 // array_kind(array).element.bits
    if isinstance(values.kind, ArrayKind) and values.kind.ndim == 1:
        code = f"tensor_cores.elements({t.site()}, m, {values.code}, {count})"
        values = Value(code, TupleKind((values.kind.element,) * count))
    items = t.unpack(values)
    if len(items) != count:
        raise unsupported(f"store16 takes {count} values for {array.kind}, not {len(items)}.")
    return _store_wide(t, t.site("vector"), array, index, items)


@rule("hardware.store_pair")
def _store_pair(t: Expressions, array: Value, index: Value, first: Value, second: Value) -> Value:
    return _store_wide(t, t.site("pair"), array, index, [first, second])


@rule("hardware.copy_async")
def _copy_async(t: Expressions, to: Value, to_index: Value, source: Value, source_index: Value) -> Value:
    return _start_copy(t, 16, to, to_index, source, source_index)


@rule("hardware.copy_word_async")
def _copy_word_async(t: Expressions, to: Value, to_index: Value, source: Value, source_index: Value) -> Value:
    return _start_copy(t, 4, to, to_index, source, source_index)


def _start_copy(t: Expressions, size: int, to: Value, to_index: Value, source: Value, source_index: Value) -> Value:
    mark_written(t, to)
    places = f"{to.code}, {_wide(t, to, to_index)}, {source.code}, {_wide(t, source, source_index)}"
    return Value(f"batch.copies.start({t.site('copy_async')}, m, {size}, {places})", NONE)


@rule("hardware.commit_copies")
def _commit_copies(t: Expressions) -> Value:
    return Value("batch.copies.commit(m)", NONE)


@rule("hardware.wait_copies")
def _wait_copies(t: Expressions, pending: Value) -> Value:
    return Value(f"batch.copies.wait(m, {t.integer(pending)})", NONE)


@rule("hardware.exp2")
def _exp2(t: Expressions, x: Value) -> Value:
    t.cost += 5
    return t.result(f"flush(np.exp2({t.cast(x, 'float32').code}))", "float32", x)


@rule("hardware.reciprocal")
def _reciprocal(t: Expressions, x: Value) -> Value:
    return t.result(f"flush(1 / flush({t.cast(x, 'float32').code}))", "float32", x)


def _tile(t: Expressions, tile: Value, index: Value, dtype: str) -> str:
    if array_kind(tile).ndim < 2 or tile.kind.dtype.removeprefix("b") != dtype:  # bfloat16 goes where float16 does
        raise unsupported(f"this takes a shared {dtype} array with at least 2 axes, not {tile.kind}.")
    t.program.uses_tensor_cores = True
    t.cost += 150
    return f"{tile.code}, {full_index(t, tile, index)}"


def _accumulator(acc: Value) -> str:
    if (array_kind(acc).ndim, acc.kind.dtype) != (1, "float32"):
        raise unsupported(f"an accumulator is a 1-D local array of 8 float32, not {acc.kind}.")
    return acc.code


@rule("hardware.load_a")
def _load_a(t: Expressions, tile: Value, index: Value) -> Value:
    return Value(f"tensor_cores.load_a({t.site('fragment')}, m, {_tile(t, tile, index, 'float16')})", LEFT_OPERAND)


@rule("hardware.load_a_transposed")
def _load_a_transposed(t: Expressions, tile: Value, index: Value) -> Value:
    operands = f"{t.site('fragment')}, m, {_tile(t, tile, index, 'float16')}"
    return Value(f"tensor_cores.load_a_transposed({operands})", LEFT_OPERAND)


def _right_operand(t: Expressions, tile: Value, index: Value, transposed: bool) -> Value:
    code = f"tensor_cores.load_b({t.site('fragment')}, m, {_tile(t, tile, index, 'float16')}, {transposed})"
    return Value(code, FragmentKind(transposed))


@rule("hardware.load_b")
def _load_b(t: Expressions, tile: Value, index: Value) -> Value:
    return _right_operand(t, tile, index, False)


@rule("hardware.load_b_transposed")
def _load_b_transposed(t: Expressions, tile: Value, index: Value) -> Value:
    return _right_operand(t, tile, index, True)


@rule("hardware.mma")
def _mma(t: Expressions, acc: Value, a: Value, b: Value) -> Value:
    in_array = isinstance(a.kind, ArrayKind) and (a.kind.dtype, a.kind.ndim) == ("uint32", 1)
    if not in_array and str(a.kind) != str(LEFT_OPERAND):
        raise unsupported(f"mma takes its left operand from load_a or as_operand, not {a.kind}.")
    if not isinstance(b.kind, FragmentKind):
        raise unsupported(f"mma takes its right operand from load_b or load_b_transposed, not {b.kind}.")
    mark_written(t, acc)
    t.cost += 150
    return Value(f"tensor_cores.mma({t.site()}, m, {_accumulator(acc)}, {a.code}, {b.code})", NONE)


@rule("hardware.as_operand")
def _as_operand(t: Expressions, acc: Value) -> Value:
    t.cost += 150
    return Value(f"tensor_cores.as_operand({t.site()}, m, {_accumulator(acc)})", LEFT_OPERAND)


@rule("hardware.as_operand_like")
def _as_operand_like(t: Expressions, acc: Value, tile: Value) -> Value:
    if array_kind(tile).dtype not in ("float16", "bfloat16"):
        raise unsupported(f"as_operand_like takes a float16 or bfloat16 tile, not {tile.kind}.")
    t.cost += 150
    return Value(f"tensor_cores.as_operand({t.site()}, m, {_accumulator(acc)}, '{tile.kind.dtype}')", LEFT_OPERAND)


@rule("hardware.store_accumulator")
def _store_accumulator(t: Expressions, tile: Value, index: Value, acc: Value) -> Value:
    operands = f"{_tile(t, tile, index, 'float32')}, {_accumulator(acc)}"
    return Value(f"tensor_cores.store_accumulator({t.site('fragment')}, m, {operands})", NONE)


@rule("hardware.load_accumulator")
def _load_accumulator(t: Expressions, acc: Value, tile: Value, index: Value) -> Value:
    mark_written(t, acc)
    operands = f"{_accumulator(acc)}, {_tile(t, tile, index, 'float32')}"
    return Value(f"tensor_cores.load_accumulator({t.site('fragment')}, m, {operands})", NONE)
