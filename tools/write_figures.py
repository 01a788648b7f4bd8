"""Write the recorded results into the README and docs/results.md, and draw the README's chart.

    python tools/write_figures.py

A page marks each place with `<!-- figures: NAME -->` and `<!-- end -->`. NAME is a function of `BLOCKS`, or
`LADDER/BENCHMARK` for the table of a named benchmark.
"""

import math
import re
import statistics
from collections.abc import Callable, Iterable
from pathlib import Path

import fa_course as fa
from fa_course import ops
from fa_course.bench import Measurement, Results
from fa_course.bench.suites import recorded
from fa_course.bench.suites.selection import standard_heats
from fa_course.ops.attention_benchmarks import LLAMA
from fa_course.paths import write_atomically

ROOT = Path(__file__).resolve().parent.parent
PAGES = (ROOT / "README.md", ROOT / "docs" / "results.md")
CHART = ROOT / "docs" / "ladder.png"
PLACE = re.compile(r"(<!-- figures: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def rows(ladder: str, name: str) -> Results:
    """The recorded rows of a named benchmark."""
    operation = ops.operation(ladder)
    (benchmark,) = (benchmark for benchmark in operation.benchmarks if benchmark.name == name)
    return recorded.look_up(standard_heats(operation, [benchmark]), recorded.read(ladder))


def markdown(header: Iterable[str], lines: Iterable[Iterable[str]]) -> str:
    header = list(header)
    return "".join(f"| {' | '.join(line)} |\n" for line in (header, ["---"] * len(header), *lines))


def figure(value: float | None, form: str) -> str:
    return "no time" if value is None or math.isnan(value) else form.format(value)


def times(ratio: float | None) -> str:
    return figure(ratio, "{:.0f}x" if ratio and ratio >= 20 else "{:.2f}x")


def span(values: Iterable[float], form: Callable[[float], str] = times) -> str:
    found = sorted(values) or [math.nan]
    return " to ".join(dict.fromkeys(map(form, (found[0], found[-1]))))


def percent(share: float) -> str:
    return figure(share, "{:.0%}")


def ratios(results: Results, name: str, baseline: str) -> list[float]:
    return [ratio for _, ratio in results.speedups(name, baseline)]


def problem(row: Measurement) -> str:
    options = [name if value is True else f"{name}={value}" for name, value in row.options.items() if value]
    return ", ".join([" x ".join(map(str, row.shape)), *options])


def table(results: Results) -> str:
    """A line for each step of one problem, or a line of milliseconds for each of several problems."""
    cases = list(dict.fromkeys(row.case for row in results))
    if len(cases) == 1:
        lines = [
            (row.label, row.precision, f"{row.ms:.4g}", f"{row.rate:.4g}", percent(row.share))
            + tuple(times(ratio) if ratio else "" for ratio in (row.vs_predecessor, row.vs_pytorch))
            for row in results
        ]
        return markdown(("", "precision", "ms", results[0].unit, "of ceiling", "vs predecessor", "vs PyTorch"), lines)
    cells = {(row.case, row.name): f"{row.ms:.4g}" for row in results}
    names = {row.case: problem(row) for row in results}
    body = [(names[case], *(cells.get((case, name), "") for name in results.names)) for case in cases]
    return markdown(("shape (times in ms)", *(f"`{name}`" for name in results.names)), body)


def machine() -> str:
    results = rows("attention", "ladder")
    assert results.environment and results.ceilings
    versions = ", ".join(f"{name} {version}" for name, version in results.environment.versions.items())
    best = results.ceilings
    return (
        f"{results.environment.gpu}, on {results.environment.date[:10]}, with {versions}. Its measured ceilings are "
        f"{best.copy_gbs:.0f} GB/s for a copy, {best.fp32_tflops:.0f} TFLOP/s in fp32 and {best.tensor_tflops:.0f} "
        "TFLOP/s on tensor cores. Each recording measures its own, and they differ by a few per cent.\n"
    )


def duel(name: str) -> Results:
    """The recorded rows of a demonstration in which two kernels alone swap places."""
    return recorded.read(recorded.DEMOS).filter(ladder=name)


def against_cudnn(sharp: bool = False) -> Results:
    return duel("cudnn").filter(where=lambda row: row.shape[-1] in (64, 128) and ("scale" in row.options) == sharp)


def pairs(results: Results) -> list[tuple[Measurement, Measurement]]:
    """The two sides of each of some duels: ours, and the peer."""
    return list(
        zip(
            results.filter(where=lambda row: bool(row.step)),
            results.filter(where=lambda row: not row.step),
            strict=True,
        )
    )


def lead(duels: Iterable[tuple[Measurement, Measurement]]) -> str:
    """The geometric mean of some duels' ratios, and their range."""
    found = [peer.ms / ours.ms for ours, peer in duels]
    return f"{times(statistics.geometric_mean(found))} ({span(found)})" if len(found) > 1 else span(found)


def error_ratios(duels: Iterable[tuple[Measurement, Measurement]]) -> str:
    return span((ours.error or math.nan) / (peer.error or math.nan) for ours, peer in duels)


def backward_duels(step: str) -> list[tuple[Measurement, Measurement]]:
    return [(ours, peer) for ours, peer in pairs(duel("backward")) if ours.name == step]


def model_calls() -> list[tuple[Measurement, Measurement]]:
    """Llama's call is recorded in both 16-bit types, and counts in the one that the model has."""
    return [(a, b) for a, b in pairs(duel("models")) if (a.shape, a.precision) != (LLAMA.shape, "fp16")]


def headline() -> str:
    ladder = rows("attention", "ladder")
    return markdown(
        ("kernel", "against", "speed"),
        [
            ("`hopper`, fp16, (16, 8, 1024, 64)", "`naive`", times(ladder["naive"].ms / ladder["hopper"].ms)),
            ("`fa.attention`, fp16, on the grid", "PyTorch's cuDNN backend", lead(pairs(against_cudnn()))),
            (
                "`tuned`, with no Hopper instruction, on the grid",
                "PyTorch's FlashAttention-2",
                lead(pairs(duel("flash"))),
            ),
            ("`fa.attention` on seven calls of real models", "PyTorch's fastest backend", lead(model_calls())),
            ("backward `hopper`, bf16, on the grid", "PyTorch's cuDNN backend", lead(backward_duels("hopper"))),
        ],
    )


def ragged_cost() -> list[float]:
    auto = recorded.read(recorded.DEMOS).filter("auto", ladder=recorded.RAGGED)
    rates = {row.shape[2:]: row.tflops for row in auto}
    return [rates[4096, d] / rates[n, d] - 1 for n, d in rates if n == 4000 and (4096, d) in rates]


def summary() -> str:
    ladder, wide = rows("attention", "ladder"), rows("attention", "wide")
    fp32, unfused = ladder.filter(precision="fp32"), rows("attention", "unfused")
    three = ladder.filter(precision="fp16") + rows("attention", "long")
    window = [row.ms for row in rows("attention", "window").filter("auto")]
    matmul, cross = rows("matmul", "ladder"), rows("attention", "cross_attention")
    lines = [
        ("`double_buffered` against eager attention", times(fp32.speedup("double_buffered", "eager"))),
        ("FlashAttention-2's loop order against `flash_v1`", times(fp32.speedup("shared_tiles", "flash_v1"))),
        ("`async_pipeline` against flash, on three shapes", span(ratios(three, "async_pipeline", "sdpa_flash"))),
        ("`masked_fp32` against SDPA", times(fp32.speedup("masked_fp32", "sdpa"))),
        ("`fa.attention` against cuDNN on the grid, with scores x 8", lead(pairs(against_cudnn(sharp=True)))),
        ("its error over cuDNN's, with and without those", error_ratios(pairs(duel("cudnn")))),
        *(
            (f"`fa.attention` against cuDNN at {problem(ours)}", times(peer.ms / ours.ms))
            for ours, peer in pairs(duel("cudnn"))
            if ours.shape[-1] not in (64, 128)
        ),
        ("a window of 1024 against plain causal, at n = 16384", times(window[0] / window[1])),
        ("backward `tensor_cores` against flash, on the grid", lead(backward_duels("tensor_cores"))),
        ("its error over flash's", error_ratios(backward_duels("tensor_cores"))),
        ("extra time for each FLOP at n = 4000, against 4096", span(ragged_cost(), "{:.1%}".format)),
        ("extra memory at n = 131072", f"{rows('attention', 'memory').filter('auto')[-1].extra_bytes} bytes"),
        ("fp32 matmul against cuBLAS", times(matmul["double_buffered"].vs_pytorch)),
        ("fp16 matmul `async_pipeline` against cuBLAS", times(matmul["async_pipeline"].vs_pytorch)),
        ("fp16 matmul `wgmma` against cuBLAS", lead(pairs(duel("cublas")))),
        ("transpose, as a share of a copy's bandwidth", percent(rows("transpose", "ladder")["padded"].share)),
        ("softmax against `torch.softmax`", times(rows("softmax", "ladder")["block_online"].vs_pytorch)),
        ("`unfused` against eager attention", times(unfused.speedup("unfused", "eager"))),
        ("`unfused` against `unfused_naive`", times(unfused.speedup("unfused", "unfused_naive"))),
        ("`wide_vectorized` against SDPA", times(wide.speedup("wide_vectorized", "sdpa"))),
        ("`wide_vectorized` against `wide_naive`", times(wide.speedup("wide_vectorized", "wide_naive"))),
        ("cross-attention against SDPA, geometric mean", times(cross.speedup("auto", "sdpa"))),
    ]
    for name, title in (("rope", "RoPE"), ("geglu", "GeGLU")):
        for benchmark, precision in (("ladder", "fp32"), ("fp16", "fp16")):
            results = rows(name, benchmark)
            shares = span((row.share for row in results.filter("fused")), percent)
            gains = span(ratios(results, "fused", "eager"))
            lines.append((f"{title} in {precision}: share of a copy's bandwidth; against eager", f"{shares}; {gains}"))
    return markdown(("comparison", "result"), lines)


def grid() -> str:
    columns = pairs(against_cudnn()), pairs(duel("flash")), backward_duels("hopper"), backward_duels("tensor_cores")
    lines = [
        (problem(line[0][0]), *(f"{a.tflops:.0f} / {b.tflops:.0f} = {times(b.ms / a.ms)}" for a, b in line))
        for line in zip(*columns, strict=True)
    ]
    names = "`hopper` / cuDNN", "`tuned` / flash", "backward `hopper` / cuDNN", "backward `tensor_cores` / flash"
    return markdown(("shape (speeds in TFLOP/s)", *names), lines)


def models() -> str:
    lines = [
        (problem(a), a.precision, f"`{a.step}`", f"{a.ms * 1e3:.1f}", b.label, f"{b.ms * 1e3:.1f}", times(b.ms / a.ms))
        for a, b in model_calls()
    ]
    return markdown(("call", "precision", "step", "µs", "fastest peer", "µs", "speed"), lines)


def whole_models() -> str:
    lines = []
    for title, name in (("distilgpt2's size, forward", recorded.GPT2), ("a small GPT, a step of training", "training")):
        for row, ratio in duel(name).speedups("fa_course", "sdpa"):
            lines.append((title, problem(row), row.precision, f"{row.ms:.3g}", f"{row.ms * ratio:.3g}", times(ratio)))
    return markdown(("model", "shape", "precision", "ms", "ms with SDPA", "speed"), lines)


def spread() -> str:
    spreads = [row.spread for name in ops.operations() for row in recorded.read(name) if len(row.rounds) > 1]
    middle, high = statistics.median(spreads), statistics.quantiles(spreads, n=20)[-1]
    return f"The median spread between rounds is {middle:.1%}, and 95% of spreads are under {high:.0%}.\n"


BLOCKS = {block.__name__: block for block in (machine, headline, summary, grid, models, whole_models, spread)}


def refreshed(page: str) -> str:
    """A page with each of its marked places filled from data/results."""

    def fill(match: re.Match[str]) -> str:
        name = match[2]
        return match[1] + (BLOCKS[name]() if name in BLOCKS else table(rows(*name.split("/")))) + match[3]

    return PLACE.sub(fill, page)


def main() -> None:
    for path in PAGES:
        write_atomically(path, refreshed(path.read_text(encoding="utf-8")))
    ladder = rows("attention", "ladder").filter(where=lambda row: row.name not in ("flash_v1", "masked_fp32", "eager"))
    fa.show.ladder(ladder, title="From naive attention, past FlashAttention-2 and cuDNN").save(CHART)


if __name__ == "__main__":
    main()
