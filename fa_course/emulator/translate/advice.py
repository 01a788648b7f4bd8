"""What to write instead, for the Python and NumPy habits that do not carry over to a kernel."""

import ast
import difflib
import math
from collections.abc import Iterable

from fa_course import hardware
from fa_course.emulator.translate.kinds import ArrayKind, Builtin, Kind, Static, TupleKind

SEE_THE_MANUAL = "docs/emulator.md lists what a kernel may use."
WRITE_THE_LOOP = "A thread works on one number at a time, with no operations on whole arrays: write the loop yourself."
ALLOCATE = (
    "A kernel makes no lists and no NumPy arrays. Use a tuple, or `cuda.local.array(8, float32)` of a fixed size."
)
ALLOCATORS = {"array", "arange", "append", "copy", "empty", "full", "list", "ones", "zeros"}
REDUCTIONS = {"argmax", "cumsum", "dot", "matmul", "max", "mean", "min", "prod", "std", "sum", "var"}
PLAIN = {
    "abs": "abs(x)", "absolute": "abs(x)", "fabs": "abs(x)", "square": "x * x", "clip": "min(max(x, low), high)",
    "sign": "int(x > 0) - int(x < 0)", "isinf": "math.isinf(x)", "isfinite": "math.isfinite(x)", "add": "a + b",
    "subtract": "a - b", "multiply": "a * b", "mod": "a % b",
}  # fmt: skip
IMPORTS = {
    "math": "import math",
    "np": "import numpy as np",
    **dict.fromkeys(("cuda", "float32", "float64", "int32", "int64", "uint32"), "from numba import {}"),
    "float16": "from numba.types import float16",
    **dict.fromkeys(("warp_sum", "warp_max", "WARP", "ALL_LANES"), "from fa_course.kernels.common.warp import {}"),
    **dict.fromkeys(hardware.__all__, "from fa_course.hardware import {}"),
}


def for_undefined(name: str, variables: Iterable[str]) -> str:
    if name in IMPORTS:
        return f"Run `{IMPORTS[name].format(name)}` first."
    if name.lstrip("_") in ("threadIdx", "blockIdx", "blockDim", "gridDim", "grid", "syncthreads", "syncwarp"):
        return f"Write `cuda.{name.lstrip('_')}`."
    if len(name) > 2 and hasattr(math, name):
        return f"Write `math.{name}`, after `import math`."
    return _did_you_mean(name, variables) or "Check its spelling, and define or import it first."


def for_attribute(name: str, known: Iterable[str]) -> str:
    if name in ("max", "min", "abs"):
        return f"Python's own `{name}(...)` works on numbers in a kernel."
    return _did_you_mean(name, known) or SEE_THE_MANUAL


def for_call(name: str, callee: Kind | None = None) -> str:
    """`name` is that of a function, or of a method."""
    last = name.rpartition(".")[2].removesuffix("_like")
    if isinstance(callee, ArrayKind):
        return f"Index an array with square brackets: `{name}[i]`."
    if last in ("shape", "size", "ndim", "T"):
        return f"`.{last}` is not a function: leave the brackets out."
    if name == "cuda.synchronize":
        return "That makes the host wait for the GPU. The barrier inside a kernel is `cuda.syncthreads()`."
    if last == "where":
        return "Write `a if condition else b`."
    if name.startswith(("np.", "numpy.")) and last in PLAIN:
        return f"Numba has no such function for a GPU either. Write `{PLAIN[last]}`."
    if last == "astype":
        return "Convert one number at a time, as in `float32(value)`."
    return ALLOCATE if last in ALLOCATORS else WRITE_THE_LOOP if last in REDUCTIONS else SEE_THE_MANUAL


def for_syntax(node: ast.expr) -> str:
    match node:
        case ast.List() | ast.ListComp() | ast.Dict() | ast.Set():
            return ALLOCATE
        case ast.GeneratorExp() | ast.BinOp(op=ast.MatMult()):
            return WRITE_THE_LOOP
        case ast.JoinedStr():
            return 'Give `print` its values one by one, as in `print("total", total)`.'
    return SEE_THE_MANUAL


def for_number(kind: Kind, otherwise: str = "Work on one element at a time.") -> str:
    """Where a number is needed, and `kind` was given."""
    match kind:
        case ArrayKind():
            return "Give an index for every axis, as in `x[row, column]`: with fewer, you get an array."
        case TupleKind():
            return "Unpack the tuple, as in `a, b = ...`, or pick one item with `[0]`."
        case Builtin(name=name) if name.endswith(("Idx", "Dim")):
            return f"Pick an axis: `{name}.x`."
        case Builtin(name="cuda.grid" | "cuda.gridsize" as name):
            return f"Call it with the number of axes: `{name}(1)`."
        case Static(value=None):
            return "Does the function that gave it end with a `return`?"
    return otherwise


def _did_you_mean(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, sorted(known), n=1, cutoff=0.7)
    return f"Did you mean `{close[0]}`?" if close else ""
