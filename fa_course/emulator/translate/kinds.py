"""The types of values in a kernel, and Numba's rule for a variable that is given two of them."""

import ast
from dataclasses import dataclass, field, replace
from enum import Enum
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from fa_course.emulator.errors import KernelError

FLOATS = ("float16", "bfloat16", "float32", "float64")
COMPLEX = ("complex64", "complex128")
DTYPES = frozenset(["bool", *FLOATS, *COMPLEX, *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))])


@dataclass(frozen=True)
class Scalar:
    dtype: str
    value: Any = None  # if it is known before the kernel runs
    computed: bool = False  # known to us, but worked out in the kernel, so that Numba sees no constant in it
    chosen: bool = False  # a float64 that the author asked for, by a cast or with a float64 array
    looked_up: bool = False  # a constant from a named tuple or from `len`, in which Numba sees no literal

    @property
    def is_float(self) -> bool:
        return self.dtype in FLOATS

    @property
    def is_complex(self) -> bool:
        return self.dtype in COMPLEX

    @property
    def is_integer(self) -> bool:
        return self.dtype[0] in "iu"

    @property
    def is_unsigned(self) -> bool:
        return self.dtype[0] == "u"

    @property
    def is_narrow_float(self) -> bool:
        return self.dtype in ("float16", "bfloat16", "float32")

    @property
    def bits(self) -> int:
        return 8 * np.dtype(self.dtype).itemsize

    def __str__(self) -> str:
        return self.dtype


@dataclass(frozen=True)
class TupleKind:
    items: tuple["Kind", ...]
    fields: tuple[str, ...] = ()  # of a named tuple

    def __str__(self) -> str:
        return f"a tuple of ({', '.join(map(str, self.items))})"


@dataclass(frozen=True)
class ArrayKind:
    dtype: str
    ndim: int
    origins: frozenset[
        str
    ]  # the parameters that it may be part of, or "<shared>", "<local>", "<constant>", "<captured>"

    @property
    def element(self) -> Scalar:
        return Scalar(self.dtype, chosen=self.dtype == "float64")

    def __str__(self) -> str:
        return f"a {self.ndim}-D {self.dtype} array"


@dataclass(frozen=True)
class MapKind:
    """At run time, a `TensorMap` is the tuple (array, rows)."""

    dtype: str
    ndim: int
    origins: frozenset[str]

    def __str__(self) -> str:
        return f"a TensorMap of a {self.ndim}-D {self.dtype} array"


@dataclass(frozen=True)
class RangeKind:
    """At run time, a range is the tuple (start, stop, step)."""

    dtype: str
    known: range | None = None

    def __str__(self) -> str:
        return "a range"


@dataclass(frozen=True)
class OptionalKind:
    """A value or None. At run time it is the tuple (whether there is a value, the value)."""

    inner: "Kind"

    def __str__(self) -> str:
        return f"{self.inner} or None"


@dataclass(frozen=True)
class MemberKind:
    """A member of an enum. At run time it is its value."""

    enum: type[Enum]
    inner: Scalar

    def __str__(self) -> str:
        return f"a member of `{self.enum.__name__}`"


@dataclass(frozen=True)
class FlatKind:
    """`array.flat`. At run time it is the array."""

    array: ArrayKind

    def __str__(self) -> str:
        return f"the `.flat` of {self.array}"


@dataclass(frozen=True)
class GeneratorsKind:
    """The states of `numba.cuda.random`. At run time they are an array with two words in each row."""

    array: ArrayKind

    def __str__(self) -> str:
        return "an array of random generators' states"


@dataclass(frozen=True)
class Nested:
    """A function that Numba inlines: a `def` or `lambda` inside `function`, or a loop of library.py."""

    function: FunctionType
    definition: ast.FunctionDef
    file: str
    depth: int = 0  # how many functions enclose it
    defaults: tuple["Kind", ...] = ()

    def __str__(self) -> str:
        return f"the function `{self.definition.name}`"


@dataclass(frozen=True)
class FragmentKind:
    transposed: bool

    def __str__(self) -> str:
        return f"a fragment from load_b{'_transposed' * self.transposed}"


