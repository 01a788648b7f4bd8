"""Numba's missing `#pragma unroll`."""

from typing import Any

from .llvm import intrinsic, ir


@intrinsic
def unroll(typingctx: Any, loop_range: Any) -> Any:
    """`for i in unroll(range(N))` asks the compiler to write the body out N times. N must be known when compiling.

    Registers have no addresses, so a local array stays in registers only if every index into it is a constant.
    """

    def codegen(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        # LLVM reads the hint from a loop's back edges, which Numba has yet to emit: watch the jumps that it makes.
        # The first one to a block of the Python source (their names have no dot) enters the loop.
        plain_branch = builder.branch
        header = None
        loop_id = None

        def branch(target: Any) -> Any:
            nonlocal header, loop_id
            jump = plain_branch(target)
            if header is None and "." not in target.name:
                header = target
            elif target is header:
                if loop_id is None:
                    hint = builder.module.add_metadata([ir.MetaDataString(builder.module, "llvm.loop.unroll.full")])
                    loop_id = ir.MDValue(builder.module, [hint], name=str(len(builder.module.metadata)))
                    loop_id.operands = (loop_id, hint)
                jump.set_metadata("llvm.loop", loop_id)
            return jump

        builder.branch = branch
        return args[0]

    return loop_range(loop_range), codegen
