"""The experiment of lesson 21, as an operation, so that it is checked, timed and recorded like any ladder."""

from collections.abc import Mapping, Sequence
from typing import Any

from fa_course.hardware import Device
from fa_course.kernels.ablation import STEPS

from .attention import Attention
from .attention_benchmarks import PEERS
from .base import Benchmark, Case, Shape


class Ablation(Attention):
    """Attention in fp16, with vector loads, tensor cores and async copies switched on singly and together."""

    name = "ablation"
    steps = STEPS
    peers = PEERS[:2]
    benchmarks = (
        Benchmark(
            "features", [Case((8, 16, 2048, d)) for d in (64, 32, 128)], tuple(STEPS), ("sdpa_flash", "sdpa_cudnn")
        ),
    )
    check_cases = (Case((1, 1, 130, 70, 32)),)

    def choose(self, precision: str, shapes: Sequence[Shape], options: Mapping[str, Any], device: Device) -> str:
        return list(STEPS)[-1]


ABLATION = Ablation()
