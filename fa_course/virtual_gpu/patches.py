"""Puts the stand-ins into Numba, and takes them out again. All that relies on Numba's insides is listed here."""

import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest import mock

from numba import cuda
from numba.cuda import vectorizers
from numba.cuda.cudadrv import devicearray, driver
from numba.cuda.dispatcher import CUDADispatcher

from fa_course.hardware import Device

from . import arrays, device, kernels, memory, reduction, ufuncs
from .refusals import refusal, refusing

REFUSED = ("from_cuda_array_interface", "open_ipc_array", "external_stream", "set_memory_manager")


def install(profile: Device, runner: kernels.Runner) -> ExitStack:
    """Patch Numba. Closing the stack undoes it."""
    functions: dict[str, Any] = {function.__name__: function for function in memory.FUNCTIONS}
    functions |= device.host_functions(profile, runner.say_once)
    functions |= {name: refusing(f"cuda.{name}") for name in REFUSED} | {"jit": kernels.lazy_jit(cuda.jit, runner)}
    pairs = [(getattr(cuda, name), new) for name, new in functions.items() if hasattr(cuda, name)]
    pairs += [(getattr(devicearray, kind), getattr(arrays, kind)) for kind in arrays.KINDS]
    methods = [(CUDADispatcher, name, new) for name, new in kernels.dispatcher_methods(runner).items()]
    methods += [
        (cuda.Reduce, "_compile", reduction.compile_reduction),
        (vectorizers.CUDAVectorize, "_compile_core", ufuncs.compile_core),
        (vectorizers.deviceufunc, "exec", ufuncs.exec_with_source),
        (driver.Driver, "__getattr__", _naming(driver.Driver.__getattr__)),
        (driver.Driver, "get_device", staticmethod(functions["select_device"])),
        (driver.Driver, "get_device_count", staticmethod(lambda: 1)),
    ]
    with ExitStack() as undo:
        for owner, name, new in methods:
            undo.enter_context(mock.patch.object(owner, name, new, create=True))
        undo.callback(_rebind, [(new, old) for old, new in pairs])
        _rebind(pairs)
        undo.callback(_set_backend, os.environ.get("FA_COURSE_BACKEND"))
        _set_backend("emulator")  # the course's own functions launch through Numba too
        return undo.pop_all()


def _set_backend(name: str | None) -> None:
    os.environ.pop("FA_COURSE_BACKEND", None)
    os.environ.update({} if name is None else {"FA_COURSE_BACKEND": name})


def _rebind(pairs: list[tuple[Any, Any]]) -> None:
    """Replace objects under every name that they have in `numba.cuda`, or got from a notebook's `from ... import`."""
    new_by_id = {id(old): new for old, new in pairs}
    for name, module in list(sys.modules.items()):
        if name == "__main__" or name.startswith("numba.cuda"):
            scope = vars(module)
            scope.update({key: new_by_id[id(value)] for key, value in scope.items() if id(value) in new_by_id})


def _naming(find_function: Callable[[Any, str], Any]) -> Callable[[Any, str], Any]:
    """Whatever still reaches for the driver, where there is none, is told which call it was."""

    def find(self: Any, name: str) -> Any:
        try:
            return find_function(self, name)
        except cuda.CudaSupportError:
            raise refusal(name, "That is a call into NVIDIA's driver. Run this part on a GPU.") from None

    return find