@dataclass(frozen=True)
class DType:
    """A type used as a value, such as `float32`."""

    dtype: str
    is_class: bool = field(default=True, compare=False)  # as `np.float32` is, and `x.dtype` is not

    def __str__(self) -> str:
        return f"the type {self.dtype}"


@dataclass(frozen=True)
class Builtin:
    """A function or namespace that the emulator knows, by a dotted name such as "cuda.shared.array"."""

    name: str

    def __str__(self) -> str:
        return f"`{self.name}`"


@dataclass(frozen=True)
class Static:
    """None, a string, a module or a function: something that exists only while compiling."""

    value: Any

    def __str__(self) -> str:
        return f"`{getattr(self.value, '__name__', self.value)}`"


Kind = (
    Scalar
    | TupleKind
    | ArrayKind
    | MapKind
    | RangeKind
    | FragmentKind
    | DType
    | Builtin
    | Static
    | OptionalKind
    | MemberKind
    | FlatKind
    | GeneratorsKind
    | Nested
)
BOOL, INT32, INT64, UINT32, FLOAT32 = (Scalar(name) for name in ("bool", "int32", "int64", "uint32", "float32"))
NONE = Static(None)


class Value(NamedTuple):
    """A translated expression."""

    code: str
    kind: Any
    is_product: bool = False  # of two floats, so that an addition can fuse with it
    was_optional: bool = False  # Numba takes such a value in arithmetic, but not everywhere


NOTHING = Value("None", NONE)


def unsupported(message: str, fix: str = "") -> KernelError:
    return KernelError("unsupported", message, fix)


def promote(*dtypes: str) -> str:
    """The narrowest type that holds them all. On types, unlike on Python numbers, NumPy and Numba agree."""
    if "bfloat16" in dtypes and len(set(dtypes)) > 1:  # NumPy has no rule for it
        dtypes = tuple("float32" if dtype == "bfloat16" else dtype for dtype in dtypes)
    return np.result_type(*dtypes).name


def forget_value(kind: Kind) -> Kind:
    """The same type, for a value that is no longer a constant."""
    match kind:
        case Scalar():
            return Scalar(kind.dtype, chosen=kind.chosen)
        case TupleKind():
            return replace(kind, items=tuple(map(forget_value, kind.items)))
        case RangeKind():
            return RangeKind(kind.dtype)
        case MemberKind():
            return MemberKind(kind.enum, Scalar(kind.inner.dtype))
    return kind


def unify(a: Kind, b: Kind, what: str) -> Kind:
    """The type of something that is `a` on one path and `b` on another."""
    match a, b:
        case Scalar(), Scalar():
            same = a == b and not (a.is_float or a.is_complex)
            return a if same else Scalar(promote(a.dtype, b.dtype), chosen=a.chosen or b.chosen)
        case TupleKind(), TupleKind() if len(a.items) == len(b.items):
            return replace(a, items=tuple(unify(x, y, what) for x, y in zip(a.items, b.items, strict=True)))
        case ArrayKind(), ArrayKind() if (a.dtype, a.ndim) == (b.dtype, b.ndim):
            return replace(a, origins=a.origins | b.origins)
        case MapKind(), MapKind() if (a.dtype, a.ndim) == (b.dtype, b.ndim):
            return replace(a, origins=a.origins | b.origins)
        case RangeKind(), RangeKind():
            return RangeKind(promote(a.dtype, b.dtype))
        case MemberKind(), MemberKind() if a.enum is b.enum:
            return forget_value(a)
        case (OptionalKind(), _) | (_, OptionalKind()) | (Static(None), _) | (_, Static(None)):
            values = [kind.inner if isinstance(kind, OptionalKind) else kind for kind in (a, b) if kind != NONE]
            if values and all(isinstance(kind, Scalar | TupleKind | ArrayKind) for kind in values):
                return OptionalKind(forget_value(unify(values[0], values[-1], what)))
    if a != b:
        raise unsupported(f"{what} is {a} on one path and {b} on another.", "Give it one type, or use two variables.")
    return a
