"""`raise` and a failed `assert`. With `debug=True` Numba raises on the host; without, the thread stops in silence."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from fa_course.emulator.errors import KernelError
from fa_course.emulator.machine.batch import Batch
from fa_course.emulator.machine.masks import Mask
from fa_course.emulator.machine.numbers import logical_not
from fa_course.emulator.result import Location

DEBUG_FIX = "To get the exception on the host, decorate the kernel with `@cuda.jit(debug=True, opt=False)`."


class Thrown(NamedTuple):
    """An exception in a kernel, whose class and arguments are constants."""

    category: type[BaseException]
    args: tuple[Any, ...] = ()

    def __str__(self) -> str:
        return f"{self.category.__name__}({', '.join(map(repr, self.args))})"


@cache
def _error_class(category: type[BaseException]) -> Callable[[KernelError], KernelError]:
    """A `KernelError` that is also caught as the kernel's own exception would be on a GPU."""

    def initialise(error: KernelError, plain: KernelError) -> None:
        error.args = plain.args
        vars(error).update(vars(plain))

    members = {"__init__": initialise, "__reduce__": lambda error: (KernelError, error.args, vars(error))}
    return type("KernelError", (KernelError, category), members)


def throw(batch: Batch, thread: int, thrown: Thrown, in_kernel: bool) -> None:
    """End the launch, as `debug=True` does. Numba loses the class of an exception in a device function."""
    plain = batch.threads.error("exception", thread, f"raises {thrown}.", "")
    raise _error_class(thrown.category)(plain) if in_kernel else plain  # type: ignore[arg-type]


def stop(batch: Batch, mask: Mask, thrown: Thrown, location: Location) -> None:
    """End only the threads that raise."""
    name = batch.threads.name(mask.first() or 0)
    message = f"{name.capitalize()} raises {thrown}. On a GPU it stops there, and nothing is reported."
    batch.recorder.warn("exception", location, message, DEBUG_FIX)
    batch.threads.exit(location, mask)


def refuse(batch: Batch, mask: Mask, thrown: Thrown) -> None:
    """Threads cannot leave in the middle of their caller's expression."""
    deed = f"raises {thrown}. A GPU would stop it in silence, which the emulator cannot do inside a function."
    raise batch.threads.error("unsupported", mask.first() or 0, deed, DEBUG_FIX)


def divisor(batch: Batch, mask: Mask, value: Any, in_kernel: bool) -> Any:
    """With `debug=True`, Numba checks each division."""
    if (thread := mask.first(value == 0)) is not None:
        throw(batch, thread, Thrown(ZeroDivisionError, ("division by zero",)), in_kernel)
    return value


def present(batch: Batch, mask: Mask, optional: tuple[Any, Any]) -> Any:
    """The value of something that may be None."""
    if (thread := mask.first(logical_not(optional[0]))) is not None:
        fix = "Test it with `is not None` first, or make every path of the function that gave it end with a `return`."
        raise batch.threads.error("uninitialized", thread, "needs a value here, and has None.", fix)
    return optional[1]
