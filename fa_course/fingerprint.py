"""The fingerprint of a kernel, a function or a step: a hash of its code, all that it reaches, and the compiler's flags.

It reads live objects, so it sees a notebook's cells and today's value of a global. It is the stamp on recorded results
and the key of compiled code, so whatever it cannot read counts as unlike everything else. For the package's own code
it is the same on every machine and Python, with or without numba-cuda.

`bench --restamp` loads this file into other versions of the package, so it imports nothing of theirs.
"""

import dataclasses
import enum
import functools
import hashlib
import importlib
import inspect
import sys
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from . import compiler_flags
from .outline import digest, outline

# What counts by its name alone: libraries, and the parts of the course that carry a launch and do not shape it.
LIBRARIES = {"cuda", "llvmlite", "ml_dtypes", "numba", "numba_cuda", "numpy", "torch"}
PLUMBING_PACKAGES = {"emulator", "ops", "runtime"}
PLUMBING = {"Device", "Launch", "Step", "constant", "default_device", "scratch", "warn_of_fallback"}

_GENERATED = {"_abc_impl", "_asdict", "_make", "_replace"}  # what Python adds to a class, beside its _special_ names
_unreadable: dict[int, tuple[Any, str]] = {}  # each is kept alive, so that no other object gets its id


def fingerprint(thing: Any) -> str:
    """16 hex digits for a kernel, a device function, a plan, a `Step`, or a tuple of them."""
    walk = _Walk()
    parts = [walk.describe((thing, compiler_flags.compiling, compiler_flags.linking))]
    parts += [walk.contents(found) for found in walk.found]  # which grows as it goes
    # The name of a parameter counts only if something may pass it by that name.
    return digest([parts, [name if name in walk.words else "" for name in walk.parameters]])


class _Walk:
    """Describes a value in plain data. Whatever may lead back to itself gets a number, and is described later."""

    def __init__(self) -> None:
        self.found: list[Any] = []
        self.numbers: dict[int, int] = {}
        self.parameters: list[str] = []
        self.words: set[str] = set()

    def describe(self, value: Any) -> Any:
        kind = type(value)
        if kind is str:
            self.words.add(value)
        if value is None or kind in (bool, int, float, complex, str, bytes, range):
            return ascii(value)
        if kind is tuple:
            return [self.describe(item) for item in value]
        if kind is functools._lru_cache_wrapper:
            return self.describe(value.__wrapped__)
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            return kind.__name__, str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        numba_type = _home(kind) == "numba" and hasattr(kind, "cast_python_value")
        if isinstance(value, np.dtype):  # bfloat16's class has its home in NumPy or in ml_dtypes, by their versions
            return "type", "numpy", str(value)
        if numba_type or _home(kind) == "llvmlite":  # their insides are caches
            return "type", _home(kind), str(value)
        return _known_name(value) or self._number(value)

    def _number(self, value: Any) -> int:
        if id(value) not in self.numbers:
            self.numbers[id(value)] = len(self.found)
            self.found.append(value)
        return self.numbers[id(value)]

    def contents(self, value: Any) -> Any:
        if isinstance(value, FunctionType):
            return self._function(value)
        if hasattr(type(value), "get_call_template") and hasattr(value, "py_func"):  # what `cuda.jit` returns
            signatures = () if value._can_compile else tuple(map(str, value.overloads))
            return "jit", self.describe((_jit_options(value.targetoptions), signatures)), self._function(value.py_func)
        if type(value).__name__ == "_Intrinsic":
            return "intrinsic", self._function(value._defn)
        if _known_name(type(value)) == ("fa_course", "Step"):
            self.words.update(value.parameters)  # a call's options reach it by name
            return "step", self.describe((value.planner, tuple(dict(value.settings).items())))
        try:
            return self.describe(_parts(value))
        except Exception:  # such as an open file
            return _unreadable.setdefault(id(value), (value, uuid.uuid4().hex))[1]

    def _function(self, function: FunctionType) -> Any:
        code, scope = outline(function.__code__), function.__globals__
        self.parameters += code.parameters
        self.words |= code.words
        enclosed = {}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it has no value yet
                enclosed[name] = cell.cell_contents
        reached = []
        for name, *attributes in code.uses:
            places = [place for place in (enclosed, scope, function.__builtins__) if name in place]  # type: ignore
            reached.append(_follow(places[0][name], attributes) if places else ("undefined", name))
        for level, names, module in code.imports:
            with suppress(ImportError):
                imported = __import__(module, scope, None, names or ("__name__",), level)
                reached += [_follow(imported, [name]) for name in names] if names else [imported]
        extras = tuple(item for item in vars(function).items() if item[0] != "__wrapped__")
        defaults = function.__defaults__, tuple((function.__kwdefaults__ or {}).items())
        return code.digest, self.describe((tuple(reached), defaults, extras, _overloads(function)))


def _follow(value: Any, attributes: Iterable[str]) -> Any:
    """`module.name` reaches that name, and not the whole module."""
    for attribute in attributes:
        if not isinstance(value, ModuleType) or _is_library(value.__name__):
            break
        value = getattr(value, attribute, None)
    return value


