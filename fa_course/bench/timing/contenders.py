"""What takes part in a benchmark: the launches of a step, or a call of PyTorch."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any, NamedTuple

from fa_course.ops import Error, Peer
from fa_course.runtime import Plan, interop

from . import stopwatch
from .stopwatch import GraphStopwatch, Queue, Replay
from .workload import Workload


class Trial(NamedTuple):
    """A contender's first call, which was checked, and the stopwatch for the rest."""

    stopwatch: GraphStopwatch
    first_ms: float
    error: Error
    extra_bytes: int


def try_launches(plan: Plan, workload: Workload) -> Trial:
    """Run a plan once and check its result."""
    watch = stopwatch.stopwatch_of(*workload.bind(plan))
    watch.prepare(1)
    workload.poison()
    first_ms = stopwatch.elapsed_ms(partial(watch.queue, 0))
    return Trial(watch, first_ms, workload.check(plan.step), plan.workspace_bytes)


def longest_launch_ms(plan: Plan, workload: Workload) -> float:
    """The time of the longest single launch of a plan."""
    launches = workload.bind(plan)[0]
    stopwatch.stopwatch_of(launches).prepare(1)
    return max(stopwatch.elapsed_ms(partial(stopwatch.run, launch)) for launch in launches)


@cache
def torch_problem() -> str | None:
    """Why PyTorch cannot take part, or None if it can."""
    with warnings.catch_warnings(action="ignore"):
        try:
            import torch
        except (ImportError, OSError):
            return "PyTorch is not installed: run `fa-course install torch`"
        return None if torch.cuda.is_available() else "this build of PyTorch cannot use the GPU"


@contextmanager
def torch_ready() -> Iterator[Any]:
    """PyTorch on the timed stream, quiet, without gradients, and with TF32 off so that its fp32 is really fp32."""
    import torch

    # PyTorch 2.9 renamed the switch, and refuses to read the old one once the new one has been set.
    matmul = torch.backends.cuda.matmul
    switch, off = ("fp32_precision", "ieee") if hasattr(matmul, "fp32_precision") else ("allow_tf32", False)
    before = getattr(matmul, switch)
    changed = before in ("tf32", True)
    with warnings.catch_warnings(action="ignore"), torch.no_grad(), torch.autocast("cuda", enabled=False):
        with torch.cuda.stream(torch.cuda.ExternalStream(stopwatch.stream(), device=0)):
            try:
                if changed:
                    _set_tf32(matmul, switch, off)
                yield torch
            finally:
                if changed:
                    _set_tf32(matmul, switch, before)


def _set_tf32(matmul: Any, switch: str, value: Any) -> None:
    matmul.allow_tf32 = value in ("tf32", True)
    setattr(matmul, switch, value)


def capture_torch(queue: Queue, calls: int) -> Replay:
    """Record calls of PyTorch as a CUDA graph. Its own recorder keeps their memory from being handed out again."""
    with torch_ready() as torch, stopwatch.no_collection():
        graph, timed = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        graph.capture_begin(capture_error_mode="relaxed")
        try:
            for number in range(calls):
                queue(number)
        except BaseException:
            with suppress(RuntimeError):
                graph.capture_end()
            raise
        graph.capture_end()

    def replay() -> None:
        with torch.cuda.stream(timed):
            graph.replay()

    stopwatch.elapsed_ms(replay, lead_in=False)  # the first replay sends the graph to the GPU
    return replay


def try_peer(peer: Peer, workload: Workload) -> Trial:
    """Run a peer on the steps' inputs, and measure its error and its memory."""
    with torch_ready() as torch:
        inputs = [[interop.as_tensor(array) for array in arrays[: workload.n_inputs]] for arrays in workload.sets]
        outputs: dict[int, Any] = {}

        def queue(number: int) -> None:
            turn = number % len(inputs)
            outputs.pop(turn, None)  # the others are kept, so that outputs rotate as a step's do
            outputs[turn] = peer.run(*inputs[turn], **workload.case.options)

        queue(0)  # libraries choose their kernels and make their workspaces on first use
        outputs.clear()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_stats().get("requested_bytes.all.current", 0)
        first_ms = stopwatch.elapsed_ms(partial(queue, 0))
        peak = torch.cuda.memory_stats().get("requested_bytes.all.peak", 0)
        extra_bytes = peak - before - sum(array.nbytes for array in workload.outputs)
        results = result if isinstance(result := outputs.pop(0), tuple) else (result,)
        found: list[Any] = [interop.take("out", tensor.contiguous()) for tensor in results]
        return Trial(GraphStopwatch(queue, capture_torch), first_ms, workload.error_of(*found), max(extra_bytes, 0))


def release_torch_memory() -> None:
    """PyTorch keeps what it has freed, and the next case needs the room."""
    import torch

    torch.cuda.empty_cache()
