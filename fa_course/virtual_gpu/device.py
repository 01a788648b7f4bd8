"""The one device that `numba.cuda` lists, and its context."""

import itertools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

from numba import cuda

from fa_course import hardware
from fa_course.emulator.arguments import LARGEST, MOST_STATIC_SHARED, MOST_THREADS

from .refusals import Partial
from .streams import Event, Stream, event_elapsed_time


class MemoryInfo(NamedTuple):
    free: int
    total: int


class Device(Partial):
    """It has a profile's limits. What would describe speed, such as a clock rate, is refused."""

    id = 0

    def __init__(self, profile: hardware.Device) -> None:
        name = f"fa_course emulator ({profile.name} limits)"
        self.name = name if getattr(cuda, "implementation", "") == "NVIDIA" else name.encode()  # as each Numba has it
        self.compute_capability = cc = profile.compute_capability
        self.COMPUTE_CAPABILITY_MAJOR, self.COMPUTE_CAPABILITY_MINOR = cc
        self.supports_float16, self.supports_bfloat16, self.supports_fp8 = True, cc >= (8, 0), cc >= (8, 9)
        self.WARP_SIZE = 32
        self.MAX_THREADS_PER_BLOCK = MOST_THREADS
        self.MAX_BLOCK_DIM_X, self.MAX_BLOCK_DIM_Y, self.MAX_BLOCK_DIM_Z = LARGEST["block"]
        self.MAX_GRID_DIM_X, self.MAX_GRID_DIM_Y, self.MAX_GRID_DIM_Z = LARGEST["grid"]
        self.MAX_SHARED_MEMORY_PER_BLOCK = MOST_STATIC_SHARED
        self.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = profile.shared_bytes_per_block
        self.MAX_SHARED_MEMORY_PER_MULTIPROCESSOR = profile.shared_bytes_per_multiprocessor
        self.MULTIPROCESSOR_COUNT = profile.multiprocessors
        self.MAX_THREADS_PER_MULTIPROCESSOR = profile.threads_per_multiprocessor
        self.MAX_THREADS_PER_MULTI_PROCESSOR = profile.threads_per_multiprocessor
        self.MAX_BLOCKS_PER_MULTIPROCESSOR = profile.blocks_per_multiprocessor
        self.MAX_REGISTERS_PER_BLOCK = self.MAX_REGISTERS_PER_MULTIPROCESSOR = profile.registers_per_multiprocessor
        self.L2_CACHE_SIZE = profile.l2_bytes
        self.TOTAL_CONSTANT_MEMORY = 64 * 1024

    def __repr__(self) -> str:
        return f"<CUDA device 0 {self.name!r}>"

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        pass

    def reset(self) -> None:
        pass


class DeviceList(list[Device]):
    @property
    def current(self) -> Device:
        return self[0]

    @property
    def lst(self) -> list[Device]:
        return list(self)


class Context(Partial):
    def __init__(self, profile: hardware.Device) -> None:
        self.device, self._bytes = Device(profile), profile.memory_bytes

    def get_memory_info(self) -> MemoryInfo:
        return MemoryInfo(self._bytes, self._bytes)

    def synchronize(self) -> None:
        pass

    reset = synchronize


def host_functions(profile: hardware.Device, say: Callable[[str], None]) -> dict[str, Any]:
    """What takes the place of `numba.cuda`'s functions for devices, streams and events, by name."""
    context = Context(profile)
    device, gpus = context.device, DeviceList([context.device])
    default, legacy, per_thread, numbers = Stream(0), Stream(1), Stream(2), itertools.count(3)

    def current_context(devnum: int | None = None) -> Context:
        if devnum not in (None, 0):
            raise IndexError(f"there is no device {devnum}: the emulator is one device, number 0")
        return context

    def detect() -> bool:
        print(f"Found 1 CUDA device\nid 0    {device.name!r}    [EMULATED on the CPU]")
        return True

    return {
        "is_available": lambda: True,
        "is_supported_version": lambda: True,
        "cuda_error": lambda: None,
        "detect": detect,
        "gpus": gpus,
        "list_devices": lambda: gpus,
        "get_current_device": lambda: device,
        "select_device": lambda device_id=0: current_context(device_id).device,
        "current_context": current_context,
        "require_context": lambda function: function,
        "synchronize": lambda: None,
        "close": lambda: None,
        "defer_cleanup": lambda: nullcontext(),
        "profiling": lambda: nullcontext(),
        "profile_start": lambda: None,
        "profile_stop": lambda: None,
        "stream": lambda: Stream(next(numbers)),
        "default_stream": lambda: default,
        "legacy_default_stream": lambda: legacy,
        "per_thread_default_stream": lambda: per_thread,
        "event": lambda timing=True: Event(timing, say),
        "event_elapsed_time": event_elapsed_time,
    }
