"""`vectorize` and `guvectorize` with `target="cuda"`. Numba's own code runs them, given two things."""

import linecache
from typing import Any

from numba import cuda, types

from .refusals import refusal


def exec_with_source(source: str, *scopes: dict[str, Any]) -> None:
    """Numba writes a ufunc's kernel as text, which the emulator must be able to find again."""
    file = f"<generated kernel {abs(hash(source)):x}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), *scopes)


def compile_core(vectorizer: Any, signature: Any) -> tuple[Any, Any]:
    """The device function for one element, and its result's type, which Numba would ask the compiler for."""
    if signature.return_type in (None, types.Any):
        raise refusal("vectorize without a result's type", "Write it in the signature: 'float32(float32, float32)'.")
    return cuda.jit(signature, device=True, inline="always")(vectorizer.pyfunc), signature.return_type
