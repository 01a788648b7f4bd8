"""In a notebook with no GPU, a plain `kernel[grid, block](...)` gets four lines of advice, not Numba's traceback."""

from types import TracebackType
from typing import Any

from fa_course.notebook import notebook

from .driver import ask_driver

ADVICE = [
    "CudaSupportError: this call needs an NVIDIA GPU, and there is none here. To use the emulator, write one of:",
    "  fa.launch(kernel)[grid, block](...)  runs a kernel on NumPy arrays",
    "  fa.trace(kernel)[grid, block](...)   also returns its counters",
    "  fa.emulate_cuda()                    once; then kernel[grid, block](...) and cuda.to_device work as they are",
]


def advise_in_notebooks() -> None:
    """Change how IPython shows that one error, unless someone else has a handler. Numba is left as it is."""
    if (shell := notebook()) is not None and getattr(shell, "custom_exceptions", None) == ():
        from numba.cuda.cudadrv.error import CudaSupportError

        shell.set_custom_exc((CudaSupportError,), _show)


def _show(shell: Any, kind: type, error: Any, traceback: TracebackType, tb_offset: int | None = None) -> None:
    if ask_driver() is None:
        error._render_traceback_ = lambda: ADVICE
    shell.showtraceback((kind, error, traceback), tb_offset=tb_offset)
