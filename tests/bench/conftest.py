"""A pretend GPU, so that the whole path of a measurement runs on the CPU.

Its memory is the host's, its kernels run on the emulator, and its clock moves by a set amount for each launch.
"""

import ctypes
import sys
from contextlib import nullcontext
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from fa_course import runtime
from fa_course.bench.demos import pitfalls as demos
from fa_course.bench.suites import api, measure
from fa_course.bench.timing import contenders, peaks, probes, stopwatch
from fa_course.hardware import EMULATED, detect
from fa_course.runtime import GpuArray, compiler, driver, gpu

HARMLESS = dict.fromkeys(
    "cuDeviceGet cuStreamCreate cuStreamDestroy cuStreamSynchronize cuEventSynchronize cuGraphDestroy cuGraphUpload "
    "cuThreadExchangeStreamCaptureMode".split(),
    1,
) | {"cuDriverGetVersion": 13000}


def on_host(array):
    if not isinstance(array, GpuArray):
        return array
    first, end = array.span
    memory = (ctypes.c_byte * (end - first)).from_address(first)
    return np.ndarray(array.shape, array.dtype, memory, array.pointer - first, array.strides)


class PretendGpu:
    def __init__(self):
        self.device = replace(EMULATED, name="Pretend GPU", l2_bytes=4096, multiprocessors=1, ordinal=0)
        self.free, self.watchdog, self.crashed = 2**22, False, False
        self.cost = lambda launch: 1.0  # ms
        self.now, self.memory, self.capturing, self.launched = 0.0, [], None, []

    def run(self, launches, stream=0, ordinal=0):
        if self.capturing is not None:
            self.capturing += launches
            return
        for launch in launches:
            args = tuple(map(on_host, launch.args))
            if launch.kernel is probes.fill_normal:
                args[0][:] = np.random.default_rng(args[1]).standard_normal(args[0].size)
            elif launch.kernel is probes.count_nonfinite:
                args[1][0] += np.uint64((~np.isfinite(args[0])).sum())
            elif launch.kernel.py_func.__module__ != probes.__name__:
                runtime.emulate([launch._replace(args=args)], self.device)
        self.cuGraphLaunch(launches, stream)

    def call(self, name, *args):
        """A call that is neither modelled nor listed as harmless is an error, so that no test passes by ignoring it."""
        return HARMLESS[name] if name in HARMLESS else getattr(self, name)(*args)

    def cuGraphLaunch(self, launches, stream):
        self.launched += launches
        self.now += sum(map(self.cost, launches))

    def cuMemAlloc(self, size):
        self.memory.append(np.zeros(size + 256, np.uint8))
        return -(-self.memory[-1].ctypes.data // 256) * 256

    def cuMemcpyDtoH(self, target, source, size, stream=None):
        ctypes.memmove(target, source, size)

    cuMemcpyHtoDAsync = cuMemcpyDtoH

    def cuMemcpyDtoDAsync(self, target, source, size, stream):
        self.now += 2

    def cuMemsetD8Async(self, target, byte, size, stream):
        ctypes.memset(target, byte, size)

    def cuStreamBeginCapture(self, stream, mode):
        self.capturing = []

    def cuStreamEndCapture(self, stream):
        graph, self.capturing = self.capturing, None
        return graph

    def cuGraphInstantiate(self, graph, flags):
        return graph

    def cuEventCreate(self, flags):
        return {}

    def cuEventRecord(self, event, stream):
        event["at"] = self.now

    def cuEventElapsedTime(self, start, end):
        return end["at"] - start["at"]

    def cuMemGetInfo(self):
        return self.free, self.free

    def cuDeviceGetAttribute(self, attribute, device):
        return self.watchdog

    def cuCtxSynchronize(self):
        if self.crashed:
            raise driver.DriverError("an illegal memory access was encountered")


def forget():
    api._measured.clear()
    caches = stopwatch.stream, stopwatch._eviction, stopwatch._events, peaks.environment, peaks.measure_ceilings
    for cached in (*caches, demos._measured):
        cached.cache_clear()


@pytest.fixture
def pretend_gpu(monkeypatch):
    pretend, real_device = PretendGpu(), detect.gpu_device
    monkeypatch.setenv("FA_COURSE_BACKEND", "gpu")
    monkeypatch.setattr(detect, "_have_gpu", lambda: True)
    for module in list(sys.modules.values()):
        if getattr(module, "__name__", "").startswith("fa_course."):
            if vars(module).get("gpu_device") is real_device:
                monkeypatch.setattr(module, "gpu_device", lambda ordinal: pretend.device)
    bindings = mock.Mock(cuStreamEndCapture=pretend.cuStreamEndCapture, cuGraphExecDestroy=lambda graph: None)
    monkeypatch.setattr(driver, "api", lambda: bindings)
    monkeypatch.setattr(driver, "call", pretend.call)
    monkeypatch.setattr(driver, "on_device", lambda ordinal=0: nullcontext())
    monkeypatch.setattr("fa_course.runtime.gpu_array._free", lambda pointer, ordinal: None)
    monkeypatch.setattr("fa_course.runtime.capabilities.fragment_layout_holds", lambda ordinal: True)
    monkeypatch.setattr(gpu, "run", pretend.run)
    monkeypatch.setattr(runtime.Plan, "queue", lambda plan, memory, stream: pretend.run(plan.bind(memory)))
    monkeypatch.setattr(compiler, "cubin", lambda *args: b"")
    monkeypatch.setattr(compiler, "toolkit_version", lambda: "0.0")
    monkeypatch.setattr(measure, "precompile", lambda *args: None)
    monkeypatch.setattr(contenders, "torch_problem", lambda: "PyTorch is not installed")
    monkeypatch.setattr(stopwatch, "MIB", 1)
    forget()
    yield pretend
    forget()
