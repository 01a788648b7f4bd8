"""Translates calls: to casts, functions that the emulator implements, device functions and nested functions."""

import ast
import inspect
from collections.abc import Callable
from dataclasses import replace
from types import FunctionType
from typing import Any

from fa_course.emulator.translate import (  # noqa: F401 (they register)
    builtin_rules,
    complex_rules,
    cuda_rules,
    declared_types,
    hardware_rules,
    hopper_rules,
    math_rules,
    numpy_rules,
    registry,
)
from fa_course.emulator.translate.advice import for_call
from fa_course.emulator.translate.expressions import OUTER
from fa_course.emulator.translate.kinds import (
    ArrayKind,
    Builtin,
    DType,
    Kind,
    Nested,
    Scalar,
    Static,
    TupleKind,
    Value,
    forget_value,
    unsupported,
)  # fmt: skip
from fa_course.emulator.translate.members import Members
from fa_course.emulator.translate.program import Function
from fa_course.emulator.translate.source import as_definition, find_source, moved_to

# Numba takes keywords only for these of its own functions, and for those of `fa_course.hardware`.
TAKE_KEYWORDS = (
    "hardware.",
    "cuda.grid",
    "cuda.shfl",
    "cuda.ld",
    "cuda.st",
    "cuda.random.",
    "cuda.shared.",
    "cuda.local.",
    "cuda.const.",
    "cuda.all_",
    "cuda.any_",
    "cuda.eq_",
    "cuda.ballot_",
    "cuda.syncthreads_",
)


def _bind(name: str, signature: inspect.Signature, /, *args: Any, **keywords: Any) -> inspect.BoundArguments:
    try:
        return signature.bind(*args, **keywords)
    except TypeError as error:
        skipped = bool(args) and isinstance(args[0], Calls)  # a rule's first parameter is the translator
        takes = ", ".join(list(signature.parameters)[skipped:])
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


def _signature(nested: Nested) -> inspect.Signature:
    """Its defaults are kinds, as they are constants."""
    args, parameter = nested.definition.args, inspect.Parameter
    names = [arg.arg for arg in (*args.posonlyargs, *args.args)]
    defaults = [parameter.empty] * (len(names) - len(nested.defaults)) + list(nested.defaults)
    named = [parameter(n, parameter.POSITIONAL_OR_KEYWORD, default=d) for n, d in zip(names, defaults, strict=True)]
    return inspect.Signature(named + ([parameter(args.vararg.arg, parameter.VAR_POSITIONAL)] if args.vararg else []))


