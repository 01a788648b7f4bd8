"""`numba.cuda`: positions, arrays, barriers, warp-level calls, atomics, bit tricks and random numbers."""

import math
from functools import partial
from typing import Any

import numpy as np

from fa_course.emulator.errors import KernelError
from fa_course.emulator.machine.atomics import OPERATIONS
from fa_course.emulator.translate.expressions import Expressions
from fa_course.emulator.translate.kinds import (
    BOOL,
    DTYPES,
    INT32,
    INT64,
    NONE,
    NOTHING,
    UINT32,
    ArrayKind,
    DType,
    GeneratorsKind,
    Scalar,
    Static,
    TupleKind,
    Value,
    forget_value,
    unsupported,
)  # fmt: skip
from fa_course.emulator.translate.registry import RULES, Rule, rule

LARGEST_LOCAL_BYTES = 512 * 1024
SHAPE_FIX = (
    "Numba does no arithmetic on it and takes no argument for it: work it out outside the kernel, as in "
    "`PADDED = TILE + 1`, and use that name."
)


def define(name: str, function: Rule, how: str) -> None:
    """Add one of a family of rules, whose function takes the member's name first."""
    RULES[name] = partial(function, how)


def array_kind(value: Value) -> ArrayKind:
    if not isinstance(value.kind, ArrayKind):
        raise unsupported(f"an array is needed here, not {value.kind}.")
    return value.kind


def dtype_of(value: Value, fix: str = "") -> np.dtype:
    """A type, which may be given by its name."""
    match value.kind:
        case DType(dtype=name) | Static(value=str() as name) if name in DTYPES:
            return np.dtype(name)
    raise unsupported(f"a dtype must be a type such as float32, not {value.kind}.", fix)


def full_index(t: Expressions, array: Value, index: Value) -> str:
    code, length = t.integers(index)
    if length != array_kind(array).ndim:
        raise unsupported(f"{array.kind} needs {array.kind.ndim} indices here, not {length}.")
    return code


def mark_written(t: Expressions, array: Value) -> None:
    if "<constant>" in array_kind(array).origins:
        raise unsupported("an array from outside the kernel is a read-only constant.", "Pass it as an argument.")
    if "<captured>" in array.kind.origins:
        raise unsupported(
            "the emulator cannot write to a device array from outside the kernel.", "Pass it as an argument."
        )
    t.program.written |= array.kind.origins


def _per_axis(t: Expressions, ndim: Value, template: str) -> Value:
    if getattr(ndim.kind, "value", None) not in (1, 2, 3):
        raise unsupported("the number of axes must be the constant 1, 2 or 3.")
    axes = [Value(template.format(axis), INT64) for axis in range(ndim.kind.value)]
    return axes[0] if len(axes) == 1 else t.pack(axes)


@rule("cuda.grid")
def _grid(t: Expressions, ndim: Value) -> Value:
    return _per_axis(t, ndim, "(threads.block_index[{0}] * threads.block[{0}] + threads.thread_index[{0}])")


@rule("cuda.gridsize")
def _gridsize(t: Expressions, ndim: Value) -> Value:
    return _per_axis(t, ndim, "(threads.grid[{0}] * threads.block[{0}])")


def _declaration(t: Expressions, shape: Value, dtype: Value, alignment: Value) -> tuple[tuple[int, ...], np.dtype, int]:
    sizes: Any = shape.kind.items if isinstance(shape.kind, TupleKind) else (shape.kind,)
    if not all(isinstance(n, Scalar) and n.is_integer and n.value is not None and not n.computed for n in sizes):
        raise unsupported("the shape of a shared or local array must be a constant.", SHAPE_FIX)
    if any(size.value < 0 for size in sizes):
        raise unsupported("the shape of a shared or local array cannot be negative.")
    if any(size.looked_up or size.dtype != "int64" for size in sizes):
        t.wont_compile("a shape that comes from a cast, a NumPy integer, a named tuple or `len`", SHAPE_FIX)
    element = dtype_of(dtype, "Give the shape as one tuple and then the type, as in `((8, 8), float32)`.")
    boundary = element.itemsize if alignment.kind == NONE else getattr(alignment.kind, "value", None)
    if not isinstance(boundary, int) or boundary <= 0 or boundary & (boundary - 1):
        raise unsupported("an array's alignment must be a constant power of two.")
    return tuple(size.value for size in sizes), element, max(boundary, element.itemsize)


