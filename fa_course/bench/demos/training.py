"""A small GPT, trained on the course's attention and on stock attention: its losses, its speed and its memory."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from fa_course import ops
from fa_course.bench import timing
from fa_course.bench.results.rows import Measurement
from fa_course.bench.suites.recorded import TRAINING
from fa_course.bench.timing import contenders, peaks, stopwatch
from fa_course.fingerprint import fingerprint
from fa_course.hardware import default_device
from fa_course.ops.attention import attention
from fa_course.ops.prepare import prepare_case

LAYERS, STEPS = 4, 200
CASE = ops.Case((16, 8, 2048, 64), {"causal": True})  # each layer's call: (batch, heads, context, head size)
MEMORY_NEEDED = 32 * 2**30  # by eager attention; a GPU with less free trains on a batch of 1
ROUND_MS = 100.0
EARLY, TOLERANCE = 5, 0.01  # over the first steps, before rounding has sent the runs their own ways, losses must agree
LABELS = {"sdpa": "stock, SDPA", "eager": "stock, eager", "fa_course": "fa_course"}


def measure() -> Iterator[Measurement]:
    """A row for each attention. Its time is a whole step's, and `extra_bytes` the peak of all its memory."""
    batch, *rest = CASE.shape
    shape = (batch if stopwatch.free_bytes() > MEMORY_NEEDED else 1, *rest)
    blank = Measurement(
        TRAINING, "fa_course", shape, "bf16" if default_device().has_bf16_tensor_cores else "fp32", CASE.options,
        kind="demo", environment=peaks.environment(), ceilings=peaks.measure_ceilings(),
    )  # fmt: skip
    try:
        with contenders.torch_ready() as torch, torch.enable_grad():
            rows = _train_all(torch, blank)
    except Exception as error:
        rows = [replace(blank, note=f"{type(error).__name__}: {error}", failed=True)]
    contenders.release_torch_memory()
    yield from rows


def _train_all(torch: Any, blank: Measurement) -> list[Measurement]:
    from . import small_gpt

    attentions = {
        "sdpa": partial(torch.nn.functional.scaled_dot_product_attention, is_causal=True),
        "eager": partial(next(peer.run for peer in ops.ATTENTION.peers if peer.name == "eager"), causal=True),
        "fa_course": partial(attention, causal=True),
    }
    text, sizes, rows, runs = small_gpt.story(), small_gpt.Sizes(LAYERS, *blank.shape), [], []
    for name, label in LABELS.items():
        start = partial(small_gpt.training, attentions[name], text, sizes, "cuda", bf16=blank.precision == "bf16")
        next(start())  # libraries choose their kernels and make their workspaces on first use
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        runs.append(start())
        losses = torch.stack(list(islice(runs[-1], EARLY if name == "eager" else STEPS))).tolist()  # eager is slow
        peak = torch.cuda.max_memory_allocated() - before
        rows.append(
            replace(blank, name=name, label=label, losses=tuple(map(timing.significant, losses)), extra_bytes=peak)
        )
    if (error := ops.error(rows[-1].losses[:EARLY], rows[0].losses[:EARLY]).relative) > TOLERANCE:
        raise ArithmeticError(f"the first losses differ from stock attention's by {error:.1e}")
    step = prepare_case(
        ops.ATTENTION_BACKWARD, ops.AUTO, replace(CASE, shape=blank.shape), blank.precision, default_device()
    ).step
    rows[-1] = replace(rows[-1], step=step.name, code_hash=fingerprint(step))
    times = timing.time_rounds([partial(_elapsed_ms, run) for run in runs], round_ms=ROUND_MS)
    return [replace(row, rounds=rounds) for row, rounds in zip(rows, times, strict=True)]


def _elapsed_ms(run: Iterator[Any], steps: int) -> float:
    """Events around a loop, with no graph: whoever trains a model pays for its Python too."""
    return stopwatch.elapsed_ms(lambda: list(islice(run, steps)), lead_in=False)
