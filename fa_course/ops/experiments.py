"""Variants of one attention kernel, as operations, so that they are checked, timed and recorded like any ladder."""

from collections.abc import Mapping, Sequence
from typing import Any

from fa_course.hardware import Device
from fa_course.kernels import ablation, tiles
from fa_course.kernels.attention.parts.tile_choices import shipped_tiles

from .attention import Attention
from .attention_benchmarks import FLASH
from .base import Benchmark, Case, Shape


def search_case(head_dim: int, causal: bool = False) -> Case:
    """The problem on which tiles are compared: enough blocks for many waves, and small enough for any GPU."""
    return Case((4, 16, 4096, head_dim), {"causal": True} if causal else {})


class Ablation(Attention):
    """Attention in fp16, with vector loads, tensor cores and async copies switched on singly and together."""

    name = "ablation"
    steps = ablation.STEPS
    benchmarks = (Benchmark("features", [Case((8, 16, 2048, d)) for d in (64, 32, 128)], tuple(steps), FLASH),)
    check_cases = (Case((1, 1, 130, 70, 32)),)

    def choose(self, precision: str, shapes: Sequence[Shape], options: Mapping[str, Any], device: Device) -> str:
        return list(self.steps)[-1]


class TileSearch(Attention):
    """`tuned`, with each candidate's tiles."""

    name = "tiles"
    steps = tiles.STEPS
    benchmarks = (Benchmark("search", [search_case(64), search_case(128)], tuple(steps), FLASH),)
    check_cases = (Case((1, 2, 1, 200, 270, 64), {"causal": True, "query_offset": 70}),)

    def choose(self, precision: str, shapes: Sequence[Shape], options: Mapping[str, Any], device: Device) -> str:
        return shipped_tiles(shapes[0][-1], device).name


ABLATION, TILE_SEARCH = Ablation(), TileSearch()
