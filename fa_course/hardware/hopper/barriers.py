"""How the roles in a block wait for each other, and share out its registers.

An *mbarrier* is an element of a shared uint64 array. It counts arrivals and bytes. When all that it expects have come,
its *phase* is complete and the next begins. Phases are numbered from 0, and a thread that waits need not have arrived.
"""

from typing import Any

from .. import llvm
from ..llvm import TypingError, intrinsic, types
from . import shims


def _on_barrier(primitive: str, body: str, barriers: Any, index: Any, *numbers: Any) -> Any:
    llvm.require_index(primitive, barriers, index)
    if barriers.dtype != types.uint64:
        raise TypingError(f"{primitive} takes a shared uint64 array of barriers, not {barriers}")

    def codegen(context: Any, builder: Any, sig: Any, args: Any) -> None:
        shims.call(context, builder, body, llvm.pointer(context, builder, sig.args, args), *args[2:])

    return types.void(barriers, index, *[types.int32] * len(numbers)), codegen


@intrinsic
def init_barrier(typingctx: Any, barriers: Any, index: Any, arrivals: Any) -> Any:
    """`init_barrier(barriers, index, arrivals)`: each phase will need so many arrivals.

    One thread calls it. `proxy_fence` then shows it to the copy engine, and `cuda.syncthreads` to the other threads.
    """
    return _on_barrier("init_barrier", "mbarrier_init((uint64_t*)a, b)", barriers, index, arrivals)


@intrinsic
def arrive(typingctx: Any, barriers: Any, index: Any) -> Any:
    """`arrive(barriers, index)`: one arrival for each thread that calls it. Nobody waits here."""
    return _on_barrier("arrive", "mbarrier_arrive((uint64_t*)a)", barriers, index)


@intrinsic
def arrive_expecting(typingctx: Any, barriers: Any, index: Any, n_bytes: Any) -> Any:
    """`arrive_expecting(barriers, index, n_bytes)`: arrive, and make this phase wait for so many copied bytes too."""
    body = "mbarrier_arrive_expect_tx(sem_release, scope_cta, space_shared, (uint64_t*)a, b)"
    return _on_barrier("arrive_expecting", body, barriers, index, n_bytes)


@intrinsic
def wait_phase(typingctx: Any, barriers: Any, index: Any, phase: Any) -> Any:
    """`wait_phase(barriers, index, phase)`: wait until that phase is complete.

    A barrier keeps only whether its current phase is odd or even, so this works for the current phase and the one
    before it, and no other. On a new barrier, phase -1 counts as complete.
    """
    return _on_barrier(
        "wait_phase", "while (!mbarrier_try_wait_parity((uint64_t*)a, b & 1)) {}", barriers, index, phase
    )


@intrinsic
def proxy_fence(typingctx: Any) -> Any:
    """`proxy_fence()`: let the copy engine and the tensor cores see what this thread has written to shared memory."""
    return types.void(), lambda context, builder, sig, args: shims.call(
        context, builder, "fence_proxy_async(space_shared)"
    )


@intrinsic
def sync_group(typingctx: Any, name: Any, threads: Any) -> Any:
    """`sync_group(name, threads)`: `cuda.syncthreads` for so many threads, in whole warps. `name` is from 1 to 15."""

    def codegen(context: Any, builder: Any, sig: Any, args: Any) -> None:
        shims.call(context, builder, "__barrier_sync_count(a, b)", *args)

    return types.void(types.int32, types.int32), codegen


def _set_registers(primitive: str, direction: str, count: Any) -> Any:
    if not isinstance(count, types.IntegerLiteral) or count.literal_value not in range(24, 257, 8):
        raise TypingError(f"{primitive} takes a constant multiple of 8 from 24 to 256, not {count}")
    body = f"cutlass::arch::warpgroup_reg_{direction}<{count.literal_value}>()"
    return types.void(count), lambda context, builder, sig, args: shims.call(context, builder, body)


@intrinsic
def release_registers(typingctx: Any, count: Any) -> Any:
    """`release_registers(count)`: each thread of the warpgroup keeps so many, and the rest go to the block's pool."""
    return _set_registers("release_registers", "dealloc", count)


@intrinsic
def claim_registers(typingctx: Any, count: Any) -> Any:
    """`claim_registers(count)`: wait until the pool can bring each thread of the warpgroup up to so many.

    The kernel needs `launch_bounds=(threads, 1)`, which tells the compiler how many the block starts with.
    """
    return _set_registers("claim_registers", "alloc", count)
