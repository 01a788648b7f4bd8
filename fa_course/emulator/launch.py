"""`trace`: runs a launch, a batch of blocks at a time, and gathers what was counted."""

import inspect
import math
import os
import sys
import traceback
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from types import FrameType, FunctionType
from typing import Any, Literal

import numpy as np

from fa_course.emulator import arguments, signatures
from fa_course.emulator.debug.calls import calls
from fa_course.emulator.debug.recording import Recording
from fa_course.emulator.debug.saved import with_arrays
from fa_course.emulator.errors import Call, KernelError
from fa_course.emulator.machine.batch import Batch, SharedLayout
from fa_course.emulator.machine.budget import DEFAULT_LIMIT, LIMIT_VARIABLE, Budget
from fa_course.emulator.machine.hopper.block import Block, Setup, starting_registers
from fa_course.emulator.machine.masks import WARPS_SHIFT
from fa_course.emulator.machine.memory import global_memories
from fa_course.emulator.machine.numbers import wrap
from fa_course.emulator.machine.recorder import Recorder, add
from fa_course.emulator.machine.threads import BLOCK_BITS, Dim3, Threads
from fa_course.emulator.result import Counters, LaunchInfo, Location, Trace
from fa_course.emulator.translate.registry import is_debugged, is_fast
from fa_course.emulator.translate.statements import translate_kernel
from fa_course.hardware import EMULATED, Device
from fa_course.hardware.hopper import TensorMap
from fa_course.hardware.no_gpu import advise_in_notebooks

# A batch is big enough to spread the cost of Python over many threads, and small enough to stay near the CPU's caches.
BATCH_THREADS = 8192
BATCH_SHARED_ELEMENTS = 1 << 20
BATCH_LOCAL_ELEMENTS = 1 << 24


def trace(kernel: Any, *, device: Device = EMULATED, limit: float | None | Literal["default"] = "default") -> "Tracer":
    """Run a kernel on the CPU, count its memory traffic and check it for bugs.

    `trace(kernel)[grid, block](*args)` writes NumPy arrays and CPU tensors in place and returns a `Trace`, or raises
    `KernelError`. A stream and the bytes of dynamic shared memory may follow the block, as on a GPU.

    Args:
        kernel: a function decorated with `cuda.jit`.
        device: the GPU whose limits the launch must respect.
        limit: the most work to take on, in operations times threads; None for no limit. The default is some twenty
            seconds' worth, or what the environment variable FA_COURSE_EMULATOR_LIMIT says (a number, or "none").
    """
    advise_in_notebooks()
    function = getattr(kernel, "py_func", kernel)
    _refuse_makers_of_kernels(function)
    if not isinstance(function, FunctionType):
        raise TypeError(
            f"kernel must be a function decorated with @cuda.jit, not {type(kernel).__name__}: "
            "write fa.trace(kernel)[grid, block](*args)"
        )
    if limit == "default":
        limit = _default_limit()
    elif limit is not None and not (isinstance(limit, int | float) and limit > 0):
        raise ValueError(f"limit must be a positive number, or None for no limit, not {limit!r}")
    return Tracer(kernel, function, device, limit)


def _refuse_makers_of_kernels(given: Any) -> None:
    """A step and its `kernel(...)` are easily taken for the kernel itself."""
    if hasattr(given, "ladder") and hasattr(given, "plan"):
        raise TypeError(f"{given.name} is a step, not a kernel: write fa.trace_step(step, *inputs)")
    function = inspect.unwrap(given) if callable(given) else None
    if isinstance(function, FunctionType) and "jit" in function.__code__.co_names:
        call = f"{function.__name__}({', '.join(inspect.signature(function).parameters)})"
        raise TypeError(
            f"`{function.__name__}` makes a kernel, and is not one: call it first, as in "
            f"fa.trace({call})[grid, block](*args). To trace a step, with its own grid, write "
            "fa.trace_step(step, *inputs)"
        )


def admit(elements: int) -> None:
    """Raise the `limit` error that a launch with so many elements of output would, before they are allocated."""
    Budget(_default_limit()).admit(elements)


