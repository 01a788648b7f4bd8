"""Translates attributes and methods."""

from dataclasses import replace
from enum import EnumMeta
from types import ModuleType

import numpy as np

from fa_course.emulator.translate import advice, library, registry
from fa_course.emulator.translate.comparisons import Comparisons
from fa_course.emulator.translate.kinds import (
    INT32,
    INT64,
    ArrayKind,
    Builtin,
    DType,
    FlatKind,
    GeneratorsKind,
    MemberKind,
    RangeKind,
    Scalar,
    Static,
    TupleKind,
    Value,
    unsupported,
)  # fmt: skip

POSITIONS = {
    "cuda.threadIdx": "thread_index",
    "cuda.blockIdx": "block_index",
    "cuda.blockDim": "block",
    "cuda.gridDim": "grid",
}
RANGE_PARTS = ("start", "stop", "step")
RESHAPE_FIX = (
    "It needs a C file that Numba links only at a launch, not when it compiles ahead of one, as the course does. "
    "Reshape the array on the host, or use `fa_course.hardware.view`."
)


class Members(Comparisons):
    def attribute(self, owner: Value, name: str) -> Value:
        if isinstance(owner.kind, MemberKind) and name == "value":
            return self.read(owner.code, owner.kind.inner)
        owner = self.unwrap(owner)
        match owner.kind:
            case Builtin(name=parent) if parent in POSITIONS and name in ("x", "y", "z"):
                return Value(f"threads.{POSITIONS[parent]}[{'xyz'.index(name)}]", INT32)
            case Builtin(name=parent) if registry.is_known(f"{parent}.{name}"):
                return self.builtin(f"{parent}.{name}")
            case Builtin(name=parent) if (found := registry.real_object(f"{parent}.{name}")) is not None:
                return self.lift(found, f"{parent}.{name}")
            case Static(value=ModuleType() | EnumMeta() as namespace) if hasattr(namespace, name):
                return self.lift(getattr(namespace, name), f"{namespace.__name__}.{name}")
            case Static(value=np.finfo() | np.iinfo() as limits) if registry.scalar_kind(getattr(limits, name, None)):
                limit = self.lift(getattr(limits, name), name)
                return Value(limit.code, replace(limit.kind, computed=True))
            case TupleKind(fields=fields, items=items) if name in fields:
                kind = items[fields.index(name)]
                kind = replace(kind, looked_up=True) if isinstance(kind, Scalar) and kind.value is not None else kind
                return self.read(f"{owner.code}[{fields.index(name)}]", kind)
            case DType(dtype=dtype) if name == "type":
                return Value("None", DType(dtype))
            case RangeKind(dtype=dtype) if name in RANGE_PARTS:
                return Value(f"{owner.code}[{RANGE_PARTS.index(name)}]", Scalar(dtype))
            case Scalar(is_complex=True, bits=bits) if name in ("real", "imag"):
                return self.result(f"{owner.code}.{name}", f"float{bits // 2}", owner)
            case Scalar() if name in ("real", "imag"):
                return owner if name == "real" else self.number(0, replace(owner.kind, computed=True))
            case GeneratorsKind() if name == "size":
                return Value(f"{owner.code}.shape[0]", INT64)
            case GeneratorsKind() if name == "shape":
                return Value(f"{owner.code}.shape[:1]", TupleKind((INT64,)))
            case ArrayKind() if (value := self._array_attribute(owner, name)) is not None:
                return value
        known = registry.members(owner.kind.name) if isinstance(owner.kind, Builtin) else ["shape", "size"]
        raise unsupported(f"the emulator does not know `.{name}` of {owner.kind}.", advice.for_attribute(name, known))

    def _array_attribute(self, array: Value, name: str) -> Value | None:
        kind, itemsize = array.kind, np.dtype(array.kind.dtype).itemsize
        match name:
            case "shape" | "strides":
                code = f"{array.code}.{'shape' if name == 'shape' else 'byte_strides()'}"
                return Value(code, TupleKind((INT64,) * kind.ndim))
            case "size" | "nbytes":
                return Value(f"math.prod({array.code}.shape, start={1 if name == 'size' else itemsize})", INT64)
            case "ndim" | "itemsize":
                return self.number(kind.ndim if name == "ndim" else itemsize, replace(INT64, computed=name != "ndim"))
            case "dtype":
                return Value("None", DType(kind.dtype, is_class=False))
            case "T":
                return Value(f"{array.code}.transpose()", kind)
            case "flat":
                return Value(array.code, FlatKind(kind))
            case "real" if not kind.element.is_complex:
                return array
        return None

    def method(self, owner: Value, name: str, args: list[Value]) -> Value:
        kind = owner.kind
        match kind, name, args:
            case ArrayKind(), "reshape", [first, *others]:
                self.wont_compile("`reshape`", RESHAPE_FIX)
                shape, ndim = self.integers(self.pack(args) if others else first)
                return Value(f"{owner.code}.reshape(m, {shape})", replace(kind, ndim=ndim))
            case ArrayKind(), "ravel", []:
                self.wont_compile("`ravel`", "Write `x.flat[i]`, or ravel the array on the host.")
                return Value(f"{owner.code}.reshape(m, (-1,))", replace(kind, ndim=1))
            case ArrayKind(), "transpose", []:
                return self.attribute(owner, "T")
            case ArrayKind(), "view", [Value(kind=DType(dtype=dtype))] if kind.ndim and "<local>" not in kind.origins:
                self.program.finest_view = min(self.program.finest_view, np.dtype(dtype).itemsize)
                code = f"{owner.code}.reinterpret(m, {self.program.constant(np.dtype(dtype))})"
                return Value(code, replace(kind, dtype=dtype))
            case ArrayKind(), "fill", [value]:
                return self.inline(library.fill, owner, value)
            case ArrayKind(), "item", []:
                return self.inline(library.only_item, owner)
            case ArrayKind(), _, [] if (reduced := self.reduction(owner, name)) is not None:
                return reduced
            case Scalar(), "view", [Value(kind=DType(dtype=dtype))] if Scalar(dtype).bits == kind.bits:
                return self.result(f"reinterpret({owner.code}, '{kind.dtype}', '{dtype}')", dtype, owner)
            case Scalar(), "bit_count", [] if kind.is_integer:
                return self.result(f"count_bits({owner.code}, {kind.bits})", kind.dtype, owner)
            case Scalar(is_complex=True), "conjugate", []:
                return self.result(f"np.conjugate({owner.code})", kind.dtype, owner)
            case Scalar(), "conjugate" | "item", []:
                return owner
        raise unsupported(f"the emulator cannot call `.{name}` of {kind} in this way.", advice.for_call(name))

    def reduction(self, array: Value, name: str) -> Value | None:
        """One number from all of an array, if `name` is among those that Numba compiles."""
        element = array.kind.element
        exact = not (element.is_float or element.is_complex)
        wide = Scalar("uint64" if element.is_unsigned else "int64") if exact else element
        flat = Value(array.code, FlatKind(array.kind))
        match name:
            case "sum":
                return self.inline(library.total, flat, self.number(0, wide))
            case "prod":
                return self.inline(library.product, flat, self.number(1, wide))
            case "argmin" | "argmax":
                better = self.builtin("operator.lt" if name == "argmin" else "operator.gt")
                return self.inline(library.position_of_extreme, flat, self.number(0, element), better)
            case "count_nonzero":
                return self.inline(library.count, flat)
            case "any" | "all":
                return self.inline(library.any_is if name == "any" else library.all_are, flat)
            case "mean":
                return self.inline(library.mean, array, self.number(0, Scalar("float64") if exact else element))
            case "var":
                return self.inline(library.variance, array)
            case "std":
                return registry.RULES["math.sqrt"](self, self.inline(library.variance, array))
        return None
