"""What a `cuda.jit` function does in place of compiling and launching."""

import functools
import operator
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numba import cuda, types
from numba.cuda.args import ArgHint
from numba.cuda.decorators import sigutils

from fa_course.emulator import KernelError, KernelWarning, arguments, signatures, trace
from fa_course.emulator.launch import Launch

from .arrays import Transfers, duplicate
from .refusals import MissingAttribute, Partial, refusal, refusing
from .streams import check_stream

ABOUT_MACHINE_CODE = (
    "inspect_asm", "inspect_llvm", "inspect_lto_ptx", "inspect_sass", "inspect_sass_cfg", "inspect_types",
    "get_regs_per_thread", "get_const_mem_size", "get_shared_mem_per_block", "get_max_threads_per_block",
    "get_local_mem_per_thread", "get_metadata", "compile",
)  # fmt: skip


class Runner(Protocol):
    def run(self, kernel: Any, configuration: tuple[Any, ...], args: tuple[Any, ...]) -> None: ...
    def warn(self, warning: KernelWarning) -> None: ...
    def say_once(self, text: str) -> None: ...


class CompiledKernel:
    """An entry of `kernel.overloads`. Nothing was compiled, so it refuses every question."""

    def __getattr__(self, name: str) -> Any:
        raise refusal(f"CompiledKernel.{name}", "It compiles nothing.", MissingAttribute)


def lazy_jit(jit: Callable[..., Any], runner: Runner) -> Callable[..., Any]:
    """`cuda.jit`, except that it notes signatures where Numba would compile them."""

    @functools.wraps(jit)
    def noting(func_or_sig: Any = None, *args: Any, **options: Any) -> Any:
        if options.get("lto"):  # Numba would look for NVIDIA's linker
            options["lto"] = False
        if isinstance(bounds := options.get("launch_bounds"), tuple) and len(bounds) > 3:
            raise ValueError(f"Got {len(bounds)} launch bounds: {bounds}. A kernel takes at most three.")
        single = sigutils.is_signature(func_or_sig)
        if not single and not isinstance(func_or_sig, list):
            return jit(func_or_sig, *args, **options)

        def decorate(function: Any) -> Any:
            kernel = jit(function, *args, **options)
            given = map(sigutils.normalize_signature, [func_or_sig] if single else func_or_sig)
            _declare(kernel, list(given), single)
            for signature in () if kernel.targetoptions.get("device") else kernel.declared_signatures:
                _translate_now(kernel, signature, runner)
            return kernel

        return decorate

    return noting


def _declare(kernel: Any, given: list[tuple[Any, Any]], specialized: bool) -> Any:
    """Note signatures, each as its arguments' types and its result's. A result that has none stays as it is."""
    is_device = kernel.targetoptions.get("device")
    if not is_device and any(result not in (None, types.void) for _, result in given):
        raise TypeError("CUDA kernel must have void return type.")
    kernel.declared_signatures = [(result or (types.Any if is_device else types.void))(*args) for args, result in given]
    kernel.declared_specialized = specialized
    kernel.emulated_overloads = {} if is_device else {tuple(args): CompiledKernel() for args, _ in given}
    return kernel


def _translate_now(kernel: Any, signature: Any, runner: Runner) -> None:
    """Read the kernel's globals and find its faults when Numba would. A fault stops only a launch of this kernel."""
    code = kernel.py_func.__code__
    try:
        args = tuple(map(signatures.example, signature.args))
        found = list(Launch(trace(kernel, limit=None), (1, 1, 1), (1, 1, 1), 0, args).program.warnings.values())
    except KernelError as error:
        error.locate(code.co_filename, code.co_firstlineno)
        message = f"`{code.co_name}` cannot be launched here: {error.message}"
        found = [KernelWarning("wont_compile", message, error.fix, error.file, error.line)]
    for warning in found:
        if warning.kind == "wont_compile":
            runner.warn(warning)


