"""The C behind Hopper's primitives: one-line functions over NVIDIA's headers, inlined by link-time optimisation.

NVVM has no intrinsics for these instructions. Tensor copies and barriers come from the toolkit's `cuda::ptx`, and
`wgmma` and `setmaxnreg` from CUTLASS. Those headers hold the PTX; this project has none.
"""

import hashlib
from collections.abc import Sequence
from functools import cache
from typing import Any

from .. import llvm
from ..llvm import ir

HEADERS = """
#include <cuda/ptx>
#include <cuda/std/utility>
#include <cute/arch/mma_sm90_gmma.hpp>
#include <cutlass/arch/reg_reconfig.h>
using namespace cuda::ptx;
using namespace cute::SM90::GMMA;
using cuda::std::index_sequence, cuda::std::make_index_sequence;
template <class Op, size_t... I> void from_shared(float* d, uint64_t a, uint64_t b, int add, index_sequence<I...>) {
  Op::fma(a, b, d[I]..., ScaleOut(add));
}
template <class Op, size_t... I> void from_words(float* d, uint32_t* a, uint64_t b, int add, index_sequence<I...>) {
  Op::fma(a[0], a[1], a[2], a[3], b, d[I]..., ScaleOut(add));
}
"""
C_TYPES = {"i8*": "void*", "i32": "int", "i64": "uint64_t"}
KIND = "hopper"  # of a linked file that is one such function. `runtime.compiler` compiles them, for sm_90a.


def call(context: Any, builder: Any, body: str, *values: Any) -> None:
    """Call the C function with this body, whose parameters are named a, b, c and so on."""
    args = [builder.bitcast(value, llvm.I8.as_pointer()) if value.type.is_pointer else value for value in values]
    parameters = ", ".join(f"{C_TYPES[str(arg.type)]} {chr(ord('a') + n)}" for n, arg in enumerate(args))
    name = "fa_" + hashlib.sha256(f"{parameters} {body}".encode()).hexdigest()[:16]
    context.active_code_library.add_linking_file(_linked(f'extern "C" void {name}({parameters}) {{ {body}; }}'))
    llvm.call(builder, name, ir.VoidType(), args)


@cache
def _linked(function: str) -> Any:
    from numba.cuda import LTOIR

    file = LTOIR(function.encode(), name="Hopper primitive")
    file.kind = KIND
    return file


def source_of(files: Sequence[Any]) -> str:
    """The C that a kernel's linked files add up to."""
    return "\n".join([HEADERS, *sorted(file.data.decode() for file in files)])
