"""`emulate_cuda`: turns the stand-in on and off, runs its launches and keeps what they counted."""

import sys
import threading
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Literal

from numba import config

from fa_course.emulator import KernelWarning, Trace, trace
from fa_course.hardware import EMULATED, Device
from fa_course.hardware.driver import ask_driver

Limit = float | None | Literal["default"]


class Session:
    """What has run on the emulator since `emulate_cuda()`. In a `with` statement, it turns that off at the end.

    Attributes:
        last: the `Trace` of the latest launch.
        traces: for each kernel's name, the counters and warnings of all its launches.
        launches: for each kernel's name, how often it was launched.
        warnings: every distinct `KernelWarning`.
    """

    def __init__(self) -> None:
        self.last: Trace | None = None
        self.traces: dict[str, Trace] = {}
        self.launches: Counter[str] = Counter()
        self.device, self.counters = EMULATED, False
        self.limit: Limit = "default"
        self.patches: ExitStack | None = None
        self.warnings: list[KernelWarning] = []
        self._one_at_a_time = threading.RLock()
        self._said: set[str] = set()

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        if self.patches is None:
            return "numba.cuda is not emulated."
        return f"numba.cuda runs on the emulator, with the limits of the {self.device.name}."

    def stop(self) -> None:
        if self.patches is not None:
            self.patches.close()
        self.patches = None

    def say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            sys.stdout.flush()
            print(text, file=sys.stderr)

    def warn(self, warning: KernelWarning) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)
        self.say_once(f"{warning.file}:{warning.line}: warning: {warning.kind}: {warning.message} {warning.fix}")

    def run(self, kernel: Any, configuration: tuple[Any, ...], args: tuple[Any, ...]) -> None:
        with self._one_at_a_time:
            self.last = result = trace(kernel, device=self.device, limit=self.limit)[configuration](*args)
            name = kernel.py_func.__name__
            self.launches[name] += 1
            total = self.traces.get(name, Trace()) + replace(result, samples=[], arrays={}, output="")
            self.traces[name] = replace(total, launches=list(dict.fromkeys(total.launches)))
            for warning in result.warnings:
                self.warn(warning)
            if self.counters:
                print(result)


_session = Session()


def emulate_cuda(
    on: bool = True, *, device: Device = EMULATED, limit: Limit = "default", counters: bool = False
) -> Session:
    """Make ordinary Numba CUDA code run on the emulator, under all its checks: `kernel[grid, block](...)` and the rest.

    Calling it again changes the options and nothing else. `emulate_cuda(False)` gives Numba back as it was.

    Args:
        on: whether to emulate.
        device, limit: as for `trace`.
        counters: print each launch's source with its counters.
    """
    global _session
    if not on:
        _session.stop()
        return _session
    if config.ENABLE_CUDASIM:
        raise RuntimeError("NUMBA_ENABLE_CUDASIM is set, so Numba's simulator would run the kernels: unset it")
    if not isinstance(device, Device):
        raise TypeError(f"device must be one of the values of fa.hardware.PROFILES, not {device!r}")
    trace(lambda: None, limit=limit)  # a bad limit is an error now, and not at the first launch
    from .patches import install  # it imports parts of Numba that the simulator lacks

    if _session.patches is None:
        _session = Session()
        if driver := ask_driver():
            _session.say_once(f"The {driver.gpu_name} is set aside: numba.cuda and fa_course now use the emulator.")
    _session.stop()
    _session.device, _session.limit, _session.counters = device, limit, counters
    _session.patches = install(device, _session)
    return _session
