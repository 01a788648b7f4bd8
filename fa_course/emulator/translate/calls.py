"""Translates calls: to casts, array methods, functions that the emulator implements, and device functions."""

import ast
import inspect
from dataclasses import replace
from types import FunctionType
from typing import Any

import numpy as np

from fa_course.emulator.translate import cuda_rules, declared_types, hardware_rules, math_rules, registry  # noqa: F401 (they register)
from fa_course.emulator.translate.advice import for_call
from fa_course.emulator.translate.expressions import Expressions
from fa_course.emulator.translate.kinds import (
    INT64,
    ArrayKind,
    Builtin,
    DType,
    Kind,
    Scalar,
    Static,
    Value,
    forget_value,
    unsupported,
)  # fmt: skip
from fa_course.emulator.translate.program import Function
from fa_course.emulator.translate.source import find_source


def _bind(name: str, function: Any, *args: Any, **keywords: Any) -> inspect.BoundArguments:
    try:
        return inspect.signature(function).bind(*args, **keywords)
    except TypeError as error:
        skipped = name in registry.RULES  # a rule's first parameter is the translator
        takes = ", ".join(list(inspect.signature(function).parameters)[skipped:])
        raise unsupported(f"this call does not fit `{name}`: {error}.", f"It takes ({takes}).") from None


def _check_returned_array(device_function: Any) -> None:
    """Numba lets a function return an array only as one of its own parameters, unless the function is inlined."""
    if getattr(device_function, "targetoptions", {}).get("inline") in (True, "always"):
        return
    function = device_function.py_func
    parameters = inspect.signature(function).parameters
    for node in ast.walk(find_source(function)[0]):
        if isinstance(node, ast.Return) and node.value and ast.unparse(node.value) not in parameters:
            raise unsupported(
                f"`{function.__name__}` returns the array `{ast.unparse(node.value)}`, which Numba does not allow.",
                "Slice or make the array in the caller, and pass it in.",
            )


class Calls(Expressions):
    def translate(self, function: FunctionType, kinds: tuple[Kind, ...]) -> Function:
        raise NotImplementedError

    def call(self, node: ast.Call) -> Value:
        if isinstance(node.func, ast.Attribute):
            owner = self.expression(node.func.value)
            if isinstance(owner.kind, ArrayKind | Scalar):
                return self._method(owner, node.func.attr, self.unstar(node.args))
            callee = self.attribute(owner, node.func.attr).kind
        else:
            callee = self.expression(node.func).kind
        args = self.unstar(node.args)
        keywords = {keyword.arg or "**": self.expression(keyword.value) for keyword in node.keywords}
        self.node = node
        match callee:
            case DType(dtype=dtype) if len(args) == 1 and not keywords:
                value = self.cast(args[0], dtype)
                return Value(value.code, replace(value.kind, chosen=dtype == "float64"))
            case Builtin(name=name) if name in registry.RULES:
                _bind(name, registry.RULES[name], self, *args, **keywords)
                if name in ("np.exp", "np.sqrt"):
                    self.wont_compile(f"`{name}`", f"Write `math.{name[3:]}`.")
                return registry.RULES[name](self, *args, **keywords)
            case Static(value=function) if isinstance(getattr(function, "py_func", None), FunctionType):
                result = self._device_call(function, args, keywords)
                if isinstance(result.kind, ArrayKind):
                    _check_returned_array(function)
                return result
            case Static(value=FunctionType() as function) if not function.__module__.startswith(("numba", "numpy")):
                raise unsupported(f"{callee} is a plain Python function.", "Decorate it with @cuda.jit(device=True).")
        name = ast.unparse(node.func)
        raise unsupported(f"the emulator cannot call `{name}` here.", for_call(name, callee))

    def _device_call(self, jitted: Any, args: list[Value], keywords: dict[str, Value]) -> Value:
        function = getattr(jitted, "py_func", jitted)
        given = _bind(function.__name__, function, *args, **keywords).arguments
        values = []
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind == parameter.VAR_POSITIONAL:
                values.append(self.pack(given.get(name, ())))
            else:
                values.append(given[name] if name in given else self.lift(parameter.default, name))
        values, cast_result = declared_types.apply(self, jitted, values)
        kinds = (value.kind for value in values)
        callee = self.translate(function, tuple(forget_value(k) if getattr(k, "is_float", False) else k for k in kinds))
        self.cost += callee.cost + 1
        return cast_result(Value(f"{callee.name}(m, {', '.join(value.code for value in values)})", callee.result))

    def _method(self, owner: Value, name: str, args: list[Value]) -> Value:
        kind = owner.kind
        match kind, name, args:
            case ArrayKind(), "reshape", [first, *others]:
                shape, ndim = self.integers(self.pack(args) if others else first)
                return Value(f"{owner.code}.reshape(m, {shape})", replace(kind, ndim=ndim))
            case ArrayKind(), "ravel", []:
                return Value(f"{owner.code}.reshape(m, (-1,))", replace(kind, ndim=1))
            case ArrayKind(), "transpose", []:
                return self.attribute(owner, "T")
            case ArrayKind(), "view", [Value(kind=DType(dtype=dtype))] if kind.ndim and "<local>" not in kind.origins:
                self.program.finest_view = min(self.program.finest_view, np.dtype(dtype).itemsize)
                code = f"{owner.code}.reinterpret(m, {self.program.constant(np.dtype(dtype))})"
                return Value(code, replace(kind, dtype=dtype))
            case Scalar(), "view", [Value(kind=DType(dtype=dtype))] if Scalar(dtype).bits == kind.bits:
                return self.result(f"reinterpret({owner.code}, '{kind.dtype}', '{dtype}')", dtype, owner)
            case Scalar(), "bit_count", [] if kind.is_integer:
                return self.result(f"count_bits({owner.code}, {kind.bits})", INT64.dtype, owner)
        raise unsupported(f"the emulator cannot call `.{name}` of {kind} in this way.", for_call(name))