def _default_limit() -> float | None:
    text = os.environ.get(LIMIT_VARIABLE, "").strip()
    if text.lower() in ("none", "0"):
        return None
    try:
        limit = float(text or DEFAULT_LIMIT)
    except ValueError:
        limit = math.nan
    if not limit > 0:
        raise ValueError(f"{LIMIT_VARIABLE} is {text!r}: set it to a positive number such as 1e12, or to 'none'")
    return limit


class Tracer:
    """A kernel that waits for its `[grid, block]`."""

    def __init__(self, kernel: Any, function: FunctionType, device: Device, limit: float | None) -> None:
        self.kernel, self.function, self.device, self.limit = kernel, function, device, limit

    def __getitem__(self, configuration: Any) -> Callable[..., Trace]:
        return partial(self._launch, configuration)

    def __call__(self, *args: Any) -> Trace:
        return self._launch(None, *args)

    def _launch(self, configuration: Any, *args: Any) -> Trace:
        try:
            start = partial(Launch, self, *arguments.check_configuration(self.kernel, configuration))
            args = signatures.cast_arguments(self.kernel, tuple(getattr(arg, "emulated_memory", arg) for arg in args))
            return Recording(start).run(with_arrays(args, _from_tensor))
        except KernelError as error:
            code = self.function.__code__
            raise error.locate(code.co_filename, code.co_firstlineno).with_traceback(None) from None


def _from_tensor(value: Any) -> Any:
    """A PyTorch tensor on the CPU as an array on the same memory."""
    torch = sys.modules.get("torch")
    return value.detach().numpy() if torch and isinstance(value, torch.Tensor) and value.is_cpu else value


