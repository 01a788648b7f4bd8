"""Single instructions of the special function unit. Both are within 2 units in the last place of float32."""

from typing import Any

from . import llvm
from .llvm import F32, intrinsic, types


@intrinsic
def exp2(typingctx: Any, x: Any) -> Any:
    """`exp2(x)`: 2 to the power x, in float32. Results below 2**-126 become zero."""

    def codegen(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return llvm.call(builder, "llvm.nvvm.ex2.approx.ftz.f", F32, args)

    return types.float32(types.float32), codegen


@intrinsic
def reciprocal(typingctx: Any, x: Any) -> Any:
    """`reciprocal(x)`: 1 / x in float32, without the slow path that makes a true division exact."""

    def codegen(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return llvm.call(builder, "llvm.nvvm.div.approx.ftz.f", F32, [F32(1), args[0]])

    return types.float32(types.float32), codegen
