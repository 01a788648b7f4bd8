"""The two bfloat16 instructions that NVVM does not offer, as one-line C functions. Link-time optimisation inlines them.

Rounding works on any GPU, and is one instruction from sm_80 on. Tensor cores take bfloat16 from sm_80 on.
"""

from functools import cache
from typing import Any

from . import llvm
from .extern import c_source, declare
from .llvm import types

ROUNDING = """
#include <cuda_bf16.h>
extern "C" __device__ int fa_round_pair(__nv_bfloat162* to, float a, float b) {
  *to = __floats2bfloat162_rn(a, b); return 0; }
"""
PRODUCT = """
extern "C" __device__ int fa_mma_bf16(int*, float* acc, int* a, int* b) {
  __mma_bf16_m16n16k16_mma_f32(acc, a, b, acc, 1, 0); return 0; }
"""


_round_pair = declare(c_source(ROUNDING), "fa_round_pair", types.uint32(types.float32, types.float32))
_mma = declare(c_source(PRODUCT), "fa_mma_bf16", types.int32(types.voidptr, types.voidptr, types.voidptr))


def is_bfloat16(kind: Any) -> bool:
    return str(kind) == "__nv_bfloat16"


def rounded_pair(context: Any, builder: Any, dtype: Any, first: Any, second: Any) -> Any:
    """Two float32 values, rounded to the 16-bit float `dtype` and packed into one word."""
    if is_bfloat16(dtype):
        return context.get_function(_round_pair, _round_pair.sig)(builder, [first, second])
    return llvm.half_pair(builder, first, second)


def multiply(context: Any, builder: Any, sums: list[Any], left: list[Any], right: list[Any]) -> list[Any]:
    """The 8 sums of a lane after `sums += left @ right`, where each operand is 4 words of bfloat16."""
    arrays = [llvm.cgutils.pack_array(builder, values) for values in (sums, left, right)]
    places = [llvm.cgutils.alloca_once_value(builder, array) for array in arrays]
    context.get_function(_mma, _mma.sig)(builder, [builder.bitcast(one, llvm.I8.as_pointer()) for one in places])
    return llvm.cgutils.unpack_tuple(builder, builder.load(places[0]), 8)


@cache
def replace_casts() -> None:
    """numba-cuda's casts to and from float32 give a kernel a stack of unknown size. The cast registered last wins."""
    from numba.cuda import bf16  # noqa: F401  # it registers numba-cuda's, and is slow to import
    from numba.cuda.extending import lower_cast

    @lower_cast(types.bfloat16, types.float32)
    def _widen(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
        return builder.bitcast(builder.shl(builder.zext(value, llvm.I32), llvm.I32(16)), llvm.F32)

    @lower_cast(types.float32, types.bfloat16)
    def _narrow(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
        return builder.trunc(rounded_pair(context, builder, target, value, value), llvm.I16)