def _home(thing: Any) -> str:
    return str(getattr(thing, "__module__", "")).partition(".")[0]


@functools.cache
def _is_library(module: str) -> bool:
    top = module.partition(".")[0]
    file = getattr(sys.modules.get(top), "__file__", None) or sys.base_prefix  # a learner may have a profile.py
    return top in LIBRARIES or (top in sys.stdlib_module_names and file.startswith(sys.base_prefix))


def _known_name(value: Any) -> tuple[str, str] | None:
    """The module and the name of a library's or the plumbing's module, class or function."""
    if isinstance(value, ModuleType):
        module, name = value.__name__, ""
    elif isinstance(value, np.ufunc):
        module, name = "numpy", value.__name__
    elif callable(value) and isinstance(name := getattr(value, "__qualname__", None), str):  # type: ignore[assignment]
        module = getattr(value, "__module__", None) or ""
        if "<" in name or not isinstance(getattr(value, "__self__", None), ModuleType | None):
            return None  # a closure, a lambda or a bound method is more than its name
    else:
        return None
    top, *rest = module.split(".")
    if _is_library(module):  # without the parts of a path that differ between versions, and between the two Numbas
        inner = [part for part in rest if part not in ("core", "cuda") and not part.startswith("_")]
        return ".".join([top.lstrip("_"), *inner]), name
    plain = isinstance(value, ModuleType | FunctionType | type)
    if top == "fa_course" and plain and (not rest or rest[0] in PLUMBING_PACKAGES or name in PLUMBING):
        return top, name or module
    return None


def _jit_options(options: Mapping[str, Any]) -> tuple[Any, ...]:
    """The options that are not at their defaults, which each Numba lists differently. `lto` is always on."""
    defaults = {"opt": True, "inline": "never", "link": [], "extensions": []}
    given = {name: value for name, value in options.items() if value is not None and name != "lto"}
    return tuple(sorted(item for item in given.items() if item[1] != defaults.get(item[0], False) and item[1] != ()))


def _overloads(function: FunctionType) -> tuple[Any, ...]:
    """What `@overload` has registered to be compiled in place of a function."""
    templates = sys.modules.get("numba.cuda.typing.templates")
    kinds = [kind for stub, kind in templates.builtin_registry.globals if stub is function] if templates else []
    return tuple(getattr(template, "_overload_func", template) for kind in kinds for template in kind.templates)


def _parts(value: Any) -> tuple[Any, ...]:
    """What a module, a class, a container or any other object is made of."""
    kind = type(value)
    if isinstance(value, ModuleType):
        return tuple(item for item in sorted(vars(value).items()) if not item[0].startswith("__"))
    if isinstance(value, type):
        return value.__bases__, _members(value)
    if isinstance(value, property):
        return kind, value.fget, value.fset
    if isinstance(value, staticmethod | classmethod):
        return kind, value.__func__
    if isinstance(value, functools.cached_property):
        return kind, value.func
    if isinstance(value, enum.Enum):
        return kind, value.name, value.value
    if kind.__name__ == "ExternFunction":
        return "C", value.name, str(value.sig), tuple(getattr(value, "sources", None) or _linked_sources(value))
    if isinstance(value, Mapping):
        return kind, tuple(value.items())
    if isinstance(value, set | frozenset):
        return kind, tuple(sorted(value, key=ascii))
    if isinstance(value, list | tuple):
        return kind, tuple(value)
    if isinstance(value, Path):
        return "file", value.read_bytes().replace(b"\r\n", b"\n") if value.is_file() else str(value)
    if hasattr(value, "__cuda_array_interface__"):  # a kernel holds its address
        return (value.__cuda_array_interface__,)
    return tuple(tuple(part) if isinstance(part, Iterator) else part for part in value.__reduce_ex__(2))


def _members(cls: type) -> tuple[Any, ...]:
    """What the author of a class wrote in it."""
    members: dict[str, Any] = {}
    for name, member in vars(cls).items():
        written = isinstance(member, FunctionType) and member.__code__.co_qualname == f"{cls.__qualname__}.{name}"
        special = name in _GENERATED or name in getattr(cls, "_fields", ()) or name[0] == name[-1] == "_"
        if written or not (special or inspect.ismemberdescriptor(member)):
            members[name] = member
    if dataclasses.is_dataclass(cls):
        members["fields"] = [(field.name, field.default_factory) for field in dataclasses.fields(cls)]
    return *sorted(members.items()), *getattr(cls, "__members__", {}).values()


def _linked_sources(function: Any) -> list[Any]:
    """The code that `cuda.declare_device` was given to link, which only the compiler's own tables remember."""
    context = importlib.import_module("numba.cuda.descriptor").cuda_target.target_context
    ((_, lowering),) = context._defns[function].versions
    files = [file for library in lowering.libs for file in library._linking_files]
    return sorted((Path(file).read_bytes() if isinstance(file, str | Path) else file.data for file in files), key=ascii)


def code_hash(module: str, names: Iterable[str]) -> str:
    """The fingerprint of some names in a module."""
    return fingerprint(tuple(getattr(importlib.import_module(module), name) for name in names))


step_hash = kernel_hash = fingerprint  # its released names