@rule("cuda.shared.array")
def _shared_array(t: Expressions, shape: Value, dtype: Value, alignment: Value = NOTHING) -> Value:
    sizes, element, boundary = _declaration(t, shape, dtype, alignment)
    program, kind = t.program, ArrayKind(element.name, len(sizes), frozenset(["<shared>"]))
    program.finest_shared = min(program.finest_shared, element.itemsize)
    if sizes == (0,):
        program.dynamic_alignment = max(program.dynamic_alignment, boundary)
        return Value(f"batch.dynamic_shared({program.constant(element)})", kind)
    start = program.place_shared((t.function, t.node, sizes, element), math.prod(sizes) * element.itemsize, boundary)
    return Value(f"batch.shared({start}, {sizes}, {program.constant(element)})", kind)


@rule("cuda.local.array")
def _local_array(t: Expressions, shape: Value, dtype: Value, alignment: Value = NOTHING) -> Value:
    sizes, element, _ = _declaration(t, shape, dtype, alignment)
    if math.prod(sizes) * element.itemsize > LARGEST_LOCAL_BYTES:
        raise KernelError("launch", "a thread has at most 512 KiB of local memory.", "Use a smaller local array.")
    t.program.local_elements += math.prod(sizes)
    t.cost += 5
    kind = ArrayKind(element.name, len(sizes), frozenset(["<local>"]))
    return Value(f"LocalArray(threads, m, {sizes}, {t.program.constant(element)})", kind)


@rule("cuda.const.array_like")
def _constant_array(t: Expressions, ndarray: Value) -> Value:
    if array_kind(ndarray).origins != {"<constant>"}:
        raise unsupported("cuda.const.array_like takes a NumPy array defined outside the kernel.")
    return ndarray


@rule("cuda.syncthreads")
def _syncthreads(t: Expressions) -> Value:
    return Value(f"sync.syncthreads(threads, {t.site()}, m)", NONE)


def _syncthreads_vote(how: str, t: Expressions, predicate: Value) -> Value:
    if not t.scalar(predicate).is_integer:
        t.wont_compile(f"`cuda.syncthreads_{how}` of a {predicate.kind}", "Pass an integer, as in `int32(x > 0)`.")
    return Value(f"sync.syncthreads_vote(threads, {t.site()}, m, '{how}', {t.truth(predicate).code})", INT32)


@rule("cuda.syncwarp")
def _syncwarp(t: Expressions, mask: Value | None = None) -> Value:
    return Value(f"sync.syncwarp(threads, {t.site()}, m, {'sync.FULL' if mask is None else t.integer(mask)})", NONE)


@rule("cuda.threadfence", "cuda.threadfence_block", "cuda.threadfence_system")
def _threadfence(t: Expressions) -> Value:
    return Value("sync.threadfence(threads, m)", NONE)


@rule("cuda.nanosleep")
def _nanosleep(t: Expressions, ns: Value) -> Value:
    return NOTHING


@rule("cuda.activemask")
def _activemask(t: Expressions) -> Value:
    return Value("sync.bits(m.lanes)", UINT32)


@rule("cuda.lanemask_lt")
def _lanemask_lt(t: Expressions) -> Value:
    return Value("((1 << threads.lane) - 1)", UINT32)


def _shuffle(how: str, t: Expressions, mask: Value, value: Value, operand: Value) -> Value:
    if t.scalar(value).dtype not in ("int32", "int64", "float32", "float64"):
        raise unsupported(f"Numba cannot shuffle a {value.kind}.", "Cast it to int32 or float32 first.")
    if t.scalar(mask).is_float:
        raise unsupported("a shuffle's first argument is the mask of lanes.", "Pass 0xFFFFFFFF, and then the value.")
    arguments = f"'{how}', {t.integer(mask)}, {value.code}, {t.integer(operand)}"
    return Value(f"sync.shuffle(threads, {t.site()}, m, {arguments})", forget_value(value.kind))


def _vote(how: str, t: Expressions, mask: Value, predicate: Value) -> Value:
    if t.scalar(predicate).is_float:
        t.wont_compile("a vote on a float", "Pass a condition, as in `x != 0`.")
    if t.scalar(mask).dtype == "bool":
        t.wont_compile("a vote whose mask is a bool", "Pass 0xFFFFFFFF, and then the condition.")
    code = f"sync.vote(threads, {t.site()}, m, '{how}', {t.integer(mask)}, {t.truth(predicate).code})"
    return Value(code, INT32 if how == "ballot" else BOOL)


def _match(how: str, t: Expressions, mask: Value, value: Value) -> Value:
    t.scalar(value)
    code = f"sync.match(threads, {t.site()}, m, '{how}', {t.integer(mask)}, {value.code})"
    return Value(code, INT32 if how == "any" else TupleKind((INT32, BOOL)))


