"""The types of values in a kernel, and Numba's rule for a variable that is given two of them."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fa_course.emulator.errors import KernelError

FLOATS = ("float16", "bfloat16", "float32", "float64")
DTYPES = frozenset(["bool", *FLOATS, *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))])


@dataclass(frozen=True)
class Scalar:
    dtype: str
    value: Any = None  # if it is known before the kernel runs
    computed: bool = False  # known to us, but worked out in the kernel, so that Numba sees no constant in it
    chosen: bool = False  # a float64 that the author asked for, by a cast or with a float64 array

    @property
    def is_float(self) -> bool:
        return self.dtype in FLOATS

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
    origins: frozenset[str]  # the kernel parameters that it may be part of, or "<shared>", "<local>" or "<constant>"

    @property
    def element(self) -> Scalar:
        return Scalar(self.dtype, chosen=self.dtype == "float64")

    def __str__(self) -> str:
        return f"a {self.ndim}-D {self.dtype} array"


@dataclass(frozen=True)
class RangeKind:
    """At run time, a range is the tuple (start, stop, step)."""

    dtype: str
    known: range | None = None

    def __str__(self) -> str:
        return "a range"


@dataclass(frozen=True)
class FragmentKind:
    transposed: bool

    def __str__(self) -> str:
        return f"a fragment from load_b{'_transposed' * self.transposed}"


@dataclass(frozen=True)
class DType:
    """A type used as a value, such as `float32`."""

    dtype: str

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


Kind = Scalar | TupleKind | ArrayKind | RangeKind | FragmentKind | DType | Builtin | Static
BOOL, INT32, INT64, UINT32, FLOAT32 = (Scalar(name) for name in ("bool", "int32", "int64", "uint32", "float32"))
NONE = Static(None)


class Value(NamedTuple):
    """A translated expression."""

    code: str
    kind: Any
    is_product: bool = False  # of two floats, so that an addition can fuse with it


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
    return kind


def unify(a: Kind, b: Kind, what: str) -> Kind:
    """The type of something that is `a` on one path and `b` on another."""
    match a, b:
        case Scalar(), Scalar():
            same = a == b and not a.is_float
            return a if same else Scalar(promote(a.dtype, b.dtype), chosen=a.chosen or b.chosen)
        case TupleKind(), TupleKind() if len(a.items) == len(b.items):
            return replace(a, items=tuple(unify(x, y, what) for x, y in zip(a.items, b.items, strict=True)))
        case ArrayKind(), ArrayKind() if (a.dtype, a.ndim) == (b.dtype, b.ndim):
            return replace(a, origins=a.origins | b.origins)
        case RangeKind(), RangeKind():
            return RangeKind(promote(a.dtype, b.dtype))
    if a != b:
        raise unsupported(f"{what} is {a} on one path and {b} on another.", "Give it one type, or use two variables.")
    return a