def _on_device(value: Any, copies: list[tuple[np.ndarray, np.ndarray]]) -> Any:
    """An argument as the kernel sees it. A host array is copied, and listed in `copies` if it is to be copied back."""
    hint = type(value) if isinstance(value, ArgHint) else cuda.InOut
    value = value.value if isinstance(value, ArgHint) else value
    if isinstance(value, Transfers):
        return value.emulated_memory
    if isinstance(value, tuple):
        items = [_on_device(item, copies) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if not isinstance(value, np.ndarray):
        return value
    memory = duplicate(value, filled=hint is not cuda.Out)
    if hint is not cuda.In and value.flags.writeable:
        copies.append((value, memory))
    return memory


def _types(kernel: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(kernel.typeof_pyval(arg) for arg in args)


class LaunchConfiguration(Partial):
    """What `kernel[grid, block]` gives."""

    def __init__(self, runner: Runner, kernel: Any, griddim: Any, blockdim: Any, stream: Any, sharedmem: int) -> None:
        check_stream(stream)
        self._runner, self.dispatcher, self.stream = runner, kernel, stream
        configuration = griddim, blockdim, stream, sharedmem
        self.griddim, self.blockdim, self.sharedmem = arguments.check_configuration(kernel, configuration)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, (self.dispatcher, (self.griddim, self.blockdim, 0, self.sharedmem))

    def __call__(self, *args: Any) -> None:
        kernel = self.dispatcher
        if kernel.targetoptions.get("extensions"):
            raise refusal("cuda.jit(extensions=...)")
        copies: list[tuple[np.ndarray, np.ndarray]] = []
        args = tuple(_on_device(arg, copies) for arg in args)
        self._runner.run(kernel, (self.griddim, self.blockdim, 0, self.sharedmem), args)
        for host, memory in copies:
            host[...] = memory
        if not signatures.declared(kernel):
            vars(kernel).setdefault("emulated_overloads", {})[_types(kernel, args)] = CompiledKernel()


def dispatcher_methods(runner: Runner) -> dict[str, Any]:
    """What takes the place of the methods of Numba's `CUDADispatcher`, by name."""

    def configure(kernel: Any, griddim: Any, blockdim: Any, stream: Any = 0, sharedmem: int = 0) -> Callable[..., None]:
        if not kernel._can_compile and not signatures.declared(kernel):  # it was compiled for a real GPU
            _declare(kernel, [(args, None) for args in kernel.overloads], kernel._specialized)
        return LaunchConfiguration(runner, kernel, griddim, blockdim, stream, sharedmem)

    def forall(kernel: Any, ntasks: int, tpb: int = 0, stream: Any = 0, sharedmem: int = 0) -> Callable[..., None]:
        if ntasks < 0:
            raise ValueError(f"Can't create ForAll with negative task count: {ntasks}")
        bounds = kernel.targetoptions.get("launch_bounds") or arguments.MOST_THREADS
        threads = tpb or (bounds[0] if isinstance(bounds, tuple) else bounds)
        return configure(kernel, -(-ntasks // threads), threads, stream, sharedmem) if ntasks else lambda *args: None

    def specialize(kernel: Any, *args: Any) -> Any:
        if kernel.specialized:
            raise RuntimeError("Dispatcher already specialized")
        given = _types(kernel, tuple(_on_device(arg, []) for arg in args))
        if ("emulated", given) not in kernel.specializations:
            twin = type(kernel)(kernel.py_func, targetoptions=kernel.targetoptions)
            kernel.specializations["emulated", given] = _declare(twin, [(given, None)], specialized=True)
        return kernel.specializations["emulated", given]

    fix = "It compiles nothing; fa.compiler_report(kernel, ...) gives registers and instructions."
    return {name: refusing(f"kernel.{name}", fix) for name in ABOUT_MACHINE_CODE} | {
        "configure": configure,
        "forall": forall,
        "overloads": property(
            lambda kernel: vars(kernel).get("emulated_overloads") or vars(kernel)["overloads"],
            lambda kernel, value: vars(kernel).update(overloads=value),
        ),
        "specialize": specialize,
        "specialized": property(lambda kernel: getattr(kernel, "declared_specialized", kernel._specialized)),
    }
