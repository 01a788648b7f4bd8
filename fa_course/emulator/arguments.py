"""Checks a launch as a GPU's driver would, and gives its arguments their types."""

import inspect
import math
import numbers
from types import FunctionType
from typing import Any

import numpy as np

from fa_course.emulator.errors import KernelError
from fa_course.emulator.machine.threads import Dim3
from fa_course.emulator.translate.kinds import DTYPES, NONE, ArrayKind, GeneratorsKind, Kind, MapKind, TupleKind
from fa_course.emulator.translate.program import Program
from fa_course.emulator.translate.registry import scalar_kind
from fa_course.hardware import Device
from fa_course.hardware.hopper.tiles import TensorMap, map_fault

LARGEST = {"grid": (2**31 - 1, 65535, 65535), "block": (1024, 1024, 64)}
MOST_THREADS = 1024
MOST_STATIC_SHARED = 48 * 1024
GENERATOR_STATE = np.dtype([("s0", np.uint64), ("s1", np.uint64)])
USAGE = "Launch as kernel[grid, block](...), or kernel[grid, block, stream, shared_bytes](...)."


def _is_whole(value: Any) -> bool:
    return isinstance(value, numbers.Integral)


def _dim3(what: str, given: Any) -> Dim3:
    sizes = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not 1 <= len(sizes) <= 3 or not all(map(_is_whole, sizes)):
        fix = "Round a division up with (n + threads - 1) // threads."
        raise KernelError("launch", f"the {what} must be 1 to 3 integers, not {given!r}.", fix)
    x, y, z = (*map(int, sizes), 1, 1)[:3]
    for axis, size, largest in zip("xyz", (x, y, z), LARGEST[what], strict=True):
        if not 1 <= size <= largest:
            fix = "Skip the launch when there is no work." if size < 1 else "Spread the work over more blocks or axes."
            raise KernelError("launch", f"the {what}'s {axis} size is {size}; a GPU takes 1 to {largest}.", fix)
    return x, y, z


def check_configuration(kernel: Any, configuration: Any) -> tuple[Dim3, Dim3, int]:
    """The grid, the block and the bytes of dynamic shared memory."""
    if not isinstance(configuration, tuple) or not 2 <= len(configuration) <= 4:
        raise KernelError("launch", "a launch needs a grid and a block.", USAGE)
    options = getattr(kernel, "targetoptions", {})
    if options.get("device"):
        raise KernelError("launch", "a device function cannot be launched.", "Call it from a kernel.")
    grid, block = _dim3("grid", configuration[0]), _dim3("block", configuration[1])
    bounds = options.get("launch_bounds") or MOST_THREADS
    most = min(bounds[0] if isinstance(bounds, tuple) else bounds, MOST_THREADS)
    if math.prod(block) > most:
        limit = "a GPU takes" if most == MOST_THREADS else "the kernel's launch_bounds allow"
        message = f"the block has {math.prod(block)} threads; {limit} at most {most}."
        raise KernelError("launch", message, "Use smaller blocks, and more of them.")
    shared_bytes = configuration[3] if len(configuration) == 4 else 0
    if not _is_whole(shared_bytes) or shared_bytes < 0:
        raise KernelError("launch", f"the bytes of shared memory must be 0 or more, not {shared_bytes!r}.", USAGE)
    return grid, block, int(shared_bytes)


def check_resources(program: Program, dynamic_bytes: int, device: Device) -> None:
    static = program.static_shared_bytes
    if static > MOST_STATIC_SHARED:
        message = f"the kernel's shared arrays take {static:,} bytes; fixed-size ones may take {MOST_STATIC_SHARED:,}."
        raise KernelError(
            "launch", message, "Use smaller tiles, or dynamic shared memory: cuda.shared.array(0, dtype)."
        )
    if static + dynamic_bytes > device.shared_bytes_per_block:
        message = (
            f"a block needs {static + dynamic_bytes:,} bytes of shared memory; "
            f"the {device.name} has {device.shared_bytes_per_block:,}."
        )
        raise KernelError("launch", message, "Use smaller tiles.")
    if program.hopper_primitives and device.compute_capability != (9, 0):
        message = f"the {device.name} lacks Hopper's {', '.join(program.hopper_primitives)}, which this kernel calls."
        raise KernelError(
            "launch", message, "Only the H100 and the H200 have them. The emulator's own device is an H100."
        )
    if program.uses_tensor_cores and not device.has_tensor_cores:
        raise KernelError(
            "launch", f"the {device.name} lacks the tensor cores that this kernel uses.", "Use plain loops."
        )


def bind(function: FunctionType, args: tuple[Any, ...]) -> dict[str, Any]:
    """The arguments by the names of their parameters."""
    try:
        bound = inspect.signature(function).bind(*args)
    except TypeError:
        names = ", ".join(inspect.signature(function).parameters)
        message = f"`{function.__name__}({names})` was launched with {len(args)} arguments."
        raise KernelError("launch", message, "Pass one for each parameter.") from None
    bound.apply_defaults()
    return dict(bound.arguments)


def _map_kind(name: str, value: TensorMap, arrays: dict[str, np.ndarray]) -> MapKind:
    kind, array = kind_of(name, value.array, arrays), value.array
    if not isinstance(kind, ArrayKind) or not _is_whole(value.rows):
        raise KernelError("launch", f"the TensorMap `{name}` takes an array and a whole number of rows.")
    if fault := map_fault(array.shape, array.strides, array.itemsize, 0, value.rows):
        message = f"cannot make the TensorMap `{name}` of an array of shape {array.shape}: {fault}."
        raise KernelError("launch", message, "Use smaller tiles, or copy the array into one with dense, padded rows.")
    return MapKind(kind.dtype, kind.ndim, kind.origins)


def kind_of(name: str, value: Any, arrays: dict[str, np.ndarray]) -> Kind:
    """An argument's type. Arrays, also those inside tuples, are entered in `arrays`."""
    if (scalar := scalar_kind(value)) is not None:
        return scalar
    if value is None:
        return NONE
    if isinstance(value, TensorMap):
        return _map_kind(name, value, arrays)
    if isinstance(value, tuple):
        items = tuple(kind_of(f"{name}[{i}]", item, arrays) for i, item in enumerate(value))
        return TupleKind(items, getattr(value, "_fields", ()))
    if not isinstance(value, np.ndarray):
        message = f"argument `{name}` is a {type(value).__name__}; the emulator takes NumPy arrays, numbers and tuples."
        raise KernelError("launch", message, "Convert it with np.asarray, or copy a GPU array to the host first.")
    if value.dtype == GENERATOR_STATE and value.ndim == 1:
        arrays[name] = np.asarray(value)[:, np.newaxis].view(np.uint64)
        return GeneratorsKind(ArrayKind("uint64", 2, frozenset([name])))
    if value.dtype.name not in DTYPES or not value.dtype.isnative:
        message = (
            f"argument `{name}` has dtype {value.dtype}; the emulator takes bools and numbers in native byte order."
        )
        raise KernelError("unsupported", message, "Convert it with .astype(np.float32).")
    arrays[name] = np.asarray(value)
    return ArrayKind(value.dtype.name, value.ndim, frozenset([name]))
