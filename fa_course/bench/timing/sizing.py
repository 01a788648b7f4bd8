"""Shrinking a problem until it fits a GPU's memory, and no launch of it would trip a display's watchdog."""

from collections.abc import Callable
from contextlib import suppress

from fa_course.ops import Case, Operation

LAUNCH_LIMIT_MS = 500.0  # Windows resets a GPU after 2 s, and an estimate can be low
SMALL_FLOPS, SMALL_BYTES = 1e8, 2**24  # a problem that is quick for any kernel on any GPU
EMULATED_FLOPS, EMULATED_BYTES = 2**24, 2**19
REPEATING_AXES = ({"batch"}, {"heads", "kv_heads"})  # halving these leaves the same problem, fewer times


def halved(operation: Operation, case: Case) -> Case | None:
    """A case with one axis halved: the batch or the heads while there are several, and then the longest."""
    names = operation.axis_names(case.shape)
    repeating = [[axis for axis, name in enumerate(names) if name in together] for together in REPEATING_AXES]
    longest = [[axis] for axis in sorted(range(len(case.shape)), key=lambda axis: -case.shape[axis])]
    for axes in (*repeating, *longest):
        if axes and all(case.shape[axis] > 1 for axis in axes):
            smaller = Case(tuple(n // 2 if axis in axes else n for axis, n in enumerate(case.shape)), case.options)
            with suppress(ValueError):
                operation.output_shape(smaller)
                return smaller
    return None


def small(operation: Operation, case: Case) -> Case:
    """The case, halved until the emulator and a float64 reference take a moment over it."""
    while operation.flops(case) > EMULATED_FLOPS or operation.bytes_moved(case, "fp32") > EMULATED_BYTES:
        if not (smaller := halved(operation, case)):
            break
        case = smaller
    return case


def fit_memory(operation: Operation, case: Case, needed: Callable[[Case], int], room: float) -> Case:
    """The case, or the largest of its halves, quarters and so on that needs no more than `room` bytes."""
    fitted: Case | None = case
    while fitted and needed(fitted) > room:
        fitted = halved(operation, fitted)
    if fitted is None:
        raise MemoryError(f"the GPU has room for only {room / 2**20:.0f} MiB: close other programs that use it")
    return fitted


def fit_watchdog(operation: Operation, case: Case, longest_launch_ms: Callable[[Case], float]) -> Case:
    """The largest of the case, its half and so on whose launches are all short. Only ones known to be short are run.

    A small run does not fill the GPU, so scaling up its time errs on the safe side. Each run refines the estimate.
    """

    def work(of: Case) -> tuple[float, float]:
        return max(operation.flops(of), 1), operation.bytes_moved(of, "fp32")

    chain = [case]
    while work(chain[-1])[0] > SMALL_FLOPS or work(chain[-1])[1] > SMALL_BYTES:
        if not (smaller := halved(operation, chain[-1])):
            break
        chain.append(smaller)
    known = len(chain) - 1
    while known:
        ms = longest_launch_ms(chain[known])
        growth = [max(a / b for a, b in zip(work(big), work(chain[known]), strict=True)) for big in chain[:known]]
        safe = next((index for index, factor in enumerate(growth) if ms * factor <= LAUNCH_LIMIT_MS), None)
        if safe is None:
            break
        known = safe
    return chain[known]
