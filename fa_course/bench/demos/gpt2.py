"""A whole model on the course's attention and on stock attention. Its weights are random, so it needs no network."""

import copy
import importlib.util
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from fa_course import huggingface, ops
from fa_course.bench import timing
from fa_course.bench.results.rows import Measurement
from fa_course.bench.suites.recorded import GPT2
from fa_course.bench.timing import contenders, peaks, stopwatch
from fa_course.fingerprint import fingerprint
from fa_course.hardware import default_device
from fa_course.ops.prepare import prepare_case

LAYERS = 6  # GPT-2 with half of its layers is the size of distilgpt2
HEADS, HEAD_DIM = 12, 64  # as in GPT2Config
PROMPTS = (16, 1024)  # sequences, and tokens in each
ONE_TOKEN = (1, 512)  # the last of these tokens is new, and the others are in the KV cache
CASES = ((PROMPTS, "fp32", False), (PROMPTS, "fp16", False), (ONE_TOKEN, "fp16", True))
ROUND_MS = 40.0
TOLERANCE = {"fp32": 1e-5, "fp16": 5e-3}  # of the logits' relative error, against the same weights in float64
NO_ATTENTION = "no_attention"
LABELS = {
    "eager": "stock, eager",
    "sdpa": "stock, SDPA",
    huggingface.NAME: "fa_course",
    NO_ATTENTION: "attention left out",
}


def problem() -> str | None:
    """Why the model cannot be timed on this GPU, or None if it can."""
    if importlib.util.find_spec("transformers") is None:
        return "transformers is not installed: run `fa-course install torch`"
    return contenders.torch_problem()


def random_model(device: str = "cuda") -> Any:
    """A float32 model of distilgpt2's size, with the same random weights every time."""
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    with torch.random.fork_rng(devices=[0] if device == "cuda" else []), torch.device(device):
        torch.manual_seed(0)
        return GPT2LMHeadModel(GPT2Config(n_layer=LAYERS)).eval()


def measure() -> Iterator[Measurement]:
    """Check and time every case. One that fails says why, and does not stop the others."""
    with contenders.torch_ready():
        model = None
        for shape, precision, cached in CASES:
            row = Measurement(
                GPT2, huggingface.NAME, shape, precision, {"kv_cache": True} if cached else {}, kind="demo",
                environment=peaks.environment(), ceilings=peaks.measure_ceilings(),
            )  # fmt: skip
            try:
                model = random_model() if model is None else model
                yield from _measure_case(model, row)
            except Exception as error:
                yield replace(row, note=f"{type(error).__name__}: {error}", failed=True)
    del model
    contenders.release_torch_memory()


def _measure_case(original: Any, blank: Measurement) -> list[Measurement]:
    import torch
    from transformers import AttentionInterface

    huggingface.register_attention()
    AttentionInterface.register(NO_ATTENTION, lambda module, query, *_, **__: (query.transpose(1, 2), None))
    model = copy.deepcopy(original).to(torch.float16 if blank.precision == "fp16" else torch.float32)
    seeded = torch.Generator().manual_seed(0)
    tokens = torch.randint(model.config.vocab_size, blank.shape, generator=seeded).to(model.device)
    expected = _forward(copy.deepcopy(model).double(), "eager", tokens[-1:], cached=False)().cpu()

    rows, watches = [], []
    for name, label in LABELS.items():
        run = _forward(model, name, tokens, cached=bool(blank.options))
        error = None if name == NO_ATTENTION else ops.error(run()[-1:].double().cpu(), expected).relative
        if name == huggingface.NAME and error is not None and error > TOLERANCE[blank.precision]:
            raise ArithmeticError(f"the logits have a relative error of {error:.1e}")
        rows.append(replace(blank, name=name, label=label, error=None if error is None else timing.significant(error)))
        watches.append(partial(_elapsed_ms, model, name, run))
        watches[-1](1)  # libraries choose their kernels on first use
    times = timing.time_rounds(watches, round_ms=ROUND_MS)
    return [_with_step(replace(row, rounds=rounds)) for row, rounds in zip(rows, times, strict=True)]


def _forward(model: Any, name: str, tokens: Any, cached: bool) -> Callable[[], Any]:
    """A function that gives the logits of the token to come after `tokens`."""
    from transformers import DynamicCache

    model.set_attn_implementation(name)
    if not cached:
        return lambda: model(tokens, use_cache=False, logits_to_keep=1).logits
    cache = DynamicCache(config=model.config)
    model(tokens[:, :-1], cache, use_cache=True, logits_to_keep=1)

    def one_token() -> Any:
        logits = model(tokens[:, -1:], cache, use_cache=True).logits
        cache.crop(-1)  # so that every call does the same work
        return logits

    return one_token


def _elapsed_ms(model: Any, name: str, run: Callable[[], Any], calls: int) -> float:
    """Events around a loop, with no graph: whoever runs a model pays for its Python too."""
    model.set_attn_implementation(name)
    return stopwatch.elapsed_ms(lambda: [run() for _ in range(calls)], lead_in=False)


def attention_case(row: Measurement) -> ops.Case:
    """The call that each layer makes."""
    batch, tokens = row.shape
    if row.options.get("kv_cache"):
        return ops.Case((batch, HEADS, 1, tokens, HEAD_DIM))
    return ops.Case((batch, HEADS, tokens, HEAD_DIM), {"causal": True, "layout": "model"})


def _with_step(row: Measurement) -> Measurement:
    """Name the kernel that ran, so that the row goes stale when that kernel changes."""
    if row.name != huggingface.NAME:
        return row
    step = prepare_case(ops.operation("attention"), ops.AUTO, attention_case(row), row.precision, default_device()).step
    return replace(row, step=step.name, label=f"{row.label} ({step.name})", code_hash=fingerprint(step))
