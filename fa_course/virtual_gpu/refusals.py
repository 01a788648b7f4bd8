"""What only a real GPU can do, refused by name."""

from collections.abc import Callable
from typing import Any, NoReturn

from fa_course.emulator import KernelError

USE_A_GPU = "Run this part on a GPU."


class MissingAttribute(KernelError, AttributeError):
    """A refused attribute, of which `hasattr` says False."""


def refusal(name: str, fix: str = USE_A_GPU, error: type[KernelError] = KernelError) -> KernelError:
    return error("unsupported", f"the emulator has no `{name}`.", fix)


def refusing(name: str, fix: str = USE_A_GPU) -> Callable[..., NoReturn]:
    """A function to put in the place of `name`."""

    def refuse(*args: Any, **keywords: Any) -> NoReturn:
        raise refusal(name, fix)

    return refuse


class Partial:
    """A stand-in for an object of Numba's, which refuses the public attributes that it lacks."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise refusal(f"{type(self).__name__}.{name}", error=MissingAttribute)