class Calls(Members):
    def translate(self, function: FunctionType | Nested, kinds: dict[str, Kind]) -> Function:
        raise NotImplementedError

    def call(self, node: ast.Call) -> Value:
        if isinstance(node.func, ast.Attribute):
            owner = self.expression(node.func.value)
            if isinstance(owner.kind, ArrayKind | Scalar):
                if node.keywords:
                    raise unsupported(
                        f"the emulator takes no keywords for `.{node.func.attr}`.", for_call(node.func.attr)
                    )
                return self.method(owner, node.func.attr, list(map(self.unwrap, self.unstar(node.args))))
            callee = self.attribute(owner, node.func.attr).kind
        else:
            callee = self.expression(node.func).kind
        args = self.unstar(node.args)
        if any(keyword.arg is None for keyword in node.keywords):
            raise unsupported("a kernel cannot pass arguments with `**`.", "Name them one by one.")
        keywords = {str(keyword.arg): self.as_it_is(keyword.value) for keyword in node.keywords}
        self.node = node
        match callee:
            case DType(dtype=dtype) if len(args) == 1 and not keywords:
                return self._cast_call(self.unwrap(args[0]), dtype)
            case Builtin(name=name) if name in registry.RULES:
                _bind(name, inspect.signature(registry.RULES[name]), self, *args, **keywords)
                if keywords and not name.startswith(TAKE_KEYWORDS):
                    self.wont_compile(f"a call of `{name}` with keywords", "Give the arguments by position.")
                keywords = {keyword: self.unwrap(value) for keyword, value in keywords.items()}
                return registry.RULES[name](self, *map(self.unwrap, args), **keywords)
            case Nested():
                return self._nested_call(callee, args, keywords)
            case Static(value=function) if isinstance(getattr(function, "py_func", None), FunctionType):
                return self._device_call(function, args, keywords)
            case Static(value=type() as record) if issubclass(record, tuple) and hasattr(record, "_fields"):
                values = self._arguments(record.__name__, inspect.signature(record), args, keywords)
                packed = self.pack(list(values.values()))
                return Value(packed.code, TupleKind(packed.kind.items, tuple(values)))
            case Static(value=FunctionType(__module__=home)) if not str(home).startswith(("numba", "numpy")):
                raise unsupported(f"{callee} is a plain Python function.", "Decorate it with @cuda.jit(device=True).")
        name = ast.unparse(node.func)
        raise unsupported(f"the emulator cannot call `{name}` here.", for_call(name, callee))

    def _cast_call(self, value: Value, dtype: str) -> Value:
        if value.was_optional:
            self.wont_compile("a cast of a value that may be None", "Use `int(...)` or `float(...)` first.")
        value = self.cast(value, dtype)
        kind = replace(value.kind, chosen=dtype == "float64", looked_up=value.kind.value is not None)
        return Value(value.code, kind)

    def _arguments(
        self, name: str, signature: inspect.Signature, args: list[Value], keywords: dict[str, Value]
    ) -> dict[str, Value]:
        """A value for each parameter."""
        given, values = _bind(name, signature, *args, **keywords).arguments, {}
        for key, parameter in signature.parameters.items():
            if parameter.kind == parameter.VAR_KEYWORD:
                raise unsupported(f"`{name}` takes `**{key}`, which Numba does not allow.", "Name its parameters.")
            if parameter.kind == parameter.VAR_POSITIONAL:
                values[key] = self.pack(given.get(key, ()))
            elif key in given:
                values[key] = given[key]
            elif isinstance(parameter.default, Kind):
                values[key] = self.read("None", parameter.default)
            else:
                values[key] = self.lift(parameter.default, key)
        return values

    def _invoke(self, function: FunctionType | Nested, values: dict[str, Value]) -> Value:
        kinds = {name: value.kind for name, value in values.items()}
        kinds |= {name: forget_value(kind) for name, kind in kinds.items() if getattr(kind, "is_float", False)}
        callee = self.translate(function, kinds)
        self.cost += callee.cost + 1
        return Value(f"{callee.name}(m, {', '.join(value.code for value in values.values())})", callee.result)

    def _device_call(self, dispatcher: Any, args: list[Value], keywords: dict[str, Value]) -> Value:
        function = dispatcher.py_func
        if "nopython" in getattr(dispatcher, "targetoptions", {}) and not getattr(dispatcher, "_can_compile", True):
            self.wont_compile(f"`{function.__name__}`, a CPU function with a signature,", "Leave the signature out.")
        if registry.is_debugged(dispatcher):
            self.program.checks_division.add(function)
        values = self._arguments(function.__name__, inspect.signature(function), args, keywords)
        declared, cast_result = declared_types.apply(self, dispatcher, list(values.values()))
        result = cast_result(self._invoke(function, dict(zip(values, declared, strict=True))))
        if isinstance(result.kind, ArrayKind):
            _check_returned_array(dispatcher)
        return result

    def nested(self, node: ast.FunctionDef | ast.Lambda) -> Value:
        """A `def` or a `lambda`, as a value."""
        definition = as_definition(node)
        if definition.decorator_list or node.args.kwonlyargs or node.args.kwarg:
            raise unsupported("a nested function takes no decorator, and only plain parameters.", "Define it outside.")
        defaults = tuple(self.expression(default).kind for default in node.args.defaults)
        if not all(isinstance(kind, Static) or getattr(kind, "value", None) is not None for kind in defaults):
            raise unsupported("the defaults of a nested function must be constants.", "Pass the value in each call.")
        return Value("None", Nested(self.function, definition, self.location.file, self.nesting + 1, defaults))

    def _nested_call(self, nested: Nested, args: list[Value], keywords: dict[str, Value]) -> Value:
        """The variables of the enclosing functions go along as further arguments, as they are at the call."""
        values = self._arguments(nested.definition.name, _signature(nested), args, keywords)
        outer = tuple(OUTER.format(depth=depth, name="") for depth in range(nested.depth))
        for name, kind in self.variables.items() if nested.function is self.function else ():
            passed = OUTER.format(depth=self.nesting, name=name) if name in self.captured else name
            if passed.startswith(outer):
                values[passed] = self.read(f"v_{name}", kind)
        return self._invoke(nested, values)

    def inline(self, function: Callable[..., Any], *args: Value) -> Value:
        """Call a function of library.py."""
        assert isinstance(function, FunctionType)
        nested = Nested(function, moved_to(function, self.location.line), self.location.file)
        return self._nested_call(nested, list(args), {})