def _atomic(how: str, t: Expressions, ary: Value, idx: Value, val: Value, expected: str = "0") -> Value:
    mark_written(t, ary)
    kind = ary.kind.element
    takes_floats = OPERATIONS.index(how) < OPERATIONS.index("exch")
    if (
        kind.bits < 32
        or kind.is_complex
        or (kind.is_float and not takes_floats)
        or (how in ("inc", "dec") and not kind.is_unsigned)
    ):
        raise unsupported(f"Numba has no cuda.atomic.{how} for {kind} arrays.")
    ary, idx = t.from_end(ary, idx)
    operands = f"{ary.code}, {full_index(t, ary, idx)}, {t.cast(val, kind.dtype).code}, {expected}"
    return Value(f"atomic({t.site('atomic')}, m, '{how}', {operands})", kind)


def _plain_atomic(how: str, t: Expressions, ary: Value, idx: Value, val: Value) -> Value:
    return _atomic(how, t, ary, idx, val)


@rule("cuda.atomic.cas")
def _cas(t: Expressions, ary: Value, idx: Value, old: Value, val: Value) -> Value:
    return _atomic("cas", t, ary, idx, val, t.cast(old, array_kind(ary).dtype).code)


@rule("cuda.atomic.compare_and_swap")
def _compare_and_swap(t: Expressions, ary: Value, old: Value, val: Value) -> Value:
    return _cas(t, ary, t.lift(0, ""), old, val)


@rule("cuda.selp")
def _selp(t: Expressions, condition: Value, a: Value, b: Value) -> Value:
    if t.scalar(a).dtype != t.scalar(b).dtype:
        raise unsupported(f"cuda.selp takes two values of one type, not {a.kind} and {b.kind}.", "Cast one of them.")
    if a.kind.bits < 16 or a.kind.dtype == "float16":
        t.wont_compile(f"`cuda.selp` of {a.kind} values", "Write `a if condition else b`.")
    return t.result(f"select({t.truth(condition).code}, {a.code}, {b.code})", a.kind.dtype, condition, a, b)


def _bit_trick(function: str, t: Expressions, x: Value) -> Value:
    code, kind = t.integer(x), Scalar("int8") if str(x.kind) == "bool" else x.kind
    if function == "reverse_bits":
        kind = Scalar("uint64" if kind.bits == 64 else "uint32")
    return t.result(f"{function}({code}, {kind.bits})", "uint32" if function == "first_set_bit" else kind.dtype, x)


@rule(*(f"cuda.ld{hint}" for hint in ("ca", "cg", "cs", "lu", "cv")))
def _hinted_load(t: Expressions, array: Value, i: Value) -> Value:
    array_kind(array)
    array, i = t.from_end(array, i)
    return t.element(array, full_index(t, array, i), 0)


@rule(*(f"cuda.st{hint}" for hint in ("cg", "cs", "wb", "wt")))
def _hinted_store(t: Expressions, array: Value, i: Value, value: Value) -> Value:
    mark_written(t, array)
    array, i = t.from_end(array, i)
    stored = t.cast(value, array.kind.dtype).code
    return Value(f"{array.code}.store({t.site()}, m, {full_index(t, array, i)}, {stored})", NONE)


def _random(how: str, t: Expressions, states: Value, index: Value) -> Value:
    if not isinstance(states.kind, GeneratorsKind):
        fix = "Make them with `numba.cuda.random.create_xoroshiro128p_states`."
        raise unsupported(f"the states of random generators are needed here, not {states.kind}.", fix)
    t.program.written |= states.kind.array.origins
    t.cost += 30
    arguments = f"{t.site()}, m, {states.code}, {t.cast(index, 'int64').code}"
    if how == "next":
        return Value(f"generators.next_word({arguments})", Scalar("uint64"))
    distribution, dtype = how.split("_")
    return Value(f"generators.{distribution}({arguments}, np.{dtype})", Scalar(dtype, chosen=dtype == "float64"))


for _how in ("next", "uniform_float32", "uniform_float64", "normal_float32", "normal_float64"):
    define(f"cuda.random.xoroshiro128p_{_how}", _random, _how)
for _how in ("count", "and", "or"):
    define(f"cuda.syncthreads_{_how}", _syncthreads_vote, _how)
for _how in ("index", "up", "down", "xor"):
    define("cuda.shfl_sync" if _how == "index" else f"cuda.shfl_{_how}_sync", _shuffle, _how)
for _how in ("all", "any", "eq", "ballot"):
    define(f"cuda.{_how}_sync", _vote, _how)
for _how in ("any", "all"):
    define(f"cuda.match_{_how}_sync", _match, _how)
for _how in set(OPERATIONS) - {"cas"}:
    define(f"cuda.atomic.{_how}", _plain_atomic, _how)
for _name, _how in {
    "popc": "count_bits",
    "clz": "leading_zeros",
    "ffs": "first_set_bit",
    "brev": "reverse_bits",
}.items():
    define(f"cuda.{_name}", _bit_trick, _how)
