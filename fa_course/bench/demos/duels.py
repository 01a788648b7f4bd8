"""The headline ratios. A GPU throttles under load, and whoever follows a lighter kernel looks faster than it is. So
each of these comes from two kernels alone, swapping places."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from fa_course.bench.results.rows import Measurement, Results
from fa_course.bench.suites import measure
from fa_course.bench.suites.selection import Heat, select
from fa_course.ops import AUTO
from fa_course.ops.attention_benchmarks import PAPER_GRID

SHARPNESS = 8  # scores this many times as spread out make the running maximum move far more often
OTHER_HEADS = [(4, 2048 // d, 4096, d) for d in (96, 256)]
MODEL_CALLS = ("decode", "models", "models_bf16", "models_fp32")


def against_cudnn() -> Iterator[Measurement]:
    """The grid, causal and not; the same with sharp scores, by way of `scale`; and two more head sizes."""
    problems = [(shape, {"causal": causal}) for causal in (False, True) for shape in PAPER_GRID]
    problems += [(shape, {**options, "scale": SHARPNESS * shape[-1] ** -0.5}) for shape, options in problems]
    problems += [(shape, {"causal": True}) for shape in OTHER_HEADS]
    heats = (select("attention", AUTO, shape, None, "sdpa_cudnn", "fp16", options)[0] for shape, options in problems)
    return _duels("cudnn", heats)


def against_flash() -> Iterator[Measurement]:
    """The best step that needs no Hopper instruction, on the grid."""
    problems = [(shape, {"causal": causal}) for causal in (False, True) for shape in PAPER_GRID]
    heats = (select("attention", "tuned", shape, None, "sdpa_flash", "fp16", options)[0] for shape, options in problems)
    return _duels("flash", heats)


def against_cublas() -> Iterator[Measurement]:
    return _duels("cublas", select("matmul", AUTO, (4096, 4096, 4096), None, "cublas", "fp16"))


def of_backward() -> Iterator[Measurement]:
    """The grid in bfloat16: each fast step against the peer that has its instructions. The rows come in those pairs."""
    heats = (
        select("attention_backward", step, shape, None, peer, "bf16", {"causal": causal})[0]
        for step, peer in (("tensor_cores", "sdpa_flash"), ("hopper", "sdpa_cudnn"))
        for causal in (False, True)
        for shape in PAPER_GRID
    )
    return _duels("backward", heats)


def on_model_calls() -> Iterator[Measurement]:
    """The calls of real models, each against whichever of SDPA's backends is fastest on it."""
    heats = [heat for name in MODEL_CALLS for heat in select("attention", AUTO, name=name)]
    return _duels("models", map(_with_fastest_peer, heats))


def _with_fastest_peer(heat: Heat) -> Heat:
    peers = Results.of(measure.measure(heat._replace(entries=tuple(e for e in heat.entries if e.kind == "peer"))))
    fastest = min(peers, key=lambda row: row.ms).name if peers else None
    return heat._replace(entries=tuple(entry for entry in heat.entries if entry.name in (AUTO, fastest)))


def _duels(name: str, heats: Iterable[Heat]) -> Iterator[Measurement]:
    heats = list(heats)
    measure.compile_ahead(heats)
    for heat in heats:
        yield from (replace(row, ladder=name, kind="demo") for row in measure.measure(heat))