class Launch:
    def __init__(self, tracer: Tracer, grid: Dim3, block: Dim3, dynamic_bytes: int, args: tuple[Any, ...]) -> None:
        self.grid, self.block = grid, block
        self.arguments = arguments.bind(tracer.function, args)
        self.arrays: dict[str, np.ndarray] = {}
        kinds = tuple(arguments.kind_of(name, value, self.arrays) for name, value in self.arguments.items())
        program, self.kernel = translate_kernel(
            tracer.function, kinds, is_debugged(tracer.kernel), is_fast(tracer.kernel)
        )
        arguments.check_resources(program, dynamic_bytes, tracer.device)
        self.program, self.code = program, program.code
        self.serial = False  # whether to run one block at a time, or with Hopper's primitives one warp
        self.observers: list[Callable[[Batch], None]] = []  # each is told of a batch before it runs
        self.info = LaunchInfo(tracer.function.__name__, grid, block, program.static_shared_bytes + dynamic_bytes)

        dynamic_start = -(-program.static_shared_bytes // program.dynamic_alignment) * program.dynamic_alignment
        finest = min(program.finest_shared, program.finest_view)
        self.layout = SharedLayout(dynamic_start, dynamic_bytes, finest.bit_length() - 1)
        self.budget = Budget(tracer.limit)
        self.budget.admit(sum(array.size for name, array in self.arrays.items() if name in program.written))
        try:
            self.memories = global_memories(self.arrays, program.written, program.finest_view)
        except MemoryError:
            raise KernelError("limit", "the arrays are too big to check for races.", "Use smaller arrays.") from None
        self.recorder = Recorder(self.budget)
        self.hopper = Setup(starting_registers(tracer.kernel, tracer.device), self._calls)
        self.tallies = [0] * program.tallies
        self.namespace: dict[str, Any] = program.namespace | {"n": self.tallies, "budget": self.budget}
        for (location, _, operation), number in program.sites.items():
            self.namespace[f"s{number}"] = self.recorder.add_site(location, operation)

    def run(self) -> Trace:
        assert self.code is not None
        exec(self.code, self.namespace)
        blocks, per_batch = math.prod(self.grid), 1 if self.serial else self._blocks_per_batch()
        fences = np.zeros(min(blocks, BLOCK_BITS + 1), np.int64)
        try:
            with np.errstate(all="ignore"):  # a GPU raises nothing, and inactive threads compute on rubbish
                for turn in self.budget.pace(-(-blocks // per_batch), exact=True):
                    first = turn * per_batch
                    self._run_batch(Threads(self.grid, self.block, first, min(per_batch, blocks - first), fences))
        except KernelError as error:
            raise self._locate(error) from None
        except AttributeError as error:
            if error.obj is not None or error.name is None:
                raise
            unset = KernelError("uninitialized", "an array variable was never assigned.", "Assign it on every path.")
            raise self._locate(unset.with_traceback(error.__traceback__)) from None
        finally:
            self.namespace.clear()  # its functions refer to it, which would keep the last batch alive
        return self._trace()

    def _blocks_per_batch(self) -> int:
        threads, blocks = -(-math.prod(self.block) // 32) * 32, math.prod(self.grid)
        most = min(
            BATCH_THREADS // threads,
            BATCH_SHARED_ELEMENTS // max(self.layout.block_bytes >> self.layout.shift, 1),
            BATCH_LOCAL_ELEMENTS // max(self.program.local_elements * threads, 1),
        )
        batches = blocks if self.program.hopper_primitives else -(-blocks // max(most, 1))
        return -(-blocks // batches)

    def _new_batch(self, threads: Threads) -> Batch:
        parts = threads, self.layout, self.recorder
        return Block(*parts, self.hopper, self.serial) if self.program.hopper_primitives else Batch(*parts)

    def _run_batch(self, threads: Threads) -> None:
        batch = self._new_batch(threads)
        for observer in self.observers:
            observer(batch)
        self.namespace.update(threads=threads, batch=batch, memo=threads.memo.apply)
        self.budget.start_batch(threads.size)
        self.budget.operations += self.kernel.cost
        values = [self._value(batch, name, value) for name, value in self.arguments.items()]
        try:
            batch.run(self.namespace, self.namespace[self.kernel.name], values)
        finally:
            threads.memo.entries.clear()  # its masks refer to it, which would keep its vectors alive

    def _value(self, batch: Batch, name: str, value: Any) -> Any:
        if isinstance(value, TensorMap):
            return self._value(batch, name, value.array), int(value.rows)
        if isinstance(value, tuple):
            return tuple(self._value(batch, f"{name}[{i}]", item) for i, item in enumerate(value))
        if isinstance(value, np.ndarray):
            return batch.argument(name, self.arrays[name], *self.memories[name])
        if isinstance(value, float | complex):
            return np.array(value)[()]
        return wrap(int(value)) if isinstance(value, int | np.integer) and not isinstance(value, bool) else value

    def _calls(self, frame: FrameType | None) -> list[Call]:
        return calls(self.program, reversed(list(traceback.walk_stack(frame))))

    def _locate(self, error: KernelError) -> KernelError:
        """Give an error the lines of the kernel and of the device functions that were running."""
        error.locate_call(calls(self.program, traceback.walk_tb(error.__traceback__)))
        error.source = self.program.source_line(error.file, error.line).strip()
        return error

    def _trace(self) -> Trace:
        recorder, result = self.recorder, Trace()
        by_line: dict[Location, Counters] = defaultdict(Counters)
        by_array: dict[str, Counters] = defaultdict(Counters)
        for work in self.program.work:
            warps, lanes = divmod(self.tallies[work.tally], 1 << WARPS_SHIFT)
            for counters in (result, by_line[work.location]) if lanes else ():
                counters.warp_statements += warps * work.statements
                counters.active_lanes += lanes * work.statements
                counters.flops += lanes * work.flops
                counters.fmas += lanes * work.fmas
        for site in recorder.sites:
            for counter, array, number in site.counts():
                for counters in (result, by_line[site.location], *([by_array[array]] if array else [])):
                    add(counters, counter, number)
        warnings = [*self.program.warnings.values(), *recorder.warnings.values()]
        result.launches, result.sources = [self.info], list(self.program.sources)
        result.events = recorder.events
        result.widenings = sorted(self.program.widenings)
        result.by_line, result.by_array = dict(sorted(by_line.items())), dict(by_array)
        result.warnings = sorted(warnings, key=lambda warning: (warning.file, warning.line))
        result.samples, result.arrays, result.output = recorder.samples, recorder.array_uses(), "".join(recorder.output)
        return result
